package keyserver

import (
	"slices"
	"strings"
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

// wantAudit checks that the log has entries of the form "ACTOR ACTION MEMBER". The operator's account is left out.
func (f *fixture) wantAudit(want ...string) {
	f.Helper()
	var got []string
	for _, e := range must(f.admin.Audit(AuditQuery{})) {
		if e.Actor == "" {
			f.Errorf("%+v names no actor", e)
		}
		actor, _, _ := strings.Cut(e.Actor, ":")
		got = append(got, strings.TrimSpace(actor+" "+e.Action+" "+e.Member))
	}
	for _, entry := range want {
		if !slices.Contains(got, entry) {
			f.Errorf("the audit log lacks %q, and has %q", entry, got)
		}
	}
}

func (f *fixture) auditHead() string { return must(f.admin.VerifyAudit()).Head }
