package dissemination

import (
	"fmt"
	"slices"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/selection"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/timing"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/link"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// aggregating returns a seat below a root, whose own consumer wants y = 0.
func aggregating(t *testing.T) (w *world, root, inner *member) {
	w = newWorld(t, Aggregate)
	root = w.seat("root", w.publisher, nil)
	return w, root, w.seat("inner", root, w.wantingY(w.token(w.epoch, 1, "0")))
}

func TestAggregateMergesPastItsCapAndNarrowsAgain(t *testing.T) {
	w, _, inner := aggregating(t)
	wantTraffic := func(received, spill uint64) {
		t.Helper()
		if got := inner.Traffic(theSeat); got.Received != received || got.Spill != spill {
			t.Fatalf("traffic %+v, want %d received and %d spilled", got, received, spill)
		}
	}
	first, _ := w.publish(0, 0, 1), w.publish(0, 1, 1)
	wantTraffic(1, 0)
	w.pass(watermarkInterval + tick)

	// The child's clause is just within the cap, and the consumer's takes the two past it.
	child := w.seat("child", inner, w.wantingY(slices.Repeat([][]byte{w.token(w.epoch, 1, "0")}, selection.MaxScopeSize-2)...))
	second, _ := w.publish(0, 0, 1), w.publish(0, 1, 1)
	wantTraffic(3, 1)
	w.wantDelivered(child, second)

	inner.RemoveLink(child.down)
	w.pass(2 * timing.SweepInterval)
	third, _ := w.publish(0, 0, 1), w.publish(0, 1, 1)
	wantTraffic(4, 1)
	w.wantDelivered(inner, first, second, third)
}

func TestAChildsBadTokenCostsOthersNothing(t *testing.T) {
	w, _, inner := aggregating(t)
	w.ask(inner, w.seat("child", inner, w.wantingY(w.token(w.epoch, 1, "0"))).down, w.wantingY([]byte("not a point")))
	w.settle()
	first := w.publish(0, 0, 1)
	w.pass(2 * timing.SweepInterval)
	w.wantDelivered(inner, first, w.publish(0, 0, 1))
	w.wantDrops(inner, drops.Malformed, 1)
}

func TestChildrensPaddedClausesAreNotBlamedOnTheirParent(t *testing.T) {
	w, root, inner := aggregating(t)
	for i := range 3 {
		interest := w.wantingY(w.token(w.epoch, 1, "0"))
		child := w.seat(fmt.Sprint("child", i), inner, w.wantingY(w.token(w.epoch, 1, "0")))
		interest.Clauses[0].ProtoReflect().SetUnknown(protowire.AppendBytes(protowire.AppendTag(nil, 99, protowire.BytesType), make([]byte, 30<<10+i)))
		w.ask(inner, child.down, interest)
	}
	w.settle()
	w.wantDrops(root, drops.OverLimit, 0)
	w.wantDelivered(inner, w.publish(0, 0, 1))
}

func TestAnOversizedInterestBreaksTheLink(t *testing.T) {
	w := newWorld(t, Multicredential)
	for name, interest := range map[string]*wire.Interest{
		"many tokens":  w.wantingY(make([][]byte, selection.MaxInterestSize)...),
		"a long token": {Token: make([]byte, 1<<20)},
	} {
		root := w.seat(name, w.publisher, nil)
		w.ask(w.publisher, root.down, interest)
		w.settle()
		if !slices.Contains(w.publisher.broken, root.down) {
			t.Errorf("%s: the link stands", name)
		}
	}
}

func TestAChildThatKeepsChangingItsMindLosesItsLink(t *testing.T) {
	w := newWorld(t, Multicredential)
	root := w.seat("root", w.publisher, nil)
	for range changeBurst + 1 {
		w.ask(w.publisher, root.down, nil)
	}
	w.settle()
	w.wantDrops(w.publisher, drops.RateLimited, 1)
	if n := w.publisher.Roots(testType); n != 0 {
		t.Errorf("%d roots are still fed", n)
	}
}

func TestNewLinksDoNotBuyEndlessPairings(t *testing.T) {
	w := newWorld(t, Multicredential)
	var tokens [][]byte
	for i := range 200 {
		tokens = append(tokens, []byte{byte(i)})
	}
	interest, pairings := w.wantingY(tokens...), 0
	var waiting []uint64
	relink := func() {
		end := link.End{Peer: "other", ID: 1}
		w.publisher.AddLink(end, 0, testType, false)
		w.ask(w.publisher, end, interest)
		w.publisher.RemoveLink(end)
		for _, action := range w.publisher.Drain() {
			if derive, ok := action.(Derive); ok {
				waiting, pairings = append(waiting, derive.ID), pairings+len(derive.Tokens)
			}
		}
	}
	for range 150 {
		relink()
	}
	if pairings > 20_000 {
		t.Fatalf("%d pairings wait for one peer", pairings)
	}
	for _, id := range waiting {
		w.publisher.Derived(id, nil)
	}
	pairings = 0
	relink()
	if pairings == 0 {
		t.Error("the peer is still refused once its pairings are done")
	}
}
