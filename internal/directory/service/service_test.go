package service

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/internal/directory"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/overlay"
)

// deaf turns a member's gossip off, so that only exchanges inform it.
func deaf(m *member) *member {
	m.bare.RemoveStreamHandler(wire.GossipProtocol)
	for _, conn := range m.bare.Network().Conns() {
		conn.Close()
	}
	return m
}

func requireOneSeesTheOther(t *testing.T, ann, bob *member) {
	t.Helper()
	for slot := range uint32(25) {
		var puts sync.WaitGroup
		var sightings atomic.Int32
		for m, other := range map[*member]*member{ann: bob, bob: ann} {
			puts.Go(func() {
				if _, err := m.putRootAndWait(m.net.ctx, m.root(slot), false); err != nil {
					t.Error(err)
				}
				if m.sees(other, slot) {
					sightings.Add(1)
				}
			})
		}
		puts.Wait()
		if sightings.Load() == 0 {
			t.Fatalf("slot %d: neither saw the other", slot)
		}
	}
}

func TestOfTwoPuttersOneSeesTheOther(t *testing.T) {
	n := newNetwork(t)
	one, two := n.start("one"), n.start("two")
	requireOneSeesTheOther(t, deaf(n.start("ann", one, two)), deaf(n.start("bob", two, one)))
}

func TestOneOfManyTentativeClaimsWins(t *testing.T) {
	n := newNetwork(t)
	judge, second := n.start("judge"), n.start("second")
	var rivals []*member
	for _, name := range []string{"ann", "bob", "cat", "dan"} {
		rivals = append(rivals, deaf(n.start(name, judge, second)))
	}
	for _, m := range rivals {
		n.eventually("both servers answer", func() bool {
			return m.Sync(n.ctx) == nil && m.bootstrap[0].failure() == nil && m.bootstrap[1].failure() == nil
		})
	}
	for slot := range uint32(10) {
		// No rival may read the winner before it has made its own claim.
		judge.changing.Lock()
		var claims []*Put
		for _, m := range rivals {
			claims = append(claims, m.BeginRoot(m.root(slot), true))
		}
		judge.changing.Unlock()

		var winners, losers []*member
		for i, claim := range claims {
			contested, err := claim.Wait(n.ctx)
			n.check(err)
			if contested {
				losers = append(losers, rivals[i])
			} else {
				winners = append(winners, rivals[i])
			}
		}
		if len(winners) != 1 || !second.sees(winners[0], slot) {
			t.Fatalf("slot %d: %d winners, or the second server has none", slot, len(winners))
		}
		for _, m := range losers {
			if !m.sees(winners[0], slot) || m.sees(m, slot) || judge.sees(m, slot) || second.sees(m, slot) {
				t.Fatalf("slot %d: %s missed the winner, or its claim was stored", slot, m.Name)
			}
		}
		if contested, err := losers[0].putRootAndWait(n.ctx, losers[0].root(slot), true); contested || err != nil {
			t.Fatalf("a claim made in sight of the winner: contested = %v, %v", contested, err)
		}
	}
}

func TestAClaimLosesToARootReadWhileItWasQueued(t *testing.T) {
	n := newNetwork(t)
	server := n.start("server")
	bob := n.start("bob", server)
	bob.put(bob.root(1))
	bob.put(bob.root(0))
	reading, resume := make(chan struct{}), make(chan struct{})
	stall := sync.OnceFunc(func() { close(reading); <-resume })
	ann := n.member("ann").start(Config{Changed: func(*directory.Record) { stall() }}, server)
	<-reading

	// This also shows that a stalled Changed holds up neither of these.
	if len(ann.Records()) != 1 || ann.Waiting() == "" {
		t.Errorf("%d records, waiting for %q", len(ann.Records()), ann.Waiting())
	}
	slot := 1 - ann.Records()[0].Root.Slot
	claim := ann.BeginRoot(ann.root(slot), true)
	close(resume)
	if contested, err := claim.Wait(n.ctx); !contested || err != nil {
		t.Fatalf("contested = %v, %v", contested, err)
	}
}

func TestPutsOfASlotKeepTheirOrder(t *testing.T) {
	n := newNetwork(t)
	server := n.start("server")
	ann := n.start("ann", server)
	var puts []*Put
	for i := range uint32(60) {
		root := ann.root(i % 2)
		root.Children = i
		puts = append(puts, ann.BeginRoot(root, i%3 == 0))
	}
	puts = append(puts, ann.BeginRoot(&wire.RootRecord{Slot: 0}, false))
	for _, p := range puts {
		_, err := p.Wait(n.ctx)
		n.check(err)
	}
	for _, m := range []*member{ann, server} {
		if m.sees(ann, 0) || m.told(ann, 1).Root.Children != 59 {
			t.Errorf("%s ended with %+v and %+v", m.Name, m.told(ann, 0).Root, m.told(ann, 1).Root)
		}
	}
}

func TestBatchLetsNoPutOvertakeAnotherOfItsSlot(t *testing.T) {
	put := func(slot uint32, tentative bool) *Put {
		return &Put{key: directory.Key{Slot: slot}, tentative: tentative}
	}
	queue := []*Put{put(0, false), put(0, false), put(1, true), put(1, false), put(2, false), put(1, true)}
	changes, tentative := batch(queue)
	if tentative || len(changes) != 2 || !slices.Equal(changes[0].puts, queue[:2]) || changes[1].last() != queue[4] {
		t.Errorf("firm batch: %+v", changes)
	}
	changes, tentative = batch(queue[2:])
	if !tentative || len(changes) != 1 || !slices.Equal(changes[0].puts, queue[2:3]) {
		t.Errorf("tentative batch: %+v", changes)
	}
}

func TestGossipReachesAPeerThatNeverAsks(t *testing.T) {
	n := newNetwork(t)
	ann, bob := n.start("ann"), n.start("bob")
	bob.connect(ann)
	n.eventually("bob hears of the root", func() bool {
		ann.put(ann.root(0))
		return bob.sees(ann, 0)
	})
}

func TestALateJoinerReadsRootsAndFeeds(t *testing.T) {
	n := newNetwork(t)
	server := n.start("server")
	ann := n.start("ann", server)
	f := ann.Writer(n.Epoch(time.Now()), "quake").Feed()
	ann.put(ann.root(0))
	n.check(ann.putFeedAndWait(n.ctx, &wire.FeedRecord{Header: f.Header, Last: 3}, time.Hour))
	n.check(ann.putFeedAndWait(n.ctx, &wire.FeedRecord{Header: f.Header, Last: 7, Closed: true}, time.Hour))
	contact := ann.gate.Contact()
	ann.stop()

	bob := deaf(n.start("bob", server))
	n.check(bob.Sync(n.ctx))
	records := bob.Records()
	if len(records) != 2 || !bob.sees(ann, 0) || bob.Waiting() != "" {
		t.Fatalf("%d records, waiting for %q", len(records), bob.Waiting())
	}
	if !slices.Equal(records[0].Root.Request.GetContact(), contact) {
		t.Error("the root has not its author's contact")
	}
	if got := records[1]; got.Feed.ID != f.ID || got.Feed.Last != 7 || !got.Feed.Closed || !got.Expires.Equal(f.Ends.Add(70*time.Minute)) {
		t.Errorf("feed: %+v until %s", got.Feed, got.Expires)
	}
}

func TestARestartedServerHasItsRecordsBackBeforeItReplies(t *testing.T) {
	simulate(t, func(t *testing.T, n *testNetwork) {
		server := n.start("server")
		ann := n.start("ann", server)
		ann.put(ann.root(0))
		server.stop()
		n.eventually("ann misses the server", func() bool { return ann.Waiting() != "" })

		server = n.member("server", server.addrs...).start(Config{WarmUp: 5 * time.Second})
		bob := deaf(n.start("bob", server))
		n.check(bob.Sync(n.ctx))
		if !bob.sees(ann, 0) {
			t.Fatal("the first reply lacked a live root")
		}
		bob.put(bob.root(0))
		n.check(ann.Sync(n.ctx))
		if !ann.sees(bob, 0) {
			t.Fatal("ann kept a cursor of the earlier run")
		}
	})
}

func TestRootsOfAnEarlierProcessAreWithdrawnOrReplaced(t *testing.T) {
	n := newNetwork(t)
	server, earlier := n.start("server"), n.member("ann")
	fast := time.Now().Add(credentials.Skew)
	_, err := earlier.send(server, earlier.signed(earlier.root(0), fast), earlier.signed(earlier.root(1), fast))
	n.check(err)
	earlier.stop()

	ann := n.start("ann", server)
	root := ann.root(1)
	root.Children = 5
	ann.put(root)
	n.eventually("the old root is withdrawn", func() bool { return !server.sees(ann, 0) })
	if got := server.told(ann, 1).Root; got.Children != 5 {
		t.Errorf("slot 1 holds %+v", got)
	}
}

func TestARootIsRefreshedBeforeItsStatementLapses(t *testing.T) {
	simulate(t, func(t *testing.T, n *testNetwork) {
		server, ann := n.start("server"), n.member("ann")
		lapses, renewed := time.Now().Add(8*time.Second), ann.statement.Load()
		ann.statement.Store(ann.Statement(n.Epoch(time.Now()), func(s *wire.Statement) { s.Ends = lapses.Add(-credentials.Grace).UnixMilli() }))
		ann.start(Config{}, server).put(ann.root(0))
		ann.statement.Store(renewed)
		n.eventually("the root is refreshed", func() bool {
			n.check(ann.Sync(n.ctx))
			return server.told(ann, 0).Expires.After(lapses)
		})
	})
}

func TestMembersStandIn(t *testing.T) {
	n := newNetwork(t)
	server := n.start("server")
	server.stop()
	ann, bob := n.member("ann"), n.member("bob")
	for m, other := range map[*member]*member{ann: bob, bob: ann} {
		deaf(m.start(Config{Remembered: remembered(other)}, server))
	}
	requireOneSeesTheOther(t, ann, bob)
	if got := ann.logLines("level=WARN"); got != 1 {
		t.Errorf("%d warnings", got)
	}

	server = deaf(n.member("server", server.addrs...).start(Config{}))
	n.eventually("the server has caught up", func() bool { return server.sees(ann, 0) && server.sees(bob, 0) })
}

func TestAFailingBootstrapPeerHoldsNobodyUp(t *testing.T) {
	n := newNetwork(t)
	flaky, server := n.member("flaky"), n.start("server")
	ann := n.start("ann", flaky, server)
	n.check(ann.Sync(n.ctx))

	flaky.start(Config{WarmUp: time.Hour})
	for slot := range uint32(3) {
		ctx, cancel := context.WithTimeout(n.ctx, messageTimeout/2)
		_, err := ann.putRootAndWait(ctx, ann.root(slot), slot == 1)
		cancel()
		n.check(err)
	}
}

func TestWithoutAnyServerOnlyAWithdrawalOutlivesItsCall(t *testing.T) {
	simulate(t, func(t *testing.T, n *testNetwork) {
		server := n.start("server")
		ann := n.start("ann", server)
		ann.put(ann.root(0))
		server.stop()
		n.eventually("ann misses the server", func() bool { return ann.Waiting() != "" })

		ended, cancel := context.WithCancel(n.ctx)
		cancel()
		for _, root := range []*wire.RootRecord{{Slot: 0}, ann.root(1)} {
			if _, err := ann.putRootAndWait(ended, root, false); !errors.Is(err, context.Canceled) || !strings.Contains(err.Error(), server.addrs[0].String()) {
				t.Errorf("got %v, want the cause and the address", err)
			}
		}
		server = n.member("server", server.addrs...).start(Config{})
		n.eventually("the withdrawal arrives", func() bool { return server.told(ann, 0) != nil && !server.sees(ann, 0) })
		n.check(ann.Sync(n.ctx))
		if server.sees(ann, 1) {
			t.Error("an abandoned root was announced")
		}
		ann.Close()
		if err := ann.Sync(n.ctx); !errors.Is(err, ErrClosed) {
			t.Errorf("after Close: %v", err)
		}
	})
}

func TestCaps(t *testing.T) {
	n := newNetwork(t)
	server := n.start("server")
	ann := n.start("ann", server)
	if _, err := ann.putRootAndWait(n.ctx, ann.root(overlay.MaxRootSlots), false); !errors.Is(err, drops.OverLimit) {
		t.Errorf("a slot past the last: %v", err)
	}

	template := ann.Writer(n.Epoch(time.Now()), "quake").Feed().Header
	// A publisher whose folder was put back from a copy puts an old feed last.
	for _, started := range []int64{1, 3, 2} {
		put := ann.BeginFeed(&wire.FeedRecord{Header: ann.restarted(template, started)}, time.Hour)
		if _, err := put.Wait(n.ctx); err != nil {
			t.Fatal(err)
		}
	}
	for _, m := range []*member{ann, server} {
		if records := m.Records(); len(records) != 1 || records[0].Feed.Started.UnixNano() != 3 {
			t.Errorf("%s holds %d heads, or not the newest", m.Name, len(records))
		}
	}
}
