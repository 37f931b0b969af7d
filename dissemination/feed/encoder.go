package feed

import (
	"io"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/hedgerow-p2p/hedgerow/credentials/lock"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// A stream carries each lock once, and after that refers to it by its slot in a table that
// both ends hold. The larger the locks that a slot takes, the fewer such slots there are,
// which bounds the table's bytes. Those for small locks are as many as a Writer caches.
const (
	hugeLockSlots  = 64
	largeLockSlots = 512
	lockSlots      = largeLockSlots + maxWriterLocks
	maxSmallLock   = 4 << 10
	maxLargeLock   = 32 << 10
)

// roomIn returns the size of the largest lock that a slot takes.
func roomIn(slot uint32) int {
	switch {
	case slot < hugeLockSlots:
		return lock.MaxSize
	case slot < largeLockSlots:
		return maxLargeLock
	}
	return maxSmallLock
}

// A Message is a frame with its feed and batches in verified form.
//
// With a FeedOpen, Feed is set and Batches holds the head, if there is one.
// With Data, both are set. A Listing has Page, and a Pull may have Feed. Any other
// frame travels alone. A sender leaves the frame's own header, head, feed, feeds and
// batches for the [Encoder] to fill.
type Message struct {
	Frame   *wire.Frame
	Feed    *Feed
	Batches []*Batch
	Page    *Page
}

// An Encoder serves one direction of one stream, from one goroutine. Every
// frame that it returns must reach the same [Decoder], in order.
type Encoder struct {
	smallLocks, largeLocks, hugeLocks, wraps table
}

// A table remembers at which slots the other end has what was sent.
type table struct {
	first, size int
	slots       *simplelru.LRU[digest, slotEntry]
}

type slotEntry struct {
	slot uint32
	// ends is the end of its feed's epoch, in Unix seconds.
	ends int64
}

func newTable(first, size int) table {
	return table{first, size, must(simplelru.NewLRU[digest, slotEntry](size, nil))}
}

// NewEncoder returns an Encoder for a new stream.
func NewEncoder() *Encoder {
	return &Encoder{
		smallLocks: newTable(largeLockSlots, maxWriterLocks),
		largeLocks: newTable(hugeLockSlots, largeLockSlots-hugeLockSlots),
		hugeLocks:  newTable(0, hugeLockSlots),
		wraps:      newTable(0, wrapSlots),
	}
}

// Encode returns the frame to send for m, which it leaves unchanged.
func (enc *Encoder) Encode(m Message) *wire.Frame { return enc.encode(m, new(eventArena)) }

// Write sends the frame for m.
func (enc *Encoder) Write(w io.Writer, m Message) error {
	events := eventArenas.Get().(*eventArena)
	defer events.release()
	return wire.Write(w, enc.encode(m, events))
}

// An eventArena is reusable memory for the encoded events of one message, which are needed
// only until it is marshalled.
type eventArena []wire.Event

var eventArenas = sync.Pool{New: func() any { return new(eventArena) }}

func (s *eventArena) take(n int) []wire.Event {
	if cap(*s)-len(*s) < n {
		*s = make(eventArena, 0, 2*cap(*s)+n)
	}
	*s = (*s)[:len(*s)+n]
	return (*s)[len(*s)-n:]
}

func (s *eventArena) release() {
	clear(*s)
	*s = (*s)[:0]
	eventArenas.Put(s)
}

func (enc *Encoder) encode(m Message, events *eventArena) *wire.Frame {
	if m.Page != nil {
		return encodeListing(m, events)
	}
	if m.Feed == nil {
		return m.Frame
	}
	ends := m.Feed.Ends.Unix()
	placeWrap := func(hash *digest, content []byte) (uint32, []byte) { return enc.wraps.place(hash, content, ends) }
	placeLock := func(hash *digest, content []byte) (uint32, []byte) {
		switch {
		case len(content) > maxLargeLock:
			return enc.hugeLocks.place(hash, content, ends)
		case len(content) > maxSmallLock:
			return enc.largeLocks.place(hash, content, ends)
		}
		return enc.smallLocks.place(hash, content, ends)
	}
	frame := &wire.Frame{
		Seat:   m.Frame.GetSeat(),
		Link:   m.Frame.GetLink(),
		Upward: m.Frame.GetUpward(),
		Number: m.Frame.GetNumber(),
	}
	switch body := m.Frame.GetBody().(type) {
	case *wire.Frame_FeedOpen:
		open := &wire.FeedOpen{Header: m.Feed.Header}
		if len(m.Batches) > 0 {
			open.Head = m.Batches[0].Head().encode(events, placeLock, placeWrap)
		}
		frame.Body = &wire.Frame_FeedOpen{FeedOpen: open}
	case *wire.Frame_Data:
		id := m.Feed.ID
		data := &wire.Data{
			Feed:    id[:],
			Version: body.Data.GetVersion(),
			After:   body.Data.GetAfter(),
			Through: body.Data.GetThrough(),
			Pull:    body.Data.GetPull(),
		}
		for _, b := range m.Batches {
			data.Batches = append(data.Batches, b.encode(events, placeLock, placeWrap))
		}
		frame.Body = &wire.Frame_Data{Data: data}
	default:
		return m.Frame
	}
	return frame
}

// A placer returns what stands for a lock or a wrap in an encoded event.
type placer func(hash *digest, content []byte) (slot uint32, carried []byte)

func (b *Batch) encode(from *eventArena, placeLock, placeWrap placer) *wire.Batch {
	events, blank := make([]*wire.Event, len(b.Events)), from.take(len(b.Events))
	for i, e := range b.Events {
		to := &blank[i]
		to.Index, to.TimeNs, to.Tags = uint32(b.index(e)), e.Time, e.Tags
		to.Ciphertext, to.Large = e.Ciphertext, e.Manifest != nil
		to.LockSlot, to.Lock = placeLock(&e.Lock.Hash, e.Lock.Bytes)
		events[i] = to
		if e.Wrap != nil {
			slot, wrap := placeWrap(&e.Wrap.Hash, e.Wrap.Bytes)
			to.WrapSlot, to.Wrap = slot+1, wrap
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

// place returns the slot for some content, and also the content if the other end does not have
// it yet. It reuses the slots of earlier epochs before it takes new ones. Otherwise both ends
// would hold a full table of the locks of feeds that have ended.
func (t table) place(hash *digest, content []byte, ends int64) (slot uint32, unsent []byte) {
	if held, sent := t.slots.Get(*hash); sent {
		return held.slot, nil
	}
	slot = uint32(t.first + t.slots.Len())
	if _, oldest, ok := t.slots.GetOldest(); ok && (oldest.ends < ends || t.slots.Len() == t.size) {
		t.slots.RemoveOldest()
		slot = oldest.slot
	}
	t.slots.Add(*hash, slotEntry{slot, ends})
	return slot, content
}
