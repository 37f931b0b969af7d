package dissemination

import (
	"slices"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/eventlog"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/recovery"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/timing"
	"github.com/hedgerow-p2p/hedgerow/internal/link"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// subscribed adds a seat whose consumer has a start of its own.
func (w *world) subscribed(name string, parent *member, interest *wire.Interest, start Start) *member {
	m := w.seat(name, parent, nil)
	m.SetConsumer(theConsumer, theSeat, Interests{w.epoch: interest}, start)
	w.settle()
	return m
}

func asA(role string) Start {
	return Start{Attributes: func(credentials.Epoch) (credentials.Attributes, bool) {
		return credentials.Attributes{"role": {role}}, true
	}}
}

// wrapping has a readers part of some size, which no router looks into.
func (w *world) wrapping(readers string, size int) *feed.Wrapping {
	wrapping, err := w.writer.Wrap(feed.Setting{Readers: readers, EncryptForReaders: func([]byte) ([]byte, error) { return make([]byte, size), nil }})
	if err != nil {
		w.t.Fatal(err)
	}
	return wrapping
}

func (w *world) publishUnder(wrapping *feed.Wrapping) uint64 {
	prepared := w.writer.Prepare(w.network.Values(testType, `{"x":0,"y":0}`))
	wrapping.Apply(prepared)
	e := w.writer.Seal(prepared, nil, nil, w.now)
	w.publisher.Publish(w.writer.Feed(), w.writer.Sign(e.Seq-1, []*feed.Event{e}, false), nil)
	w.settle()
	return e.Seq
}

// wantReceived checks how many events reach a seat while do runs.
func (w *world) wantReceived(m *member, want uint64, do func()) {
	w.t.Helper()
	before := m.Traffic(theSeat).Received
	do()
	if got := m.Traffic(theSeat).Received - before; got != want {
		w.t.Fatalf("the seat received %d events, want %d", got, want)
	}
}

func TestParentsKeepBackWhatNobodyBelowMayRead(t *testing.T) {
	w := newWorld(t, Aggregate)
	root := w.seat("root", w.publisher, nil)
	nurse := w.subscribed("nurse", root, w.wantingY(), asA("nurse"))
	cook := w.subscribed("cook", nurse, w.wantingY(w.token(w.epoch, 1, "0")), asA("cook"))
	cook.befriend(root)
	doctors, nurses := w.wrapping(`role = "doctor"`, 1), w.wrapping(`role = "nurse"`, 1)
	first := w.publishUnder(doctors)
	w.pass(4 * timing.SweepInterval)

	var plain, forNurses uint64
	w.wantReceived(cook, 1, func() {
		w.wantReceived(nurse, 2, func() {
			w.publishUnder(doctors)
			plain, forNurses = w.publish(0, 0, 1), w.publishUnder(nurses)
			w.publishUnder(doctors)
			w.pass(20 * timing.SweepInterval)
		})
	})
	w.wantDelivered(cook, first, plain)
	if stats := cook.Stats(); stats.Digests == 0 || stats.Omitted > 0 || len(cook.shunned) > 0 {
		t.Errorf("%+v: the parent must be checked, and not blamed", stats)
	}

	// The logs between do not vouch for what they left out, so a doctor who comes
	// later gets that too.
	doctor := w.seat("doctor", cook, nil)
	doctor.befriend(cook)
	doctor.befriend(root)
	start := asA("doctor")
	start.Since = w.now.Add(-eventlog.MaxAge)
	doctor.SetConsumer(theConsumer, theSeat, Interests{w.epoch: w.wantingY(w.token(w.epoch, 1, "0"))}, start)
	last := w.publishUnder(doctors)
	w.pass(4 * timing.SweepInterval)
	if len(doctor.delivered) < 3 || len(doctor.gaps) > 0 {
		t.Fatalf("the doctor got %v, with gaps %v", doctor.delivered, doctor.gaps)
	}
	for _, seq := range []uint64{first, first + 1, plain, last - 1, last} {
		if !slices.Contains(doctor.delivered, seq) {
			t.Errorf("the doctor got %v, without %d", doctor.delivered, seq)
		}
	}
	w.wantDelivered(nurse, first, plain, forNurses)
}

func TestAWrapTakesRoomOnce(t *testing.T) {
	const size, events = 60 << 10, 100
	w := newWorld(t, Multicredential)
	root := w.seat("root", w.publisher, w.wantingY())
	wrapping := w.wrapping(`a = 1`, size)
	for range events {
		w.publishUnder(wrapping)
	}
	w.pass(tick)
	w.wantDelivered(root, numbers(1, events)...)
	if logged := root.Stats().LogBytes; logged < size || logged > 3*size {
		t.Errorf("the log has %d bytes, with a wrap of %d", logged, size)
	}
	w.pass(eventlog.MaxAge + 2*timing.SweepInterval)
	if root.Stats().LogBytes != 0 {
		t.Errorf("%d bytes outlast the events", root.Stats().LogBytes)
	}
}

var fromNobody = Start{From: func(credentials.Attributes) bool { return false }}

func TestASubtreeThatRejectsAPublisherGetsNothingUntilSomeoneWantsIt(t *testing.T) {
	for _, mode := range []Mode{Flood, Multicredential, Aggregate} {
		for _, form := range []Form{Pull, Push} {
			t.Run(string(mode)+"/"+string(form), func(t *testing.T) {
				w := newWorld(t, mode)
				w.gossip.Form = form
				other := w.seat("other", w.publisher, w.wantingY())
				root := w.subscribed("root", w.publisher, w.wantingY(), fromNobody)
				inner := w.subscribed("inner", root, w.wantingY(), fromNobody)
				inner.befriend(other)
				passOver := func() {
					t.Helper()
					w.pass(recovery.FollowLease + timing.SweepInterval)
					w.wantReceived(root, 0, func() {
						w.wantReceived(inner, 0, func() {
							// That is more than a root may fall behind.
							for range 2 * backlogLimit / (100 << 10) {
								w.publish(0, 0, 100<<10)
							}
							state := w.publisher.Flushed(w.publisher.StartFlush(testType))
							if !state.Done || len(state.Stalled) > 0 || w.publisher.Congested(testType) {
								t.Fatalf("the publisher is held up: %+v", state)
							}
							w.pass(2 * recovery.LagPatience)
						})
					})
				}
				passOver()

				child := w.seat("child", inner, w.wantingY())
				first, second := w.publish(0, 0, 1), w.publish(0, 0, 1)
				w.pass(2 * recovery.LagPatience)
				w.wantDelivered(child, first, second)

				inner.RemoveLink(child.down)
				passOver()
				w.wantDelivered(root)
				w.wantDelivered(inner)
			})
		}
	}
}

func TestADeclinedFeedDoesNotHoldARetiringLink(t *testing.T) {
	w := newWorld(t, Multicredential)
	old, next := w.seat("old", w.publisher, w.wantingY()), w.seat("next", w.publisher, w.wantingY())
	m := w.subscribed("mover", old, w.wantingY(), fromNobody)
	w.publish(0, 0, 1)
	m.AddLink(link.End{Peer: next.id, ID: 2, Up: true}, theSeat, testType, false)
	next.AddLink(link.End{Peer: m.id, ID: 2}, theSeat, testType, false)
	w.settle()
	m.Retire(m.up)
	if !slices.Contains(m.Drain(), Action(UplinkDrained{End: m.up})) {
		t.Error("the old link is kept for a feed that nobody wants")
	}
}
