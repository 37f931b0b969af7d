package node_test

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"strings"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/testnet"
)

// BenchmarkMemory sends a million events of 256 bytes from a publisher through a
// relay to a subscriber. It logs what the three hold on the way.
func BenchmarkMemory(b *testing.B) {
	for b.Loop() {
		network := testnet.New(b, smallSchema)
		relay := network.Node("relay", testnet.Relay())
		alice, bob := network.Node("alice", mayRead), network.Node("bob", mayWrite)
		sub, err := alice.Subscribe(b.Context(), readings, "")
		if err != nil {
			b.Fatal(err)
		}
		sent, elapsed := 0, time.Duration(0)
		for _, total := range []int{100_000, 250_000, 500_000, 1_000_000} {
			start := time.Now()
			if err := pump(b.Context(), bob, sub, total-sent); err != nil {
				b.Fatal(err)
			}
			sent, elapsed = total, elapsed+time.Since(start)
			debug.FreeOSMemory()
			var memory runtime.MemStats
			runtime.ReadMemStats(&memory)
			b.Logf("%9d events: heap %3d MiB, resident %3d MiB, logs on disk %3d + %3d MiB",
				total, memory.HeapAlloc>>20, residentBytes()>>20, bob.Status().Log.Bytes>>20, relay.Status().Log.Bytes>>20)
		}
		b.ReportMetric(float64(sent)/elapsed.Seconds(), "events/s")
	}
}

// pump returns once count events are stored, and have arrived.
func pump(ctx context.Context, from *node.Node, to *node.Subscription, count int) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	event := node.Event{Payload: fmt.Appendf(nil, `{"level":1,"zone":"east","pad":%q}`, strings.Repeat("x", 222))}
	stored := make(chan error, 1)
	go func() {
		var err error
		for i := 0; i < count && err == nil; i++ {
			err = from.Publish(ctx, readings, event)
		}
		if err == nil {
			err = from.Flush(ctx, node.RequireStored())
		}
		stored <- err
	}()
	arrived := 0
	for _, err := range to.Events(ctx) {
		if err != nil {
			return err
		}
		arrived++
		if arrived == count {
			return <-stored
		}
	}
	return fmt.Errorf("%d of %d events arrived", arrived, count)
}

// residentBytes counts mapped files too. It is 0 except on Linux.
func residentBytes() int {
	var size, pages int
	statm, _ := os.ReadFile("/proc/self/statm")
	_, _ = fmt.Sscan(string(statm), &size, &pages)
	return pages * os.Getpagesize()
}
