package node

import (
	"errors"
	"slices"

	"github.com/hedgerow-p2p/hedgerow/internal/member"
	"github.com/hedgerow-p2p/hedgerow/internal/trouble"
	"github.com/hedgerow-p2p/hedgerow/node/internal/history"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// Topology returns the node's seats, their children and their paths to the
// roots, the publishers of their types, and the roots that the node feeds. Only
// its own seats have credentials and counts. GET /debug/topology gives the same.
// An observer also gets every root and publisher, and the links of the members
// that share them.
//
// The node calls those roots and publishers, the relays and the key servers, and
// lists the ones that do not answer among its troubles. That can take up to ten
// seconds, but holds up a caller that asks every second for half of one at most.
func (n *Node) Topology() report.Topology { return n.withCondition(n.surveyor.Survey()) }

// LocalTopology is the part of Topology that the node knows without calling anyone: its own seats and feeds, its
// history, and the troubles that its status shows. [report.Merge] joins those of several nodes.
func (n *Node) LocalTopology() report.Topology {
	return n.withCondition(trouble.Calls{Trees: n.surveyor.Local()})
}

// withCondition adds to a drawing of the trees how the node itself is doing.
func (n *Node) withCondition(calls trouble.Calls) report.Topology {
	t := calls.Trees
	t.Name, t.History = n.Name(), n.history.History()
	troubles := trouble.InTopology(n.Status(), calls, t.History)
	if err := n.Err(); errors.Is(err, ErrDenied) {
		troubles = slices.Insert(troubles, 0, trouble.Denied(err))
	}
	t.Troubles = trouble.Shorten(troubles)
	return t
}

// totals returns the counts that the history is made of.
func (n *Node) totals() map[string]history.Totals {
	published := map[string]uint64{}
	var recovered map[string]uint64
	n.driver.Inspect(func(core *member.Member) {
		for _, p := range core.Publishers() {
			published[p.Type] = p.Published
		}
		recovered = core.Stats().RecoveredByType
	})
	totals, traffic, counts := map[string]history.Totals{}, n.driver.Traffic(), n.subscriptions.Counts()
	for typ := range n.membership.Current().Spaces {
		totals[typ] = history.Totals{
			Published: published[typ], Received: traffic.Events[typ].Received, Recovered: recovered[typ], Gaps: counts[typ].Gaps,
		}
	}
	return totals
}
