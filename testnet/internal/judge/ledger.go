package judge

import (
	"fmt"
	"slices"
	"sync"
)

// A Verdict counts deliveries. Delivered is Expected, less Missing, plus
// Duplicates and Unexpected.
type Verdict struct {
	Expected  int `json:"expected"`
	Delivered int `json:"delivered"`
	Missing   int `json:"missing"`
	// Duplicates are copies of a due event beyond the number published.
	Duplicates int `json:"duplicates"`
	// Unexpected are deliveries of events that were not due at all.
	Unexpected int `json:"unexpected"`
}

// Add counts other into v.
func (v *Verdict) Add(other Verdict) {
	v.Expected += other.Expected
	v.Delivered += other.Delivered
	v.Missing += other.Missing
	v.Duplicates += other.Duplicates
	v.Unexpected += other.Unexpected
}

// Exact reports whether what was delivered is just what was due.
func (v Verdict) Exact() bool { return v.Missing+v.Duplicates+v.Unexpected == 0 }

// A Ledger keeps one subscriber's account. It compares whole events with their
// publishers, as multisets: a row that was published twice is due twice. It is
// safe for concurrent use.
type Ledger struct {
	wants Condition

	mu      sync.Mutex
	entries map[entry]copies
}

type entry struct{ publisher, event string }

type copies struct{ due, delivered, inGap int }

// NewLedger opens the account of a subscriber that should get what meets wants.
func NewLedger(wants Condition) *Ledger {
	return &Ledger{wants: wants, entries: map[entry]copies{}}
}

// Published notes an event that went into the network.
func (l *Ledger) Published(publisher string, e Event) {
	if l.wants.Holds(e) {
		l.add(entry{publisher, e.canonical}, copies{due: 1})
	}
}

// Delivered notes an event that reached the subscriber.
func (l *Ledger) Delivered(publisher string, e Event) {
	l.add(entry{publisher, e.canonical}, copies{delivered: 1})
}

// InGap notes that the subscriber reported a gap over a published event.
func (l *Ledger) InGap(publisher string, e Event) {
	l.add(entry{publisher, e.canonical}, copies{inGap: 1})
}

// Covered counts the missing events that were in a gap.
func (l *Ledger) Covered() (covered int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, c := range l.entries {
		covered += min(c.verdict().Missing, c.inGap)
	}
	return covered
}

func (l *Ledger) add(e entry, more copies) {
	l.mu.Lock()
	defer l.mu.Unlock()
	had := l.entries[e]
	l.entries[e] = copies{had.due + more.due, had.delivered + more.delivered, had.inGap + more.inGap}
}

func (c copies) verdict() Verdict {
	v := Verdict{Expected: c.due, Delivered: c.delivered}
	switch {
	case c.due == 0:
		v.Unexpected = c.delivered
	case c.delivered < c.due:
		v.Missing = c.due - c.delivered
	default:
		v.Duplicates = c.delivered - c.due
	}
	return v
}

// Verdict sums up the account so far.
func (l *Ledger) Verdict() Verdict {
	l.mu.Lock()
	defer l.mu.Unlock()
	var sum Verdict
	for _, c := range l.entries {
		sum.Add(c.verdict())
	}
	return sum
}

// Differences describes each event that did not arrive as often as it was due.
func (l *Ledger) Differences() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	var lines []string
	for e, c := range l.entries {
		if c.due != c.delivered {
			lines = append(lines, fmt.Sprintf("due %d, delivered %d, in a gap %d, from %s: %#.300q", c.due, c.delivered, c.inGap, e.publisher, e.event))
		}
	}
	slices.Sort(lines)
	return lines
}
