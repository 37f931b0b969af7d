package main

import (
	"os"
	"strings"
	"testing"
)

func TestWhatPubRequiredToBeStoredSurvivesAKill(t *testing.T) {
	s := newNetwork(t)
	alice, bob, hub := s.member("alice", "--subscribe", "quakes"), s.member("bob", "--publish", "quakes"), s.member("hub", "--relay")
	relay := hub("node", "--retain-bytes", "10MiB").says("ready: ")
	events := numberedEvents(600)
	bob("pub", "quakes", "--require-stored").send(strings.Join(events, "\n")).endInput().exits(exitDone)
	relay.signal(os.Kill)
	<-relay.exited

	hub("node", "--retain-bytes", "10MiB").says("ready: ")
	s.start("status", "--dir", "hub").exits(exitDone).prints(" of 10 MiB")
	alice("sub", "quakes", "--since", "10m", "--count", "600").exits(exitDone).printed(events...)
}

func TestPubSaysThatStoringNeedsARelay(t *testing.T) {
	bob := newNetwork(t).member("bob", "--publish", "quakes")
	bob("node").says("ready: ")
	bob("pub", "quakes", "-m", `{"mag": 5}`).exits(exitDone) // Now the timeout need not cover opening a feed.
	bob("pub", "quakes", "--require-stored", "--timeout", "3s", "-m", `{"mag": 5}`).exits(exitFailed).says("hedgerow keyserver invite NAME --relay")
}
