// Package message has what a subscriber is given, once that no longer depends on keys or feeds.
// In this form a group can put it on disk, and a view can keep it.
package message

import (
	"bytes"
	"maps"
	"time"
)

// overhead is about what a message takes in memory besides its content, and attrOverhead the same for each attribute.
const (
	overhead     = 512
	attrOverhead = 48
)

// A Message is an event that has been opened or, if Gap is set, a gap. Package node documents the fields.
// Its JSON is a stored format.
type Message struct {
	Type      string    `json:"type"`
	Publisher string    `json:"publisher,omitempty"`
	Feed      string    `json:"feed,omitempty"`
	Seq       uint64    `json:"seq,omitempty"`
	Time      time.Time `json:"time,omitzero"`
	Late      bool      `json:"late,omitempty"`
	Opaque    bool      `json:"opaque,omitempty"`
	// Attrs holds strings, booleans and json.Numbers.
	Attrs   map[string]any `json:"attrs"`
	Payload []byte         `json:"payload"`
	Gap     *Gap           `json:"gap,omitempty"`
}

// A Gap says what is missing. It is immutable.
type Gap struct {
	First    uint64    `json:"first,omitempty"`
	Last     uint64    `json:"last,omitempty"`
	From     time.Time `json:"from,omitzero"`
	Until    time.Time `json:"until,omitzero"`
	Feeds    uint64    `json:"feeds,omitempty"`
	Possible bool      `json:"possible,omitempty"`
	Open     bool      `json:"open,omitempty"`
	Unlisted bool      `json:"unlisted,omitempty"`
}

// Clone returns a copy that a subscriber may change, without spoiling the message for the next one to get it.
func (m Message) Clone() Message {
	m.Attrs, m.Payload = maps.Clone(m.Attrs), bytes.Clone(m.Payload)
	return m
}

// Size is about how many bytes the message takes in memory.
func (m *Message) Size() int {
	size := overhead + len(m.Payload)
	for _, value := range m.Attrs {
		text, _ := value.(string)
		size += attrOverhead + len(text)
	}
	return size
}
