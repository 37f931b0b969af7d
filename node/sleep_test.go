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

// In these tests the machine sleeps with all its nodes and key servers. To them that is a
// step of the wall clock, which the monotonic clock does not follow.

const (
	// settling lets the short timers of a node's start run out before the sleep. One of those
	// would have the node look at its clock, and so hide that nothing else does.
	settling = 20 * time.Second
	// wakeLimit is how soon after a sleep all must work again.
	wakeLimit = 20 * time.Second
)

func TestASleepLongerThanRecordsLastIsAGap(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		n := s.join("alice", mayRead)
		sub := listen(t, n, everything)
		eventually(t, n.KnowsTheDirectory)

		// Whole feeds could come and go in this time, and leave no record.
		s.machine.StepClock(8 * 24 * time.Hour)
		woke := time.Now()
		eventually(t, func() error {
			sub.mu.Lock()
			defer sub.mu.Unlock()
			if gap, ok := errors.AsType[*node.GapError](errors.Join(sub.faults...)); !ok || !gap.Possible {
				return fmt.Errorf("got %v, want a possible gap", sub.faults)
			}
			return nil
		})
		if took := time.Since(woke); took > wakeLimit {
			t.Fatalf("the gap took %s", took)
		}
	})
}

func TestDeliveryResumesSoonAfterASleepThatOutlastsAllKeys(t *testing.T) {
	const schema = smallSchema + "\n[types.readings]\nretain = \"48h\""
	simulateWith(t, keyserver.InitOptions{Schema: schema}, func(t *testing.T, s *site) {
		s.join("relay", testnet.Relay())
		sub := listen(t, s.join("alice", mayRead), everything)
		pub := newSource(t, s.join("bob", mayWrite))
		sub.gets(pub.finish())
		pub.store()

		time.Sleep(settling)
		s.machine.StepClock(9 * time.Hour)
		woke := time.Now()
		sent := pub.finish()
		// The publisher slept too and left its feed open, which may count as a possible gap.
		eventually(t, func() error {
			if got := sub.count(); got != len(sent) {
				return fmt.Errorf("%d of %d events arrived", got, len(sent))
			}
			return nil
		})
		pub.store()
		if took := time.Since(woke); took > wakeLimit {
			t.Fatalf("delivery and storage resumed after %s", took)
		}
	})
}

// A machine's network often comes back a moment after it wakes.
func TestAMemberAbroadResumesSoonThoughHomeMissedItsFirstRequestAfterASleep(t *testing.T) {
	simulateWith(t, keyserver.InitOptions{Epoch: longEpoch}, func(t *testing.T, home *site) {
		host := trusting(home, time.Hour)
		host.allow(`partner = "acme"`, mayRead)
		config := host.visitor(home.enrolled("alice"))
		warnings := watched(&config)
		alice := host.open(config)

		time.Sleep(settling)
		home.stop()
		home.machine.StepClock(9 * time.Hour)
		warnings.await(t, "cannot renew the member's passport")
		home.start()
		back := time.Now()
		sub := listen(t, alice, everything)
		sent := newSource(t, host.join("bob", mayWrite)).finish()
		eventually(t, func() error {
			if got := sub.count(); got != len(sent) {
				return fmt.Errorf("%d of %d events arrived", got, len(sent))
			}
			return nil
		})
		if took := time.Since(back); took > wakeLimit {
			t.Fatalf("delivery resumed after %s", took)
		}
	})
}
