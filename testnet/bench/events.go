package main

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"strings"
	"sync/atomic"
)

const (
	eventSize = 256
	// Values stay in the lower half of each attribute's 256 cells, so that a
	// filter can name all three attributes and still match every event.
	valueRange = 128
	warmCells  = 64
)

// A shape says who publishes what to whom.
type shape struct {
	publishers, subscribers int
	// values, if set, is how many the attribute a takes. Each subscriber wants one.
	values int
	// oneNode has all subscribers share a node.
	oneNode bool
	// cold puts every event in a new cell. strings makes c a string with that many values.
	cold    bool
	strings int
}

// cellOf returns the attributes of event n.
func (s shape) cellOf(n int) (a, b, c int) {
	switch {
	case s.cold:
		// The first valueRange events meet every credential, and none repeats a cell.
		return n % valueRange, (n + n/valueRange) % valueRange, (n + n/valueRange/valueRange) % valueRange
	case s.strings > 0:
		return 0, 0, n % s.strings
	case s.values > 0:
		return n % s.values, 0, 0
	}
	n %= warmCells
	return n * 2, n * 37 % valueRange, n * 11 % valueRange
}

// warmUp is how many events meet every cell, or with cold every credential.
func (s shape) warmUp() int { return max(valueRange, s.strings) }

func (s shape) wants(subscriber, n int) bool {
	a, _, _ := s.cellOf(n)
	return s.values == 0 || a == subscriber%s.values
}

// owed is how many of the first events a subscriber wants.
func (s shape) owed(subscriber, events int) int {
	stride := cmp.Or(s.values, 1)
	return (events + stride - 1 - subscriber%stride) / stride
}

// Fields have fixed places, so that making and checking events costs next to nothing.
const (
	layout             = `{"n":"00000000","a":    ,"b":    ,"c":      ,"pad":"`
	numberAt           = len(`{"n":"`)
	aEnds, bEnds, cEnd = 24, 33, 43
)

var blank = layout + strings.Repeat("x", eventSize-len(layout)-2) + `"}`

// event writes event n over buf.
func (s shape) event(buf []byte, n int) []byte {
	buf = append(buf[:0], blank...)
	hex.Encode(buf[numberAt:], binary.BigEndian.AppendUint32(make([]byte, 0, 4), uint32(n)))
	a, b, c := s.cellOf(n)
	putDigits(buf[:aEnds], a)
	putDigits(buf[:bEnds], b)
	putDigits(buf[:cEnd], c)
	if s.strings > 0 {
		buf[cEnd-5], buf[cEnd] = '"', '"'
	}
	return buf
}

func putDigits(before []byte, value int) {
	for i := len(before) - 1; i == len(before)-1 || value > 0; i, value = i-1, value/10 {
		before[i] = byte('0' + value%10)
	}
}

// numberOf returns -1 for what is no event.
func numberOf(event []byte) int {
	var n [4]byte
	if len(event) != eventSize {
		return -1
	}
	if _, err := hex.Decode(n[:], event[numberAt:numberAt+2*len(n)]); err != nil {
		return -1
	}
	return int(binary.BigEndian.Uint32(n[:]))
}

// A tally checks what one subscriber gets, on one goroutine.
type tally struct {
	shape      shape
	subscriber int
	seen       []uint64
	expected   []byte
	count      atomic.Int64
}

// add counts an event, unless it is damaged, unwanted or a repeat.
func (t *tally) add(event []byte) error {
	n := numberOf(event)
	t.expected = t.shape.event(t.expected, max(n, 0))
	if !bytes.Equal(event, t.expected) {
		return fmt.Errorf("subscriber %d got what nobody sent: %.60q", t.subscriber, event)
	}
	for len(t.seen) <= n/64 {
		t.seen = append(t.seen, 0)
	}
	switch bit := uint64(1) << (n % 64); {
	case !t.shape.wants(t.subscriber, n):
		return fmt.Errorf("subscriber %d got event %d, which it did not want", t.subscriber, n)
	case t.seen[n/64]&bit != 0:
		return fmt.Errorf("subscriber %d got event %d twice", t.subscriber, n)
	default:
		t.seen[n/64] |= bit
	}
	t.count.Add(1)
	return nil
}
