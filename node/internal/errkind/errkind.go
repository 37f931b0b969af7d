// Package errkind has the kinds of error that a node's callers test for, so that all
// the parts of a node can make them. Package node documents and exports them.
package errkind

import (
	"errors"
	"fmt"

	"github.com/hedgerow-p2p/hedgerow/keyserver/client"
	"github.com/hedgerow-p2p/hedgerow/node/internal/store"
)

// The kinds.
var (
	ErrDenied       = client.ErrDenied
	ErrInvalid      = client.ErrInvalid
	ErrInUse        = store.ErrInUse
	ErrClosed       = errors.New("closed")
	ErrUnknownName  = errors.New("no such durable name")
	ErrUnknownToken = errors.New("there is no token")
	ErrTokenExists  = errors.New("the token exists")
	ErrKeyReused    = errors.New("the idempotency key has been used for other events")
	ErrLimit        = errors.New("the node is at a limit")
)

type kindError struct{ kind, err error }

func (e kindError) Error() string   { return e.err.Error() }
func (e kindError) Unwrap() []error { return []error{e.kind, e.err} }

// With returns an error that is both kind and err, and has only err's message.
func With(kind, err error) error { return kindError{kind, err} }

// Invalidf is fmt.Errorf for an ErrInvalid.
func Invalidf(format string, args ...any) error { return With(ErrInvalid, fmt.Errorf(format, args...)) }

// Deniedf is fmt.Errorf for an ErrDenied.
func Deniedf(format string, args ...any) error { return With(ErrDenied, fmt.Errorf(format, args...)) }

// IsRefusal reports whether asking again would get the same answer.
func IsRefusal(err error) bool { return errors.Is(err, ErrDenied) || errors.Is(err, ErrInvalid) }

// ErrSchemaChanged refuses an event that was made for another schema than the one in force.
var ErrSchemaChanged = errors.New("the schema has changed since the event was made")
