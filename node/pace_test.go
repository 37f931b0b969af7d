package node_test

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/fixture"
	"github.com/hedgerow-p2p/hedgerow/node"
)

// A slowReader takes 200 kB a second from a subscription, until it is told to hurry.
type slowReader struct {
	hurry, done chan struct{}
}

// readSlowly checks that just the readings of level 0 arrive, in order and with no gap, up to a number of them.
func readSlowly(t *testing.T, sub *node.Subscription, count int) slowReader {
	r := slowReader{hurry: make(chan struct{}), done: make(chan struct{})}
	t.Cleanup(func() { <-r.done })
	go func() {
		defer close(r.done)
		last := -1
		for event, err := range sub.Events(t.Context()) {
			var got reading
			if err == nil {
				err = json.Unmarshal(event.Payload, &got)
			}
			if err != nil || got.N <= last || got.Level != 0 {
				t.Errorf("after event %d came %d, of level %d: %v", last, got.N, got.Level, err)
				return
			}
			last, count = got.N, count-1
			if count == 0 {
				return
			}
			select {
			case <-r.hurry:
			case <-time.After(time.Duration(len(event.Payload)) * time.Second / 200_000):
			}
		}
	}()
	return r
}

// finish lets the reader take the rest at full speed, and waits for that.
func (r slowReader) finish(t *testing.T) {
	t.Helper()
	close(r.hurry)
	select {
	case <-r.done:
	case <-time.After(patience):
		t.Fatal("the slow subscriber did not get all its events")
	}
}

func TestSlowRootDoesNotHoldUpASubscriberToOtherEvents(t *testing.T) {
	fixture.Slow(t, "42 MB of events")
	simulate(t, func(t *testing.T, s *site) {
		// That is well over what a root holds for its subscriber.
		const count = 4200
		slow := readSlowly(t, subscribe(t, s.join("slow", mayRead), levelsFrom(0, 1)), count)
		quick := listen(t, s.join("quick", mayRead), levelsFrom(7, 8))
		pub, began := newSource(t, s.join("bob", mayWrite)), time.Now()
		for range count / 10 {
			pub.pad = strings.Repeat("x", 10_000)
			for range 10 {
				pub.send(0, "east")
			}
			pub.pad = ""
			pub.send(7, "east")
		}
		quick.getsInOrder(pub.sent)
		if took := time.Since(began); took > 5*time.Second {
			t.Errorf("the other subscriber had its events only after %v", took)
		}
		time.Sleep(30 * time.Second)
		if stalled := pub.node.Status().Feeds[0].Stalled; len(stalled) > 0 {
			t.Errorf("%v counts as stalled", stalled)
		}
		slow.finish(t)
	})
}

func TestSlowRootLosesNothingWhenTheLogIsFull(t *testing.T) {
	fixture.Slow(t, "100 MB of events")
	simulateWith(t, shortEpochs, func(t *testing.T, s *site) {
		const count, size, limit = 2000, 50_000, 56 << 20
		slow := readSlowly(t, subscribe(t, s.join("slow", mayRead), everything), count)
		config := s.invite("bob", mayWrite)
		config.RetainBytes = limit
		pub, began := newSource(t, s.open(config)), time.Now()
		pub.pad = strings.Repeat("x", size)
		for range count {
			pub.send(0, "east")
		}
		// The root has 32 MiB, and the log less than its limit. The rest went at the subscriber's pace.
		if took := time.Since(began); took < time.Minute {
			t.Errorf("the publisher was done after %v", took)
		}
		if size := pub.node.Status().Log.Bytes; size > limit {
			t.Errorf("the log has %d bytes", size)
		}
		slow.finish(t)
	})
}

func TestSlowSubscriptionDoesNotHoldUpAnotherAtItsSeat(t *testing.T) {
	fixture.Slow(t, "80 MB of events")
	simulate(t, func(t *testing.T, s *site) {
		// That is more than the seat's log holds, so the slow one has to read from the publisher's disk.
		const count = 1600
		n := s.join("alice", mayRead)
		slow, quick := readSlowly(t, subscribe(t, n, everything), count), listen(t, n, everything)
		pub, began := newSource(t, s.join("bob", mayWrite)), time.Now()
		pub.pad = strings.Repeat("x", 50_000)
		for range count {
			pub.send(0, "east")
		}
		quick.getsInOrder(pub.sent)
		if took := time.Since(began); took > 5*time.Second {
			t.Errorf("the other subscription had its events only after %v", took)
		}
		slow.finish(t)
	})
}
