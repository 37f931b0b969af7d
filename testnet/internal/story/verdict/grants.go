package verdict

import (
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/testnet/internal/judge"
)

// This file works out what a subscriber may read, and what it is owed, while its grants change. Schemas are not in the
// history at all, so a change of one excuses nothing.

const (
	// noticing is how long a key server may take to announce a change, and hearing how long a member that is in touch
	// may take to act on that.
	noticing = 2 * time.Second
	hearing  = noticing + 5*time.Second
)

// A Grant is one that a subscriber has held.
type Grant struct {
	Allows judge.Condition
	// From is zero if it was made before the story began, and Until while it is held.
	From, Until time.Time
	// Opens is the start of the first epoch whose keys it gives, or zero for all. OverPast is set if it was made with --since.
	Opens    time.Time
	OverPast bool
}

func (g *Grant) heldAt(t time.Time) bool { return !g.From.After(t) && !by(g.Until, t) }

// covering returns those of a subscriber's grants, of any time, that an event falls under.
func (s *Subscriber) covering(e *Event) []*Grant {
	return slices.DeleteFunc(slices.Clone(s.Grants), func(g *Grant) bool { return !g.Allows.Holds(e.Content) })
}

// keeps reports whether some grant or other covers an event at all times from one on.
func (s *Subscriber) keeps(e *Event, from time.Time) bool {
	grants := s.covering(e)
	heldAt := func(t time.Time) bool { return slices.ContainsFunc(grants, func(g *Grant) bool { return g.heldAt(t) }) }
	return heldAt(from) && !slices.ContainsFunc(grants, func(g *Grant) bool { return g.Until.After(from) && !heldAt(g.Until) })
}

// announced returns when members could first hear of a change that was made at a time.
func (h *History) announced(t time.Time) time.Time {
	for _, o := range h.Outages {
		switch {
		case o.Of != KeyServer || o.From.After(t.Add(noticing)) || by(o.Until, t):
		case o.Until.IsZero():
			return h.End
		default:
			t = o.Until
		}
	}
	return t
}

// heardOf reports whether an event's publisher must have heard by then of a change that was made at a time.
func (h *History) heardOf(e *Event, change time.Time) bool {
	if heard := e.lookBack(grace); by(change, heard.Add(-recording)) && h.inTouch(e.Publisher, heard, e.At) {
		return true
	}
	return by(change, e.Began.Add(-hearing)) && h.inTouch(e.Publisher, change.Add(-reconnect), e.At)
}

// permits reports whether any of a subscriber's grants gives it the keys to an event.
func (h *History) permits(s *Subscriber, e *Event) bool {
	return slices.ContainsFunc(s.covering(e), func(g *Grant) bool {
		opens := g.Opens
		if !h.inTouch(e.Publisher, h.Began, e.At) {
			// It may have missed a rotation, and then later rotations do not divide its epochs.
			opens = opens.Add(-h.Epoch)
		}
		return !e.At.Add(skew).Before(opens) && !h.heardOf(e, g.Until)
	})
}

// entitled reports whether the subscription's grants entitle it to an event. One that is running takes a moment to
// widen, and never goes back. What the member loses before the end, it may lose before reading it.
func (a *account) entitled(e *Event) bool {
	s := a.subscriber
	return slices.ContainsFunc(s.covering(e), func(g *Grant) bool { return a.counts(g, e) && s.keeps(e, g.From) })
}

// counts reports whether a grant was in force for the subscription when an event was published, or reaches back to it.
func (a *account) counts(g *Grant, e *Event) bool {
	switch {
	case by(g.Until, e.At):
		return false
	case g.From.IsZero(), a.history.announced(g.From).Add(skew).Before(e.Began):
		return true
	case g.OverPast:
		return a.startedWith(g) && g.Opens.Add(skew).Before(e.Began)
	}
	return a.startedWith(g) && a.first.Ready.Before(e.Began)
}

// startedWith reports whether the subscription's first keys must have been issued under a grant.
func (a *account) startedWith(g *Grant) bool {
	first := a.first
	return first != nil && g.From.Before(first.Began) && g.heldAt(first.Ready) &&
		a.history.inTouch(a.subscriber.Name, g.From, first.Ready)
}

// listed reports whether an event must have been locked to a grant's pattern. That is so if its publisher had heard of
// anybody's grant with the same condition.
func (h *History) listed(g *Grant, e *Event) bool {
	return g.Allows.IsZero() || slices.ContainsFunc(h.Subscribers, func(s *Subscriber) bool {
		return s.Type == e.Type && !by(h.Revoked[s.Name], e.At) && slices.ContainsFunc(s.Grants, func(other *Grant) bool {
			return other.Allows.String() == g.Allows.String() && !by(other.Until, e.At) &&
				(other.From.IsZero() || h.heardOf(e, other.From))
		})
	})
}

// readable reports whether the subscription must have a key that opens an event. If it is owed one that may not be
// readable, a gap or its ReadableFrom may say so, whoever keeps the event.
func (a *account) readable(e *Event) bool {
	h := a.history
	return slices.ContainsFunc(a.subscriber.covering(e), func(g *Grant) bool {
		// A publisher that has missed a rotation seals under keys which only a grant over the past opens.
		hasKeys := g.From.IsZero() || h.heardOf(e, g.From) || g.OverPast && a.startedWith(g) && g.Opens.IsZero()
		return g.Until.IsZero() && a.counts(g, e) && (hasKeys && h.listed(g, e) || a.awaited(g, e))
	})
}

// awaited reports whether the subscription must have waited, before it was ready, for an event's publisher to hear of a grant.
func (a *account) awaited(g *Grant, e *Event) bool {
	return a.startedWith(g) && a.first.Ready.Before(e.Began) && a.history.inTouch(e.Publisher, g.From.Add(-reconnect), e.At)
}

// mayBeUnlisted reports whether a gap covers any event that may not be locked to all of the subscriber's grants,
// or whose master key is lost.
func (a *account) mayBeUnlisted(gap Yield) bool {
	h, s := a.history, a.subscriber
	return slices.ContainsFunc(h.Events, func(e *Event) bool {
		if gap.covers(e) && h.keyLost(e, gap.At) {
			return true
		}
		// What a lost grant shares with a later one may need a pattern that nobody ever had.
		lostSince := slices.ContainsFunc(s.Grants, func(g *Grant) bool { return g.Until.After(e.Began) && by(g.Until, gap.At) })
		// A key server that is restored may not know the list under which the event was sealed.
		restored := slices.ContainsFunc(h.HeadLosses, func(loss time.Time) bool {
			return by(loss, gap.At) && !h.heardOf(e, loss)
		})
		return e.Type == s.Type && gap.covers(e) && slices.ContainsFunc(s.Grants, func(g *Grant) bool {
			return !g.From.After(gap.At) &&
				(!h.listed(g, e) || lostSince && g.From.After(e.Began) || restored && !g.Allows.IsZero())
		})
	})
}

// mayHaveMissedGrant reports whether an event's publisher was out of touch when the subscriber was given a grant, or
// between that and a later time.
func (a *account) mayHaveMissedGrant(e *Event, until time.Time) bool {
	return slices.ContainsFunc(a.subscriber.Grants, func(g *Grant) bool {
		return by(g.From, until) && !a.history.heardOf(e, g.From) && !a.history.inTouch(e.Publisher, g.From.Add(-reconnect), until)
	})
}

// regranted reports whether a session resumes under other grants than the one before began with. It may then repeat events.
func (a *account) regranted(session *Session) bool {
	between := func(change time.Time) bool { return change.After(a.lastBegan) && by(change, session.Ready) }
	return slices.ContainsFunc(a.subscriber.Grants, func(g *Grant) bool { return between(g.From) || between(g.Until) })
}

// lastChange returns the latest time before another at which a subscriber's grants changed, or the story began.
func (h *History) lastChange(s *Subscriber, before time.Time) time.Time {
	last := h.Began
	for _, g := range s.Grants {
		for _, change := range []time.Time{g.From, g.Until} {
			if by(change, before) && change.After(last) {
				last = change
			}
		}
	}
	for _, loss := range h.HeadLosses {
		// A backup may not say that a change had been announced. The restored key server then announces it again.
		if last.After(h.Began) && by(loss, before) && loss.After(last) {
			last = loss
		}
	}
	return h.announced(last)
}
