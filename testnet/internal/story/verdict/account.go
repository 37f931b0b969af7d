package verdict

import (
	"fmt"
	"maps"
	"slices"
	"time"
)

// An account follows one subscription through all that it yields, and adds each breach to a verdict.
type account struct {
	history    *History
	subscriber *Subscriber
	verdict    *Verdict

	// from is when it begins to be owed events. It is zero until the subscription has been ready.
	from time.Time
	// first is the session in which it first was, and readableFrom the latest that any session has given.
	first        *Session
	readableFrom time.Time
	// lastBegan is when the latest session began that has been ready.
	lastBegan time.Time
	received  map[int]bool
	gaps      []Yield
	// confirmed has the events that a durable cursor has passed for good.
	confirmed map[int]bool

	// The rest is about the latest session.
	session *Session
	// seen has the events that must not come again.
	seen                   map[int]bool
	startsInPast, caughtUp bool
}

func newAccount(h *History, s *Subscriber, v *Verdict) *account {
	return &account{history: h, subscriber: s, verdict: v, received: map[int]bool{}, confirmed: map[int]bool{}}
}

func (a *account) report(breach Breach, detail string) {
	a.verdict.Findings = append(a.verdict.Findings, Finding{breach, a.subscriber.Name, detail})
}

func (a *account) reportEvent(breach Breach, e *Event) {
	detail := fmt.Sprintf("event %d, number %d in feed %.8s of %s", e.ID, e.Seq, e.Feed, e.Publisher)
	if a.history.keyLost(e, a.history.End) {
		detail += ", whose master key may be lost"
	}
	a.report(breach, detail)
}

// revoked reports whether the subscriber is ever revoked. If so it is owed nothing.
func (a *account) revoked() bool { return !a.history.Revoked[a.subscriber.Name].IsZero() }

// follow judges what did arrive in a session.
func (a *account) follow(session *Session) {
	if a.regranted(session) {
		clear(a.confirmed)
	}
	a.session, a.seen, a.caughtUp = session, maps.Clone(a.confirmed), false
	a.startsInPast = !a.from.IsZero() || !session.Since.IsZero() || a.subscriber.All
	if a.from.IsZero() && !session.Ready.IsZero() {
		a.from, a.first = a.start(), session
	}
	if !session.Ready.IsZero() {
		a.lastBegan = session.Began
	}
	a.takeReadableFrom()
	for _, y := range session.Yields {
		a.verdict.Yielded++
		switch {
		case y.Gap != nil:
			a.takeGap(y)
		case y.CaughtUp:
			a.takeCaughtUp(y)
		case y.Event < 0:
			a.report(Unwanted, "nobody published it")
		default:
			a.takeEvent(y)
		}
	}
	if session.Err != nil && !a.revoked() && !a.history.out(a.subscriber.Name, session.Ended, session.Ended) {
		a.report(Broken, session.Err.Error())
	}
}

// start returns from when a new subscription is owed events.
func (a *account) start() time.Time {
	switch {
	case a.subscriber.All:
		return a.session.Ready.Add(skew - a.history.Retain[a.subscriber.Type])
	case !a.session.Since.IsZero():
		return a.session.Since
	}
	return a.session.Ready
}

func (a *account) takeReadableFrom() {
	h, from := a.history, a.session.ReadableFrom
	// It misleads nobody if nothing that is retained is so old.
	matters := slices.ContainsFunc(h.Events, func(e *Event) bool { return e.Began.Before(from) && h.retained(e, a.session.Ready) })
	if matters && from.After(h.lastChange(a.subscriber, a.session.Ready).Add(skew)) {
		a.report(Needless, fmt.Sprintf("it may read only from %s", from))
	}
	if from.After(a.readableFrom) {
		a.readableFrom = from
	}
}

// toldOf reports whether the subscriber has been told that it may not get an event.
func (a *account) toldOf(e *Event) bool {
	return len(a.gapsOver(e)) > 0 || !a.readable(e) && e.Began.Before(a.readableFrom.Add(skew))
}

func (a *account) takeEvent(y Yield) {
	h, s, e := a.history, a.subscriber, a.history.Events[y.Event]
	switch {
	case !s.wants(e), !h.permits(s, e), !s.Durable && e.Accepted && e.At.Add(skew).Before(a.session.Since):
		a.reportEvent(Unwanted, e)
	case h.barred(s.Name, e):
		a.reportEvent(Leak, e)
	case h.expired(e, a.session.Began):
		a.reportEvent(Stale, e)
	case a.seen[e.ID]:
		a.reportEvent(Repeat, e)
	case y.Late && s.Ordered, !y.Late && s.inOrder() && a.hasLater(a.seen, e):
		a.reportEvent(Disorder, e)
	case y.Late && !slices.ContainsFunc(a.gapsOver(e), isOpen):
		a.reportEvent(Unannounced, e)
	}
	if y.Late && !a.received[e.ID] {
		a.verdict.Late++
	}
	a.seen[e.ID], a.received[e.ID] = true, true
	// The handling of an event that came as the session ended may have been cut short.
	if !a.session.Crashed && !y.At.Equal(a.session.Ended) {
		a.confirmed[e.ID] = true
	}
}

// hasLater reports whether a set has an event that the same publisher published after e.
func (a *account) hasLater(set map[int]bool, e *Event) bool {
	return slices.ContainsFunc(a.history.Events[e.ID+1:], func(later *Event) bool {
		return set[later.ID] && later.Publisher == e.Publisher
	})
}

func isOpen(y Yield) bool { return y.Gap.Open }

// gapsOver leaves out an unlisted gap if the event is readable, since the subscription reads on past such a gap.
func (a *account) gapsOver(e *Event) []Yield {
	return slices.DeleteFunc(slices.Clone(a.gaps), func(y Yield) bool {
		return !y.covers(e) || y.Gap.Unlisted && a.readable(e) && !a.history.keyLost(e, y.At)
	})
}

// takeGap judges a final gap by the events that it names. One that gives only times may be about
// other events of those times, so it is judged in the end, by what has not come.
func (a *account) takeGap(y Yield) {
	if y.Gap.Open && a.subscriber.Ordered {
		a.report(Disorder, "it was told of an open gap")
	}
	if y.Gap.Unlisted && !a.mayBeUnlisted(y) {
		a.report(Needless, fmt.Sprintf("a gap from number %d in feed %.8s", y.Gap.First, y.Gap.Feed))
	}
	for _, e := range a.owed() {
		// An ordered subscription may be told again of an event that turns up after its gap. Nor can it wait for one that
		// a publisher which is cut off has yet to publish.
		excused := a.subscriber.Ordered && (len(a.gapsOver(e)) > 0 || e.Began.After(y.At))
		// A gap for keys or patterns that a feed lacks may take in events that come all the same.
		final := !y.Gap.Open && !y.Gap.Unlisted && !a.mayHaveMissedGrant(e, y.At)
		if final && y.Gap.names(e) && !excused && a.givenUpTooSoon(e, y) {
			a.reportEvent(GivenUp, e)
		}
	}
	a.gaps = append(a.gaps, y)
	a.verdict.Gaps++
}

func (a *account) givenUpTooSoon(e *Event, gap Yield) bool {
	return a.readable(e) && a.history.givenUpTooSoon(a.subscriber, e, gap.At)
}

// takeCaughtUp checks that the backlog has come or lain in gaps. The backlog is what could be found
// when the session was ready. A subscriber that is out of touch with the key server cannot know all of that.
func (a *account) takeCaughtUp(y Yield) {
	if a.caughtUp || !a.startsInPast {
		a.report(Miscounted, "it was told so without cause")
	}
	a.caughtUp = true
	h, ready := a.history, a.session.Ready
	if !h.inTouch(a.subscriber.Name, a.session.Began, y.At) {
		return
	}
	for _, e := range a.owed() {
		findable := by(e.Stored, ready) || by(e.Flushed, ready.Add(-recording)) && h.onRecord(e, y.At)
		if findable && !a.received[e.ID] && !a.toldOf(e) {
			a.reportEvent(Hasty, e)
		}
	}
}

// owed returns the events that the subscription should get, if they can be found.
func (a *account) owed() []*Event {
	if a.revoked() {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(a.history.Events), func(e *Event) bool {
		void := by(a.history.Revoked[e.Publisher], e.At.Add(skew))
		return !e.Accepted || void || !a.subscriber.wants(e) || !e.Began.After(a.from) || !a.entitled(e)
	})
}

// settle judges what has not arrived by the end.
func (a *account) settle() {
	switch {
	case a.revoked():
		return
	case a.session.Ready.IsZero():
		a.report(Broken, "it is not ready at the end")
		return
	case a.startsInPast && !a.caughtUp:
		a.report(Miscounted, "it has not caught up at the end")
	}
	for _, e := range a.owed() {
		a.settleEvent(e)
	}
}

func (a *account) settleEvent(e *Event) {
	h, gaps := a.history, a.gapsOver(e)
	justified := func(y Yield) bool { return !a.givenUpTooSoon(e, y) }
	open := slices.ContainsFunc(gaps, isOpen)
	switch {
	case a.received[e.ID]:
		a.verdict.Delivered++
	case a.toldOf(e) && !a.readable(e):
		a.verdict.Told++
	case len(gaps) == 0 && !a.mustKnowOf(e):
		return
	case len(gaps) == 0:
		a.reportEvent(SilentLoss, e)
	case open && h.onOffer(e):
		a.reportEvent(Unfilled, e)
	case !open && !slices.ContainsFunc(gaps, justified):
		a.reportEvent(GivenUp, e)
	default:
		a.verdict.Told++
	}
	a.verdict.Due++
}

// mustKnowOf reports whether the subscription had a way to learn that an event's feed exists. Feeds name
// those before them, so a later event is one, unless the publisher itself has forgotten the feed.
func (a *account) mustKnowOf(e *Event) bool {
	h := a.history
	return !e.Stored.IsZero() || h.onRecord(e, h.End) || h.putBack(e) || e.Forgotten.IsZero() && a.hasLater(a.received, e)
}
