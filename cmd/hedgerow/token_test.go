//go:build unix

package main

import (
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
)

func TestTokensFromTheCommands(t *testing.T) {
	s := newNetwork(t)
	alice := s.member("alice", "--subscribe", "quakes: mag >= 2", "--publish", "quakes")
	s.start("token", "ls", "--dir", "alice").exits(exitUsage).says("has not joined")
	// The first command joins, and the next needs neither a node nor the key server.
	secret := alice("token", "add", "app", "--subscribe", "quakes: mag >= 5", "--publish", `quakes: net = "ak"`).exits(exitDone).stdout.String()
	if len(strings.Fields(secret)) != 1 || !strings.HasSuffix(secret, "\n") {
		t.Fatalf("the secret is %q", secret)
	}
	s.write("app.token", secret)
	alice("token", "add", "wide", "--subscribe", "quakes").exits(exitDenied).says("beyond this member's own").printed()
	alice("token", "add", "old", "--metrics", "--expires", "0s").exits(exitUsage).says("expired already")

	node := alice("node").says("ready: ")
	alice("token", "add", "app", "--metrics").exits(exitFailed).says("token rm app")
	alice("token", "add", "prometheus", "--metrics", "--expires", "30d").exits(exitDone)
	if ls := alice("token", "ls").exits(exitDone).prints("subscribe to quakes: mag >= 5; publish").prints("read metrics"); strings.Contains(ls.stdout.String(), "hrt_") {
		ls.fail("shows a secret")
	}
	client, err := api.Connect(t.Context(), filepath.Join(s.dir, "alice"))
	if err != nil {
		t.Fatal(err)
	}
	app := func(args ...string) *process {
		return s.start(append(args, "--url", client.URL, "--token-file", "app.token")...)
	}

	events := []string{`{"mag":3,"net":"ak"}`, `{"mag":6,"net":"ak"}`, `{"mag":7,"net":"ak"}`, `{"mag":8,"net":"ci"}`}
	app("pub", "quakes").send(asInput(events)).endInput().exits(exitDenied).says("outside the token's grant").says("published 3 events")
	app("pub", "alerts", "-m", "{}").exits(exitDenied)
	app("sub", "quakes", "mag < 4").exits(exitDenied)
	app("sub", "quakes", "--latest", "net", "--until", "now").exits(exitDone).says("narrowed to: mag >= 5").printed(events[2])
	if status := app("status").exits(exitDone).prints("token app: ok"); strings.Contains(status.stdout.String(), "alice") {
		status.fail("tells of the member")
	}
	app("topology").exits(exitDenied)

	open := app("sub", "quakes").says("ready: ")
	alice("token", "rm", "app").exits(exitDone)
	open.exits(exitDenied).says("withdrawn")
	app("status").exits(exitDenied)
	node.signal(syscall.SIGTERM).exits(exitDone)
	s.server.signal(syscall.SIGTERM).exits(exitDone)
	alice("token", "rm", "prometheus").exits(exitDone)
	alice("token", "rm", "prometheus").exits(exitUsage).says("no token")
	alice("token", "ls", "--json").exits(exitDone).printed("[]")
}
