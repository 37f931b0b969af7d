package recovery

import (
	"time"

	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/eventlog"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	// LagPatience is how long a seat may make no progress behind the publisher before it stops relying on its links.
	// Most repairs of a tree take less.
	LagPatience = 5 * time.Second
	// maxRanges bounds the holes in one Pull.
	maxRanges = 32
)

// FillHoles pulls what is missing from the feeds that the seat follows live.
func (s *Seat) FillHoles() {
	for _, f := range s.feeds {
		if f.log.Live {
			s.fillHoles(f)
		}
	}
}

// fillHoles pulls what the links have promised and not brought. If they bring nothing although the feed is known to
// have grown, it pulls all the rest in their place.
func (s *Seat) fillHoles(f *Feed) {
	log := f.log
	s.heedHint(f)
	if log.Reached >= log.Feed.Last || f.copy.Declined() || !f.copy.Own().Usable() {
		f.attempt = nil
		f.stall.Stop()
		return
	}
	if !f.HasHole() && s.config.Forwarding.Congested() {
		// The seat itself holds its links back. What it pulled now would only push unread events out of its memory.
		f.stall.Stop()
		if f.attempt != nil {
			f.attempt.Postpone(s.clock)
		}
		return
	}
	if f.copy.Coming() {
		f.stall.Stop()
	}
	until := f.promised
	stalled := f.stall.Observe(log.Reached, s.clock) >= LagPatience
	if (f.attempt != nil && f.replacesLinks) || (stalled && !f.HasHole()) {
		until = log.Feed.Last
	}
	if log.Reached >= until {
		f.attempt = nil
		return
	}
	if f.attempt == nil {
		f.attempt = s.NewAttempt(f, Goal{Scope: log.Scope, Interest: log.Scope.Interest(f.copy.Own().Interest)})
		f.replacesLinks = until > f.promised
	}
	if lost, gaveUp := s.PullRange(f.attempt, eventlog.Range{After: log.Reached, Through: until}); gaveUp {
		if !s.MayTurnUp(f.attempt) {
			f.disowned = lost
		}
		log.Lose(lost, log.Scope)
		log.Follow(lost.Through, log.Scope)
	}
}

// PullRange goes on with an attempt to fill the holes in a range. If it gives up, it returns the first part of the
// range, up to where this seat or any peer that was asked has more.
func (s *Seat) PullRange(a *Attempt, within eventlog.Range) (lost eventlog.Range, gaveUp bool) {
	log := a.feed.log
	askForHoles := func(request *wire.Pull, _ *peerState) {
		for _, hole := range log.Holes(within, a.Scope, maxRanges) {
			request.Ranges = append(request.Ranges, hole.Wire())
		}
	}
	if !s.pursue(a, within.After, askForHoles) {
		return eventlog.Range{}, false
	}
	within.Through = min(within.Through, log.HoleEnd(within.After, a.Scope), a.nextAvailable())
	return within, true
}
