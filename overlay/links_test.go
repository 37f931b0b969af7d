package overlay

import (
	"slices"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials/join"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/link"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// offerPlace has a peer that can open m's requests offer it a place.
func (m *member) offerPlace(end link.End, path ...uint64) {
	own := m.newRequest(m.seat)
	offer := &wire.Offer{Request: own.request.GetId(), Proof: join.Prove(own.secret, end.Peer, end.ID), Path: path}
	m.Receive(end.Peer, offerFor(m.seat, end, offer))
}

func (m *member) hearPath(path ...uint64) {
	end := m.seat.parent.end
	m.Receive(end.Peer, arriving(end, heartbeatFrame(&wire.Heartbeat{Path: path})))
}

func TestASilentParentIsDroppedAndTheTreeMends(t *testing.T) {
	w := newWorld(t, 1)
	root, parent, child, grandchild := w.join("root", "0"), w.join("parent", "0"), w.join("child", "0"), w.join("grandchild", "0")
	w.pass(10 * time.Second)
	parent.mute = true
	w.pass(2 * time.Second)
	w.wantParent(child, parent)
	w.pass(1400 * time.Millisecond)
	if child.neighbours[parent.Self] != nil || root.neighbours[parent.Self] != nil {
		t.Fatal("the silent peer is still a neighbour")
	}
	w.wantParent(child, root)
	w.wantParent(grandchild, child)
}

func TestAParentThatNeverFeedsIsLeft(t *testing.T) {
	w := newWorld(t, 1)
	w.join("root", "0")
	m := w.search("member", "0")
	m.starved = true
	w.settle()
	end := m.seat.parent.end
	w.pass(unfedTimeout - time.Second)
	if m.uplinks[end] == nil {
		t.Fatal("the link ended early")
	}
	w.pass(2 * time.Second)
	if m.uplinks[end] != nil {
		t.Error("the link still stands")
	}
}

func TestASeatThatFindsItselfInItsPathRejoins(t *testing.T) {
	w := newWorld(t, 1)
	root, m := w.join("root", "0"), w.join("member", "0")
	old := m.seat.parent.end
	m.hearPath(uint64(m.seat.id), uint64(root.seat.id))
	w.settle()
	w.wantParent(m, root)
	if m.uplinks[old] != nil {
		t.Error("the link that closed the loop still stands")
	}
}

func TestAnOfferWithAnUnusablePathIsDeclined(t *testing.T) {
	w := newWorld(t, 1)
	root, m := w.join("root", "0"), w.join("member", "0")
	for _, path := range [][]uint64{nil, {3, uint64(m.seat.id), 5}, slices.Repeat([]uint64{3}, maxPath)} {
		m.offerPlace(link.End{Peer: "other", ID: 7, Up: true}, path...)
		w.wantParent(m, root)
	}
}

func TestAParentThatKeepsChangingItsPathIsLimited(t *testing.T) {
	w := newWorld(t, 1)
	_, m, _ := w.join("root", "0"), w.join("member", "0"), w.join("child", "0")
	for i := range uint64(2 * requestBurst) {
		m.hearPath(i)
	}
	if n := len(m.sends()); n > requestBurst {
		t.Errorf("sent %d heartbeats down", n)
	}
}

func TestParentsThatNeverFeedDoNotPileUp(t *testing.T) {
	w := newWorld(t, 1)
	_, m := w.join("root", "0"), w.join("member", "0")
	feeding := m.seat.parent.end
	m.starved = true
	for id := range uint64(100) {
		m.offerPlace(link.End{Peer: "other", ID: id + 1, Up: true}, 3)
		w.settle()
	}
	if n := len(m.uplinks); n > 10 || m.uplinks[feeding] == nil {
		t.Errorf("%d uplinks, of which the one that feeds is %v", n, m.uplinks[feeding])
	}
}

func TestAnOrphanThatOutrunsItsLeavingParentGetsItsPlace(t *testing.T) {
	w := newWorld(t, 1)
	root, parent, child := w.join("root", "0"), w.join("parent", "00"), w.join("child", "00")
	w.wantParent(child, parent)
	probe := probeFor(root.seat, child.newRequest(child.seat).request)
	parent.Leave(parent.seat.id)
	root.Receive(child.Self, probe)
	// The child does not hear of the leaving, so only this request can place it.
	for _, action := range parent.Drain() {
		if send, ok := action.(Send); !ok || send.To != child.Self {
			w.perform(parent, action)
		}
	}
	w.settle()
	w.wantParent(child, root)
}

func TestChildrenThatSayTheyAreLeavingDoNotPileUp(t *testing.T) {
	w := newWorld(t, 1)
	root, other := w.join("root", "0"), w.add("other")
	keys := w.keys(other.Self, "0")
	for range 4 * maxChildren {
		s := other.seatByID[other.Join(testTree, keys)]
		root.Receive(other.Self, probeFor(root.seat, s.search.own.request))
		end := root.seat.children[len(root.seat.children)-1].end
		root.Receive(other.Self, attachAt(end))
		root.Receive(other.Self, arriving(end, heartbeatFrame(&wire.Heartbeat{Leaving: true})))
	}
	if n := len(root.children); n > 2*maxChildren+w.degree {
		t.Errorf("the seat has %d children", n)
	}
}

func TestAPublisherSoonGetsThroughARunOfLostOffers(t *testing.T) {
	w := newWorld(t, 1)
	root, publisher := w.join("root", "0"), w.add("publisher")
	root.mute, w.sent = true, nil
	start := w.now
	publisher.Publish(testTree.Type)
	for len(w.sent) < 8 {
		w.pass(TickInterval)
	}
	root.mute = false
	for publisher.Linking(testTree.Type) {
		w.pass(TickInterval)
	}
	if took := w.now.Sub(start); len(root.uplinks) != 1 || took > 2*time.Second {
		t.Errorf("after 8 lost offers it has %d links in %v", len(root.uplinks), took)
	}
}

func TestRepeatedOffersOfFeedsAreLimited(t *testing.T) {
	w := newWorld(t, 1)
	root := w.join("root", "0")
	for id := range uint64(requestBurst + 10) {
		root.Receive("other", offerFor(root.seat, link.End{ID: id + 1, Up: true}, &wire.Offer{Publisher: true}))
	}
	w.wantDrops(root, drops.RateLimited, 10)
	if n := len(root.uplinks); n != 1 {
		t.Errorf("%d links to one publisher", n)
	}
}

func TestOnePeerCannotTakeAllOfAPublishersLinks(t *testing.T) {
	w := newWorld(t, 1)
	publisher := w.add("publisher")
	publisher.Publish(testTree.Type)
	for root := range uint64(MaxRootSlots + 10) {
		publisher.Receive("greedy", solicitFor(root))
	}
	w.wantDrops(publisher, drops.OverLimit, 10)
	if root := w.join("root", "0"); len(root.uplinks) != 1 {
		t.Error("an honest root is not fed")
	}
	w.pass(2 * answerTimeout)
	publisher.Receive("greedy", solicitFor(1<<40))
	if n := len(publisher.rootLinks); n != 2 {
		t.Errorf("%d links once the unanswered offers have lapsed, want 2", n)
	}
}

func TestARootThatKeepsRelinkingIsLimited(t *testing.T) {
	w := newWorld(t, 1)
	publisher := w.add("publisher")
	publisher.Publish(testTree.Type)
	publisher.Receive("other", solicitFor(1))
	root, links := publisher.publications[0].roots[0], 0
	for range 2 * requestBurst {
		publisher.Receive("other", attachAt(root.end))
		if root.attached {
			links++
		}
		publisher.Receive("other", arriving(root.end, detachFrame()))
	}
	if links == 0 || links > requestBurst {
		t.Errorf("linked %d times", links)
	}
}
