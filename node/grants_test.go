package node_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/keyserver"
	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/testnet"
)

// getsOnly waits until publisher and subscriber have followed a rotation, and
// checks that from then on just the readings from a level up arrive.
func (s *sink) getsOnly(pub *source, lowest int) {
	s.t.Helper()
	s.getsOnlyAfter(s.feedCount(), pub, lowest)
}

// getsOnlyAfter is given the number of feeds that were seen before the rotation.
func (s *sink) getsOnlyAfter(feeds int, pub *source, lowest int) {
	s.t.Helper()
	pub.sendUntil(func() bool { return s.feedCount() > feeds })
	from := len(pub.sent)
	want := matching(pub.finish()[from:], levelsFrom(lowest, levels).wants)
	eventually(s.t, func() error {
		s.mu.Lock()
		defer s.mu.Unlock()
		got := matching(s.got, func(r reading) bool { return r.N >= from })
		if len(got) != len(want) || len(matching(got, levelsFrom(0, lowest).wants)) > 0 {
			return fmt.Errorf("got %v, want %v (faults: %v)", got, want, s.faults)
		}
		return nil
	})
}

func (s *sink) endsDenied() {
	s.t.Helper()
	eventually(s.t, func() error {
		s.mu.Lock()
		defer s.mu.Unlock()
		if !errors.Is(errors.Join(s.faults...), node.ErrDenied) {
			return fmt.Errorf("the subscription of %s has not been denied: %v", s.name, s.faults)
		}
		return nil
	})
}

func TestARunningSubscriptionFollowsItsGrants(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		alice := s.join("alice", testnet.Subscribe("readings: level >= 6"), testnet.Attr("role", "nurse"))
		sub, pub := listen(t, alice, everything), newSource(t, s.join("bob", mayWrite))
		sub.getsOnly(pub, 6)

		check(t, s.Grant("alice", grantsOf(testnet.Subscribe("readings: level >= 4"))))
		sub.getsOnly(pub, 4)
		check(t, s.GrantIf(`role = "nurse"`, grantsOf(mayRead)))
		sub.getsOnly(pub, 0)
		check(t, s.SetAttributes("alice", map[string][]string{"role": nil}))
		sub.getsOnly(pub, 4)
		check(t, s.Grant("alice", grantsOf(testnet.Replace(), testnet.Subscribe("readings: level >= 7"))))
		sub.getsOnly(pub, 7)
		if got := sub.NarrowedTo(); got != "level >= 7" || len(sub.faults) > 0 {
			t.Errorf("it is narrowed to %q, with faults %v", got, sub.faults)
		}

		soon := testnet.Until(time.Now().Add(10 * time.Second))
		check(t, s.Grant("alice", grantsOf(testnet.Subscribe("readings: level >= 7"), soon)))
		sub.endsDenied()
		check(t, alice.Err())
	})
}

func TestAnUngrantedPublisherIsRefusedUntilGrantedAgain(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		bob := s.join("bob", mayWrite)
		sub, pub := listen(t, s.join("alice", mayRead), everything), newSource(t, bob)
		sub.getsOnly(pub, 0)

		check(t, s.Ungrant("bob", 1))
		publish := func() error { return bob.Publish(limited(t), readings, node.Event{Payload: []byte(`{"n": -1}`)}) }
		eventually(t, func() error {
			if err := publish(); !errors.Is(err, node.ErrDenied) {
				return fmt.Errorf("publishing gave %w", err)
			}
			return nil
		})
		feeds := sub.feedCount()
		check(t, s.Grant("bob", grantsOf(mayWrite)))
		eventually(t, publish)
		sub.getsOnlyAfter(feeds, pub, 0)
	})
}

func TestRunningMembersFollowARestore(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		backup := t.TempDir() + "/backup"
		sub := listen(t, s.join("alice", mayRead), everything)
		pub := newSource(t, s.join("bob", mayWrite))
		check(t, s.Backup(backup))
		sub.getsOnly(pub, 0)
		check(t, s.Rotate())
		sub.getsOnly(pub, 0)

		s.stop()
		_, err := keyserver.Restore(s.dir, backup, keyserver.RestoreOptions{Force: true})
		check(t, err)
		s.start()
		sub.getsOnly(pub, 0)
		sub.gets(pub.sent)
	})
}
