package node_test

import (
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/keyserver"
	"github.com/hedgerow-p2p/hedgerow/node"
)

// A recorder copies every sealed event that a publisher sends.
type recorder struct {
	mu     sync.Mutex
	sealed map[*feed.Event]*feed.Feed
}

func (w *recorder) copies(_ peer.ID, m feed.Message) (lost bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, b := range m.Batches {
		for _, e := range b.Events {
			w.sealed[e] = m.Feed
		}
	}
	return false
}

func (w *recorder) take() map[*feed.Event]*feed.Feed {
	w.mu.Lock()
	defer w.mu.Unlock()
	sealed := w.sealed
	w.sealed = map[*feed.Event]*feed.Feed{}
	return sealed
}

// opens counts the events that any of the keys decrypts. It claims that each is
// of the key's epoch, so that only the cryptography can refuse.
func opens(keys map[credentials.Epoch]*feed.Reader, sealed map[*feed.Event]*feed.Feed) (opened int) {
	for e, f := range sealed {
		for epoch, reader := range keys {
			relabelled := *f
			relabelled.Epoch = epoch
			if _, err := reader.Open(&relabelled, e, credentials.Credential{}); err == nil {
				opened++
				break
			}
		}
	}
	return opened
}

// awaitRotation waits until the nodes have heard of the network's first rotation.
func awaitRotation(t *testing.T, nodes ...*node.Node) {
	t.Helper()
	for _, n := range nodes {
		eventually(t, func() error {
			if n.Status().Generation == 0 {
				return errors.New(n.Name() + " has not heard of a rotation")
			}
			return nil
		})
	}
}

func TestARevokedMembersKeysOpenNothingSealedAfterThePublisherHeard(t *testing.T) {
	simulateWith(t, shortEpochs, func(t *testing.T, s *site) {
		honest := listen(t, s.join("alice", mayRead), everything)
		mallory := s.join("mallory", mayRead)
		stolen, err := mallory.Subscribe(limited(t), readings, "")
		check(t, err)
		record := &recorder{sealed: map[*feed.Event]*feed.Feed{}}
		bob := s.open(filtered(s.invite("bob", mayWrite), record.copies))
		pub := newSource(t, bob)
		pub.send(1, "east")
		check(t, bob.Flush(limited(t)))
		before := record.take()

		check(t, s.Revoke("mallory"))
		awaitRotation(t, bob)
		<-mallory.Done()
		keys, err := stolen.Readers()
		check(t, err)
		pub.sendAcross(2)
		check(t, bob.Flush(limited(t)))
		after := record.take()

		if len(before) == 0 || opens(keys, before) != len(before) {
			t.Fatalf("the keys open %d of the %d events from before", opens(keys, before), len(before))
		}
		// One event of each feed and cell will do, since those share their key.
		sample, sampled, prefetched := map[*feed.Event]*feed.Feed{}, map[feed.ID]bool{}, false
		for e, f := range after {
			if !sampled[f.ID] {
				sample[e], sampled[f.ID] = f, true
			}
			prefetched = prefetched || keys[credentials.Epoch{Slot: f.Epoch.Slot}] != nil
		}
		if n := opens(keys, sample); n > 0 || !prefetched {
			t.Errorf("the keys open %d later events; some were for those events' time: %t", n, prefetched)
		}
		if !errors.Is(mallory.Err(), node.ErrDenied) {
			t.Errorf("the revoked node ended with %v", mallory.Err())
		}
		honest.getsInOrder(pub.finish())
	})
}

func TestTheNetworkOutlastsItsKeyServerByThePrefetch(t *testing.T) {
	const ahead = 5
	simulateWith(t, keyserver.InitOptions{Epoch: shortEpoch, Prefetch: ahead * shortEpoch}, func(t *testing.T, s *site) {
		alice, bob := s.join("alice", mayRead), s.join("bob", mayWrite)
		sub, pub := listen(t, alice, everything), newSource(t, bob)
		pub.send(1, "east")
		eventually(t, func() error {
			left := min(time.Until(alice.Status().KeysUntil), time.Until(bob.Status().KeysUntil))
			if left < ahead*shortEpoch {
				return errors.New("the keys last for only " + left.String())
			}
			return nil
		})
		s.stop()
		pub.sendAcross(ahead)
		sub.getsInOrder(pub.finish())
	})
}
