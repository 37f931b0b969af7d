package httpapi

import (
	"errors"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/node/internal/errkind"
)

// forClient says what has closed, which a client cannot know from a call it made.
func forClient(err error) error {
	if errors.Is(err, errkind.ErrClosed) {
		return api.ErrStopped
	}
	return err
}

// envelopeCode says whose fault an error is.
func envelopeCode(err error) string {
	switch {
	case errors.Is(err, errkind.ErrDenied):
		return api.CodeDenied
	case errors.Is(err, errkind.ErrInvalid):
		return api.CodeInvalid
	case errors.Is(err, errkind.ErrInUse):
		return api.CodeInUse
	}
	return api.CodeClosed
}

func httpStatusOf(err error) int { return api.StatusOf(envelopeCode(err)) }
