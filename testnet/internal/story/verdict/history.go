// Package verdict holds the history of a whole network to the promises of
// docs/delivery.md and docs/storage.md.
//
// It is a second opinion. It imports nothing of the product, matches events by brute
// force, and sees only what publishers, subscribers and operators could see.
package verdict

import (
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/testnet/internal/judge"
)

// A History is what happened in a network. It must end with a calm spell, in which
// key servers, relays and subscribers all run and can reach each other.
type History struct {
	// Began is when the first members had all been given their grants.
	Began, End time.Time
	// Epoch is how long keys last.
	Epoch time.Duration
	// Retain has each type's retention.
	Retain map[string]time.Duration
	// HasRelay is set if any relay has enrolled.
	HasRelay bool

	// Events are in the order in which publishing them began.
	Events      []*Event
	Subscribers []*Subscriber
	// Runs has the times in which publishers' nodes were open, and so could serve their own events.
	Runs []*Span
	// Outages has the times in which a machine was cut off, asleep or out of disk space, or in
	// which a key server or relay did not serve. A crash is an outage of no length.
	Outages []*Span
	Revoked map[string]time.Time
	// HeadLosses has when the key server lost publishers' heads: by a restore, by a promotion
	// or with its file.
	HeadLosses []time.Time
	// LostKeys has the times from a rekey until the key server went back to a state that lacks it. No other rekey is in
	// the history, so none excuses anything.
	LostKeys []*Span
}

// A Span is a time in the life of one machine, or of a master key.
type Span struct {
	Of string
	// Until is zero while it lasts.
	From, Until time.Time
}

// The names under which Outages lists machines by their role. Publishers and
// subscribers go by their own names.
const (
	// KeyServer is whichever is the primary.
	KeyServer = "the key server"
	// Relay is any of them.
	Relay = "a relay"
)

// An Event is one that a publisher tried to publish.
type Event struct {
	// ID is its index in History.Events.
	ID              int
	Publisher, Type string
	Content         judge.Event
	// Granted says whether the publisher's grant covers it.
	Granted bool
	// Opened is when the publisher's node started, Began when Publish was called, and At when that returned.
	Opened, Began, At time.Time
	// Accepted is set if Publish succeeded.
	Accepted bool
	// Flushed is when a Flush said that the publisher's disk has it, and Stored when one said that a
	// relay's has. Forgotten is when the publisher's folder was put back from a copy that lacks it.
	// Each is zero if that has not happened.
	Flushed, Stored, Forgotten time.Time
	// Feed and Seq are its place, if the publisher could tell.
	Feed string
	Seq  uint64
}

// A Subscriber is a member that subscribes in the same way each time it runs.
type Subscriber struct {
	Name, Type string
	Filter     judge.Condition
	Grants     []*Grant
	// All is set if it asks for all that is retained.
	Durable, Ordered, All bool
	Sessions              []*Session
}

func (s *Subscriber) wants(e *Event) bool {
	return e.Type == s.Type && e.Granted && s.Filter.Holds(e.Content)
}

// inOrder reports whether the subscriber asked for order, or has only one seat.
func (s *Subscriber) inOrder() bool {
	return s.Ordered || s.Filter.IsZero() && !slices.ContainsFunc(s.Grants, func(g *Grant) bool { return !g.Allows.IsZero() })
}

// A Session is one run of a subscriber.
type Session struct {
	// Since is how far back it asked for, or zero.
	Since time.Time
	// Began is when its process started. Ready and Ended are zero until then.
	Began, Ready, Ended time.Time
	// ReadableFrom is what the subscription said of that when it was ready.
	ReadableFrom time.Time
	// Crashed is set if it ended without saving its cursor.
	Crashed bool
	// Err is why it ended, if nobody stopped it.
	Err    error
	Yields []Yield
}

// A Yield is one thing that a subscription gave its user: a gap, the end of the backlog or else an event.
type Yield struct {
	At       time.Time
	Gap      *Gap
	CaughtUp bool
	// Event is the event's ID, or -1 if what arrived is not exactly an event that was published.
	Event int
	Late  bool
}

// A Gap is a report of loss. With a Feed but no Last it is open-ended. With no Feed it is
// about what the Publisher, or anyone if that is empty too, published between From and Until.
type Gap struct {
	Publisher, Feed string
	First, Last     uint64
	// From and Until are zero if the gap does not say.
	From, Until time.Time
	// Open is set if its events may still come.
	Open bool
	// Unlisted is set if it says that the events were not locked to the subscriber's grants.
	Unlisted bool
}

// names reports whether a gap gives an event's very feed and number.
func (g *Gap) names(e *Event) bool {
	return g.Feed != "" && g.Feed == e.Feed && g.First <= e.Seq && (g.Last == 0 || e.Seq <= g.Last)
}

// covers reports whether y is a gap that tells of an event.
func (y Yield) covers(e *Event) bool {
	// Times travel in whole milliseconds in places.
	const rounding = time.Millisecond
	switch g := y.Gap; {
	case g == nil, g.Publisher != "" && g.Publisher != e.Publisher:
		return false
	case g.Feed != "" && e.Feed != "":
		return g.names(e)
	case y.At.Before(e.Began):
		return false
	default:
		return !e.At.Add(rounding).Before(g.From) && (g.Until.IsZero() || !e.Began.After(g.Until.Add(rounding)))
	}
}
