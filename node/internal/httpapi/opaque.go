package httpapi

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/endpoint"
	"github.com/hedgerow-p2p/hedgerow/internal/records"
)

// readOpaque reads a request whose whole body is the payload of one event,
// with the attributes in the query. It refuses the request if it cannot.
func readOpaque(w http.ResponseWriter, r *http.Request) (attrs map[string]any, record records.Record, ok bool) {
	// The values are left undecoded, since a number could lose digits as a float64.
	var raw map[string]json.RawMessage
	if json.Unmarshal([]byte(r.URL.Query().Get("attrs")), &raw) != nil || raw == nil {
		endpoint.WriteError(w, http.StatusBadRequest,
			errors.New(`attrs is a JSON object, URL-encoded, such as {"mag": 5.1}`))
		return nil, record, false
	}
	attrs = make(map[string]any, len(raw))
	for name, value := range raw {
		attrs[name] = value
	}
	payload, err := io.ReadAll(http.MaxBytesReader(w, r.Body, feed.MaxPayload))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		endpoint.WriteError(w, http.StatusRequestEntityTooLarge, feed.ErrTooLarge)
	} else if cause := withdrawal(r.Context()); err != nil && cause != nil {
		endpoint.WriteError(w, http.StatusForbidden, cause)
	} else if err != nil {
		endpoint.WriteError(w, http.StatusBadRequest, fmt.Errorf("reading the body: %w", err))
	}
	return attrs, records.Record{Line: 1, JSON: payload}, err == nil
}
