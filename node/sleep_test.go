package node_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/fixture"
	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/testnet"
)

// These tests move the clock of the whole process, so they are not parallel.

// wakeLimit is generous for a busy machine, but well short of a minute.
const wakeLimit = 20 * time.Second

func TestASleepLongerThanRecordsLastIsAGap(t *testing.T) {
	sleep := fixture.WallClockStep(t)
	s := newSite(t, time.Hour).start()
	n := s.open(s.invite("alice", mayRead))
	sub := listen(t, n, everything)
	eventually(t, sub.KnowsTheDirectory)

	// Whole feeds could come and go in this time, and leave no record.
	sleep(4 * time.Hour)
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
}

func TestDeliveryResumesSoonAfterASleepThatOutlastsAllKeys(t *testing.T) {
	sleep := fixture.WallClockStep(t)
	const schema = smallSchema + "\n[types.readings]\nretain = \"48h\""
	s := newSiteOf(t, schema, time.Hour).start()
	s.open(s.invite("hub", testnet.Relay()))
	sub, pub := listen(t, s.open(s.invite("alice", mayRead)), everything), newSource(t, s.open(s.invite("bob", mayWrite)))
	sub.gets(pub.finish())
	pub.store()

	sleep(9 * time.Hour)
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
}
