package dissemination

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/catalog"
	"github.com/hedgerow-p2p/hedgerow/dissemination/progress"
)

// A subscription's seats may differ from one epoch to the next, so its consumers come and go while it runs. This file has
// where a new one begins, and when an old one is no longer needed.

// inherit puts a new consumer where Start.Replaces or Start.Siblings say, if they name any that exists.
func (r *Router) inherit(c *consumer, start Start) {
	if old, found := r.consumers[start.Replaces].part.(*subscriber); found {
		old.reportLastGaps(true)
		c.startLike(old.consumer, old.snapshot())
		// The checkpoint does not say which of these feeds have been found, and those that are finished never would be.
		c.positions = old.positions
		for _, s := range c.streams {
			s.main.backlog.Positions = old.positions
		}
		return
	}
	// No consumer passes a feed before the keys of its epoch are there, and those name all the seats that read it. So a
	// seat that is new has nothing to read behind the others, even within a feed.
	var model *consumer
	var points []progress.Checkpoint
	for _, id := range start.Siblings {
		if sibling, found := r.consumers[id]; found {
			base := sibling.part.base()
			points = append(points, base.snapshot())
			if model == nil || (base.absence.surveying() && !model.absence.surveying()) {
				model = base
			}
		}
	}
	if model != nil {
		c.startLike(model, progress.Earliest(points...))
	}
}

// startLike puts a new consumer at a checkpoint, with the time window and the doubts of another of its subscription.
func (c *consumer) startLike(other *consumer, point progress.Checkpoint) {
	c.window, c.placed = other.window, true
	c.window.since = point.Time
	theirs := other.absence
	c.absence = absence{synced: theirs.synced, from: theirs.from, until: theirs.until, untold: slices.Clone(theirs.untold)}
	if theirs.surveying() {
		c.startSurvey(theirs.owesGap)
	}
	c.streams, c.lanes, c.holed = map[peer.ID]*stream{}, nil, nil
	c.resume(point)
}

// NeedsNoPastKeys reports whether a subscriber has caught up, and all that it knows itself to lack is in epochs that its
// interests list.
func (r *Router) NeedsNoPastKeys(id Consumer) bool {
	s, subscribes := r.consumers[id].part.(*subscriber)
	if !subscribes || !s.started || s.backlogEnd != nil || s.absence.survey != nil {
		return false
	}
	unlisted := func(known *catalog.Feed) bool {
		_, listed := s.interests[known.Epoch]
		return !listed
	}
	for _, stream := range s.streams {
		l := stream.main
		// A lane does not look for the feeds that begin after it stops.
		unsure := l.stale || l.unknown != nil || l.lost != nil || l.stop.Feed < stream.Newest
		if unsure || len(stream.Open) > 0 || slices.ContainsFunc(l.backlog.Feeds(), unlisted) {
			return false
		}
	}
	return true
}

// Checkpoint has a durable subscriber say now where it stands.
func (r *Router) Checkpoint(id Consumer) {
	if s, subscribes := r.consumers[id].part.(*subscriber); subscribes {
		s.moved = true
		s.checkpoint()
	}
}
