package judge

import (
	"bytes"
	"encoding/json"
	"fmt"
)

// An Event is a JSON object, as the standard library reads it.
type Event struct {
	fields map[string]any
	// canonical is the same for objects that differ only in spacing, escapes
	// or the order of keys. Numbers keep their digits.
	canonical string
}

// ParseEvent reads a JSON object.
func ParseEvent(object []byte) (Event, error) {
	var e Event
	decoder := json.NewDecoder(bytes.NewReader(object))
	decoder.UseNumber()
	if err := decoder.Decode(&e.fields); err != nil {
		return Event{}, fmt.Errorf("the event %.80q is not a JSON object: %w", object, err)
	}
	canonical, err := json.Marshal(e.fields)
	e.canonical = string(canonical)
	return e, err
}
