package feed

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/hedgerow-p2p/hedgerow/dissemination/coding"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// A Decoder remembers up to maxStreamFeeds feeds, each until openPastEnd after its epoch. Data
// of any other feed is dropped as stray, unless the Verifier still knows that feed.
const (
	maxStreamFeeds = 4096
	openPastEnd    = 10 * time.Minute
)

// A Decoder verifies the frames of one direction of one stream, from one
// goroutine.
type Decoder struct {
	verifier *Verifier
	// feeds has those that this stream has opened. It is not shared with other streams, so
	// that no other peer can push a feed out of it.
	feeds *simplelru.LRU[ID, *Feed]
	locks map[uint32]*Lock
	wraps [wrapSlots]*Wrap
}

// NewDecoder returns a Decoder for a new stream.
func (v *Verifier) NewDecoder() *Decoder {
	return &Decoder{
		verifier: v,
		feeds:    must(simplelru.NewLRU[ID, *Feed](maxStreamFeeds, nil)),
		locks:    make(map[uint32]*Lock),
	}
}

// Decode checks all that a publisher signed in a frame, and that the range of numbers which
// the frame claims to cover ends with a signed batch. It does not check whether the feed's
// epoch is over.
//
// Errors wrap a [drops.Reason]. After [drops.Stray] the stream can go on. Any other error is
// the sender's fault, and the stream must end, because the two ends' tables of locks may no
// longer agree.
func (d *Decoder) Decode(frame *wire.Frame) (Message, error) {
	m := Message{Frame: frame}
	var err error
	switch body := frame.GetBody().(type) {
	case *wire.Frame_FeedOpen:
		m.Feed, m.Batches, err = d.feedOpen(body.FeedOpen)
	case *wire.Frame_Data:
		m.Feed, m.Batches, err = d.data(body.Data)
	case *wire.Frame_Pull:
		if header := body.Pull.GetHeader(); header != nil {
			m.Feed, err = d.verifier.Feed(header, time.Time{})
		}
	case *wire.Frame_Listing:
		m.Page, err = d.listing(body.Listing)
	case *wire.Frame_Piece:
		err = coding.CheckPiece(body.Piece)
	}
	if err != nil {
		return Message{}, err
	}
	return m, nil
}

func (d *Decoder) feedOpen(open *wire.FeedOpen) (*Feed, []*Batch, error) {
	f, batches, err := d.headerAndHead(open)
	if err == nil {
		d.forgetOldFeeds()
		d.feeds.Add(f.ID, f)
	}
	return f, batches, err
}

func (d *Decoder) headerAndHead(open *wire.FeedOpen) (*Feed, []*Batch, error) {
	if len(open.GetHead().GetEvents()) > 0 {
		return nil, nil, fmt.Errorf("%w: the head of a feed holds events", drops.Malformed)
	}
	f, err := d.verifier.Feed(open.GetHeader(), time.Time{})
	if err != nil {
		return nil, nil, err
	}
	var batches []*Batch
	if open.GetHead() != nil {
		head, err := d.verifier.batch(f, open.GetHead(), d)
		if err != nil {
			return nil, nil, err
		}
		batches = []*Batch{head}
	}
	return f, batches, nil
}

func (d *Decoder) forgetOldFeeds() {
	horizon := time.Unix(d.verifier.swept.Load(), 0).Add(-openPastEnd)
	for _, f, ok := d.feeds.GetOldest(); ok && f.Ends.Before(horizon); _, f, ok = d.feeds.GetOldest() {
		d.feeds.RemoveOldest()
	}
}

func (d *Decoder) data(data *wire.Data) (*Feed, []*Batch, error) {
	id, ok := IDFrom(data.GetFeed())
	if !ok {
		return nil, nil, fmt.Errorf("%w: feed id of %d bytes", drops.Malformed, len(data.GetFeed()))
	}
	if err := checkWatermark(data); err != nil {
		return nil, nil, err
	}
	f, ok := d.feeds.Get(id)
	if !ok {
		f, ok = d.verifier.feeds.Get(id)
	}
	if !ok {
		return nil, nil, d.skip(id, data)
	}
	batches := make([]*Batch, len(data.GetBatches()))
	for i, encoded := range data.GetBatches() {
		var err error
		batches[i], err = d.verifier.batch(f, encoded, d)
		if err != nil {
			return nil, nil, err
		}
	}
	return f, batches, nil
}

// checkWatermark checks that the batches end exactly at data.Through. Once their signatures
// are verified, that proves that the feed has come so far.
func checkWatermark(data *wire.Data) error {
	if len(data.GetBatches()) == 0 {
		return fmt.Errorf("%w: a watermark without a batch", drops.Malformed)
	}
	var last uint64
	var ended bool
	for _, b := range data.GetBatches() {
		if ended || b.GetAfter() < last {
			return fmt.Errorf("%w: the batch after %d is out of order", drops.Malformed, b.GetAfter())
		}
		last, ended = b.GetAfter()+uint64(b.GetCount()), b.GetFinal()
	}
	if data.GetThrough() != last || data.GetAfter() > last {
		return fmt.Errorf("%w: watermark (%d, %d] over batches that end at %d",
			drops.Malformed, data.GetAfter(), data.GetThrough(), last)
	}
	return nil
}

// skip drops the data of an unknown feed but stores its locks and wraps, as the
// sender takes them to be in the tables from now on.
func (d *Decoder) skip(id ID, data *wire.Data) error {
	for _, b := range data.GetBatches() {
		for _, e := range b.GetEvents() {
			if _, err := d.lock(e); err != nil {
				return err
			}
			if _, err := d.wrap(e); err != nil {
				return err
			}
		}
	}
	return fmt.Errorf("%w: data for the unknown feed %s", drops.Stray, id)
}

// A finder returns what an encoded event carries or refers to.
type resolver interface {
	lock(*wire.Event) (*Lock, error)
	wrap(*wire.Event) (*Wrap, error)
}

func (v *Verifier) batch(f *Feed, encoded *wire.Batch, resolve resolver) (*Batch, error) {
	after, count := encoded.GetAfter(), encoded.GetCount()
	switch {
	case count > MaxBatchEvents:
		return nil, fmt.Errorf("%w: batch of %d events, limit %d", drops.Oversized, count, MaxBatchEvents)
	case count == 0 && !encoded.GetFinal(), after > math.MaxUint64-uint64(count):
		return nil, fmt.Errorf("%w: batch of %d events after %d", drops.Malformed, count, after)
	}
	b := &Batch{After: after, Count: int(count), Final: encoded.GetFinal(), signature: encoded.GetSignature()}
	events := make([]Event, min(len(encoded.GetEvents()), b.Count))
	b.Events = slices.Grow(b.Events, len(events))
	var next uint32
	for i, e := range encoded.GetEvents() {
		if e.GetIndex() < next || e.GetIndex() >= count {
			return nil, fmt.Errorf("%w: event %d of %d is out of order", drops.Malformed, e.GetIndex(), count)
		}
		if e.GetLarge() && count != 1 {
			return nil, fmt.Errorf("%w: a large event in a batch of %d", drops.Malformed, count)
		}
		next = e.GetIndex() + 1
		if err := events[i].decode(f, after+uint64(next), e, resolve); err != nil {
			return nil, err
		}
		b.Events = append(b.Events, &events[i])
	}
	b.size = sizeOf(b.Events)
	// The size comes first, as it costs less than hashing.
	if size := b.Size() + new(Wraps).Add(b.Events...) + len(encoded.GetProof()); size > MaxBatchBytes {
		return nil, fmt.Errorf("%w: batch of %d bytes, limit %d", drops.Oversized, size, MaxBatchBytes)
	}
	if !b.hash(f, encoded.GetProof()) {
		return nil, fmt.Errorf("%w: the proof does not fit the batch after %d", drops.Malformed, after)
	}
	if err := v.verifyBatch(f, b); err != nil {
		return nil, err
	}
	return b, nil
}

func (e *Event) decode(f *Feed, seq uint64, from *wire.Event, resolve resolver) error {
	if len(from.GetTags()) != f.tagBytes() {
		return fmt.Errorf("%w: event %d has %d bytes of tags, not %d", drops.Malformed, seq, len(from.GetTags()), f.tagBytes())
	}
	l, err := resolve.lock(from)
	if err != nil {
		return err
	}
	if l.malformed != nil && !f.FEASE() {
		return fmt.Errorf("event %d: %w", seq, l.malformed)
	}
	w, err := resolve.wrap(from)
	if err != nil {
		return err
	}
	*e = Event{Seq: seq, Time: from.GetTimeNs(), Tags: from.GetTags(), Lock: l, Ciphertext: from.GetCiphertext(), Wrap: w}
	if from.GetLarge() {
		e.Manifest, err = coding.ParseManifest(e.Ciphertext)
		if err != nil {
			return fmt.Errorf("event %d: %w", seq, err)
		}
	}
	return nil
}

// lock returns an event's lock, and stores it if the event carries it.
func (d *Decoder) lock(e *wire.Event) (*Lock, error) {
	slot, carried := e.GetLockSlot(), e.GetLock()
	switch {
	case slot >= lockSlots:
		return nil, fmt.Errorf("%w: lock slot %d of %d", drops.Malformed, slot, lockSlots)
	case len(carried) > roomIn(slot):
		return nil, fmt.Errorf("%w: lock of %d bytes in slot %d, limit %d", drops.Oversized, len(carried), slot, roomIn(slot))
	case len(carried) > 0:
		d.locks[slot] = NewLock(carried)
	case d.locks[slot] == nil:
		return nil, fmt.Errorf("%w: lock slot %d is empty", drops.Malformed, slot)
	}
	return d.locks[slot], nil
}

// wrap is like lock, and returns nil for an event that has no wrap.
func (d *Decoder) wrap(e *wire.Event) (_ *Wrap, err error) {
	slot, carried := e.GetWrapSlot(), e.GetWrap()
	switch {
	case slot == 0:
		return nil, nil
	case slot > wrapSlots:
		return nil, fmt.Errorf("%w: wrap slot %d of %d", drops.Malformed, slot, wrapSlots)
	case len(carried) > 0:
		d.wraps[slot-1], err = parseWrap(carried)
	case d.wraps[slot-1] == nil:
		return nil, fmt.Errorf("%w: wrap slot %d is empty", drops.Malformed, slot)
	}
	return d.wraps[slot-1], err
}
