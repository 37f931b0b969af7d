package node_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/env"
	"github.com/hedgerow-p2p/hedgerow/internal/fixture"
	"github.com/hedgerow-p2p/hedgerow/keyserver"
	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/testnet"
)

// These tests run in real time, because a sleep moves a machine's wall clock but
// not its monotonic one, and virtual time has only the first.

// wakeLimit is generous for a busy machine, but well short of a minute.
const wakeLimit = 20 * time.Second

// A laptop runs key servers and nodes that all sleep at once.
type laptop struct {
	env   env.Env
	sleep func(time.Duration)
}

func newLaptop(t *testing.T) laptop {
	t.Parallel()
	clock, sleep := fixture.SettableClock(t)
	return laptop{env.Env{Clock: clock}, sleep}
}

func (l laptop) start(s *site) *site {
	s.t.Helper()
	var err error
	s.server, err = keyserver.Start(context.Background(), keyserver.Config{Dir: s.dir, Log: s.log, Env: l.env})
	check(s.t, err)
	return s
}

func (l laptop) open(s *site, config node.Config) *node.Node {
	s.t.Helper()
	config.Env = l.env
	return s.open(config)
}

func TestASleepLongerThanRecordsLastIsAGap(t *testing.T) {
	laptop := newLaptop(t)
	s := laptop.start(newSite(t, time.Hour))
	n := laptop.open(s, s.invite("alice", mayRead))
	sub := listen(t, n, everything)
	eventually(t, n.KnowsTheDirectory)

	// Whole feeds could come and go in this time, and leave no record.
	laptop.sleep(4 * time.Hour)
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
	laptop := newLaptop(t)
	const schema = smallSchema + "\n[types.readings]\nretain = \"48h\""
	s := laptop.start(newSiteOf(t, schema, time.Hour))
	laptop.open(s, s.invite("hub", testnet.Relay()))
	sub := listen(t, laptop.open(s, s.invite("alice", mayRead)), everything)
	pub := newSource(t, laptop.open(s, s.invite("bob", mayWrite)))
	sub.gets(pub.finish())
	pub.store()

	laptop.sleep(9 * time.Hour)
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
