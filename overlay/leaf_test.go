package overlay

import (
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/join"
)

// rotate gives a member the keys of a new generation, with or without a join key.
func (w *world) rotate(m *member, generation uint32, path string, forwards bool) {
	w.t.Helper()
	space, epoch := w.network.Space(testTree.Type), w.network.Epoch(w.now)
	epoch.Generation = generation
	seat := w.network.Issuer.Seat(space, epoch, m.Self, credentials.Credential{Path: path})
	if !forwards {
		seat.JoinKey = nil
	}
	keys, err := join.NewKeys(seat, space.Levels(0))
	if err != nil {
		w.t.Fatal(err)
	}
	m.SetEpoch(epoch)
	m.SetKeys(m.seat.id, Keys{epoch: keys}, false)
}

func TestASeatBecomesALeafAndThenForwardsAgain(t *testing.T) {
	w := newWorld(t, 2)
	top, middle, bottom := w.join("top", ""), w.join("middle", "0"), w.join("bottom", "0")
	w.wantParent(bottom, middle)
	rotate := func(generation uint32, membersForward bool) {
		w.rotate(top, generation, "", true)
		w.rotate(middle, generation, "0", membersForward)
		w.rotate(bottom, generation, "0", membersForward)
		w.pass(7 * time.Second)
		for _, c := range top.seat.children {
			if c.leaf == membersForward {
				t.Errorf("in generation %d, the parent has leaf = %t for %s", generation, c.leaf, string(c.end.Peer))
			}
		}
	}

	rotate(1, false)
	w.wantParent(middle, top)
	w.wantParent(bottom, top)
	if len(middle.seat.children) > 0 {
		t.Error("a leaf still has a child")
	}
	rotate(2, true)
}
