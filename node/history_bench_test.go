//go:build unix

package node_test

import (
	"context"
	"flag"
	"log/slog"
	"runtime"
	"runtime/metrics"
	"runtime/pprof"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/keyserver"
	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/testnet"
)

var (
	retainedRuns   = flag.Int("runs", 10_000, "one-shot runs retained in BenchmarkHistoryOfRuns")
	replayedEvents = flag.Int("events", 1_000_000, "events in BenchmarkReplay")
)

// A depot is a key server and a relay, in this process and on loopback TCP. Bob publishes there, and Alice subscribes.
type depot struct {
	*keyserver.Admin
	b               *testing.B
	relay           *node.Node
	hub, bob, alice node.Config
}

func newDepot(b *testing.B) *depot {
	d, dir := &depot{b: b}, b.TempDir()
	d.check(keyserver.Init(dir, keyserver.InitOptions{Schema: smallSchema, Listen: anyPort}))
	server, err := keyserver.Start(b.Context(), keyserver.Config{Dir: dir})
	d.check(err)
	b.Cleanup(func() { d.check(server.Close()) })
	d.Admin, err = keyserver.OpenAdmin(dir)
	d.check(err)
	d.hub, d.bob, d.alice = d.enrol("hub", testnet.Relay()), d.enrol("bob", mayWrite), d.enrol("alice", mayRead)
	d.relay = d.open(d.hub)
	b.Cleanup(func() { d.check(d.relay.Close()) })
	return d
}

func (d *depot) check(err error) {
	d.b.Helper()
	if err != nil {
		d.b.Fatal(err)
	}
}

func (d *depot) enrol(name string, grant testnet.Grant) node.Config {
	token, err := d.Invite(name, grantsOf(grant), 0)
	d.check(err)
	config := node.Config{Dir: d.b.TempDir(), Invite: token, Listen: anyPort, Log: slog.New(slog.DiscardHandler)}
	d.check(d.open(config).Close())
	return config
}

func (d *depot) open(config node.Config) *node.Node {
	n, err := node.Open(d.b.Context(), config)
	d.check(err)
	return n
}

// run does what `pub -m --require-stored` does.
func (d *depot) run() {
	bob := d.open(d.bob)
	d.check(bob.Publish(d.b.Context(), readings, anEvent))
	d.check(bob.Flush(d.b.Context(), node.RequireStored()))
	d.check(bob.Close())
}

// restartRelay leaves the relay only what is on its disk.
func (d *depot) restartRelay() {
	d.check(d.relay.Close())
	d.relay = d.open(d.hub)
}

// visit starts Alice's node, subscribes, reads if read is set, and stops. It returns how many records of feeds the node
// had.
func (d *depot) visit(read func(*node.Subscription), options ...node.SubscribeOption) (records int) {
	alice := d.open(d.alice)
	defer func() { d.check(alice.Close()) }()
	sub, err := alice.Subscribe(d.b.Context(), readings, "", options...)
	d.check(err)
	if read != nil {
		read(sub)
	}
	return len(alice.FeedRecords())
}

// take reads so many events. A gap is a failure.
func (d *depot) take(sub *node.Subscription, count int) {
	ctx, cancel := context.WithTimeout(d.b.Context(), 10*time.Minute)
	defer cancel()
	for _, err := range sub.Events(ctx) {
		d.check(err)
		count--
		if count == 0 {
			return
		}
	}
}

// A cost is that of the whole process, so it includes the work of relays and key servers.
type cost struct{ cpu, wall time.Duration }

// costOf runs a part of a benchmark. The part's name is a label in a CPU profile, for `pprof -tagfocus`. Goroutines
// that were running before, such as a relay's, do not get that label.
func costOf(part string, f func()) cost {
	cpu := func() time.Duration {
		var usage syscall.Rusage
		_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // It fails only for bad arguments.
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	began, before := time.Now(), cpu()
	pprof.Do(context.Background(), pprof.Labels("part", part), func(context.Context) { f() })
	return cost{cpu: cpu() - before, wall: time.Since(began)}
}

// compare reports how the median cost of something in an old network relates to that in a new one. The two take turns,
// so that a slow moment of the machine hits both alike.
func compare(old, fresh *depot, part string, turns int, do func(*depot)) {
	var cpu, wall [2][]time.Duration
	for range turns {
		for i, d := range []*depot{old, fresh} {
			// Otherwise one would pay for collecting the other's garbage.
			runtime.GC()
			c := costOf(part, func() { do(d) })
			cpu[i], wall[i] = append(cpu[i], c.cpu), append(wall[i], c.wall)
		}
	}
	median := func(times []time.Duration) time.Duration { return slices.Sorted(slices.Values(times))[turns/2] }
	old.b.Logf("%s: %v of CPU in %v with the history, and %v in %v without", part,
		median(cpu[0]), median(wall[0]), median(cpu[1]), median(wall[1]))
	old.b.ReportMetric(median(cpu[0]).Seconds()/median(cpu[1]).Seconds(), part+"-cpu-ratio")
	old.b.ReportMetric(median(wall[0]).Seconds()/median(wall[1]).Seconds(), part+"-wall-ratio")
}

// BenchmarkHistoryOfRuns has a publisher run as many times as -runs says, each time from start to stop. It then compares
// that network with a new one, and has a durable subscriber catch up. Use -benchtime 1x.
func BenchmarkHistoryOfRuns(b *testing.B) {
	const turns = 31
	old := newDepot(b)
	old.visit(nil, node.Durable("d"))
	making := costOf("history", func() {
		for range *retainedRuns {
			old.run()
		}
	})
	b.Logf("%d runs took %v, and %v of CPU", *retainedRuns, making.wall, making.cpu)

	fresh := newDepot(b)
	compare(old, fresh, "run", turns, (*depot).run)
	// A parent offers a new child the feeds that it has in memory, which are those of the last two minutes. The runs
	// above came far faster than a cron job's, so a subscriber's start is measured with those and then without.
	start := func(d *depot) { d.visit(nil) }
	compare(old, fresh, "start-after-burst", turns, start)
	compare(old, fresh, "relay-start", 5, (*depot).restartRelay)
	compare(old, fresh, "start", turns, start)
	b.ReportMetric(float64(old.visit(nil))/float64(fresh.visit(nil)), "records-ratio")

	catchingUp := costOf("catch-up", func() {
		old.visit(func(sub *node.Subscription) { old.take(sub, *retainedRuns+turns) }, node.Durable("d"))
	})
	b.ReportMetric(catchingUp.wall.Seconds(), "s-catch-up")
	b.ReportMetric(catchingUp.cpu.Seconds(), "s-catch-up-cpu")
	b.ReportMetric(0, "ns/op")
}

// BenchmarkReplay sends as many events of 256 bytes as -events says to a relay and a live subscriber. Then the publisher
// stops, the relay restarts, and the subscriber reads them all again. Use -benchtime 1x.
func BenchmarkReplay(b *testing.B) {
	const parts = 10
	d, events := newDepot(b), *replayedEvents/parts*parts
	var live, replay cost
	d.visit(func(sub *node.Subscription) {
		bob := d.open(d.bob)
		live = costOf("live", func() { d.check(pump(b.Context(), bob, sub, events)) })
		d.check(bob.Close())
	})
	d.restartRelay()

	// The heap is that which the last collection found in use. Forcing one would let the subscription read ahead unpaid.
	runtime.GC()
	var heapMiB []uint64
	replay = costOf("replay", func() {
		d.visit(func(sub *node.Subscription) {
			for range parts {
				d.take(sub, events/parts)
				heapMiB = append(heapMiB, heapAtLastCollection()>>20)
			}
		}, node.SinceAll())
	})
	b.Logf("live: %.0f events/s; replay: %.0f events/s", float64(events)/live.wall.Seconds(),
		float64(events)/replay.wall.Seconds())
	b.Log("MiB of live heap after each tenth of the replay:", heapMiB)
	b.ReportMetric(live.wall.Seconds()/replay.wall.Seconds(), "rate-ratio")
	b.ReportMetric(replay.cpu.Seconds()/live.cpu.Seconds(), "cpu-ratio")
	b.ReportMetric(float64(slices.Max(heapMiB)), "MiB-heap")
	b.ReportMetric(0, "ns/op")
}

func heapAtLastCollection() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}
