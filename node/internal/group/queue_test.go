package group

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/node/internal/message"
	"github.com/hedgerow-p2p/hedgerow/node/internal/store"
)

const ackWait = 30 * time.Second

// A bench is a queue with a clock and a disk. Its events are numbered from 1.
type bench struct {
	queue
	t    *testing.T
	now  time.Time
	disk map[uint64]store.Held
}

func newBench(t *testing.T, events int) *bench {
	b := &bench{queue: newQueue(1000), t: t, now: time.Unix(1e9, 0), disk: map[uint64]store.Held{}}
	for range events {
		b.add(message.Message{Seq: b.lastID + 1})
	}
	return b
}

func (b *bench) join(maxDeliver, maxUnacked int) *assignee {
	return b.queue.join(Settings{AckWait: ackWait, MaxDeliver: maxDeliver, MaxUnacked: maxUnacked})
}

type try struct{ seq, ticket uint64 }

// takeAll gives a worker all that it may have.
func (b *bench) takeAll(a *assignee) (tries []try) {
	for j := b.next(a, b.now); j != nil; j = b.next(a, b.now) {
		tries = append(tries, try{j.Seq, b.give(j, a, b.now)})
	}
	return tries
}

func (b *bench) gets(a *assignee, want ...uint64) []try {
	b.t.Helper()
	tries := b.takeAll(a)
	if !slices.EqualFunc(tries, want, func(got try, seq uint64) bool { return got.seq == seq }) {
		b.t.Fatalf("the worker got %v, want the events %v", tries, want)
	}
	return tries
}

func (b *bench) wait(d time.Duration) {
	b.now = b.now.Add(d)
	b.expire(b.now)
}

func (b *bench) save() {
	changes, _ := b.takeChanges()
	for _, id := range changes.Delete {
		delete(b.disk, id)
	}
	for _, held := range changes.Put {
		b.disk[held.ID] = held
	}
}

// restart is a crash just after a save.
func (b *bench) restart() {
	b.save()
	q := newQueue(b.lastTicket + 1000)
	q.lastID = b.lastID
	for _, id := range slices.Sorted(maps.Keys(b.disk)) {
		if b.disk[id].Died.IsZero() {
			q.restore(b.disk[id], b.now)
		}
	}
	b.queue = q
}

// deadOnDisk returns the reason of each dead letter, by its event's number.
func (b *bench) deadOnDisk() map[uint64]string {
	b.save()
	dead := map[uint64]string{}
	for _, held := range b.disk {
		if !held.Died.IsZero() {
			dead[held.Seq] = held.Reason
		}
	}
	return dead
}

func (b *bench) deadAre(want map[uint64]string) {
	b.t.Helper()
	if got := b.deadOnDisk(); !maps.Equal(got, want) {
		b.t.Errorf("the dead letters are %v, want %v", got, want)
	}
}

func TestAWorkerThatGetsOnWithItsQueueRunsOutOfTimeOnNone(t *testing.T) {
	b := newBench(t, 10)
	a := b.join(1, 0)
	for _, next := range b.takeAll(a) {
		b.wait(ackWait - time.Second)
		b.ack(next.ticket, b.now)
	}
	b.deadAre(nil)
}

func TestLaterAcknowledgementsDoNotExtendASkippedEvent(t *testing.T) {
	b := newBench(t, 3)
	a := b.join(5, 0)
	tries := b.gets(a, 1, 2, 3)
	b.wait(ackWait - time.Second)
	b.ack(tries[2].ticket, b.now)
	b.ack(tries[1].ticket, b.now)
	b.gets(a)
	b.wait(time.Second)
	b.gets(a, 1)
}

func TestAnEventThatKillsWorkersTakesNoNeighbourWithIt(t *testing.T) {
	for maxDeliver := 1; maxDeliver <= 5; maxDeliver++ {
		const poison = 7
		b := newBench(t, 20)
		// Each worker starts on all its events at once, so the poison kills it before it has finished any.
		for workers := 0; b.unfinished > 0; workers++ {
			if workers > 100 {
				t.Fatalf("%d events are still unfinished", b.unfinished)
			}
			a := b.join(maxDeliver, 8)
			tries := b.takeAll(a)
			if !slices.ContainsFunc(tries, func(got try) bool { return got.seq == poison }) {
				for _, done := range tries {
					b.ack(done.ticket, b.now)
				}
			}
			b.remove(a, false, b.now)
		}
		b.deadAre(map[uint64]string{poison: reasonWorkerGone})
	}
}

func TestAnEventThatTakesTheNodeDownDiesToo(t *testing.T) {
	b := newBench(t, 1)
	for range 5 {
		b.gets(b.join(5, 0), 1)
		b.restart()
	}
	b.deadAre(map[uint64]string{1: reasonNodeStopped})
}

func TestAFrozenWorkerUsesUpNoEventsTries(t *testing.T) {
	b := newBench(t, 6)
	frozen, healthy := b.join(2, 3), b.join(2, 3)
	b.gets(frozen, 1, 2, 3)
	b.wait(ackWait)
	// It gets one new event by which to show that it is back, and none of the retries.
	probe := b.gets(frozen, 4)
	for seq := uint64(1); seq <= 3; seq++ {
		b.ack(b.gets(healthy, seq)[0].ticket, b.now)
	}
	b.ack(probe[0].ticket, b.now)
	b.gets(frozen, 5, 6)
	b.deadAre(nil)
}

func TestALateAcknowledgementCountsButNotAfterANak(t *testing.T) {
	b := newBench(t, 2)
	slow, other := b.join(5, 0), b.join(5, 0)
	first := b.gets(slow, 1, 2)
	b.nak(first[1].ticket, b.now)
	b.wait(ackWait)
	second := b.gets(other, 2, 1)
	b.nak(first[0].ticket, b.now)
	if len(other.jobs) != 2 {
		t.Fatal("the nak of a try that was over has ended a later one")
	}
	b.ack(first[0].ticket, b.now)
	b.ack(first[1].ticket, b.now)
	if b.unfinished != 1 || other.jobs[0].Seq != 2 {
		t.Fatalf("%d events are unfinished, want only the one that had a nak", b.unfinished)
	}
	b.ack(second[0].ticket, b.now)
	if b.save(); len(b.disk) > 0 || len(b.byTicket) > 0 {
		t.Errorf("%d messages and %d tickets are left", len(b.disk), len(b.byTicket))
	}
}

func TestRetriesPauseLongerEachTimeAndHoldUpOnlyAnExclusiveWorker(t *testing.T) {
	for _, exclusive := range []bool{false, true} {
		b := newBench(t, 2)
		a := b.join(4, 1)
		a.Exclusive = exclusive
		b.nak(b.gets(a, 1)[0].ticket, b.now)
		if !exclusive {
			b.ack(b.gets(a, 2)[0].ticket, b.now)
		}
		for _, pause := range []time.Duration{firstPause, 2 * firstPause, 4 * firstPause} {
			b.wait(pause - 1)
			b.gets(a)
			b.wait(1)
			b.nak(b.gets(a, 1)[0].ticket, b.now)
		}
		b.deadAre(map[uint64]string{1: reasonNak})
		if exclusive {
			b.gets(a, 2)
		}
	}
}

func TestLeavingUsesNoTry(t *testing.T) {
	b := newBench(t, 2)
	for range 10 {
		a := b.join(1, 0)
		b.gets(a, 1, 2)
		b.remove(a, true, b.now)
	}
	if b.save(); b.disk[1].Tries != 0 || b.disk[1].Alone {
		t.Errorf("the event is stored as %+v", b.disk[1])
	}
}

func TestAParkedEventStaysWithItsWorkerAndUsesNoTry(t *testing.T) {
	b := newBench(t, 3)
	a := b.join(2, 2)
	first := b.gets(a, 1, 2)
	b.park(first[0].ticket, b.now)
	// It no longer counts toward what the worker may hold.
	third := b.gets(a, 3)
	b.ack(third[0].ticket, b.now)
	b.wait(ackWait)
	// The second is parked late, when it is waiting for a retry.
	b.park(first[1].ticket, b.now)
	b.wait(100 * ackWait)
	if b.gets(b.join(2, 0)); !b.isIdle() || b.unfinished != 2 {
		t.Fatalf("%d events are unfinished, and %d parked", b.unfinished, b.parked)
	}
	b.remove(a, false, b.now)
	for range 5 {
		for _, again := range b.gets(b.join(2, 0), 1, 2) {
			b.park(again.ticket, b.now)
		}
		b.restart()
	}
	b.deadAre(nil)
}

// Whatever workers and the node do, each event ends up acknowledged or dead, is with one worker at a time, and does not
// come again once it is acknowledged.
func TestNoHistoryLosesAnEvent(t *testing.T) {
	for seed := range uint64(300) {
		const events, maxDeliver = 40, 3
		random, b := rand.New(rand.NewPCG(seed, 1)), newBench(t, events)
		acked, parked, given := map[uint64]bool{}, map[uint64]bool{}, map[uint64]int{}
		var open []try
		for step := 0; b.unfinished > 0; step++ {
			if step > 100_000 {
				t.Fatalf("seed %d: %d events never finish", seed, b.unfinished)
			}
			if len(b.assignees) < 3 {
				b.join(maxDeliver, random.IntN(5))
			}
			a := b.assignees[random.IntN(len(b.assignees))]
			switch action := random.IntN(100); {
			case action < 30:
				for _, next := range b.takeAll(a) {
					if given[next.seq]++; acked[next.seq] || given[next.seq] > maxDeliver+1 && !parked[next.seq] {
						t.Fatalf("seed %d: event %d came for time %d, acknowledged: %v", seed, next.seq, given[next.seq], acked[next.seq])
					}
					open = append(open, next)
				}
			case action < 85 && len(open) > 0:
				at := random.IntN(len(open))
				if action < 40 {
					b.park(open[at].ticket, b.now)
					parked[open[at].seq] = true
					continue
				} else if action < 70 {
					acked[open[at].seq] = acked[open[at].seq] || b.byTicket[open[at].ticket] != nil
					b.ack(open[at].ticket, b.now)
				} else {
					b.nak(open[at].ticket, b.now)
				}
				open = slices.Delete(open, at, at+1)
			case action < 93:
				b.wait(time.Duration(random.Int64N(int64(ackWait / 2))))
			case action < 96:
				b.remove(a, false, b.now)
			case action < 99:
				b.save()
			default:
				b.restart()
			}
			b.checkPlaces(seed)
		}
		dead := b.deadOnDisk()
		for seq := uint64(1); seq <= events; seq++ {
			if _, isDead := dead[seq]; isDead == acked[seq] || isDead && given[seq] < maxDeliver {
				t.Fatalf("seed %d: event %d had %d tries; dead: %v, acknowledged: %v", seed, seq, given[seq], isDead, acked[seq])
			}
		}
		if len(b.disk) != len(dead) {
			t.Fatalf("seed %d: the disk has %d messages, of which %d are dead", seed, len(b.disk), len(dead))
		}
	}
}

// checkPlaces makes sure that each unfinished job is in exactly one place.
func (b *bench) checkPlaces(seed uint64) {
	all := slices.Concat(b.fresh, b.retries)
	for _, a := range b.assignees {
		all = slices.AppendSeq(append(all, a.jobs...), maps.Keys(a.parked))
	}
	distinct := map[*job]bool{}
	for _, j := range all {
		distinct[j] = true
	}
	if len(all) != b.unfinished || len(distinct) != len(all) {
		b.t.Fatalf("seed %d: %d jobs are unfinished, and %d are in %d places", seed, b.unfinished, len(distinct), len(all))
	}
}
