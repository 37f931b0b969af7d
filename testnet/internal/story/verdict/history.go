// Package verdict holds the history of a whole network to the promises of
// docs/delivery.md and docs/storage.md, and says what caused each breach.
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
	End time.Time
	// Retain has each type's retention.
	Retain map[string]time.Duration
	// FeedsPerMember is how many feed records of one publisher the directory holds.
	FeedsPerMember int

	// Events are in the order in which publishing them began.
	Events      []*Event
	Subscribers []*Subscriber
	// Feeds has when each publisher's feeds were first seen.
	Feeds   map[string][]time.Time
	Outages []*Outage
	Revoked map[string]time.Time
	// Rebuilds has when a key server was restored into an empty folder, and
	// Promotions when a replica took its place.
	Rebuilds, Promotions []time.Time
}

// An Event is one that a publisher tried to publish.
type Event struct {
	// ID is its index in History.Events.
	ID              int
	Publisher, Type string
	Content         judge.Event
	// Granted says whether the publisher's grant covers it.
	Granted bool
	// Opened is when the publisher's node started, and At when Publish returned.
	Opened, At time.Time
	// Accepted is set if Publish succeeded, and Stored if a Flush with RequireStored then did.
	Accepted, Stored bool
	// Feed and Seq are its place, if the publisher could tell.
	Feed string
	Seq  uint64
}

// A Subscriber is a member that subscribes in the same way each time it runs.
type Subscriber struct {
	Name, Type string
	// Wants is its filter and its grant together.
	Wants   judge.Condition
	Durable bool
	// InOrder is set if it asked for order, or has only one seat.
	InOrder  bool
	Sessions []*Session
}

// A Session is one run of a subscriber.
type Session struct {
	// Since is how far back it asked for, or zero.
	Since time.Time
	// Ready and Ended are zero until then.
	Ready, Ended time.Time
	// Crashed is set if it ended without saving its cursor.
	Crashed bool
	// Err is why it ended, if nobody stopped it.
	Err      error
	Receipts []Receipt
	Gaps     []Gap
}

// A Receipt is the arrival of an event.
type Receipt struct {
	At time.Time
	// ID is the event's, or -1 if what arrived is not exactly an event that was published.
	ID int
}

// A Gap is a report of loss. With no Last it is open-ended. With no Feed it is about
// whole feeds of the Publisher, or of anyone if that is empty too.
type Gap struct {
	At              time.Time
	Publisher, Feed string
	First, Last     uint64
}

func (g Gap) covers(e *Event) bool {
	switch {
	case g.Publisher != "" && g.Publisher != e.Publisher:
		return false
	case g.Feed == "" || e.Feed == "":
		return !g.At.Before(e.At)
	}
	return g.Feed == e.Feed && g.First <= e.Seq && (g.Last == 0 || e.Seq <= g.Last)
}

// The names under which Outages lists machines by their role. Publishers and
// subscribers go by their own names.
const (
	// KeyServer is whichever is the primary.
	KeyServer = "the key server"
	// Relay is any of them.
	Relay = "a relay"
)

// An Outage is a time in which a machine was cut off, asleep or out of disk space, or
// in which a key server or relay did not serve. A crash is an outage of no length.
type Outage struct {
	Of string
	// Until is zero while it lasts.
	From, Until time.Time
}

// out reports whether an outage of a machine overlaps a span of time.
func (h *History) out(of string, from, until time.Time) bool {
	return slices.ContainsFunc(h.Outages, func(o *Outage) bool {
		return o.Of == of && !o.From.After(until) && (o.Until.IsZero() || o.Until.After(from))
	})
}

// inTouch reports whether nothing stood between a publisher and the key server in a span of time.
func (h *History) inTouch(publisher string, from, until time.Time) bool {
	return !h.out(publisher, from, until) && !h.out(KeyServer, from, until)
}
