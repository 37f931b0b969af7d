package verdict

import (
	"slices"
	"time"
)

// This file works out, from what users saw, who must have known of an event and who must have held it.

const (
	// grace is how long a publisher may take to hear of a revocation.
	grace = time.Minute
	// reconnect is how long a running node may take to find another after an outage.
	reconnect = 45 * time.Second
	// recording is how long a publisher's head may take to reach the key server, and a
	// running key server to notice a change.
	recording = time.Second
	// patience is how long a subscription asks for events before it reports a gap.
	patience = 20 * time.Second
	// skew is how far clocks may differ.
	skew = 5 * time.Second
)

// by reports whether something that may never have happened had happened by a time.
func by(happened, t time.Time) bool { return !happened.IsZero() && !happened.After(t) }

// out reports whether an outage of a machine overlaps a span of time.
func (h *History) out(of string, from, until time.Time) bool {
	return slices.ContainsFunc(h.Outages, func(o *Span) bool {
		return o.Of == of && !o.From.After(until) && !by(o.Until, from)
	})
}

// inTouch reports whether nothing stood between a member and the key server in a span of time.
func (h *History) inTouch(member string, from, until time.Time) bool {
	return !h.out(member, from, until) && !h.out(KeyServer, from, until)
}

// serves reports whether a publisher's node could answer for its events throughout a span of time.
func (h *History) serves(publisher string, from, until time.Time) bool {
	return !by(h.Revoked[publisher], until) && !h.out(publisher, from, until) &&
		slices.ContainsFunc(h.Runs, func(r *Span) bool {
			return r.Of == publisher && by(r.From, from) && !by(r.Until, until)
		})
}

// lookBack returns a time shortly before the event, or the start of its publisher's node if that
// is later. A node that starts asks the key server at once, so what came before does not matter.
func (e *Event) lookBack(d time.Duration) time.Time {
	if from := e.At.Add(-d); from.After(e.Opened) {
		return from
	}
	return e.Opened
}

// barred reports whether an event's publisher must have heard that a member was revoked.
func (h *History) barred(member string, e *Event) bool {
	heard := e.lookBack(grace)
	return by(h.Revoked[member], heard.Add(-recording)) && h.inTouch(e.Publisher, heard, e.At)
}

// retained reports whether an event is surely within its type's retention at a time.
func (h *History) retained(e *Event, t time.Time) bool {
	return t.Add(skew).Before(e.Began.Add(h.Retain[e.Type]))
}

// expired reports whether an event is surely past its type's retention at a time.
func (h *History) expired(e *Event, t time.Time) bool {
	return e.Accepted && t.After(e.At.Add(h.Retain[e.Type]+skew))
}

// keyLost reports whether an event may have been sealed under a master key that was lost by a time. Its keepers are
// then of no use, but it must still lie in a gap.
func (h *History) keyLost(e *Event, t time.Time) bool {
	return slices.ContainsFunc(h.LostKeys, func(k *Span) bool {
		return by(k.From, e.At) && by(k.Until, t) && !h.heardOf(e, k.Until)
	})
}

// atRelay reports whether a relay's disk must have an event at a time, or is about to.
func (h *History) atRelay(e *Event, t time.Time) bool { return !e.Stored.IsZero() && h.retained(e, t) }

// atPublisher is like atRelay for the publisher's own disk. A revoked publisher is no keeper.
func (h *History) atPublisher(e *Event, t time.Time) bool {
	return !e.Flushed.IsZero() && h.retained(e, t) && !by(e.Forgotten, t) && !by(h.Revoked[e.Publisher], t)
}

// onOffer reports whether a keeper that has an event is there to be asked at the end.
func (h *History) onOffer(e *Event) bool {
	return !h.keyLost(e, h.End) && (h.atRelay(e, h.End) || h.atPublisher(e, h.End) && h.serves(e.Publisher, h.End, h.End))
}

// onRecord reports whether the directory must tell of an event's feed at a time, or else own up to a loss.
// Where there are relays a subscription asks them after a loss, and they need not have seen the feed.
func (h *History) onRecord(e *Event, t time.Time) bool {
	lost := slices.ContainsFunc(h.HeadLosses, func(loss time.Time) bool { return loss.After(e.Began) && by(loss, t) })
	return h.inTouch(e.Publisher, e.lookBack(reconnect), e.At.Add(recording)) && (!lost || !h.HasRelay)
}

// putBack reports whether an event's publisher is running at the end, and so has announced its feeds again.
func (h *History) putBack(e *Event) bool {
	return h.retained(e, h.End) && e.Forgotten.IsZero() && h.serves(e.Publisher, h.End, h.End)
}

// withinReach reports whether a subscriber could reach a keeper of an event for as long as it
// waited before it reported a gap.
func (h *History) withinReach(s *Subscriber, e *Event, told time.Time) bool {
	from := told.Add(-patience - skew)
	return h.inTouch(s.Name, from, told) &&
		(h.atRelay(e, told) && !h.out(Relay, from, told) || h.atPublisher(e, told) && h.serves(e.Publisher, from, told))
}

// givenUpTooSoon reports whether it is wrong to tell a subscriber at a time that an event will never come.
// An ordered subscription cannot take an event late, so it does not wait for a keeper that is away.
func (h *History) givenUpTooSoon(s *Subscriber, e *Event, told time.Time) bool {
	if h.keyLost(e, told) {
		return false
	}
	if s.Ordered {
		return h.withinReach(s, e, told)
	}
	return h.atRelay(e, told) || h.atPublisher(e, told)
}
