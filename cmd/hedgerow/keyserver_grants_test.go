package main

import (
	"strings"
	"testing"
)

func TestInviteAndGrantSayWhichValuesPublishersWillSee(t *testing.T) {
	dir := keyserverFolder(t.TempDir())
	dir.expect(t, exitDone, "created a network", "init", "--schema", dir.writeFile(t, "vitals.toml", `[types.vitals.attributes]
pulse = { type = "integer", min = 0, max = 255 }
ward = { type = "string" }
patient = { type = "string", use = "filter" }`))

	dir.expect(t, exitDone, `publishers of vitals will see the values that "vitals: patient = \"p7\"" gives for patient`+"\n",
		"invite", "alice", "--subscribe", `vitals: patient = "p7"`)
	dir.expect(t, exitDone, "gives for ward\n", "grant", "alice", "--subscribe", `vitals: ward != "maternity"`)
	dir.expect(t, exitDone, "gives for patient and ward\n",
		"grant", "--if", `role = "nurse"`, "--subscribe", `vitals: ward != "icu" and patient != "p1"`)

	var remarks strings.Builder
	status := dir.execute(t.Context(), &remarks, &remarks, "grant", "alice", "--subscribe", `vitals: ward = "icu" and pulse > 121`)
	if status != exitDone || strings.Contains(remarks.String(), "will see") {
		t.Errorf("a blank and a range gave status %d and %q", status, &remarks)
	}
}
