package client

import (
	"errors"
	"fmt"

	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// Every error of this package wraps one of these.
var (
	// ErrUnreachable means that no key server could answer. Try again later. If one is of the first
	// release, the error also wraps p2p.ErrOldRelease.
	ErrUnreachable = errors.New("the key server is unreachable")
	// ErrDenied means that the invite, membership or grants do not allow it.
	ErrDenied = errors.New("denied")
	// ErrInvalid means a bad token, type or filter, or the wrong network.
	ErrInvalid = errors.New("invalid")
	// ErrClock means that the two clocks are over credentials.Skew apart.
	ErrClock = errors.New("clocks disagree")
)

// A kindError can be told by its kind without repeating it in its message.
type kindError struct {
	kind    error
	message string
}

func (e *kindError) Error() string { return e.message }
func (e *kindError) Unwrap() error { return e.kind }

func errorf(kind error, format string, args ...any) error {
	return &kindError{kind, fmt.Sprintf(format, args...)}
}

func unreachable(err error) error {
	if errors.Is(err, p2p.ErrOldRelease) {
		// The server is as good as down, but calling it unreachable would send the user the wrong way.
		return &kindError{errors.Join(ErrUnreachable, err), err.Error()}
	}
	return fmt.Errorf("%w: %w", ErrUnreachable, err)
}

func refusalError(refusal *wire.KeyRefusal) error {
	switch refusal.GetCause() {
	case wire.KeyRefusal_INVALID:
		return &kindError{ErrInvalid, refusal.GetMessage()}
	case wire.KeyRefusal_DENIED:
		return &kindError{ErrDenied, refusal.GetMessage()}
	default:
		return &kindError{ErrUnreachable, refusal.GetMessage()}
	}
}
