package overlay

import (
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

func (w *world) joinPrivate(id peer.ID, path string) *member {
	m := w.add(id)
	m.SetPrivate(true)
	m.seat = m.seatByID[m.Join(testTree, w.keys(id, path))]
	w.settle()
	return m
}

func TestPrivateRootGivesWayToAnEqual(t *testing.T) {
	w := newWorld(t, 2)
	hidden := w.joinPrivate("a", "01")
	open := w.join("b", "01")
	w.pass(2 * time.Second)
	w.wantParent(hidden, open)
}

func TestPrivateSeatIsAParentIfNoOtherContainsTheChild(t *testing.T) {
	w := newWorld(t, 2)
	hidden := w.joinPrivate("a", "0")
	w.wantParent(w.join("b", "01"), hidden)
}

func TestNewcomersGoBelowReachableChildren(t *testing.T) {
	w := newWorld(t, 2)
	root, hidden, open := w.join("a", "0"), w.joinPrivate("b", "0"), w.join("c", "0")
	w.wantParent(hidden, root)
	w.wantParent(w.joinPrivate("d", "0"), open)
	w.wantParent(w.join("e", "0"), open)
}

func TestReachableNewcomerDisplacesAPrivateChild(t *testing.T) {
	w := newWorld(t, 1)
	root, child := w.join("a", "0"), w.join("b", "0")
	child.SetPrivate(true) // after it has joined
	w.settle()
	open := w.join("c", "0")
	w.pass(4 * time.Second)
	w.wantParent(open, root)
	w.wantParent(child, open)
}

func TestPrivateSiblingsAreIntroducedLast(t *testing.T) {
	w := newWorld(t, 4)
	w.join("a", "0")
	w.joinPrivate("b", "0")
	open := w.join("c", "0")
	partnersOf := func(m *member) (peers []peer.ID) {
		w.pass(5 * time.Second)
		for _, p := range m.RecoveryPeers(m.seat.id) {
			peers = append(peers, p.Peer)
		}
		return peers
	}
	if got := partnersOf(open); !slices.Equal(got, []peer.ID{"b"}) {
		t.Errorf("with no other sibling, the partners are %q", got)
	}
	if got := partnersOf(w.join("d", "0")); !slices.Equal(got, []peer.ID{"c"}) {
		t.Errorf("with a reachable sibling, the partners are %q", got)
	}
}

func TestOnlyAPrivateRootCallsANewPublisher(t *testing.T) {
	w := newWorld(t, 2)
	for want, m := range []*member{w.join("a", "00"), w.joinPrivate("b", "11")} {
		m.PublisherAnnounced(testTree.Type, "publisher", nil)
		if sent := m.sends(); len(sent) != want || want == 1 && sent[0].GetSolicit().GetRoot() != uint64(m.seat.id) {
			t.Errorf("%s sent %v", string(m.Self), sent)
		}
	}
}
