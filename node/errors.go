package node

import (
	"fmt"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/display"
	"github.com/hedgerow-p2p/hedgerow/node/internal/errkind"
	"github.com/hedgerow-p2p/hedgerow/node/internal/membership"
	"github.com/hedgerow-p2p/hedgerow/node/internal/message"
	"github.com/hedgerow-p2p/hedgerow/node/internal/subscribe"
)

// Test for these with errors.Is.
var (
	// ErrDenied means that the member's grants, or its invite, do not allow it.
	ErrDenied = errkind.ErrDenied
	// ErrInvalid means a bad setting, invite token, event type, filter or
	// durable name.
	ErrInvalid = errkind.ErrInvalid
	// ErrInUse means that another node runs in the same folder, or that
	// another subscription has the durable name.
	ErrInUse = errkind.ErrInUse
	// ErrClosed means that the node or subscription has been closed.
	ErrClosed = errkind.ErrClosed
	// ErrUnknownName means that the node has no such durable name. It comes with ErrInvalid.
	ErrUnknownName = errkind.ErrUnknownName
	// ErrUnknownToken means that the node has no token with that name. It comes with ErrInvalid.
	ErrUnknownToken = errkind.ErrUnknownToken
	// ErrTokenExists means that the node has a token with that name already.
	ErrTokenExists = errkind.ErrTokenExists
	// ErrNotJoined means that a folder has joined no network, and no invite was given.
	ErrNotJoined = membership.ErrNotJoined
	// ErrKeyReused means that an IdempotencyKey has been used for other events.
	ErrKeyReused = errkind.ErrKeyReused
	// ErrLimit means that the node has no room for another idempotency key or view, for now.
	ErrLimit = errkind.ErrLimit
	// ErrSchemaChanged means that an event was not published, since its Schema is not the one in force.
	ErrSchemaChanged = errkind.ErrSchemaChanged
	// ErrFinished is no failure. Next gives it once all up to Until has been yielded or reported.
	ErrFinished = subscribe.ErrFinished
)

// An EventError is why Publish refused one event. Others may still succeed.
type EventError struct {
	// Field is the one at fault, if one is.
	Field string
	Err   error
}

func (e *EventError) Error() string {
	if e.Field == "" {
		return e.Err.Error()
	}
	return fmt.Sprintf("field %q: %v", e.Field, e.Err)
}

func (e *EventError) Unwrap() error { return e.Err }

// A GapError says that some events are missing from a subscription, for good unless
// the gap is Open. Any number of them, or none, may have matched its filter.
type GapError struct {
	Type, Publisher, Feed string
	// First and Last bound the numbers that are missing.
	First, Last uint64
	// Possible means that nobody knows whether anything is lost, as when a
	// publisher died without closing its feed. Last is then 0, and Feed and
	// Publisher are empty if not even they are known.
	Possible bool
	// From and Until bound the times of publication, if whole feeds may be missing. Such a gap
	// is Possible, and has no Feed. Feeds is how many they are. Each is zero if it is not known.
	From, Until time.Time
	Feeds       uint64
	// Open means that a relay or the publisher has not answered, and may still have the events.
	// The subscription goes on asking, as does the next with its durable name, and yields those
	// that turn up with Event.Late set. No notice says that the gap has been filled or has expired.
	Open bool
	// Unlisted means that the publisher sealed the feed before it had heard of the member's grant, or under
	// a schema or master key that a restore has lost. Such a gap is Possible. Events with later numbers may still come, if
	// another grant covers them.
	Unlisted bool
	// Late means that the event came, but too late for an Ordered subscription.
	Late bool
	// Ticket and Try are as in Event.
	Ticket uint64
	Try    int

	from *Subscription
}

func gapOf(m *message.Message) *GapError {
	gap := m.Gap
	return &GapError{
		Type: m.Type, Publisher: m.Publisher, Feed: m.Feed, First: gap.First, Last: gap.Last,
		From: gap.From, Until: gap.Until, Feeds: gap.Feeds,
		Possible: gap.Possible, Unlisted: gap.Unlisted, Open: gap.Open, Late: m.Late,
	}
}

// Ack is Event.Ack. A gap that no worker acknowledges becomes a dead letter, as an event would.
func (e *GapError) Ack() error { return e.from.ackOne(e.Ticket) }

func (e *GapError) Error() string { return display.Printable(gapEnvelope(e).DescribeGap()) }
