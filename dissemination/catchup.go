package dissemination

import (
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/catalog"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/recovery"
	"github.com/hedgerow-p2p/hedgerow/dissemination/progress"
)

// A milestone is reached once a subscriber has been given, or told that it lacks, all that was published by some time.
type milestone struct {
	// by is that time. The first reading of the directory from after on says how far each publisher had come.
	by, after time.Time
	// targets has those that the subscriber has yet to come as far with. It is set once that reading has been made.
	targets []target
	set     bool
	// exact is set if the subscriber ends at the milestone, and so must not take its links' word for how long a feed is.
	exact bool
}

type target struct {
	stream *stream
	point  progress.Point
	// running is the publisher's open feed until it is known how far that had come, and asking is how it is asked.
	running *catalog.Feed
	asking  *recovery.Search
	// provisional is set if the publisher may have been out of touch. Waiting for its feed may then bring news of more.
	provisional bool
}

// newMilestones returns the end of a subscriber's backlog and the end of its time window. Either is nil if it has none.
func newMilestones(start Start, added time.Time) (backlog, end *milestone) {
	if start.inPast() {
		backlog = &milestone{by: added, after: added}
	}
	switch {
	case start.Until.After(added):
		// By a publisher's clock that time may come later.
		end = &milestone{by: start.Until, after: start.Until.Add(credentials.Skew), exact: true}
	case !start.Until.IsZero():
		end = &milestone{by: start.Until, after: added, exact: true}
	}
	return backlog, end
}

func (m *milestone) reached(c *consumer) bool {
	if m == nil {
		return false
	}
	c.seat.alarm.WantTick()
	if !m.set && !m.setTargets(c) {
		return false
	}
	settled := true
	for i := range m.targets {
		settled = m.targets[i].settle(m) && settled
	}
	if !settled {
		return false
	}
	for n := len(m.targets); n > 0; n-- {
		if !m.targets[n-1].reached() {
			return false
		}
		m.targets = m.targets[:n-1]
	}
	// A subscriber that stops at the milestone must have had a chance of the events that were missing last time.
	return !slices.ContainsFunc(c.holed, func(s *stream) bool { return !s.retried })
}

func (m *milestone) setTargets(c *consumer) bool {
	if c.catalog.Synced().Before(m.after) {
		return false
	}
	c.reviewAbsence()
	if c.absence.surveying() {
		return false
	}
	c.updateLanes()
	for _, l := range c.lanes {
		if !l.late {
			point, newest := l.stream.furthestKnown()
			m.targets = append(m.targets, target{stream: l.stream, point: point, running: newest})
		}
	}
	m.set = true
	return true
}

// settle reports whether the target is as far as its publisher had come by the milestone's time. A busy feed's head may
// be ten seconds old, and the seat's links may be behind too or not have the feed, so the publisher is asked. If it cannot
// be reached, its next head will do, or its silence.
func (t *target) settle(m *milestone) bool {
	f, c := t.running, t.stream.consumer
	if f == nil {
		return true
	}
	metLaterEvent := t.stream.main.stop.Before(progress.At(f.Feed, progress.End))
	held := c.feeds.get(f.ID)
	known := metLaterEvent || f.Complete() || f.Recorded.After(m.by) || (!m.exact && held != nil && held.log.Live)
	current := f.Current(c.seat.clock.Now, c.catalog.Synced())
	if current && !known {
		if t.asking == nil {
			t.asking = c.seat.recovery.NewSearch(f.Publisher, recovery.GapPatience, func([]*catalog.Feed) { c.wake() })
		}
		if !t.asking.AskPublisher(f.Started) {
			return false
		}
	}
	t.point, t.running = progress.At(f.Feed, f.Last), nil
	t.provisional = t.asking != nil || (!current && !f.Complete())
	return true
}

func (t *target) reached() bool {
	if t.provisional && t.passed() {
		t.point, _ = t.stream.furthestKnown()
		t.provisional = false
	}
	return t.passed()
}

// passed reports whether all up to the target's point has been read or given up, with the ends of feeds that fell silent.
func (t *target) passed() bool {
	l, c := t.stream.main, t.stream.consumer
	if front := l.front(); l.lost != nil || l.stale || (front.Before(t.point) && front.Before(l.stop)) {
		return false
	}
	return !slices.ContainsFunc(l.cursors, func(cur *consumerCursor) bool {
		return cur.rest().After.Feed <= t.point.Feed && cur.endUnknown() &&
			!cur.known().Current(c.seat.clock.Now, c.catalog.Synced())
	})
}
