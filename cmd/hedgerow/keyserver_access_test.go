package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestARuleReachesAPartnersMembersOnlyIfItNamesThePartner(t *testing.T) {
	s := newNetwork(t)
	s.start("keyserver", "init", "--dir", "uni", "--schema", "schema.toml").exits(exitDone)
	s.start("keyserver", "run", "--dir", "uni").says("ready: ")
	host, uni := keyserverFolder(filepath.Join(s.dir, "ks")), keyserverFolder(filepath.Join(s.dir, "uni"))
	token := func(dir keyserverFolder, args ...string) string {
		return strings.TrimSpace(dir.expect(t, exitDone, "", args...))
	}
	s.start("node", "--dir", "eve", "--invite", token(uni, "invite", "eve", "--attr", "role=regulator")).says("ready: ")
	rule := []string{"keyserver", "grant", "--dir", "ks", "--if", `role = "regulator"`, "--subscribe", "quakes"}
	s.start(rule...).exits(exitDone)
	trust := []string{"partner", "add", "uni", token(uni, "partner", "token"), "--attr", "role"}
	host.expect(t, exitDone, "no rule reaches its members", trust...)

	// A node's setting of the same name grants nothing.
	s.write("config.toml", `partner = "uni"`)
	s.startWith(func(cmd *exec.Cmd) { cmd.Env = append(cmd.Env, "HEDGEROW_PARTNER=uni") }, rule...).exits(exitDone)
	s.start(append(rule, "--config", "config.toml")...).exits(exitDone)
	abroad := []string{"sub", "quakes", "--dir", "abroad", "--home", "eve", "--partner", token(host, "partner", "token")}
	s.start(append(abroad, "--timeout", "10s")...).exits(exitDenied).says("no grant")
	shows := func(want string, args ...string) {
		t.Helper()
		if got := strings.Join(strings.Fields(host.expect(t, exitDone, "", args...)), " "); !strings.Contains(got, want) {
			t.Errorf("%q printed %q, want %q", args, got, want)
		}
	}
	shows("does not reach the members of uni", "explain", "eve@uni", "quakes", "--event", "{}")
	shows("role=regulator - none", "members")

	s.write("config.toml", "[keyserver.grant]\npartner = \"uni\"")
	s.start(append(rule, "--config", "config.toml")...).exits(exitUsage).says("only on the command line")
	s.start(append(rule, "--partner", "unj")...).exits(exitUsage).says(`did you mean "uni"`)
	host.expect(t, exitUsage, "only a rule", "grant", "eve@uni", "--subscribe", "quakes", "--partner", "uni")
	s.start(append(rule, "--partner", "uni")...).exits(exitDone)
	s.start(abroad...).says("ready: ")
	shows("role=regulator rule 1 subscribe quakes", "members")
	shows(`1 role = "regulator" subscribe quakes (also for uni)`, "members", "--rules")
	shows(`rule 1 (if role = "regulator" then subscribe quakes, also for uni)`, "audit")
	host.expect(t, exitDone, `rule 1: if role = "regulator" then subscribe quakes`, trust...)
}

func TestTrustingAPartnerAgainKeepsItsLimit(t *testing.T) {
	t.Parallel()
	dir := initKeyserverFolder(t)
	add := []string{"partner", "add", "uni", initKeyserverFolder(t).expect(t, exitDone, "", "partner", "token")}
	dir.expect(t, exitDone, "", append(add, "--limit", "5")...)
	dir.expect(t, exitDone, "", append(add, "--attr", "role")...)
	if got := dir.expect(t, exitDone, "", "partner", "ls"); !strings.Contains(got, "0 of 5 ") {
		t.Errorf("the partners are\n%s", got)
	}
}

func TestEmptyValuesGrantNothing(t *testing.T) {
	t.Parallel()
	dir := initKeyserverFolder(t)
	dir.expect(t, exitDone, "", "invite", "alice")
	for _, args := range [][]string{
		{"alice", "--subscribe", ""},
		{"alice", "--subscribe", "quakes: "},
		{"alice", "--subscribe", "quakes", "--until", ""},
		{"--if", "", "--subscribe", "quakes"},
		{"--if", `role starts_with ""`, "--subscribe", "quakes"},
		{"--if", `role = "a"`, "--subscribe", "quakes", "--partner", ""},
	} {
		dir.expect(t, exitUsage, "", append([]string{"grant"}, args...)...)
	}
	if got := dir.expect(t, exitDone, "", "members"); strings.Contains(got, "quakes") {
		t.Errorf("the members are\n%s", got)
	}
}

func TestAnEmptyFolderOrTPMIsNotTakenForTheDefault(t *testing.T) {
	s := newSandbox(t)
	s.start("keyserver", "invite", "alice", "--dir", "").exits(exitUsage).says("--dir is empty")
	s.start("node", "--dir", "alice", "--tpm", "").exits(exitUsage).says("--tpm is empty")
}

func TestATokenIsNotLeftInAFileThatOthersCanRead(t *testing.T) {
	t.Parallel()
	dir := initKeyserverFolder(t)
	for _, args := range [][]string{{"invite", "alice"}, {"replica", "add", "second"}} {
		file, err := os.Create(filepath.Join(t.TempDir(), "token"))
		if err != nil {
			t.Fatal(err)
		}
		defer file.Close()
		if err := file.Chmod(0o644); err != nil {
			t.Fatal(err)
		}
		status := dir.execute(t.Context(), file, t.Output(), args...)
		info, err := file.Stat()
		if err != nil {
			t.Fatal(err)
		}
		if status != exitDone || info.Size() == 0 || info.Mode().Perm() != 0o600 {
			t.Errorf("%q ended with %d, and left %d bytes with mode %v", args, status, info.Size(), info.Mode())
		}
	}
}

// It is not parallel, because a process that another test is starting could hold the pipe's reading end for a moment.
func TestATokenThatCannotBePrintedIsAFailureWithANextStep(t *testing.T) {
	dir := initKeyserverFolder(t)
	for next, args := range map[string][]string{
		`invite "alice" --replace`: {"invite", "alice"},
		`replica rm "second"`:      {"replica", "add", "second"},
	} {
		reader, pipe, err := os.Pipe()
		if err != nil {
			t.Fatal(err)
		}
		defer pipe.Close()
		if err := reader.Close(); err != nil {
			t.Fatal(err)
		}
		var stderr strings.Builder
		status := dir.execute(t.Context(), pipe, &stderr, args...)
		if status != exitFailed || !strings.Contains(stderr.String(), next) {
			t.Errorf("%q ended with %d and %q", args, status, &stderr)
		}
	}
}
