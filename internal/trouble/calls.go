package trouble

import (
	"cmp"
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// Calls is what a node has found by calling others, which its status cannot know.
type Calls struct {
	KeyServers []report.KeyServer
	Relays     []report.Relay
	// Trees has the seats and publishers that did not answer marked as unreachable.
	Trees report.Topology
}

// AfterCalls lists those who did not answer, and then what the status shows, since that often follows from it.
func AfterCalls(s report.Status, calls Calls, now time.Time) []report.Trouble {
	var l list
	for _, server := range calls.KeyServers {
		l.addIf(server.Listed && !server.Answered,
			`start it with "hedgerow keyserver run", or let this machine through to its port`,
			"the key server at %s does not answer", server.Addr)
		l.addIf(server.Answered && server.Err != nil, "set the clock that is wrong, and keep both on network time",
			"this machine's clock and that of the key server at %s are too far apart", server.Addr)
	}
	l.addSilentMembers(calls)
	serves := func(server report.KeyServer) bool { return server.Answered && server.Err == nil }
	l.addStatus(s, now, len(calls.KeyServers) > 0 && !slices.ContainsFunc(calls.KeyServers, serves))
	return l
}

func (l *list) addSilentMembers(calls Calls) {
	listed := map[string]bool{}
	add := func(silent bool, role, name, cure string) {
		l.addIf(silent && !listed[name], cure, "%s%s does not answer", role, name)
		listed[name] = listed[name] || silent
	}
	const startIt = "start it, or let this machine through to it; "
	for _, relay := range calls.Relays {
		add(!relay.Answered, "the relay ", relay.Name, startIt+"gaps stay open meanwhile, so revoke it if it is gone for good")
	}
	for _, p := range calls.Trees.Publishers {
		add(p.Unreachable, "the publisher ", p.Name, startIt+"what no relay has of its events waits until then")
	}
	for _, tree := range calls.Trees.Trees {
		for _, seat := range tree.Seats {
			add(seat.Unreachable, "", cmp.Or(seat.Name, seat.Peer), startIt+"if it has stopped, its children move by themselves")
		}
	}
}
