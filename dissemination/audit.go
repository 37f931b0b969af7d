package dissemination

import (
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/dissemination/progress"
)

const (
	// maxHoles bounds a consumer's open holes. Past it the oldest is reported again, as a gap that is final.
	maxHoles = 256
	// idleCheckpoint is how often a checkpoint is made that differs from the last only in its times.
	idleCheckpoint = time.Minute
)

// review is the part of an audit that is the same for every consumer.
func (c *consumer) review() {
	now := c.seat.clock.Now
	c.reviewAbsence()
	c.tendHoles()
	for cur := range c.cursors() {
		if cur.known().Current(now, now) {
			cur.silentAtStart = false
		}
		if c.sink.finishedWith(cur) {
			c.wake()
		}
	}
}

func (c *consumer) takesLate() bool { return !c.refusesLate && c.seat.recovery.Enabled() }

// tendHoles tries the open holes again when that is due, and keeps them within their limit.
func (c *consumer) tendHoles() {
	holes := 0
	for _, s := range c.holed {
		s.tendHoles()
		holes += s.settledHoles()
	}
	for ; holes > maxHoles && c.takesLate(); holes-- {
		settled := slices.DeleteFunc(slices.Clone(c.holed), func(s *stream) bool { return s.settledHoles() == 0 })
		oldest := slices.MinFunc(settled, func(a, b *stream) int { return a.Open[0].Through.Compare(b.Open[0].Through) })
		c.sink.reportGap(oldest.closeOldestHole())
	}
	c.holed = slices.DeleteFunc(c.holed, func(s *stream) bool { return len(s.Open) == 0 && s.retry == nil })
}

// keeperReturned has the holes tried at once that a peer which had been silent may be able to fill.
func (c *consumer) keeperReturned(id peer.ID) {
	relay := c.catalog.IsRelay(id)
	for _, s := range c.holed {
		if relay || s.publisher == id {
			s.retrySoon()
			s.tendHoles()
		}
	}
	if relay {
		c.absence.surveyAgain, c.absence.surveyPause = 0, 0
		c.wake()
	}
}

// forgetExpired moves the consumer's beginning up to what has left retention, and drops the publishers that have been
// silent since then. It does so only as far as the consumer has read everything.
func (c *consumer) forgetExpired() {
	since := c.catalog.Oldest(c.seat.typ, c.absence.lastSynced()).Add(-feed.RecordMargin)
	for _, l := range c.lanes {
		if l.unknown != nil || l.stale || l.late {
			return
		}
		if feeds := l.backlog.Feeds(); len(feeds) > 0 && feeds[0].Started.Before(since) {
			since = feeds[0].Started
		}
	}
	if !since.After(c.window.since) {
		return
	}
	c.window.since, c.positions = since, nil
	maps.DeleteFunc(c.streams, func(_ peer.ID, s *stream) bool { return s.forgettable(since) })
}

// snapshot returns where the consumer stands, once its sink has dealt with all that it has been given.
func (c *consumer) snapshot() progress.Checkpoint {
	point := progress.Checkpoint{
		Time: c.window.since, Unsurveyed: c.absence.unsurveyed, Distrusted: c.absence.distrustUntil,
		Positions: c.positions.Save(), Streams: make(map[peer.ID]progress.Stream, len(c.streams)),
	}
	// A checkpoint with positions and without this time is one whose feeds have yet to be found.
	if !c.positions.Unmet() {
		point.Synced = c.absence.lastSynced()
	}
	for id, s := range c.streams {
		point.Streams[id] = s.snapshot()
	}
	return point
}

// checkpoints decides when a consumer makes its next checkpoint.
type checkpoints struct{ lastSynced time.Time }

// next returns a checkpoint if the consumer has moved since the last, or that was long ago.
func (p *checkpoints) next(c *consumer) (point progress.Checkpoint, due bool) {
	synced := c.absence.lastSynced()
	idleTooLong := synced.Sub(p.lastSynced).Abs() >= idleCheckpoint
	if idleTooLong {
		p.lastSynced = synced
		c.forgetExpired()
	}
	if !c.moved && !idleTooLong {
		return point, false
	}
	c.moved = false
	return c.snapshot(), true
}
