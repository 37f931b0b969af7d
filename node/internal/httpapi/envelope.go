package httpapi

import (
	"bytes"
	"encoding/json"
	"unicode/utf8"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/internal/display"
)

// envelopeOf wraps an event or a gap so that any client can parse it. An event
// that a client could not parse would come again at each attempt, and so block
// a durable name for good.
func envelopeOf(d Delivery) (envelope api.Envelope, err error) {
	envelope = d.Envelope
	if envelope.Kind != api.KindEvent {
		return envelope, nil
	}
	object := bytes.Trim(d.Payload, " \t\r\n")
	if isReadableObject(object) {
		envelope.Data = object
		if !d.Opaque {
			return envelope, nil
		}
	}
	// A payload that was published as bytes must arrive byte for byte, and an
	// envelope's data is all on one line.
	if envelope.Data == nil || len(object) != len(d.Payload) || bytes.ContainsAny(object, "\r\n") {
		envelope.DataBase64 = append([]byte{}, d.Payload...) // Not nil, which would be left out.
	}
	envelope.Attrs, err = display.JSON(d.Attrs)
	return envelope, err
}

// encode returns a delivery's envelope on one line.
func (d Delivery) encode() ([]byte, error) {
	envelope, err := envelopeOf(d)
	if err != nil {
		return nil, err
	}
	return envelope.AppendJSON(nil)
}

func isReadableObject(text []byte) bool {
	return bytes.HasPrefix(text, []byte("{")) && utf8.Valid(text) && schema.CheckReadable(text) == nil && json.Valid(text)
}
