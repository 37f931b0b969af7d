package main

import (
	"regexp"
	"testing"
)

func TestStatusShowsTheGrantTreeAndTheNumberOfPatterns(t *testing.T) {
	s := newNetwork(t)
	alice, bob := s.member("alice", "--subscribe", "quakes: mag > 4.7"), s.member("bob", "--publish", "quakes")
	sub := alice("sub", "quakes").says("ready: ")
	bob("pub", "quakes").send("mag\n5\n")
	sub.prints(`{"mag":5}`)

	s.start("status", "--dir", "alice").exits(exitDone).prints("1 (1 in the grant tree)")
	status := s.start("status", "--dir", "bob").exits(exitDone)
	if !regexp.MustCompile(`PUBLISHING +EVENTS +ROOTS +PATTERNS\nquakes +1 +1 +1\n`).MatchString(status.stdout.String()) {
		status.fail("did not show one event, root and pattern")
	}
}
