package trouble

import (
	"cmp"
	"maps"
	"slices"

	"github.com/hedgerow-p2p/hedgerow/internal/display"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// Calls is what a node has found by calling others, which its status cannot know.
type Calls struct {
	KeyServers []report.KeyServer
	Relays     []report.Relay
	// Trees has the seats and publishers that did not answer marked as unreachable.
	Trees report.Topology
	// NoWay names those of them that there was no way to call.
	NoWay []string
}

// InTopology lists those who did not answer, and then what the status shows, since that often follows from it.
func InTopology(s report.Status, calls Calls, history report.History) []report.Trouble {
	var l list
	for _, server := range calls.KeyServers {
		l.addIf(server.Listed && !server.Answered,
			`start it with "hedgerow keyserver run", or let this machine through to its port`,
			"the key server at %s does not answer", server.Addr)
		l.addIf(server.Answered && server.Err != nil, "set the clock that is wrong, and keep both on network time",
			"this machine's clock and that of the key server at %s are too far apart", server.Addr)
	}
	l.addSilentMembers(calls)
	l.addIf(len(calls.NoWay) > 0, "run a relay that all can reach",
		"there is no way to call %s, who may or may not be running", display.Few(calls.NoWay))
	serves := func(server report.KeyServer) bool { return server.Answered && server.Err == nil }
	serverless := len(calls.KeyServers) > 0 && !slices.ContainsFunc(calls.KeyServers, serves)
	l.addStatus(s, history.To, serverless, presentGaps(s, history))
	return l
}

// presentGaps leaves out the old gaps that a status counts, since a warning that never clears is soon ignored. It speaks
// of types and not of subscriptions, so that one crash is one trouble, however many subscribers it touches.
func presentGaps(s report.Status, history report.History) (l list) {
	open, recent := map[string]bool{}, map[string]bool{}
	for _, subscription := range s.Subscriptions {
		open[subscription.Type] = open[subscription.Type] || subscription.OpenGaps > 0
	}
	for _, interval := range history.Intervals {
		recent[interval.Type] = recent[interval.Type] || interval.Gaps > 0
	}
	for _, typ := range slices.Sorted(maps.Keys(open)) {
		l.addIf(open[typ], openGapCure, "a subscription to %s has open gaps", typ)
	}
	for _, typ := range slices.Sorted(maps.Keys(recent)) {
		l.addIf(recent[typ] && !open[typ], gapCure, "a subscription to %s has had gaps in the last minutes", typ)
	}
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
