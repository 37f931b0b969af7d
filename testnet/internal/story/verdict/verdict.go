package verdict

import (
	"fmt"
	"slices"
	"time"
)

const (
	// grace is how long a publisher may take to hear of a revocation.
	grace = time.Minute
	// reconnect is how long a running node may take to find the key server after an outage.
	reconnect = 45 * time.Second
	// recording is how long the record of a new feed may take to reach the key server, and a
	// running key server to notice a change.
	recording = time.Second
	// skew is how far clocks may differ.
	skew = 5 * time.Second
)

// A Breach is a way of breaking the promises.
type Breach string

// The breaches.
const (
	// Unwanted is an event that nobody published, or that a type, filter or grant rules out.
	Unwanted Breach = "unwanted event"
	// Leak is an event that reached a member who had been revoked.
	Leak Breach = "read after revocation"
	// Repeat is an event that came again although no crash allows that.
	Repeat Breach = "repeat"
	// Disorder is an event that came after a later one of its publisher.
	Disorder Breach = "out of order"
	// SilentLoss is an event that neither came nor lay in a gap.
	SilentLoss Breach = "silent loss"
	// StoredLoss is a gap in place of an event that was confirmed as stored, and is still retained.
	StoredLoss Breach = "gap for a stored event"
	// Broken is a subscription that failed for no reason, or is not ready at the end.
	Broken Breach = "broken subscription"
)

// A Finding is one breach at one subscriber.
type Finding struct {
	Breach     Breach
	Subscriber string
	// Causes has, for a loss, all that the evidence fits. It may be empty.
	Causes []Cause
	Detail string
}

// Kind names the breach and its causes.
func (f Finding) Kind() string {
	kind := string(f.Breach)
	for i, cause := range f.Causes {
		if i == 0 {
			kind += ": " + string(cause)
		} else {
			kind += ", or " + string(cause)
		}
	}
	return kind
}

func (f Finding) String() string {
	return fmt.Sprintf("%s at %s (%s)", f.Kind(), f.Subscriber, f.Detail)
}

// A Verdict is what Judge found. Its counts show how much there was to judge.
type Verdict struct {
	Findings []Finding
	// Due counts the events that subscribers were owed. Of those, Delivered came and Told lay in a gap.
	Due, Delivered, Told int
	// Yielded counts all events and gaps that subscriptions yielded.
	Yielded int
}

// Judge returns every breach in a history.
func Judge(h *History) Verdict {
	var v Verdict
	for _, s := range h.Subscribers {
		v.checkReceipts(h, s)
		v.checkSessions(h, s)
		v.checkLosses(h, s)
	}
	return v
}

func (v *Verdict) add(breach Breach, s *Subscriber, e *Event, causes ...Cause) {
	detail := fmt.Sprintf("event %d, number %d in feed %.8s of %s", e.ID, e.Seq, e.Feed, e.Publisher)
	v.Findings = append(v.Findings, Finding{Breach: breach, Subscriber: s.Name, Causes: causes, Detail: detail})
}

func (s *Subscriber) wants(e *Event) bool {
	return e.Type == s.Type && e.Granted && s.Wants.Holds(e.Content)
}

// checkReceipts judges what did arrive.
func (v *Verdict) checkReceipts(h *History, s *Subscriber) {
	confirmed := map[int]bool{} // the events that a durable cursor has passed for good
	for _, session := range s.Sessions {
		v.Yielded += len(session.Receipts) + len(session.Gaps)
		seen, latest := map[int]bool{}, map[string]int{}
		for _, r := range session.Receipts {
			if r.ID < 0 {
				v.Findings = append(v.Findings, Finding{Breach: Unwanted, Subscriber: s.Name, Detail: "nobody published it"})
				continue
			}
			switch e := h.Events[r.ID]; {
			case !s.wants(e):
				v.add(Unwanted, s, e)
			case h.barred(s.Name, e):
				v.add(Leak, s, e)
			case seen[e.ID] || confirmed[e.ID]:
				v.add(Repeat, s, e)
			case s.InOrder && e.ID < latest[e.Publisher]:
				v.add(Disorder, s, e)
			default:
				latest[e.Publisher] = e.ID
			}
			seen[r.ID] = true
			// The handling of an event that came as the session ended may have been cut short.
			if s.Durable && !session.Crashed && !r.At.Equal(session.Ended) {
				confirmed[r.ID] = true
			}
		}
	}
}

// barred reports whether an event's publisher must have heard that a member was revoked.
func (h *History) barred(member string, e *Event) bool {
	revoked, ok := h.Revoked[member]
	heard := e.lookBack(grace)
	return ok && heard.After(revoked.Add(recording)) && h.inTouch(e.Publisher, heard, e.At)
}

// lookBack returns a time shortly before the event, or the start of its publisher's node if that
// is later. A node that starts asks the key server at once, so what came before does not matter.
func (e *Event) lookBack(d time.Duration) time.Time {
	if from := e.At.Add(-d); from.After(e.Opened) {
		return from
	}
	return e.Opened
}

func (v *Verdict) checkSessions(h *History, s *Subscriber) {
	if _, revoked := h.Revoked[s.Name]; revoked {
		return
	}
	for i, session := range s.Sessions {
		broken := Finding{Breach: Broken, Subscriber: s.Name}
		switch {
		case session.Err != nil && !h.out(s.Name, session.Ended, session.Ended):
			broken.Detail = session.Err.Error()
		case i == len(s.Sessions)-1 && session.Ready.IsZero():
			broken.Detail = "it is not ready at the end"
		default:
			continue
		}
		v.Findings = append(v.Findings, broken)
	}
}

// An account is all that a subscription has been given, and from when it is owed events.
type account struct {
	from     time.Time
	received map[int]bool
	// reached has the last number received of each feed.
	reached map[string]uint64
	gaps    []Gap
}

// account returns nil if the subscriber is owed nothing. A durable subscription spans all
// sessions. Of any other only the last counts, as the rest may have ended before an event was due.
func (h *History) account(s *Subscriber) *account {
	if _, revoked := h.Revoked[s.Name]; revoked || len(s.Sessions) == 0 {
		return nil
	}
	sessions := s.Sessions
	if sessions[len(sessions)-1].Ready.IsZero() {
		return nil
	}
	if !s.Durable {
		sessions = sessions[len(sessions)-1:]
	}
	first := sessions[slices.IndexFunc(sessions, func(s *Session) bool { return !s.Ready.IsZero() })]
	a := &account{from: first.Ready, received: map[int]bool{}, reached: map[string]uint64{}}
	if !first.Since.IsZero() {
		a.from = first.Since
	}
	for _, session := range sessions {
		a.gaps = append(a.gaps, session.Gaps...)
		for _, r := range session.Receipts {
			if r.ID >= 0 {
				e := h.Events[r.ID]
				a.received[e.ID], a.reached[e.Feed] = true, max(a.reached[e.Feed], e.Seq)
			}
		}
	}
	return a
}

// gapOf returns the gap that says most about an event: the first that names its feed, or else
// the last that covers it. An earlier one about whole feeds may have meant only other feeds.
func (a *account) gapOf(e *Event) (gap Gap, told bool) {
	for _, g := range a.gaps {
		if g.covers(e) && gap.Feed == "" {
			gap, told = g, true
		}
	}
	return gap, told
}

// checkLosses judges what did not arrive.
func (v *Verdict) checkLosses(h *History, s *Subscriber) {
	a := h.account(s)
	if a == nil {
		return
	}
	for _, e := range h.Events {
		if !s.wants(e) || !h.due(e, a) {
			continue
		}
		v.Due++
		gap, told := a.gapOf(e)
		switch {
		case a.received[e.ID]:
			v.Delivered++
		case !told:
			v.add(SilentLoss, s, e, h.causesOfSilence(e, h.End)...)
		case e.Stored && h.End.Add(skew).Before(e.At.Add(h.Retain[e.Type])):
			v.add(StoredLoss, s, e, h.causesOfGap(s, e, gap)...)
		default:
			v.Told++
		}
	}
}

// due reports whether the promise covers an event. It assumes that a feed's record has
// reached the directory. That is certain if the event was confirmed as stored, if the
// subscriber got a later event of the feed, or if nothing stood in the publisher's way.
func (h *History) due(e *Event, a *account) bool {
	revoked, ok := h.Revoked[e.Publisher]
	if !e.Accepted || !e.At.After(a.from) || ok && e.At.Add(skew).After(revoked) {
		return false
	}
	return e.Stored || e.Feed != "" && e.Seq <= a.reached[e.Feed] || h.onRecord(e)
}

// onRecord reports whether the key server must have heard of an event's feed.
func (h *History) onRecord(e *Event) bool {
	return h.inTouch(e.Publisher, e.lookBack(reconnect), e.At.Add(recording))
}
