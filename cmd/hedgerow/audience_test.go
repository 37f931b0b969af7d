package main

import (
	"encoding/json"
	"strings"
	"syscall"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/internal/fixture"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

func TestAnAudienceFromTheCommandLine(t *testing.T) {
	s := newSandbox(t)
	s.write("schema.toml", testSchema)
	s.start("keyserver", "init", "--dir", "ks", "--schema", "schema.toml", "--listen", fixture.ReservedTCP(t)).exits(exitDone)
	server := s.start("keyserver", "run", "--dir", "ks").says("ready: ")
	const odd = "../ward 3?" // It must survive a URL.
	s.write("odd.invite", s.start("keyserver", "invite", odd, "--dir", "ks", "--subscribe", "quakes").exits(exitDone).stdout.String())
	alice, bob := s.member("alice", "--subscribe", "quakes"), s.member("bob", "--publish", "quakes")
	running := bob("node")
	toAlice, toOdd := alice("sub", "quakes"), s.start("sub", "quakes", "--dir", "odd", "--invite-file", "odd.invite")
	for _, p := range []*process{running, toAlice, toOdd} {
		p.says("ready: ")
	}
	var status report.Status
	if err := json.Unmarshal([]byte(s.start("status", "--dir", "alice", "--json").exits(exitDone).stdout.String()), &status); err != nil {
		t.Fatal(err)
	}
	fingerprint, events := status.Audience.Fingerprint, numberedEvents(4)

	bob("pub", "quakes", "--audience", "-m", events[0]).exits(exitUsage).says("audience of quakes is empty")
	alice("audience", "add", "quakes", "bob").exits(exitDenied).says("no grant to publish")
	bob("audience", "add", "quakes", "alice", "--fingerprint", "").exits(exitUsage).says("is empty")
	bob("audience", "add", "quakes", odd, "--fingerprint", fingerprint).exits(exitDenied).says("not " + fingerprint)
	bob("audience", "add", "quakes", "alice", "--fingerprint", strings.ToUpper(fingerprint)).exits(exitDone).printed(fingerprint)
	s.start("status", "--dir", "alice").exits(exitDone).prints(fingerprint).prints("ALLOWED BY").prints("bob")
	bob("pub", "quakes", "--audience", "-m", events[0]).exits(exitDone)
	bob("audience", "add", "quakes", odd).exits(exitDone).says("compare this fingerprint")
	bob("audience", "ls", "quakes").exits(exitDone).prints(fingerprint).prints(odd)
	bob("pub", "quakes", "--audience", "-m", events[1]).exits(exitDone)
	bob("audience", "rm", "quakes", "alise").exits(exitUsage).says(`did you mean "alice"`)

	server.signal(syscall.SIGSTOP)
	looking := s.start("status", "--dir", "alice")
	bob("audience", "rm", "quakes", "alice").exits(exitDone)
	looking.exits(exitDone).prints("ALLOWED BY")
	server.signal(syscall.SIGKILL)
	bob("pub", "quakes", "--audience", "-m", events[2]).exits(exitDone)
	bob("pub", "quakes", "-m", events[3]).exits(exitDone)
	toAlice.prints(events[3]).printed(events[0], events[1], events[3])
	toOdd.prints(events[3]).printed(events[1:]...)

	// With nobody to reach, no node can start.
	for _, p := range []*process{running, toAlice, toOdd} {
		<-p.signal(syscall.SIGKILL).exited
	}
	bob("audience", "rm", "quakes", odd).exits(exitDone).says("when the node next runs")
	s.start("keyserver", "run", "--dir", "ks").says("ready: ")
	bob("audience", "ls", "quakes", "--json").exits(exitDone).printed("[]")
}
