package report

import (
	"cmp"
	"slices"
	"time"
)

// HistorySpan is how far back a History reaches, with its present step.
const HistorySpan = 5 * time.Minute

// History counts what has happened to each type's events in the last few minutes.
type History struct {
	// From and To are the ends of the time that was watched.
	From time.Time `json:"from"`
	To   time.Time `json:"to"`
	// StepSeconds is the length of an interval. Each begins at a multiple of it.
	StepSeconds int `json:"step_seconds"`
	// Intervals are in order of time and then of type. One in which nothing happened is left out.
	Intervals []Interval `json:"intervals,omitempty"`
}

// An Interval is one step of one type's history.
type Interval struct {
	Start time.Time `json:"start"`
	Type  string    `json:"type"`
	// Published counts a publisher's own events, and Received the copies that came over links.
	Published uint64 `json:"published,omitempty"`
	Received  uint64 `json:"received,omitempty"`
	// Recovered counts the events that came by gossip, and Gaps the gaps reported to subscribers.
	Recovered uint64 `json:"recovered,omitempty"`
	Gaps      uint64 `json:"gaps,omitempty"`
}

// Add adds counts to the interval with their start and type.
func (h *History) Add(counts Interval) {
	i, found := slices.BinarySearchFunc(h.Intervals, counts, func(a, b Interval) int {
		return cmp.Or(a.Start.Compare(b.Start), cmp.Compare(a.Type, b.Type))
	})
	if !found {
		h.Intervals = slices.Insert(h.Intervals, i, counts)
		return
	}
	sum := &h.Intervals[i]
	sum.Published += counts.Published
	sum.Received += counts.Received
	sum.Recovered += counts.Recovered
	sum.Gaps += counts.Gaps
}

// Advance moves the end of the history to now, and forgets what is then too old.
func (h *History) Advance(now time.Time) {
	step := time.Duration(h.StepSeconds) * time.Second
	oldest := now.Truncate(step).Add(step - HistorySpan)
	if h.To = now; h.From.Before(oldest) {
		h.From = oldest
	}
	// Steps lie in the future once the clock has been set back.
	h.Intervals = slices.DeleteFunc(h.Intervals, func(i Interval) bool { return i.Start.Before(oldest) || i.Start.After(now) })
}

// merge adds another node's history.
func (h *History) merge(other History) {
	if other.StepSeconds == 0 {
		return
	}
	if h.StepSeconds == 0 || other.From.Before(h.From) {
		h.From = other.From
	}
	if other.To.After(h.To) {
		h.To = other.To
	}
	h.StepSeconds = other.StepSeconds
	for _, counts := range other.Intervals {
		h.Add(counts)
	}
	h.Advance(h.To)
}
