package httpapi

import (
	"errors"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/node/internal/errkind"
)

// forClient replaces a bare "closed", which would not tell a client that it is the node that has.
func forClient(err error) error {
	if errors.Is(err, errkind.ErrClosed) {
		return api.ErrStopped
	}
	return err
}

// envelopeCode returns the code by which a client tells the kinds of error apart.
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
