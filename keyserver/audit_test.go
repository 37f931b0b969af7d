package keyserver

import (
	"slices"
	"testing"
)

func TestAnIssueIsOnDiskBeforeItsKeysLeave(t *testing.T) {
	t.Parallel()
	f := newFixture(t).run(Config{})
	alice := f.member("alice", subscribe("alerts"))
	for want := 1; want <= 3; want++ {
		alice.readable(0, f.slot())
		entries, err := f.admin.Audit(AuditQuery{})
		check(t, err)
		issues := slices.DeleteFunc(entries, func(e AuditEntry) bool { return e.Action != "issue" })
		if len(issues) != want {
			t.Fatalf("a crash now would leave %d of %d issues in the log", len(issues), want)
		}
	}
}
