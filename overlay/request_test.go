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

func TestASeatWithRoomOffersOnlyToWhatItContains(t *testing.T) {
	w := newWorld(t, 1)
	root := w.join("root", "0")
	w.wantParent(w.join("finer", "01"), root)
	w.wantParent(w.join("equal", "0"), root)
	if other := w.join("disjoint", "1"); !other.Place(other.seat.id).Root {
		t.Error("a seat that nobody contains is not a root")
	}
}

func TestAFullSeatPassesARequestDown(t *testing.T) {
	w := newWorld(t, 1)
	root, other, same := w.join("root", "0"), w.join("other", "00"), w.join("same", "01")
	newcomer := w.join("newcomer", "01")
	w.wantParent(newcomer, same)
	if !w.passed(root, same, newcomer) || w.passed(root, other, newcomer) {
		t.Error("the request did not go to just the child with its credential")
	}
}

func TestANewcomerSwapsWithAFinerSeat(t *testing.T) {
	w := newWorld(t, 1)
	root, fine := w.join("root", "0"), w.join("fine", "011")
	// A newcomer that hides its credential counts against the degree, and this
	// root has no room for such.
	root.Degree = 0
	newcomer := w.add("newcomer")
	newcomer.Flood = true
	newcomer.seat = newcomer.seatByID[newcomer.Join(testTree, w.keys("newcomer", "01"))]
	w.settle()
	w.wantParent(newcomer, root)
	w.wantParent(fine, newcomer)
	if n := len(root.seat.children); n != 1 {
		t.Errorf("the root has %d children after the swap, want 1", n)
	}
}

func TestASeatPassesUpWhatItCannotOpen(t *testing.T) {
	w := newWorld(t, 1)
	root, inner := w.join("root", "0"), w.join("inner", "00")
	newcomer := w.search("newcomer", "01")
	newcomer.Drain()
	inner.Receive(newcomer.Self, probeFor(inner.seat, newcomer.seat.search.own.request))
	w.settle()
	w.wantParent(newcomer, root)
	if !w.passed(inner, root, newcomer) {
		t.Error("the request was not passed up")
	}
}

func TestAFloodOfRequestsIsLimited(t *testing.T) {
	w := newWorld(t, 1)
	root := w.join("root", "0")
	const excess = 100
	flood := func(n int) int {
		for range n {
			root.Receive("flooder", probeFor(root.seat, &wire.Request{Peer: []byte("flooder")}))
		}
		return len(root.sends())
	}
	if got := flood(requestBurst + excess); got != requestBurst {
		t.Errorf("answered %d requests, want %d", got, requestBurst)
	}
	w.wantDrops(root, drops.RateLimited, excess)
	w.wantParent(w.join("honest", "0"), root)
	w.pass(time.Second)
	if got := flood(requestBurst); got != requestsPerSecond {
		t.Errorf("answered %d requests a second later, want %d", got, requestsPerSecond)
	}
}

func TestARequestIsNotAnsweredUnlessItsAuthorOrANeighbourSentIt(t *testing.T) {
	w := newWorld(t, 1)
	root := w.join("root", "0")
	publisher := link.End{Peer: "publisher", ID: 7, Up: true}
	root.Receive(publisher.Peer, offerFor(root.seat, publisher, &wire.Offer{Publisher: true}))
	root.Drain()
	ends := []link.End{publisher, {Peer: "member", ID: 7}, {Peer: "member", ID: 7, Up: true}}
	for _, end := range ends {
		root.Receive(end.Peer, arriving(end, probeFor(root.seat, &wire.Request{Peer: []byte("other"), Contact: []byte("anywhere")})))
		if frames := root.sends(); len(frames) > 0 {
			t.Errorf("a request by %+v was answered with %v", end, frames)
		}
	}
	w.wantDrops(root, drops.Stray, len(ends))
}

func TestFewRequestsThatNobodyOpensMakeASeatDial(t *testing.T) {
	for _, hops := range []uint32{0, maxHops - 1} {
		w := newWorld(t, 1)
		root, inner := w.join("root", "0"), w.join("inner", "00")
		dials := func() int {
			w.sent = nil
			for range 2 * unopenedRefusalBurst {
				frame := probeFor(inner.seat, &wire.Request{Peer: []byte("member"), Contact: []byte("anywhere")})
				frame.GetProbe().Hops = hops
				inner.Receive("member", frame)
			}
			w.settle()
			return len(slices.DeleteFunc(w.sent, func(l letter) bool { return l.To != "member" }))
		}
		if got := dials(); got != unopenedRefusalBurst {
			t.Errorf("%d dials, want %d", got, unopenedRefusalBurst)
		}
		w.wantDrops(root, drops.RateLimited, unopenedRefusalBurst)
		w.pass(time.Second)
		if got := dials(); got != unopenedRefusalsPerSecond {
			t.Errorf("%d dials a second later, want %d", got, unopenedRefusalsPerSecond)
		}
	}
}

func TestAnOversizedRequestIsNotPassedOn(t *testing.T) {
	w := newWorld(t, 1)
	w.join("root", "0")
	inner := w.join("inner", "00")
	inner.Receive("other", probeFor(inner.seat, &wire.Request{Peer: []byte("other"), Contact: make([]byte, 1<<20)}))
	if frames := inner.sends(); len(frames) > 0 {
		t.Errorf("sent %d frames", len(frames))
	}
	w.wantDrops(inner, drops.Oversized, 1)
}

func TestAnOfferWithAWrongProofIsDeclined(t *testing.T) {
	w := newWorld(t, 1)
	root := w.join("root", "0")
	m := w.search("newcomer", "01")
	own, end := m.seat.search.own, link.End{Peer: "liar", ID: 7, Up: true}
	proofs := [][]byte{
		nil,
		join.Prove(join.Secret{}, end.Peer, end.ID),
		join.Prove(own.secret, root.Self, end.ID),
		join.Prove(own.secret, end.Peer, end.ID+2),
	}
	for _, proof := range proofs {
		m.Receive(end.Peer, offerFor(m.seat, end, &wire.Offer{Request: own.request.GetId(), Proof: proof, Path: []uint64{9}}))
	}
	w.settle()
	w.wantDrops(m, drops.Forged, len(proofs))
	w.wantParent(m, root)
	if answers := slices.DeleteFunc(w.sent, func(l letter) bool { return l.To != end.Peer || l.Frame.GetDetach() == nil }); len(answers) != len(proofs) {
		t.Errorf("declined %d offers, want %d", len(answers), len(proofs))
	}
}

func TestAChildCannotRenewWithAnotherPeersRequest(t *testing.T) {
	w := newWorld(t, 1)
	root, finer := w.join("root", "0"), w.join("finer", "01")
	// A seat's id is its own choice, so it can be that of any request it has seen.
	theirs := &wire.Request{Type: testTree.Type, Epoch: finer.seat.epoch.Wire(), Peer: []byte("equal"), Seat: uint64(finer.seat.id)}
	w.keys("equal", "0")[finer.seat.epoch].Encrypt(theirs, true, finer.entropy)
	c := root.seat.children[0]
	root.Receive(finer.Self, arriving(c.end, &wire.Frame{Body: &wire.Frame_Renewal{Renewal: theirs}}))
	if c.equal {
		t.Error("the child passes for its parent's equal, and would be shown its siblings' tokens")
	}
	w.wantDrops(root, drops.Forged, 1)
}
