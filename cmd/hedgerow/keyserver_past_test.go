package main

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestSinceOnAGrantIsCheckedAndShown(t *testing.T) {
	t.Parallel()
	dir := initKeyserverFolder(t)
	shows := func(want string, args ...string) {
		t.Helper()
		if got := dir.expect(t, exitDone, "", args...); !strings.Contains(got, want) {
			t.Errorf("%q printed %q, want %q", args, got, want)
		}
	}
	dir.expect(t, exitDone, "", "invite", "alice", "--subscribe", "quakes", "--since", "2020-02-03")
	shows("subscribe quakes (since 2020-02-03 00:00 UTC)", "members")
	grant := []string{"grant", "alice", "--subscribe", "quakes", "--since"}
	dir.expect(t, exitDone, "opens the past from 2020-01-01T08:00:00Z on", append(grant, "2020-01-01T10:30:00+02:00")...)
	shows("(subscribe quakes, since 2020-01-01T08:00:00Z)", "audit")
	dir.expect(t, exitDone, "", append(grant, "7d")...)
	dir.expect(t, exitDone, "", "grant", "--if", `role = "a"`, "--subscribe", "quakes", "--since", "all")
	shows("subscribe quakes (since all)", "members", "--rules")

	dir.expect(t, exitUsage, "has yet to come", append(grant, "2199-01-01")...)
	for _, text := range []string{"", "yesterday", "-1h"} {
		dir.expect(t, exitUsage, `or "all"`, append(grant, text)...)
	}
	dir.expect(t, exitUsage, "give it with --subscribe", "invite", "bob", "--publish", "quakes", "--since", "all")
}

func TestALaterSinceIsNotSaidToCutOffTheTimeOfTheGrant(t *testing.T) {
	t.Parallel()
	dir := initKeyserverFolder(t)
	dir.expect(t, exitDone, "", "invite", "alice", "--subscribe", "quakes")
	dir.expect(t, exitDone, "", "rotate")
	dir.expect(t, exitDone, "never cuts off", "grant", "alice", "--subscribe", "quakes", "--since", "0s")
	if got := dir.expect(t, exitDone, "", "members"); !strings.Contains(got, "as long as it was held before") {
		t.Errorf("the members are\n%s", got)
	}
}

func TestASubscribersSinceSettingOpensNoPast(t *testing.T) {
	s := newSandbox(t)
	s.write("schema.toml", testSchema)
	s.start("keyserver", "init", "--dir", "ks", "--schema", "schema.toml").exits(exitDone)
	s.startWith(func(cmd *exec.Cmd) { cmd.Env = append(cmd.Env, "HEDGEROW_SINCE=all") },
		"keyserver", "invite", "--dir", "ks", "alice", "--subscribe", "quakes").exits(exitDone)
	dir := keyserverFolder(filepath.Join(s.dir, "ks"))
	if got := dir.expect(t, exitDone, "", "members"); strings.Contains(got, "since") {
		t.Errorf("the members are\n%s", got)
	}
}
