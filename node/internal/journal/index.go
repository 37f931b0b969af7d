package journal

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"
	"sort"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// A span is the numbers (After, Through] of a feed. The close of the feed counts as one more
// number.
type span struct {
	After, Through uint64
	// Newest is the latest time of an event in it, in Unix nanoseconds.
	Newest int64
	Closed bool
}

// spanOf returns a batch's span. A close without events has no time of its own, so it is dated
// now, or at the end of its epoch if that is earlier.
func spanOf(f *feed.Feed, b *feed.Batch, now time.Time) span {
	s := span{After: b.After, Through: b.Last(), Closed: b.Final}
	if b.Final {
		s.Through++
	}
	if len(b.Events) == 0 {
		s.Newest = min(now.UnixNano(), f.Ends.UnixNano())
	}
	for _, e := range b.Events {
		s.Newest = max(s.Newest, e.Time)
	}
	return s
}

// last returns the number of the span's last event.
func (s span) last() uint64 {
	if s.Closed {
		return s.Through - 1
	}
	return s.Through
}

// empty reports whether the span is only a close, whose time says nothing of events.
func (s span) empty() bool { return s.last() == s.After }

// extend adds a span to a list, as part of the last one if it follows on from it.
func extend(spans []span, next span) []span {
	if n := len(spans); n > 0 && spans[n-1].Through == next.After {
		next.After, next.Newest = spans[n-1].After, max(next.Newest, spans[n-1].Newest)
		spans = spans[:n-1]
	}
	return append(spans, next)
}

// An extent is a span that one segment holds.
type extent struct {
	span
	segment *segment
}

// A history is all that is known of one feed. Its size follows the number of
// segments, not of events.
type history struct {
	feed *feed.Feed
	// extents are on disk, and evicted once were. Both are in ascending order.
	extents []extent
	evicted []span
}

// from returns the extents that end past a number.
func (h *history) from(after uint64) []extent {
	return h.extents[sort.Search(len(h.extents), func(i int) bool { return h.extents[i].Through > after }):]
}

// overlaps reports whether any of a span is on disk. A publisher signs each
// number once, so that means all of it.
func (h *history) overlaps(s span) bool {
	extents := h.from(s.After)
	return len(extents) > 0 && extents[0].After < s.Through
}

// place replaces the extents that a segment holds.
func (h *history) place(s *segment, spans []span) {
	h.extents = slices.DeleteFunc(h.extents, func(r extent) bool { return r.segment == s })
	for _, sp := range spans {
		h.extents = slices.Insert(h.extents, len(h.extents)-len(h.from(sp.Through)), extent{sp, s})
	}
}

func (h *history) spansIn(s *segment) (spans []span) {
	for _, r := range h.extents {
		if r.segment == s {
			spans = append(spans, r.span)
		}
	}
	return spans
}

// noteEvicted remembers spans that have been evicted. At the limit it merges the earliest two,
// which only makes the result of older less exact.
func (h *history) noteEvicted(spans []span) {
	for _, s := range spans {
		at := sort.Search(len(h.evicted), func(i int) bool { return h.evicted[i].Through > s.Through })
		h.evicted = slices.Insert(h.evicted, at, s)
		if len(h.evicted) > maxEvictedSpans {
			h.evicted[1].After, h.evicted[1].Newest = h.evicted[0].After, max(h.evicted[0].Newest, h.evicted[1].Newest)
			h.evicted = slices.Delete(h.evicted, 0, 1)
		}
	}
}

// furthest returns the span with the highest numbers, evicted or not.
func (h *history) furthest() (s span) {
	if n := len(h.evicted); n > 0 {
		s = h.evicted[n-1]
	}
	if n := len(h.extents); n > 0 && h.extents[n-1].Through >= s.Through {
		s = h.extents[n-1].span
	}
	return s
}

// held returns the last unbroken range on disk. If the feed's end was evicted,
// it is empty and says how far the feed had come.
func (h *history) held() dissemination.Range {
	through := h.furthest().Through
	held := dissemination.Range{After: through, Through: through}
	for _, r := range slices.Backward(h.extents) {
		if r.Through != held.After {
			break
		}
		held.After = r.After
	}
	return held
}

// older returns the last number that is known to be older than since, judging by whole spans.
// Numbers that the log never received are assumed to lie in time between their neighbours.
func (h *history) older(since int64) (older uint64) {
	spans := slices.Clone(h.evicted)
	for _, r := range h.extents {
		spans = append(spans, r.span)
	}
	sort.Slice(spans, func(a, b int) bool { return spans[a].After < spans[b].After })
	for _, s := range spans {
		switch {
		case s.empty():
		case s.Newest >= since:
			return min(older, s.After)
		default:
			older = max(older, s.last())
		}
	}
	return older
}

// latestEventTime returns the latest time that an event of a feed can have, whatever time the
// event claims.
func latestEventTime(f *feed.Feed) time.Time { return f.Ends.Add(credentials.Grace) }

// putSummary stores a feed's header and spans, which is all that Open reads.
func putSummary(tx *bolt.Tx, f *feed.Feed, spans []span) error {
	encoded, err := binary.Append(binary.BigEndian.AppendUint32(nil, uint32(len(spans))), binary.BigEndian, spans)
	if err != nil {
		return err
	}
	return put(tx.Bucket(feedsBucket), f.ID[:], encoded, wire.Marshal(f.Header))
}

type summary struct {
	feed  *feed.Feed
	spans []span
}

func (j *Journal) readSummaries(tx *bolt.Tx) (summaries []summary, err error) {
	err = each(tx.Bucket(feedsBucket), func(key, value []byte) error {
		if len(value) < 4 || int(binary.BigEndian.Uint32(value)) > len(value)/binary.Size(span{}) {
			return errors.New("a feed's summary is cut short")
		}
		s := summary{spans: make([]span, binary.BigEndian.Uint32(value))}
		size, err := binary.Decode(value[4:], binary.BigEndian, s.spans)
		if err != nil {
			return err
		}
		var header wire.Signed
		if err := wire.Unmarshal(bytes.Clone(value[4+size:]), &header); err != nil {
			return err
		}
		s.feed, err = j.config.Verifier.Feed(&header, time.Time{})
		if err != nil {
			return err
		}
		summaries = append(summaries, s)
		return nil
	})
	return summaries, err
}

func (j *Journal) historyOf(f *feed.Feed) *history {
	if j.feeds[f.ID] == nil {
		j.feeds[f.ID] = &history{feed: f}
	}
	return j.feeds[f.ID]
}

// keyOf returns the key of a part or chunk, or the start of one.
func keyOf(id feed.ID, numbers ...uint64) []byte {
	key := append(make([]byte, 0, len(id)+8*len(numbers)), id[:]...)
	for _, number := range numbers {
		key = binary.BigEndian.AppendUint64(key, number)
	}
	return key
}
