package journal

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/hedgerow-p2p/hedgerow/dissemination"
	"github.com/hedgerow-p2p/hedgerow/dissemination/coding"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/statefile"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// partBytes is the size of the parts into which a stored batch is cut. bbolt writes the last
// few values again with each commit, so they must be small. Two parts fill exactly four pages.
const partBytes = 8080

const (
	// maxKnownShared limits the locks and wraps that a segment's writer remembers having met.
	maxKnownShared = 4096
	// smallShared is the size up to which a lock or a wrap is stored with each batch that has it.
	smallShared = 512
)

// A head starts the first part of a batch.
type head struct {
	Span  span
	Bytes uint32
}

// An entry is a batch on its way to the disk.
type entry struct {
	span
	feed  *feed.Feed
	batch *feed.Batch
	body  *coding.Body
}

// Append stores batches, and returns once they are on the disk. Batches of one type share one
// sync, as far as they fit in a segment. Those that are already stored are skipped, and so is
// the close of a feed that had no events, unless the first release wrote it. After an error any
// of them may be missing, and Held says which are there.
func (j *Journal) Append(stores []dissemination.Store, now time.Time) error {
	j.writing.Lock()
	defer j.writing.Unlock()
	var unstored map[string][]entry
	failure := retry(j.setAside, func() (err error) {
		unstored, err = j.unstored(stores, now)
		return err
	})
	for typ, entries := range unstored {
		for len(entries) > 0 {
			taken, err := j.write(typ, entries)
			if err != nil {
				failure = j.folder.writeError(err)
				break
			}
			entries = entries[taken:]
			j.trim(now)
		}
	}
	return failure
}

// unstored returns, by type, the batches that the log lacks.
func (j *Journal) unstored(stores []dissemination.Store, now time.Time) (map[string][]entry, error) {
	type place struct {
		feed  feed.ID
		after uint64
	}
	entries, seen := map[string][]entry{}, map[place]bool{}
	for _, store := range stores {
		f, bodies := store.Feed, store.Bodies
		h, err := j.historyOf(f)
		if err != nil {
			return nil, err
		}
		for _, b := range store.Batches {
			// No header names such a feed, except that those of the first release did.
			if b.Last() == 0 && f.Number > 0 {
				continue
			}
			e := entry{span: spanOf(f, b, now), feed: f, batch: b}
			if len(b.Events) == 1 && b.Events[0].Manifest != nil {
				e.body, bodies = bodies[0], bodies[1:]
			}
			if !seen[place{f.ID, b.After}] && !h.overlaps(e.span) {
				seen[place{f.ID, b.After}] = true
				entries[f.Type] = append(entries[f.Type], e)
			}
		}
	}
	return entries, nil
}

// write commits as many entries as fit the type's segment, and at least one.
func (j *Journal) write(typ string, entries []entry) (taken int, err error) {
	s, err := j.writable(typ)
	if err != nil {
		return 0, err
	}
	var used int64
	summaries, headers := map[feed.ID]*summary{}, map[feed.ID]*wire.Signed{}
	memory := txBuffers.Get().(*txBuffer)
	defer txBuffers.Put(memory)
	s.file.db.AllocSize = j.growth(s)
	err = s.file.update(func(tx *bolt.Tx) error {
		w := newWriter(tx, memory, s.file)
		for ; taken < len(entries) && (taken == 0 || tx.Size()+w.bytes < j.segmentBytes); taken++ {
			e := entries[taken]
			if err := w.add(e); err != nil {
				return err
			}
			id := e.feed.ID
			if summaries[id] == nil {
				summaries[id], headers[id] = s.index.draft(e.feed), e.feed.Header
			}
			summaries[id].spans = extend(summaries[id].spans, e.span)
		}
		used = tx.Size() + w.bytes
		for id, held := range summaries {
			if err := putSummary(tx, held, headers[id]); err != nil {
				return err
			}
		}
		return nil
	})
	j.mu.Lock()
	s.measure()
	if err == nil {
		for _, held := range summaries {
			s.index.put(held)
			s.include(held)
		}
	}
	j.mu.Unlock()
	switch {
	case isDamage(err):
		j.setAside(s, err)
	case err != nil && len(s.index) == 0:
		j.delete(s)
	case err != nil, used >= j.segmentBytes:
		// After a failed sync the file's pages in memory may differ from those on disk, so
		// nothing more is written to it. A finished file is checked before it is next read.
		j.seal(s)
	}
	j.saveLedgerIfDue()
	return taken, err
}

// writable returns the segment that takes a type's next batches.
func (j *Journal) writable(typ string) (*segment, error) {
	if at := slices.IndexFunc(j.segments, func(s *segment) bool { return !s.sealed && s.typ == typ }); at >= 0 {
		s := j.segments[at]
		switch err := s.resume(); {
		case err == nil:
			return s, nil
		case isDamage(err):
			j.setAside(s, err)
		default:
			j.seal(s)
		}
	}
	j.number++
	s := j.newSegment(j.number)
	s.typ, s.index = typ, index{}
	var err error
	s.file, err = j.create(s.path, segmentBuckets, func(tx *bolt.Tx) error {
		return put(tx.Bucket(metaBucket), typeKey, []byte(typ))
	})
	if err != nil {
		return nil, err
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.segments = append(j.segments, s)
	return s, nil
}

// growth returns the step by which a segment grows. Small steps cost more syncs, and large ones
// count toward the limit long before they are filled. Short runs never fill a segment, so
// it grows in small steps for as long as a restart would continue it.
func (j *Journal) growth(s *segment) int {
	if j.resumable(s) {
		return minSegmentBytes / 4
	}
	return int(j.segmentBytes / 4)
}

func (j *Journal) create(path string, buckets [][]byte, fill func(*bolt.Tx) error) (*file, error) {
	if _, err := os.Stat(j.config.Dir); err != nil {
		if err := statefile.MakeDir(j.config.Dir); err != nil {
			return nil, err
		}
		if err := statefile.SyncDir(filepath.Dir(j.config.Dir)); err != nil {
			return nil, err
		}
	}
	return createFile(path, buckets, fill)
}

// A txBuffer is reusable memory for a transaction's batches, which bbolt needs until it
// commits.
type txBuffer struct{ encoded, records []byte }

var txBuffers = sync.Pool{New: func() any { return new(txBuffer) }}

// reserve returns an empty slice with room for size bytes.
func (s *txBuffer) reserve(size int) []byte {
	if cap(s.records)-len(s.records) < size {
		s.records = make([]byte, 0, 2*cap(s.records)+size)
	}
	start := len(s.records)
	s.records = s.records[:start+size]
	return s.records[start : start : start+size]
}

// A writer fills one transaction.
type writer struct {
	*txBuffer
	batches, locks, bodies *bolt.Bucket
	// shared is the file's.
	shared map[[32]byte]bool
	bytes  int64
}

func newWriter(tx *bolt.Tx, memory *txBuffer, f *file) *writer {
	if f.shared == nil || len(f.shared) > maxKnownShared {
		f.shared = map[[32]byte]bool{}
	}
	memory.records = memory.records[:0]
	w := &writer{
		txBuffer: memory,
		batches:  tx.Bucket(batchesBucket),
		locks:    tx.Bucket(locksBucket),
		bodies:   tx.Bucket(bodiesBucket),
		shared:   f.shared,
	}
	// A feed's keys ascend, so its pages need no room for later ones.
	w.batches.FillPercent, w.bodies.FillPercent = 1, 1
	return w
}

// storeApart gives a large lock or wrap a record of its own when a second batch has it, and reports whether it has one.
// Such a record lands on a random page, which is too dear for one that may never be used again.
func (w *writer) storeApart(hash [32]byte, content []byte) (bool, error) {
	if len(content) <= smallShared {
		return false, nil
	}
	apart, met := w.shared[hash]
	w.shared[hash] = met
	if !met || apart {
		return apart, nil
	}
	if key := bytes.Clone(hash[:]); w.locks.Get(key) == nil {
		w.bytes += int64(len(content))
		return true, put(w.locks, key, content)
	}
	return true, nil
}

func (w *writer) add(e entry) error {
	if e.body != nil {
		var index uint64
		for chunk := range e.body.Chunks() {
			w.bytes += int64(len(chunk))
			if err := put(w.bodies, keyOf(e.feed.ID, e.batch.Last(), index), chunk); err != nil {
				return err
			}
			index++
		}
	}
	var failure error
	w.encoded = e.batch.AppendStored(w.encoded[:0], func(hash [32]byte, content []byte) bool {
		apart, err := w.storeApart(hash, content)
		failure = errors.Join(failure, err)
		return apart
	})
	if failure != nil {
		return failure
	}
	w.bytes += int64(len(w.encoded))
	record, err := binary.Append(nil, binary.BigEndian, head{e.span, uint32(len(w.encoded))})
	if err != nil {
		return err
	}
	var index uint64
	for part := range slices.Chunk(w.encoded, partBytes) {
		if err := putIn(w.reserve, w.batches, keyOf(e.feed.ID, e.Through, index), record, part); err != nil {
			return err
		}
		record, index = nil, index+1
	}
	return nil
}
