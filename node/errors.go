package node

import (
	"errors"
	"fmt"

	"github.com/hedgerow-p2p/hedgerow/keyserver/client"
	"github.com/hedgerow-p2p/hedgerow/node/internal/store"
)

// Test for these with errors.Is.
var (
	// ErrDenied means that the member's grants, or its invite, do not allow it.
	ErrDenied = client.ErrDenied
	// ErrInvalid means a bad setting, invite token, event type or filter.
	ErrInvalid = client.ErrInvalid
	// ErrInUse means that another node runs in the same folder.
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

// A GapError says that a subscription will never see a range of one feed. Any
// number of those events, or none, may have matched its filter.
type GapError struct {
	Type, Publisher, Feed string
	First, Last           uint64
}

func (e *GapError) Error() string {
	return fmt.Sprintf("gap in %s from %q: events %d to %d of feed %s did not arrive", e.Type, e.Publisher, e.First, e.Last, e.Feed)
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
