package journal

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/hedgerow-p2p/hedgerow/dissemination"
	"github.com/hedgerow-p2p/hedgerow/dissemination/coding"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// An answer ends with the batch that reaches either limit.
const (
	fetchBytes   = 1 << 20
	fetchBatches = 1024
)

// Fetch reads what the log has of a feed, and checks it against the publisher's
// signatures. A segment that fails is set aside, and the answer does without it.
func (j *Journal) Fetch(request dissemination.Fetch, now time.Time) (answer dissemination.Fetched, err error) {
	err = j.read(func() error {
		h, err := j.historyOf(request.Feed)
		if err != nil {
			return err
		}
		r := j.newReader(request, j.horizon(request.Feed.Type, now))
		extents := r.plan(h)
		if err := r.read(extents); err != nil {
			return err
		}
		if len(r.answer.Batches) > 0 && r.bytes < smallReadBytes {
			j.keepMapped(extents[0].segment)
		}
		answer = r.answer
		return nil
	})
	return answer, err
}

// A reader answers one Fetch. It advances its copy's After as it reads.
type reader struct {
	dissemination.Fetch
	verifier *feed.Verifier
	horizon  int64
	// shared loads from the locks of the segment that is being read.
	shared *feed.SharedCache
	locks  *bolt.Bucket

	answer dissemination.Fetched
	bytes  int
	// recent is set once an event at or after Since has been met, or if there is no Since.
	recent bool
	done   bool
}

func (j *Journal) newReader(request dissemination.Fetch, horizon int64) *reader {
	if request.Seq != 0 {
		request.After, request.Since = request.Seq-1, time.Time{}
	}
	r := &reader{Fetch: request, verifier: j.config.Verifier, horizon: horizon, recent: request.Since.IsZero()}
	r.shared = feed.NewSharedCache(r.load)
	return r
}

// plan returns the extents that the request may need, and moves the reader past the events that
// are older than it wants.
func (r *reader) plan(h *history) []extent {
	if !r.recent {
		r.answer.Older = h.older(r.Since.UnixNano())
	}
	r.After = max(r.After, r.answer.Older)
	return h.from(r.After)
}

// read fills in the answer. It opens a segment once for all the extents that follow each other in it.
func (r *reader) read(extents []extent) error {
	wanted := func() bool {
		return len(extents) > 0 && !r.done && (extents[0].After <= r.After || len(r.answer.Batches) == 0 && r.Seq == 0)
	}
	for wanted() {
		s := extents[0].segment
		err := s.view(func(tx *bolt.Tx) error {
			for ; wanted() && extents[0].segment == s; extents = extents[1:] {
				if err := r.readExtent(tx, extents[0].span); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *reader) readExtent(tx *bolt.Tx, extent span) error {
	r.After, r.locks = max(r.After, extent.After), tx.Bucket(locksBucket)
	cursor := tx.Bucket(batchesBucket).Cursor()
	first := keyOf(r.Feed.ID, r.After+1)
	for key, record := cursor.Seek(first); !r.done && r.After < extent.Through; key, record = cursor.Next() {
		value, err := checked(key, record)
		if err != nil {
			return err
		}
		var h head
		size, err := binary.Decode(value, binary.BigEndian, &h)
		s := h.Span
		if err != nil || !bytes.Equal(key, keyOf(r.Feed.ID, s.Through, 0)) || s.After > r.After || s.Through <= r.After {
			return fmt.Errorf("the batch after %d of feed %s is missing", r.After, r.Feed.ID)
		}
		if h.Bytes > wire.MaxFrame {
			return fmt.Errorf("the batch after %d of feed %s claims %d bytes", r.After, r.Feed.ID, h.Bytes)
		}
		encoded := append(make([]byte, 0, h.Bytes), value[size:]...)
		for len(encoded) < int(h.Bytes) {
			part, err := checked(cursor.Next())
			if err != nil {
				return err
			}
			encoded = append(encoded, part...)
		}
		r.After = s.Through
		if err := r.take(tx, s, encoded); err != nil {
			return err
		}
	}
	return nil
}

func (r *reader) take(tx *bolt.Tx, s span, encoded []byte) error {
	old := !r.recent && !s.empty() && s.Newest < r.Since.UnixNano()
	if old {
		r.answer.Older = s.last()
	}
	r.done = r.Seq != 0
	expired := !s.empty() && s.Newest < r.horizon && len(r.answer.Batches) == 0
	if expired || old && !s.Closed {
		r.recent = r.recent || !old
		return nil
	}
	b, err := r.verifier.Unmarshal(r.Feed, encoded, r.shared)
	if err != nil {
		return err
	}
	if r.Seq != 0 {
		return r.readBody(tx, b)
	}
	for _, e := range b.Events {
		r.recent = r.recent || e.Time >= r.Since.UnixNano()
		if r.recent {
			break
		}
		r.answer.Older = e.Seq
	}
	r.answer.Batches, r.bytes = append(r.answer.Batches, b), r.bytes+len(encoded)
	r.done = r.bytes >= fetchBytes || len(r.answer.Batches) == fetchBatches
	return nil
}

func (r *reader) load(hash [32]byte) []byte {
	stored, err := get(r.locks, hash[:])
	if err != nil {
		return nil
	}
	r.bytes += len(stored)
	return bytes.Clone(stored)
}

func (r *reader) readBody(tx *bolt.Tx, b *feed.Batch) (err error) {
	if len(b.Events) != 1 || b.Events[0].Seq != r.Seq || b.Events[0].Manifest == nil {
		return nil
	}
	// A chunk that is missing or damaged ends the list early, and Restore fails.
	r.answer.Body, err = coding.Restore(b.Events[0].Manifest, func(yield func([]byte) bool) {
		for index := uint64(0); ; index++ {
			chunk, err := get(tx.Bucket(bodiesBucket), keyOf(r.Feed.ID, r.Seq, index))
			if err != nil || !yield(chunk) {
				return
			}
		}
	})
	return err
}
