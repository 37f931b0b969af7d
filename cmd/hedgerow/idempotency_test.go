//go:build unix

package main

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/internal/fixture"
)

func TestPubWithAKeyGoesOnWhereASignalHadStoppedIt(t *testing.T) {
	s := newNetwork(t)
	alice, sensor := s.member("alice", "--subscribe", "quakes"), s.member("sensor", "--publish", "quakes")
	events := numberedQuakes(0, 700)
	sub := alice("sub", "quakes", "--count", "701").says("ready: ")
	pub := func(lines []string) *process {
		return sensor("pub", "quakes", "--idempotency-key", "k").send(asInput(lines))
	}

	// Each run has a node of its own.
	stopped := pub(events[:300])
	sub.prints(events[299])
	stopped.signal(syscall.SIGTERM).exits(exitDone)
	pub(events).endInput().exits(exitDone).says("published 400 events; an earlier run with this key had published the other 300")
	pub(numberedQuakes(1, 700)).endInput().exits(exitFailed).says("used for other events").says("this run has published 0 events")
	sensor("pub", "quakes", "--idempotency-key", "").exits(exitUsage).says("key is empty")
	sensor("pub", "quakes", "-m", `{"mag":9}`).exits(exitDone)
	sub.exits(exitDone).printed(append(events, `{"mag":9}`)...)
}

func TestSlowPubWithAKeyPublishesOnceThoughItsNodeIsKilled(t *testing.T) {
	fixture.Slow(t, "a node that is killed ten times")
	const count, kills = 30_000, 10
	s := newSandbox(t)
	s.patience *= 2 // After each kill, the subscriber may wait some seconds for that run's last events.
	s = s.withKeyServer()
	alice, sensor := s.member("alice", "--subscribe", "quakes"), s.member("sensor", "--publish", "quakes")
	events := numberedQuakes(0, count)
	s.write("events.jsonl", asInput(events))
	sub := alice("sub", "quakes").says("ready: ")
	arrived := func() int { return strings.Count(sub.stdout.String(), "\n") }
	const share = count / (kills + 1)
	for i := range kills {
		// Each run gets one share more than the last, on an input that stays open, so it cannot finish before its kill.
		// That comes with the first event that no earlier run can have published.
		pub := sensor("pub", "quakes", "--idempotency-key", "k", "--rate", "40000").send(asInput(events[:(i+1)*share]))
		s.waitUntil(fmt.Sprint("run ", i+1, " has published"), func() bool { return arrived() > i*share })
		pub.signal(syscall.SIGKILL).exits(-1)
	}
	// The node stays, since events that a kill has kept from the network are only on its disk.
	sensor("node").says("ready: ")
	sensor("pub", "quakes", "events.jsonl", "--idempotency-key", "k").exits(exitDone)
	s.waitUntil("all have arrived", func() bool { return arrived() >= count })
	sensor("pub", "quakes", "-m", `{"mag":9}`).exits(exitDone)
	got := strings.Fields(sub.prints(`{"mag":9}`).stdout.String())
	if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(append(events, `{"mag":9}`)))) {
		t.Errorf("%d events arrived, of which %d differ; want %d of both", len(got), len(slices.Compact(got)), count+1)
	}
}
