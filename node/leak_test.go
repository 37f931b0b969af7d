package node_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"github.com/hedgerow-p2p/hedgerow/internal/fixture"
	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/testnet"
)

// scaled returns its second argument under -short or -race.
func scaled(many, few int) int {
	build, _ := debug.ReadBuildInfo()
	if testing.Short() || slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return few
	}
	return many
}

func liveHeap() int {
	// The second collection empties the pools.
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// churn opens and closes subscriptions to distinct ranges. Each lies in one
// cell, and so costs the key server one credential. One in 16 is above level 3.
func churn(ctx context.Context, n *node.Node, first, count int) error {
	var group errgroup.Group
	group.SetLimit(16)
	for i := first; i < first+count; i++ {
		group.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, patience)
			defer cancel()
			level := i % 4
			if i%16 == 0 {
				level = 7
			}
			sub, err := n.Subscribe(ctx, readings, fmt.Sprintf("level > %[1]d.%04[2]d and level < %[1]d.9", level, i))
			if err != nil {
				return err
			}
			return sub.Close()
		})
	}
	return group.Wait()
}

// This many show any goroutine, seat or root that a subscription leaves behind.
func TestSubscriptionChurnLeavesNothingBehind(t *testing.T) { testChurn(t, 64) }

// This many also show a leak of a few hundred bytes for each.
func TestSlowSubscriptionChurnLeavesNoMemoryBehind(t *testing.T) {
	fixture.Slow(t, "the keys of 2,000 subscriptions")
	testChurn(t, scaled(2000, 100))
}

// testChurn counts the goroutines and the heap of the whole process, so it must run alone.
func testChurn(t *testing.T, subscriptions int) {
	const (
		warmUp = 32
		// Gossip remembers each root's records for two minutes.
		spareHeap      = 768 << 10
		spareGoroutine = 10
	)
	// Keys are cheapest where no attribute controls access.
	network := testnet.New(t, `[types.readings.attributes]
level = { type = "number", min = 0, max = 8, step = 1, use = "route" }`)
	alice, carol := network.Node("alice", mayRead), network.Node("carol", mayRead)
	// Most ranges find a parent in alice, and the rest become roots.
	sub := listen(t, alice, levelsFrom(0, 4))
	pub := newSource(t, network.Node("bob", mayWrite))
	pub.sendRandom(20)
	settled := func() error {
		a, c := alice.Status(), carol.Status()
		if len(a.Seats) != 1 || a.Seats[0].Children+len(c.Seats)+len(c.Subscriptions) > 0 {
			return fmt.Errorf("alice has %+v, and carol %+v and %+v", a.Seats, c.Seats, c.Subscriptions)
		}
		if roots := pub.node.Status().Feeds[0].Roots; roots != 1 {
			return fmt.Errorf("bob feeds %d roots", roots)
		}
		return nil
	}
	check(t, churn(t.Context(), carol, 0, warmUp))
	eventually(t, settled)
	goroutines, heap := runtime.NumGoroutine(), liveHeap()

	check(t, churn(t.Context(), carol, warmUp, subscriptions))
	eventually(t, settled)
	eventually(t, func() error {
		if g, h := runtime.NumGoroutine(), liveHeap(); g > goroutines+spareGoroutine || h > heap+spareHeap {
			return fmt.Errorf("goroutines went from %d to %d, and the heap from %d to %d bytes", goroutines, g, heap, h)
		}
		return nil
	})
	sub.getsInOrder(pub.finish())
}

func TestCloseEndsEveryCallAndGoroutine(t *testing.T) {
	// Cleanups run last first, so this one follows those that stop the network.
	before := goleak.IgnoreCurrent()
	t.Cleanup(func() { eventually(t, func() error { return goleak.Find(before) }) })

	// An epoch must outlast the issuing of its keys, which -race slows twentyfold.
	network := testnet.New(t, smallSchema, testnet.Epoch(time.Duration(scaled(1, 4))*time.Second))
	alice, ctx := network.Node("alice", mayRead, mayWrite), limited(t)
	sub, err := alice.Subscribe(ctx, readings, "")
	check(t, err)
	witness := listen(t, network.Node("carol", mayRead), everything)

	var accepted []reading
	calls := map[string]func() error{
		"Publish": func() error {
			err := alice.Publish(ctx, readings, node.Event{Payload: fmt.Appendf(nil, `{"level":1,"n":%d}`, len(accepted))})
			if err == nil {
				accepted = append(accepted, reading{Level: 1, N: len(accepted)})
			}
			return err
		},
		"Flush": func() error {
			alice.Status()
			alice.Topology()
			return alice.Flush(ctx)
		},
		"Subscribe": func() error { return churn(ctx, alice, 0, 2) },
		"Events": func() error {
			for _, err := range sub.Events(ctx) {
				return err
			}
			return errors.New("it ended without an error")
		},
	}
	var callers sync.WaitGroup
	for name, call := range calls {
		callers.Go(func() {
			var err error
			for err == nil {
				err = call()
			}
			if !errors.Is(err, node.ErrClosed) {
				t.Errorf("%s: %v, want ErrClosed", name, err)
			}
		})
	}
	defer callers.Wait()
	defer alice.Close() // ends the callers if the test fails first
	eventually(t, func() error {
		if witness.feedCount() < 2 {
			return errors.New("no second feed")
		}
		return nil
	})
	check(t, alice.Close())
	callers.Wait()
	witness.getsInOrder(accepted)
}
