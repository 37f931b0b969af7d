package group

import (
	"fmt"
	"time"

	"github.com/hedgerow-p2p/hedgerow/node/internal/store"
)

// A group reads this far ahead of its workers.
const (
	readAhead      = 128
	readAheadBytes = 1 << 20
)

// Limits bound what one group holds. At any of them it reads no further events, which stay with their publishers and
// relays. What it has read is still tried, and may still become a dead letter.
type Limits struct{ Unfinished, UnfinishedBytes, Parked, ParkedBytes, Dead, DeadBytes int }

// DefaultLimits are those of a node.
var DefaultLimits = Limits{
	Unfinished: 4096, UnfinishedBytes: 64 << 20, Parked: 65_536, ParkedBytes: 256 << 20, Dead: 10_000, DeadBytes: 256 << 20,
}

// WaitingForAck is what a group waits for while it has too much that is unfinished.
const WaitingForAck = "an acknowledgement"

// A ledger counts a group's jobs and dead letters, and knows how they differ from what is on disk.
type ledger struct {
	// The unfinished include the parked.
	unfinished, unfinishedBytes int
	parked, parkedBytes         int
	dead, deadBytes             int
	lastID                      uint64
	changed                     map[*job]bool
}

func (l *ledger) admit(held store.Held) *job {
	j := &job{Held: held, size: held.Size()}
	l.unfinished, l.unfinishedBytes = l.unfinished+1, l.unfinishedBytes+j.size
	return j
}

func (l *ledger) setParked(j *job, parked bool) {
	sign := 1
	if j.Parked, l.changed[j] = parked, true; !parked {
		sign = -1
	}
	l.parked, l.parkedBytes = l.parked+sign, l.parkedBytes+sign*j.size
}

// isIdle reports whether no job waits for a worker, or for an answer that is due.
func (l *ledger) isIdle() bool { return l.unfinished == l.parked }

// finish costs no write if the job came and went between two saves, as most do.
func (l *ledger) finish(j *job) {
	l.unfinished, l.unfinishedBytes = l.unfinished-1, l.unfinishedBytes-j.size
	if j.finished = true; j.stored {
		l.changed[j] = true
	} else {
		delete(l.changed, j)
	}
}

// bury makes a job a dead letter. It leaves memory with the next save.
func (l *ledger) bury(j *job, reason string, now time.Time) {
	l.unfinished, l.unfinishedBytes = l.unfinished-1, l.unfinishedBytes-j.size
	l.dead, l.deadBytes = l.dead+1, l.deadBytes+j.size
	j.Died, j.Reason, j.Final, l.changed[j] = now.UTC(), reason, false, true
}

// takeChanges returns what to write, and the jobs to mark as changed again if that fails.
func (l *ledger) takeChanges() (changes store.HeldChanges, jobs []*job) {
	for j := range l.changed {
		if j.stored = true; j.finished {
			changes.Delete = append(changes.Delete, j.ID)
		} else {
			changes.Put = append(changes.Put, j.Held)
		}
		jobs = append(jobs, j)
	}
	clear(l.changed)
	return changes, jobs
}

// atLimit says what must happen before the group reads on, in words that follow "waiting for". It is empty if nothing must.
func (l *ledger) atLimit(limits Limits) string {
	switch {
	case l.dead >= limits.Dead || l.deadBytes >= limits.DeadBytes:
		return fmt.Sprintf("dead letters to be retried or discarded, since a name keeps at most %d, or %d MiB",
			limits.Dead, limits.DeadBytes>>20)
	case l.unfinished-l.parked >= limits.Unfinished, l.unfinishedBytes-l.parkedBytes >= limits.UnfinishedBytes,
		l.parked >= limits.Parked, l.parkedBytes >= limits.ParkedBytes:
		return WaitingForAck
	}
	return ""
}
