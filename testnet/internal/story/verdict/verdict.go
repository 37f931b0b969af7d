package verdict

import (
	"fmt"
	"slices"
)

// A Breach is a way of breaking the promises.
type Breach string

// The breaches.
const (
	// Unwanted is an event that nobody published, or that a type, filter, grant or Since rules out.
	Unwanted Breach = "unwanted event"
	// Leak is an event that reached a member who had been revoked.
	Leak Breach = "read after revocation"
	// Stale is an event that was past its retention when the subscription started or resumed.
	Stale Breach = "expired event"
	// Repeat is an event that came again although no crash allows that.
	Repeat Breach = "repeat"
	// Disorder is an event that came after a later one of its publisher, and was not marked late.
	// In an ordered subscription it is also any late event or open gap.
	Disorder Breach = "out of order"
	// Unannounced is a late event that no open gap had covered.
	Unannounced Breach = "late without an open gap"
	// SilentLoss is an event that neither came nor lay in a gap.
	SilentLoss Breach = "silent loss"
	// GivenUp is a final gap over an event that a keeper held.
	GivenUp Breach = "final gap for a kept event"
	// Needless is a gap for events that are said not to be locked to the subscriber's grants, or a ReadableFrom, that no
	// change of those grants explains.
	Needless Breach = "needlessly unreadable"
	// Unfilled is an event in an open gap that has not come, although a keeper that holds it is back.
	Unfilled Breach = "open gap never filled"
	// Hasty is the notice that a subscription has caught up, given before an event of its backlog.
	Hasty Breach = "caught up too soon"
	// Miscounted says that this notice did not come exactly once to a subscription that started in the past.
	Miscounted Breach = "not caught up once"
	// Broken is a subscription that failed for no reason, or is not ready at the end.
	Broken Breach = "broken subscription"
)

// A Finding is one breach at one subscriber.
type Finding struct {
	Breach             Breach
	Subscriber, Detail string
}

func (f Finding) String() string {
	return fmt.Sprintf("%s at %s (%s)", f.Breach, f.Subscriber, f.Detail)
}

// A Verdict is what Judge found. Its counts show how much there was to judge.
type Verdict struct {
	Findings []Finding
	// Due counts the events that subscribers were owed. Of those, Delivered came and Told lay in a gap or
	// before ReadableFrom.
	Due, Delivered, Told int
	// Yielded counts all that subscriptions yielded, Gaps the gaps among it, and Late the events that were so marked.
	Yielded, Gaps, Late int
}

// Has reports whether a breach was found.
func (v Verdict) Has(breach Breach) bool {
	return slices.ContainsFunc(v.Findings, func(f Finding) bool { return f.Breach == breach })
}

// Judge returns every breach in a history.
func Judge(h *History) Verdict {
	var v Verdict
	for _, s := range h.Subscribers {
		// A durable subscription spans all sessions. Of any other only the last is checked for
		// losses, as the rest may have ended before an event was due.
		var a *account
		for _, session := range s.Sessions {
			if a == nil || !s.Durable {
				a = newAccount(h, s, &v)
			}
			a.follow(session)
		}
		if a != nil {
			a.settle()
		}
	}
	return v
}
