package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/keyserver"
)

func TestAdminCommandsRefuseBadInput(t *testing.T) {
	dir := initKeyserverFolder(t)
	dir.expect(t, 0, "", "invite", "alice", "--subscribe", "quakes")
	dir.expect(t, 0, "", "grant", "--if", "role='x'", "--publish", "quakes")
	notes, backup := dir.writeFile(t, "notes", "mine"), filepath.Join(string(dir), "backup")
	dir.expect(t, 0, "master key", "backup", backup)
	for _, tc := range []struct {
		status          int
		remark, command string
	}{
		{2, `did you mean "alice"`, "revoke alcie"},
		{2, `did you mean "alice"`, "invite alcie --replace"},
		{2, "=", "invite bob --attr role"},
		{2, "there are none", "invite bob --until 1h"},
		{2, "has passed", "grant alice --publish quakes --until 2001-01-01"},
		{2, "give a date", "grant alice --publish quakes --until soon"},
		{2, "not both", "grant alice --if role='x' --publish quakes"},
		{2, "condition", "grant --if= --publish quakes"},
		{2, "nothing to grant", "grant alice --replace"},
		{2, "grant's ID", "ungrant alice"},
		{2, "not an id", "ungrant alice quakes"},
		{2, "lists 1", "ungrant alice 9"},
		{2, "ungrant --if 2", "ungrant alice 2"},
		{2, "no rule 1", "ungrant --if 1"},
		{2, "K=V", "attr alice"},
		{2, `no attribute "role"`, "attr alice --unset role"},
		{2, "--event", "explain alice quakes"},
		{2, `did you mean "quakes"`, "explain alice quaks --event {}"},
		{2, "mag", `explain alice quakes --event {"mag":"big"}`},
		{2, "out of range", "init --prefetch 1000h --schema " + filepath.Join(string(dir), "quakes.toml")},
		{2, "not a backup", "backup " + notes},
		{1, "not a backup", "restore " + notes},
		{1, "--force", "restore " + backup},
	} {
		dir.expect(t, tc.status, tc.remark, strings.Fields(tc.command)...)
	}
	if log := dir.expect(t, 0, "", "audit"); strings.Count(log, "\n") != 5 {
		t.Errorf("a command that failed was audited:\n%s", log)
	}
}

func TestAdminCommandsPrintJSON(t *testing.T) {
	dir := initKeyserverFolder(t)
	dir.expect(t, 0, "", "invite", "alice", "--attr", "role=a", "--attr", "role=b")
	dir.expect(t, 0, "", "grant", "--if", `role = "b"`, "--publish", "quakes", "--until", "2999-06-30")
	dir.expect(t, 0, "not forwarded after", "revoke", "alice")
	decode := func(into any, args ...string) {
		t.Helper()
		if err := json.Unmarshal([]byte(dir.expect(t, 0, "", append(args, "--json")...)), into); err != nil {
			t.Fatal(err)
		}
	}
	var members []memberEntry
	var rules []keyserver.Grant
	var explanation keyserver.Explanation
	decode(&members, "members")
	decode(&rules, "members", "--rules")
	decode(&explanation, "explain", "alice", "quakes", "--event", "{}")
	if m := members[0]; m.Status != keyserver.Revoked || len(m.Attributes["role"]) != 2 || len(m.Rules) != 1 {
		t.Errorf("the member is %+v", m)
	}
	if len(rules) != 1 || !rules[0].Until.Equal(time.Date(2999, 6, 30, 0, 0, 0, 0, time.UTC)) {
		t.Errorf("the rules are %+v", rules)
	}
	if v := explanation.Publish; v.Allowed || !strings.Contains(v.Reasons[0], "revoked") {
		t.Errorf("the verdict is %+v", v)
	}
	if log := dir.expect(t, 0, "", "audit", "--json", "--member", "alice"); strings.Count(log, `{"time":`) != 3 {
		t.Errorf("the log is\n%s", log)
	}
}

func TestRunningKeyServerStopsWhenItsStateIsDamaged(t *testing.T) {
	for _, file := range []string{"master.key", "state.db"} {
		t.Run(file, func(t *testing.T) {
			s, path := newSandbox(t), filepath.Join("ks", file)
			s.write("schema.toml", testSchema)
			s.start("keyserver", "init", "--dir", "ks", "--schema", "schema.toml").exits(exitDone)
			server := s.start("keyserver", "run", "--dir", "ks").says("ready: ")
			s.write(path, "junk")
			server.exits(exitFailed).says("error: " + path + " is damaged")
			if content, err := os.ReadFile(filepath.Join(s.dir, path)); string(content) != "junk" {
				t.Errorf("the file was written: %v", err)
			}
		})
	}
}

func TestEachUselessInviteHasItsOwnMessage(t *testing.T) {
	s := newNetwork(t)
	s.member("alice", "--subscribe", "quakes")("node").says("ready").signal(os.Interrupt).exits(exitDone)
	s.start("node", "--dir", "twin", "--invite-file", "alice.invite").exits(exitDenied).says("already used")
	s.member("late", "--expires", "1ms")("node").exits(exitDenied).says("expired at")

	dropped := s.member("dropped")
	s.start("keyserver", "revoke", "dropped", "--dir", "ks").exits(exitDone)
	dropped("node").exits(exitDenied).says("invite was revoked")

	other := initKeyserverFolder(t)
	s.write("foreign.invite", other.expect(t, 0, "", "invite", "alice"))
	s.start("node", "--dir", "alice", "--invite-file", "foreign.invite").exits(exitUsage).says("another network")
	s.start("node", "--dir", "alice").says("ready: ")
	s.start("pub", "quakes", "-m", "{}", "--dir", "alice", "--invite-file", "foreign.invite").exits(exitUsage).says("another network")
}
