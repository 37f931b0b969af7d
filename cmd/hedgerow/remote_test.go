package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/internal/endpoint"
	"github.com/hedgerow-p2p/hedgerow/internal/endpoint/certtest"
)

func (s sandbox) endpointOf(dir string) endpoint.Info {
	s.t.Helper()
	client, err := endpoint.Connect(s.t.Context(), filepath.Join(s.dir, dir))
	if err != nil {
		s.t.Fatal(err)
	}
	return client.Info
}

func (s sandbox) startWithVariables(variables []string, args ...string) *process {
	s.t.Helper()
	return s.startWith(func(cmd *exec.Cmd) { cmd.Env = append(cmd.Env, variables...) }, args...)
}

func TestCommandsUseANodeAtAURL(t *testing.T) {
	s, pair := newNetwork(t), certtest.New(t, "127.0.0.1")
	n := s.member("alice", fullGrants...)("node", "--tls-cert", pair.Cert, "--tls-key", pair.Key).says("ready: ")
	info := s.endpointOf("alice")
	n.says(", with HTTP at " + info.RemoteURL)
	authority, err := os.ReadFile(pair.Cert)
	if err != nil {
		t.Fatal(err)
	}
	// These are the files as Notepad saves them.
	s.write("app.token", "\ufeff"+info.Token+"\r\n")
	s.write("ca.pem", "\ufeff"+strings.ReplaceAll(string(authority), "\n", "\r\n"))
	remote := func(args ...string) *process {
		return s.start(append(args, "--url", info.RemoteURL, "--token-file", "app.token", "--ca", "ca.pem")...)
	}

	sub := remote("sub", "quakes", "--durable", "d", "--count", "2").says("ready: ")
	remote("pub", "quakes", "-m", `{"mag":1}`, "-m", `{"mag":2}`, "--degree", "2").exits(exitDone).says("ignoring --degree")
	sub.exits(exitDone).printed(`{"mag":1}`, `{"mag":2}`)
	remote("durable", "ls").exits(exitDone).prints("quakes")
	remote("schema", "show").exits(exitDone).prints("types.quakes")
	remote("topology").exits(exitDone)
	remote("doctor").exits(exitDone)
	if status := remote("status").exits(exitDone).prints("alice"); strings.Contains(status.stdout.String(), info.Token) {
		status.fail("printed the token")
	}
	s.start("status", "--dir", "alice").exits(exitDone).prints(info.URL)
	if exists(filepath.Join(s.dir, ".config")) {
		t.Error("a command with --url made a folder")
	}

	s.start("status", "--url", info.RemoteURL, "--token-file", "app.token").exits(exitFailed).says("give --ca")
	for _, command := range []string{"status", "sub quakes", `pub quakes -m {"mag":1}`} {
		args := append(strings.Fields(command), "--url", info.RemoteURL, "--ca", "ca.pem")
		s.startWithVariables([]string{"HEDGEROW_TOKEN=wrong"}, args...).exits(exitDenied).says("refused the token")
	}
	orphan := remote("sub", "quakes").says("ready: ")
	n.signal(syscall.SIGKILL)
	orphan.exits(exitFailed).says("lost the connection")
	<-n.exited
	remote("sub", "quakes").exits(exitFailed).says("refused the connection")
}

func TestTheNearestOfURLAndFolderWins(t *testing.T) {
	s := newNetwork(t)
	info := s.endpointOf("ks")
	s.write("right.token", info.Token)
	s.write("wrong.token", "wrong")
	s.write("remote.toml", "url = '"+info.URL+"'\ntoken-file = 'wrong.token'")
	url, token := "HEDGEROW_URL="+info.URL, "HEDGEROW_TOKEN="+info.Token
	for _, tc := range []struct {
		variables []string
		flags     string
		status    int
		says      string
	}{
		{[]string{url, token}, "", exitDone, ""},
		{[]string{url, token, "HEDGEROW_DIR=empty"}, "", exitDone, ""},
		{[]string{url, token}, "--dir empty", exitFailed, "nothing is running in empty"},
		{[]string{url, token}, "--token-file wrong.token", exitDenied, "refused the token"},
		{[]string{token}, "--config remote.toml", exitDone, ""},
		{[]string{"HEDGEROW_DIR=empty"}, "--config remote.toml", exitFailed, "nothing is running in empty"},
		{nil, "--config remote.toml --dir ks", exitDone, ""},
		{[]string{"HEDGEROW_DIR=empty"}, "--token-file right.token --url " + info.URL, exitDone, ""},
		{[]string{token}, "--dir ks --url " + info.URL, exitUsage, "not both"},
		{[]string{token}, "--url=", exitUsage, "--url is empty"},
		{[]string{url}, "", exitUsage, "needs a token"},
		{nil, "--dir ks --token-file right.token", exitUsage, "are for --url"},
	} {
		s.startWithVariables(tc.variables, strings.Fields("status "+tc.flags)...).exits(tc.status).says(tc.says)
	}
	s.startWithVariables([]string{url, token}, "sub", "quakes", "--invite-file", "any").exits(exitUsage).says("--invite-file is for a node in a folder")
	s.start("node", "--url", info.URL).exits(exitUsage).says("unknown flag")
}

func TestBadHTTPSettingsAreRefusedBeforeANodeJoins(t *testing.T) {
	s := newNetwork(t)
	alice := s.member("alice", fullGrants...)
	for flags, words := range map[string]string{
		"--http 192.0.2.1:8443":            "--behind-proxy",
		"--tls-cert a.crt --tls-key a.key": "a.crt",
		"--allow-origin *":                 "no wildcards",
	} {
		alice(strings.Fields("node " + flags)...).exits(exitUsage).says(words)
	}
	if exists(filepath.Join(s.dir, "alice")) {
		t.Error("the node made its folder")
	}
	s.start("keyserver", "run", "--dir", "replica", "--follow", "unread", "--tls-cert", "a.crt").exits(exitUsage).says("needs both")
}

func TestANodeKeepsItsHTTPPort(t *testing.T) {
	s := newNetwork(t)
	alice := s.member("alice", fullGrants...)
	// No other test listens on this loopback address, so none can take the port between two runs.
	run := func() *process { return alice("node", "--http", "127.0.0.77:0").says("ready: ") }
	n := run()
	first := s.endpointOf("alice").URL
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		<-n.signal(signal).exited
		n = run()
		if now := s.endpointOf("alice").URL; now != first {
			t.Errorf("after %v, moved from %s to %s", signal, first, now)
		}
	}
}
