package wire

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"
)

func dataFrame(batches, events int, e *Event) *Frame {
	batch := &Batch{Events: slices.Repeat([]*Event{e}, events)}
	return &Frame{Link: 1, Body: &Frame_Data{Data: &Data{Batches: slices.Repeat([]*Batch{batch}, batches)}}}
}

func TestAMessageOfEmptyPartsIsRefused(t *testing.T) {
	// No event is smaller: it has a time, a tag, and a ciphertext of nothing.
	least := &Event{TimeNs: 1 << 60, Tags: make([]byte, 4), Ciphertext: make([]byte, 16)}
	for _, c := range []struct {
		name string
		m    proto.Message
		want error
	}{
		{"the smallest events", dataFrame(220, 256, least), nil},
		{"empty events", dataFrame(220, 256, &Event{}), ErrOversized},
		{"empty batches", dataFrame(60_000, 0, nil), ErrOversized},
		{"empty elements", &InterestTerm{Tokens: make([][]byte, 60_000)}, ErrOversized},
	} {
		var stream bytes.Buffer
		if err := Write(&stream, c.m); err != nil {
			t.Fatal(err)
		}
		if err := Read(&stream, c.m.ProtoReflect().New().Interface(), MaxFrame); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", c.name, err, c.want)
		}
	}
}

// fullFrame has 512 events of 256 bytes.
func fullFrame() []byte {
	return Marshal(dataFrame(2, 256, &Event{Index: 9, TimeNs: 1 << 60, Tags: make([]byte, 96), LockSlot: 1, Ciphertext: make([]byte, 272)}))
}

func TestCountingPartsAllocatesNothing(t *testing.T) {
	encoded, frame := fullFrame(), new(Frame)
	if got := testing.AllocsPerRun(10, func() { _ = checkParts(encoded, frame) }); got > 0 {
		t.Errorf("%v allocations", got)
	}
}

func BenchmarkFullFrame(b *testing.B) {
	encoded := fullFrame()
	for name, step := range map[string]func([]byte, proto.Message) error{"check": checkParts, "decode": Unmarshal} {
		b.Run(name, func(b *testing.B) {
			for frame := new(Frame); b.Loop(); {
				if err := step(encoded, frame); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
