package feed

import (
	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// lockSlots is the size of the table that lets a stream carry each lock once.
// It is above MaxBatchEvents, so no batch carries a lock twice.
const lockSlots = 1024

// A Message is a frame with its feed and batches in verified form.
//
// With a FeedOpen, Feed is set and Batches holds the head, if there is one.
// With Data, both are set. Any other frame travels alone. A sender leaves the
// frame's own header, head, feed and batches for the [Encoder] to fill.
type Message struct {
	Frame   *wire.Frame
	Feed    *Feed
	Batches []*Batch
}

// An Encoder serves one direction of one stream, from one goroutine. Every
// frame that it returns must reach the same [Decoder], in order.
type Encoder struct {
	locks, wraps table
}

// A table remembers at which slots the other end has what was sent.
type table struct {
	size  int
	slots *simplelru.LRU[digest, uint32]
}

func newTable(size int) table { return table{size, must(simplelru.NewLRU[digest, uint32](size, nil))} }

// NewEncoder returns an Encoder for a new stream.
func NewEncoder() *Encoder {
	return &Encoder{locks: newTable(lockSlots), wraps: newTable(wrapSlots)}
}

// Encode returns the frame to send for m, which it leaves unchanged.
func (enc *Encoder) Encode(m Message) *wire.Frame {
	if m.Feed == nil {
		return m.Frame
	}
	frame := &wire.Frame{Seat: m.Frame.GetSeat(), Link: m.Frame.GetLink(), Upward: m.Frame.GetUpward(), Number: m.Frame.GetNumber()}
	switch body := m.Frame.GetBody().(type) {
	case *wire.Frame_FeedOpen:
		open := &wire.FeedOpen{Header: m.Feed.Header}
		if len(m.Batches) > 0 {
			open.Head = m.Batches[0].Head().encode(enc.locks.place, enc.wraps.place)
		}
		frame.Body = &wire.Frame_FeedOpen{FeedOpen: open}
	case *wire.Frame_Data:
		id := m.Feed.ID
		data := &wire.Data{Feed: id[:], Version: body.Data.GetVersion(), After: body.Data.GetAfter(), Through: body.Data.GetThrough(), Pull: body.Data.GetPull()}
		for _, b := range m.Batches {
			data.Batches = append(data.Batches, b.encode(enc.locks.place, enc.wraps.place))
		}
		frame.Body = &wire.Frame_Data{Data: data}
	default:
		return m.Frame
	}
	return frame
}

// A placer returns what stands for a lock or a wrap in an encoded event.
type placer func(hash digest, content []byte) (slot uint32, carried []byte)

func (b *Batch) encode(placeLock, placeWrap placer) *wire.Batch {
	events := make([]*wire.Event, len(b.Events))
	for i, e := range b.Events {
		slot, lock := placeLock(e.Lock.Hash, e.Lock.Bytes)
		events[i] = &wire.Event{
			Index:      uint32(b.index(e)),
			TimeNs:     e.Time,
			Tags:       e.Tags,
			LockSlot:   slot,
			Lock:       lock,
			Ciphertext: e.Ciphertext,
			Large:      e.Manifest != nil,
		}
		if e.Wrap != nil {
			slot, wrap := placeWrap(e.Wrap.Hash, e.Wrap.Bytes)
			events[i].WrapSlot, events[i].Wrap = slot+1, wrap
		}
	}
	return &wire.Batch{
		After:     b.After,
		Count:     uint32(b.Count),
		Final:     b.Final,
		Signature: b.signature,
		Events:    events,
		Proof:     b.tree.proof(),
	}
}

// place returns the slot for some content, and that unless the other end has it.
func (t table) place(hash digest, content []byte) (slot uint32, unsent []byte) {
	if slot, sent := t.slots.Get(hash); sent {
		return slot, nil
	}
	slot = uint32(t.slots.Len())
	if t.slots.Len() == t.size {
		_, slot, _ = t.slots.RemoveOldest()
	}
	t.slots.Add(hash, slot)
	return slot, content
}
