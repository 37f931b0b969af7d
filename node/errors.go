package node

import (
	"errors"
	"fmt"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/internal/display"
	"github.com/hedgerow-p2p/hedgerow/keyserver/client"
	"github.com/hedgerow-p2p/hedgerow/node/internal/store"
)

// Test for these with errors.Is.
var (
	// ErrDenied means that the member's grants, or its invite, do not allow it.
	ErrDenied = client.ErrDenied
	// ErrInvalid means a bad setting, invite token, event type, filter or
	// durable name.
	ErrInvalid = client.ErrInvalid
	// ErrInUse means that another node runs in the same folder, or that
	// another subscription has the durable name.
	ErrInUse = store.ErrInUse
	// ErrClosed means that the node or subscription has been closed.
	ErrClosed = errors.New("closed")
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

// A GapError says that a subscription will never see some events. Any number of
// them, or none, may have matched its filter.
type GapError struct {
	Type, Publisher, Feed string
	// First and Last bound the numbers that are lost.
	First, Last uint64
	// Possible means that nobody knows whether anything is lost, as when a
	// publisher died without closing its feed. Last is then 0, and Feed and
	// Publisher are empty if not even they are known.
	Possible bool
	// Late means that the event came, but too late for an Ordered subscription.
	Late bool
}

func (e *GapError) Error() string { return display.Printable(e.envelope().DescribeGap()) }

func (e *GapError) envelope() api.Envelope {
	return api.Envelope{
		Kind: api.KindGap, Type: e.Type, Publisher: e.Publisher, Feed: e.Feed,
		First: e.First, Last: e.Last, Possible: e.Possible, Late: e.Late,
	}
}

// A kindError is one of the sentinels, with a message of its own.
type kindError struct{ kind, err error }

func (e kindError) Error() string   { return e.err.Error() }
func (e kindError) Unwrap() []error { return []error{e.kind, e.err} }

func invalidf(format string, args ...any) error {
	return kindError{ErrInvalid, fmt.Errorf(format, args...)}
}

func deniedf(format string, args ...any) error {
	return kindError{ErrDenied, fmt.Errorf(format, args...)}
}
