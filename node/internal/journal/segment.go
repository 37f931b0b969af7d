package journal

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/libp2p/go-libp2p/core/peer"
	bolt "go.etcd.io/bbolt"
)

var errRemoved = errors.New("the segment has been removed")

// A segmentError is a failure to read a segment.
type segmentError struct {
	segment *segment
	cause   error
}

func (e *segmentError) Error() string { return e.segment.path + ": " + e.cause.Error() }
func (e *segmentError) Unwrap() error { return e.cause }

// A segment is one file of events. Of each type, at most one is not sealed.
type segment struct {
	number uint64
	path   string
	outline
	// index is set until the segment is sealed. From then on it is in the journal's cache, or only on disk.
	index index
	// saved is set while the ledger has the outline as it should. The journal's writing guards it.
	saved bool

	// mu is held for reading while the segment is read. A change to file or removed takes both it
	// and the journal's writing.
	mu sync.RWMutex
	// file is set while the segment is being written.
	file    *file
	removed bool
	// mapped is set while a sealed segment is kept open for reading.
	mapped *file

	// checked is set once all of the file's pages have been checked.
	checked atomic.Bool
}

func (j *Journal) newSegment(number uint64) *segment {
	return &segment{
		number:  number,
		path:    filepath.Join(j.config.Dir, fmt.Sprintf("%012d%s", number, segmentSuffix)),
		outline: outline{starts: map[peer.ID]intervals{}},
	}
}

// resumable reports whether a segment is small enough to be continued after a restart, so that a command that is run
// once for each event does not leave a file for each.
func (j *Journal) resumable(s *segment) bool { return s.bytes < min(j.segmentBytes, maxResumedBytes) }

// seal ends the writing of a segment for good.
func (j *Journal) seal(s *segment) {
	s.finish()
	j.indexes.add(s, s.index)
	j.mu.Lock()
	defer j.mu.Unlock()
	s.sealed, s.index = true, nil
	s.saved, j.ledger.due = false, true
}

// indexOf returns a segment's index. It may be read only under the journal's mu or writing.
func (j *Journal) indexOf(s *segment) (x index, err error) {
	j.mu.RLock()
	x = s.index
	j.mu.RUnlock()
	if x != nil {
		return x, nil
	}
	if x, cached := j.indexes.get(s); cached {
		return x, nil
	}
	err = s.viewSummaries(func(tx *bolt.Tx) (err error) {
		x, err = readIndex(tx)
		return err
	})
	if err != nil {
		return nil, err
	}
	j.mu.RLock()
	defer j.mu.RUnlock()
	if slices.Contains(j.segments, s) {
		j.indexes.add(s, x)
	}
	return x, nil
}

func (s *segment) measure() {
	if info, err := os.Stat(s.path); err == nil {
		s.bytes = info.Size()
	}
}

// resume opens a segment's file for writing, unless it is open.
func (s *segment) resume() (err error) {
	if s.file != nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.file, err = reopenFile(s.path, segmentBuckets)
	return err
}

// finish closes a segment's file for writing. It can still be read.
func (s *segment) finish() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.file != nil {
		s.file.close()
		s.file = nil
	}
}

// viewSummaries is like view, for a read that leaves the events alone. Their pages are nearly all of the file, and are
// not checked until the first fetch.
func (s *segment) viewSummaries(read func(*bolt.Tx) error) error {
	return s.view(read, batchesBucket, locksBucket, bodiesBucket)
}

// view runs read on the segment, which must not touch the buckets in skip. Its error is a *segmentError.
func (s *segment) view(read func(*bolt.Tx) error, skip ...[]byte) (err error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	switch {
	case s.removed:
		err = errRemoved
	case s.file != nil:
		err = s.file.view(read)
	case s.mapped != nil:
		err = s.mapped.view(read)
	default:
		err = s.viewClosed(read, skip)
	}
	if err != nil {
		return &segmentError{s, err}
	}
	return nil
}

func (s *segment) viewClosed(read func(*bolt.Tx) error, skip [][]byte) error {
	if !s.checked.Load() {
		if err := checkFile(s.path, skip...); err != nil {
			return err
		}
		if len(skip) == 0 {
			s.checked.Store(true)
		}
	}
	return viewFile(s.path, func(tx *bolt.Tx) error {
		if err := checkLayout(tx, segmentBuckets); err != nil {
			return err
		}
		return read(tx)
	})
}
