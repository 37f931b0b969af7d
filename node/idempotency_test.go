package node_test

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/keyserver"
	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/testnet"
)

// batchOf returns readings with the numbers from first on, and their events.
func batchOf(t *testing.T, first, count int) (all []reading, events []node.Event) {
	for n := first; n < first+count; n++ {
		r := reading{Level: n % levels, Zone: "east", N: n}
		payload, err := json.Marshal(r)
		check(t, err)
		all, events = append(all, r), append(events, node.Event{Payload: payload})
	}
	return all, events
}

func publishes(t *testing.T, n *node.Node, events []node.Event, published, repeated int, options ...node.PublishOption) node.BatchResult {
	t.Helper()
	result, err := n.PublishBatch(limited(t), readings, events, options...)
	if _, onlyRejected := errors.AsType[*node.EventError](err); !onlyRejected {
		check(t, err)
	}
	if result.Published != published || result.Repeated != repeated || result.Count() != len(events) || (err == nil) != (len(result.Rejected) == 0) {
		t.Fatalf("got %+v, %v; want %d published and %d repeated", result, err, published, repeated)
	}
	return result
}

// getsJust checks that a sink has had some readings once each, and that nothing more is on its way.
func getsJust(got *sink, want []reading) {
	got.t.Helper()
	time.Sleep(5 * time.Second)
	got.gets(want)
}

func TestABatchPublishesItsGoodEventsAndNamesTheOthers(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		got, n := listen(t, s.join("alice", mayRead), everything), s.join("bob", testnet.Publish("readings: level < 2"))
		all, events := batchOf(t, 0, 3)
		result := publishes(t, n, append(events, node.Event{Payload: []byte(`{"level": "x"}`)}), 2, 0)
		if !errors.Is(result.Rejected[2], node.ErrDenied) || result.Rejected[3].Field != "level" {
			t.Errorf("the rejected are %v", result.Rejected)
		}
		getsJust(got, all[:2])
	})
}

func TestAKeyPublishesOnlyWhatEarlierTriesDidNot(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		got, config := listen(t, s.join("alice", mayRead), everything), s.invite("bob", testnet.Publish("readings: level < 6"))
		n, key := s.open(config), node.IdempotencyKey("k")
		all, events := batchOf(t, 0, 2400)
		// A large event has a batch of its own, in the middle of a write.
		all[1].Pad = strings.Repeat("x", 200_000)
		events[1].Payload, _ = json.Marshal(all[1])

		first := publishes(t, n, events[:80], 60, 0, key, node.Part("", true))
		publishes(t, n, events[80:160], 60, 0, key, node.Part(first.Position, true))
		check(t, n.Flush(limited(t)))
		check(t, n.Close())
		n = s.open(config)
		publishes(t, n, events, 1800-120, 120, key)
		publishes(t, n, events, 0, 1800, key)

		check(t, s.Grant("bob", grantsOf(mayWrite)))
		time.Sleep(5 * time.Second)
		publishes(t, n, events, 600, 1800, key)
		publishes(t, n, events, 0, 2400, key)
		getsJust(got, all)
	})
}

func TestAKeyWithOtherEventsIsAnError(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		got, n := listen(t, s.join("alice", mayRead), everything), s.join("bob", mayWrite, testnet.Publish("notes"))
		all, events := batchOf(t, 0, 4)
		key := node.IdempotencyKey("k")
		// A key under which nothing was published is free for the corrected events.
		publishes(t, n, []node.Event{{Payload: []byte("{")}}, 0, 0, key)
		publishes(t, n, events[:3], 3, 0, key)
		for name, other := range map[string][]node.Event{
			"shorter": events[:2], "longer": events, "none": nil,
			"changed at the end": {events[0], events[1], events[3]}, "in another order": {events[1], events[0], events[2]},
		} {
			if result, err := n.PublishBatch(limited(t), readings, other, key); !errors.Is(err, node.ErrKeyReused) || result.Published > 0 {
				t.Errorf("%s: got %+v, %v", name, result, err)
			}
		}
		_, err := n.PublishBatch(limited(t), readings, events[:3], key, node.Readers(`role = "doctor"`))
		wantError(t, err, node.ErrKeyReused, "other readers")
		_, err = n.PublishBatch(limited(t), readings, events, node.IdempotencyKey("new"), node.Part("3-"+strings.Repeat("00", 16), false))
		wantError(t, err, node.ErrInvalid, "earlier parts")
		for _, bad := range []string{"", " k", "k\n", strings.Repeat("k", 256)} {
			wantError(t, n.Publish(limited(t), readings, events[3], node.IdempotencyKey(bad)), node.ErrInvalid, "idempotency key")
		}
		check(t, n.Publish(limited(t), "notes", node.Event{Attrs: map[string]any{"urgent": true}}, key))
		getsJust(got, all[:3])
	})
}

func TestTriesThatOverlapPublishEachEventOnce(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		got, n := listen(t, s.join("alice", mayRead), everything), s.join("bob", mayWrite)
		all, events := batchOf(t, 0, 90)
		publishes(t, n, events[:1], 1, 0, node.IdempotencyKey("k"), node.Part("", true))
		// In virtual time the tries must take turns between their calls, since none may wait for a lock.
		var turn sync.Mutex
		var tries sync.WaitGroup
		for _, size := range []int{7, 10, 45} {
			tries.Go(func() {
				for at, after := 0, ""; at < len(events); at += size {
					time.Sleep(time.Duration(size) * time.Millisecond)
					end := min(at+size, len(events))
					for !turn.TryLock() {
						time.Sleep(time.Millisecond)
					}
					result, err := n.PublishBatch(t.Context(), readings, events[at:end], node.IdempotencyKey("k"), node.Part(after, end < len(events)))
					turn.Unlock()
					if after = result.Position; err != nil {
						t.Error(err)
					}
				}
			})
		}
		tries.Wait()
		getsJust(got, all)
	})
}

func TestARetryThatRequiresStorageWaitsForWhatAnEarlierRunPublished(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		reader, relay, config := s.join("alice", mayRead), s.invite("hub", testnet.Relay()), s.invite("bob", mayWrite)
		check(t, s.open(relay).Close())
		all, events := batchOf(t, 0, 20)
		n := s.open(config)
		publishes(t, n, events, 20, 0, node.IdempotencyKey("k"))
		check(t, n.Close())

		n = s.open(config)
		p := publisherOf(t, n, readings, node.RequireStored())
		if result, err := p.PublishBatch(limited(t), events, node.IdempotencyKey("k")); err != nil || result.Repeated != 20 {
			t.Fatalf("got %+v, %v", result, err)
		}
		if _, err := p.Flush(briefly(t)); err == nil || !strings.Contains(err.Error(), "an earlier try published") {
			t.Fatalf("without a relay the flush gave %v", err)
		}
		s.open(relay)
		flushed(t, p)
		check(t, n.Abort())
		takes(t, subscribe(t, reader, everything, node.SinceAll()), all)
	})
}

func TestKeysAreRefusedAtTheLimitAndLastADay(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		config := s.invite("bob", testnet.Publish("readings: level < 4"))
		lower := func(l node.Limits) { l.Keys.Keys, l.Keys.Rejected = 2, 3 }
		n := s.openLimited(config, lower)
		_, events := batchOf(t, 0, 9)
		publishes(t, n, events[:1], 1, 0, node.IdempotencyKey("a"))
		publishes(t, n, events[:4], 4, 0, node.IdempotencyKey("b"), node.Part("", true))
		_, err := n.PublishBatch(limited(t), readings, events, node.IdempotencyKey("b"))
		wantError(t, err, node.ErrInvalid, "over 3 events were rejected")
		wantError(t, n.Publish(limited(t), readings, events[0], node.IdempotencyKey("c")), node.ErrLimit, "nothing was published")

		restartAfter := func(away time.Duration) {
			check(t, n.Close())
			s.stop()
			time.Sleep(away)
			s.start()
			n = s.openLimited(config, lower)
		}
		restartAfter(24*time.Hour - time.Minute)
		publishes(t, n, events[:1], 0, 1, node.IdempotencyKey("a"))
		wantError(t, n.Publish(limited(t), readings, events[0], node.IdempotencyKey("c")), node.ErrLimit, "2 idempotency keys")
		restartAfter(2 * time.Minute)
		publishes(t, n, events[:1], 1, 0, node.IdempotencyKey("c"))
		publishes(t, n, events[1:2], 1, 0, node.IdempotencyKey("a"))
	})
}

// cutAfterAWrite ends once a node has published the first write of a batch.
type cutAfterAWrite struct {
	context.Context
	node *node.Node
}

func (c cutAfterAWrite) Err() error {
	if feeds := c.node.Status().Feeds; len(feeds) > 0 && feeds[0].Published > 0 {
		return context.Canceled
	}
	return nil
}

func TestAKeyRemembersWhatTheLogHasDropped(t *testing.T) {
	simulateWith(t, keyserver.InitOptions{Schema: retainedAMinute, Epoch: time.Minute}, func(t *testing.T, s *site) {
		config := s.invite("bob", mayWrite)
		n := s.open(config)
		_, events := batchOf(t, 0, 1030)
		first, err := n.PublishBatch(cutAfterAWrite{t.Context(), n}, readings, events, node.IdempotencyKey("k"))
		if !errors.Is(err, context.Canceled) || first.Published != 1024 {
			t.Fatalf("got %+v, %v", first, err)
		}
		check(t, n.Close())
		s.stop()
		time.Sleep(time.Hour)
		publishes(t, s.start().open(config), events, 6, 1024, node.IdempotencyKey("k"))
	})
}
