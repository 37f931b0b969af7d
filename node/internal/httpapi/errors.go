package httpapi

import (
	"errors"
	"net/http"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/internal/endpoint"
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
	case errors.Is(err, errkind.ErrLimit):
		return api.CodeLimit
	}
	return api.CodeClosed
}

func httpStatusOf(err error) int {
	switch {
	case errors.Is(err, errkind.ErrUnknownName), errors.Is(err, errkind.ErrUnknownToken):
		return http.StatusNotFound
	case errors.Is(err, errkind.ErrTokenExists):
		return http.StatusConflict
	case errors.Is(err, errkind.ErrKeyReused):
		return http.StatusUnprocessableEntity
	}
	return api.StatusOf(envelopeCode(err))
}

func errorLine(err error) line {
	return lineOf(0, api.Envelope{Kind: api.KindError, Error: err.Error(), Code: envelopeCode(err)})
}

// answerEmpty answers a request that has no result.
func answerEmpty(w http.ResponseWriter, err error) {
	if err != nil {
		endpoint.WriteError(w, httpStatusOf(err), forClient(err))
		return
	}
	w.WriteHeader(http.StatusNoContent)
}

func answerWith[T any](w http.ResponseWriter, value T, err error) {
	if err != nil {
		answerEmpty(w, err)
		return
	}
	endpoint.WriteJSON(w, http.StatusOK, value)
}
