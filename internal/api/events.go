package api

import (
	"bytes"
	"encoding/json"
	"time"
)

// The kinds of envelope.
const (
	KindReady     = "ready"
	KindEvent     = "event"
	KindGap       = "gap"
	KindHeartbeat = "heartbeat"
	KindError     = "error"
)

// The codes of an error envelope.
const (
	CodeDenied  = "denied"
	CodeInvalid = "invalid"
	CodeClosed  = "closed"
)

// An Envelope is one item of a subscription's stream.
type Envelope struct {
	Kind      string    `json:"kind"`
	Type      string    `json:"type,omitempty"`
	Publisher string    `json:"publisher,omitempty"`
	Feed      string    `json:"feed,omitempty"`
	Seq       uint64    `json:"seq,omitempty"`
	Time      time.Time `json:"time,omitzero"`
	// Data is a JSON event. Any other has Attrs and DataBase64 instead.
	Data       json.RawMessage `json:"data,omitempty"`
	Attrs      json.RawMessage `json:"attrs,omitempty"`
	DataBase64 []byte          `json:"data_base64,omitzero"`
	// First and Last bound the numbers that a gap may have lost.
	First uint64 `json:"first,omitempty"`
	Last  uint64 `json:"last,omitempty"`
	// NarrowedTo, on ready, is what the grant left of the filter.
	NarrowedTo string `json:"narrowed_to,omitempty"`
	// Waiting, on a heartbeat, is what keeps the subscription from being ready.
	Waiting string `json:"waiting,omitempty"`
	Error   string `json:"error,omitempty"`
	Code    string `json:"code,omitempty"`
}

// AppendJSON appends the envelope on one line. Data keeps its spacing, which
// encoding/json would remove, unless it spans lines.
func (e Envelope) AppendJSON(dst []byte) ([]byte, error) {
	var verbatim []byte
	if !bytes.ContainsAny(e.Data, "\r\n") {
		verbatim, e.Data = e.Data, nil
	}
	object, err := Marshal(e)
	if err != nil || len(verbatim) == 0 {
		return append(dst, object...), err
	}
	dst = append(dst, object[:len(object)-1]...)
	dst = append(dst, `,"data":`...)
	return append(append(dst, verbatim...), '}'), nil
}

// A PublishResult says what became of the records of one request.
type PublishResult struct {
	Accepted int         `json:"accepted"`
	Rejected []Rejection `json:"rejected"`
	// Unlisted counts the rejections that Rejected had no room for.
	Unlisted int `json:"unlisted,omitempty"`
	// Roots is how many roots acknowledged the flush.
	Roots int `json:"roots"`
	// Error is why the request stopped short, if it did.
	Error string `json:"error,omitempty"`
}

// A Rejection is a record that was not published.
type Rejection struct {
	Line  int    `json:"line"`
	Field string `json:"field"`
	Error string `json:"error"`
	// Denied marks a well-formed record that is outside the publisher's grant.
	Denied bool `json:"denied,omitempty"`
}
