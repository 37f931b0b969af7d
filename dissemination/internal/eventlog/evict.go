package eventlog

import (
	"iter"
	"slices"
	"time"
)

const (
	// MaxAge is how long an entry that every reader has passed stays, for late joiners and for other peers' pulls.
	MaxAge = 2 * time.Minute
	// evictionStep is how much the logs grow between two evictions, and how much one log gives up at a time.
	evictionStep = 256 << 10
)

// Readers says which entries of a log are still in use.
type Readers interface {
	// Awaits reports whether any reader has yet to take an entry.
	Awaits(*Entry) bool
	// Pins reports whether an entry must stay even above the hard limit.
	Pins(*Entry) bool
}

// Trim evicts the oldest entries of all logs until the limits are met, as far as the readers allow. Most calls find
// nothing to do, and do not look at the logs.
func (m *Memory) Trim(logs iter.Seq2[*Log, Readers]) {
	m.trimmed = min(m.trimmed, m.used)
	if m.used <= m.SoftLimit || m.used < m.trimmed+evictionStep {
		return
	}
	m.evictDownTo(m.SoftLimit, logs, Readers.Awaits)
	m.evictDownTo(m.HardLimit, logs, Readers.Pins)
	m.trimmed = m.used
}

func (m *Memory) evictDownTo(limit int, logs iter.Seq2[*Log, Readers], stays func(Readers, *Entry) bool) {
	for m.used > limit {
		s, readers := oldestEvictable(logs, stays)
		if s == nil {
			return
		}
		goal := max(limit, m.used-evictionStep)
		for m.used > goal && len(s.entries) > 0 && !stays(readers, &s.entries[0]) {
			s.evictFirst(m)
		}
	}
}

// oldestEvictable returns the segment whose first entry is the oldest that may go, and its readers.
func oldestEvictable(logs iter.Seq2[*Log, Readers], stays func(Readers, *Entry) bool) (oldest *segment, its Readers) {
	for l, readers := range logs {
		for _, s := range l.segments {
			if len(s.entries) == 0 {
				continue
			}
			first := &s.entries[0]
			if (oldest == nil || first.added.Before(oldest.entries[0].added)) && !stays(readers, first) {
				oldest, its = s, readers
			}
		}
	}
	return oldest, its
}

// EvictOld drops the entries older than MaxAge that every reader has passed, and reports whether the log is now empty.
func (l *Log) EvictOld(now time.Time, readers Readers) (empty bool) {
	for _, s := range l.segments {
		for len(s.entries) > 0 && now.Sub(s.entries[0].added) > MaxAge && !readers.Awaits(&s.entries[0]) {
			s.evictFirst(l.memory)
		}
	}
	l.segments = slices.DeleteFunc(l.segments, func(s *segment) bool { return len(s.entries) == 0 })
	return len(l.segments) == 0
}

// Clear drops all entries.
func (l *Log) Clear() {
	for _, s := range l.segments {
		s.replace(0, len(s.entries), l.memory)
	}
	l.segments = nil
}
