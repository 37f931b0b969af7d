package main

import (
	"strings"
	"testing"
)

func TestMembersAndExplainShowARuleWithEachMembersValues(t *testing.T) {
	dir := initKeyserverFolder(t)
	shows := func(want string, args ...string) {
		t.Helper()
		if got := strings.Join(strings.Fields(dir.expect(t, exitDone, "", args...)), " "); !strings.Contains(got, want) {
			t.Errorf("%q printed %q, want %q", args, got, want)
		}
	}
	const event = `{"net": "ak"}`
	shows(`{"members":[],"invited":[],"partners":[]}`, "explain", "--who", "quakes", "--event", event, "--json")
	dir.expect(t, exitUsage, "single quotes", "grant", "--if", `role = "op"`, "--subscribe", "quakes: net = ")
	dir.expect(t, exitDone, "", "grant", "--if", `role = "op"`, "--subscribe", "quakes: net = $net")
	dir.expect(t, exitDone, "", "invite", "alice", "--attr", "role=op", "--attr", "net=ak")
	dir.expect(t, exitDone, "", "invite", "bob", "--attr", "role=op")

	shows(`role=op rule 1 subscribe quakes: net = "ak"`, "members")
	shows(`role=op rule 1 subscribe quakes: net = $net (gives nothing, as it has no net)`, "members")
	shows(`net = $net) covers it, as net = "ak"`, "explain", "alice", "quakes", "--event", event)
	shows(`gives this member nothing, as it has no net`, "explain", "bob", "quakes", "--event", event)
	shows(`no member may read this event invited, and may read such events once they join (1): `+
		`alice rule 1 (if role = "op" then quakes: net = "ak")`, "explain", "--who", "quakes", "--event", event)
	dir.expect(t, exitUsage, "not both", "explain", "--who", "alice", "quakes", "--event", event)
	dir.expect(t, exitUsage, "not a valid one", "explain", "--who", "quakes", "--event", `{"mag": "big"}`)
	dir.expect(t, exitUsage, "--event JSON", "explain", "--who", "quakes")
}
