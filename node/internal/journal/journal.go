// Package journal is the log that publishers and relays keep on disk.
//
// Events go into segments, which are small bbolt files of one event type each. So old events
// are deleted by deleting whole files, a damaged file costs only its own events, and only the
// files being written need to stay mapped. One more file, the ledger, holds what must outlive
// the segments: which numbers were evicted, and the node's own last feeds.
package journal

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/hedgerow-p2p/hedgerow/dissemination"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/oserr"
)

const (
	// MinLimit is the smallest Config.Limit.
	MinLimit = 1 << 20

	// A segment is a sixteenth of the limit, within these bounds.
	minSegmentBytes = 256 << 10
	maxSegmentBytes = 16 << 20
	// maxResumedBytes is the largest segment that is written to again after a restart.
	maxResumedBytes = 1 << 20
	// maxFeeds bounds the index. Past it, the oldest events make room.
	maxFeeds = 1 << 16
	// maxEvictedFeeds bounds the feeds of which only the ledger knows.
	maxEvictedFeeds = 4096
	maxEvictedSpans = 32
	// maxDamagedFiles is how many damaged files are left for the operator to inspect.
	maxDamagedFiles = 4
	trimInterval    = time.Minute

	segmentSuffix = ".seg"
	damagedSuffix = ".damaged"
)

// Config is what a Journal needs.
type Config struct {
	// Dir is made when there is first something to keep.
	Dir string
	// Limit bounds the bytes of all segments, but for the one being written.
	Limit int64
	// Retain returns how long the events of a type are kept.
	Retain   func(typ string) time.Duration
	Verifier *feed.Verifier
	Log      *slog.Logger
}

// A Journal is safe for concurrent use, by one process at a time.
type Journal struct {
	config       Config
	segmentBytes int64
	trimAt       atomic.Int64

	// writing is held for each change, including its disk I/O, and guards these fields.
	writing sync.Mutex
	number  uint64 // of the latest segment
	ledger  ledger
	trimmed time.Time
	// resumable has, by type, the last segment from before the journal was opened, until the
	// first write of that type.
	resumable map[string]*segment

	// mu guards the index. A change to the index takes both writing and mu, so either is
	// enough to read it.
	mu       sync.RWMutex
	segments []*segment // by number
	feeds    map[feed.ID]*history
}

type segment struct {
	path, typ string
	bytes     int64
	// oldest and newest bound the times of its batches.
	oldest, newest int64
	feeds          map[feed.ID]*history

	// mu is held for reading while the segment is read. A change to these fields takes both it
	// and the journal's writing.
	mu sync.RWMutex
	// file is set while the segment is being written.
	file    *file
	removed bool

	// checked is set once all of the file's pages have been checked.
	checked atomic.Bool
}

// Open reads the index of the log in a folder, if there is one.
func Open(config Config) (*Journal, error) {
	j := &Journal{
		config:       config,
		segmentBytes: min(max(config.Limit/16, minSegmentBytes), maxSegmentBytes),
		ledger:       ledger{own: map[string]ownFeed{}},
		resumable:    map[string]*segment{},
		feeds:        map[feed.ID]*history{},
	}
	entries, err := os.ReadDir(config.Dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("cannot read the event log: %w", err)
	}
	for _, entry := range entries {
		path := filepath.Join(config.Dir, entry.Name())
		stem, _, _ := strings.Cut(entry.Name(), ".")
		number, notNumber := strconv.ParseUint(stem, 10, 63)
		if notNumber == nil {
			j.number = max(j.number, number)
		}
		var err error
		switch {
		case entry.Name() == ledgerName:
			err = j.loadLedger()
		case strings.HasSuffix(path, draftSuffix):
			os.Remove(path)
		case notNumber == nil && strings.HasSuffix(path, segmentSuffix):
			err = j.loadSegment(path)
		}
		if isDamage(err) {
			j.setFileAside(path, err)
		} else if errors.Is(err, errFormat) {
			return nil, fmt.Errorf("%s was %w; use that release, or delete %s", path, err, config.Dir)
		} else if err != nil {
			return nil, fmt.Errorf("cannot read %s, a part of the event log: %w", path, err)
		}
	}
	return j, nil
}

func (j *Journal) loadSegment(path string) error {
	s := &segment{path: path, feeds: map[feed.ID]*history{}}
	// The pages that hold events are nearly all of the file. They are not checked until the
	// first fetch, so that a node starts quickly.
	if err := checkFile(path, batchesBucket, locksBucket, bodiesBucket); err != nil {
		return err
	}
	var summaries []summary
	err := viewFile(path, func(tx *bolt.Tx) error {
		typ, err := get(tx.Bucket(metaBucket), typeKey)
		if err != nil {
			return err
		}
		s.measure()
		s.typ = string(typ)
		summaries, err = j.readSummaries(tx)
		return err
	})
	if err != nil {
		return err
	}
	for _, summary := range summaries {
		j.index(s, summary)
	}
	j.segments, j.resumable[s.typ] = append(j.segments, s), s
	return nil
}

// index notes all that a segment holds of a feed.
func (j *Journal) index(s *segment, summary summary) {
	h := j.historyOf(summary.feed)
	h.place(s, summary.spans)
	s.feeds[h.feed.ID] = h
	for _, span := range summary.spans {
		at := min(span.Newest, latestEventTime(h.feed).UnixNano())
		s.oldest, s.newest = min(cmp.Or(s.oldest, at), at), max(s.newest, at)
	}
}

func (s *segment) measure() {
	if info, err := os.Stat(s.path); err == nil {
		s.bytes = info.Size()
	}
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

// Close closes the files. No other call may be under way, or follow.
func (j *Journal) Close() {
	for _, s := range j.segments {
		s.finish()
	}
	j.ledger.close()
}

// Bytes returns the size of all segments.
func (j *Journal) Bytes() int64 {
	j.mu.RLock()
	defer j.mu.RUnlock()
	return j.bytes()
}

func (j *Journal) bytes() (sum int64) {
	for _, s := range j.segments {
		sum += s.bytes
	}
	return sum
}

// A Feed is one that the log holds events of, or did.
type Feed struct {
	*feed.Feed
	State dissemination.FeedState
	// Held is the last unbroken range on disk.
	Held dissemination.Range
}

// Feeds returns the feeds that the log knows, oldest first.
func (j *Journal) Feeds() []Feed {
	j.mu.RLock()
	defer j.mu.RUnlock()
	var feeds []Feed
	for _, h := range j.feeds {
		s := h.furthest()
		state := dissemination.FeedState{Last: s.last(), Closed: s.Closed, Heard: time.Unix(0, s.Newest)}
		feeds = append(feeds, Feed{h.feed, state, h.held()})
	}
	slices.SortFunc(feeds, func(a, b Feed) int { return a.Started.Compare(b.Started) })
	return feeds
}

// Held returns the last unbroken range of a feed that is on disk.
func (j *Journal) Held(id feed.ID) dissemination.Range {
	j.mu.RLock()
	defer j.mu.RUnlock()
	if h := j.feeds[id]; h != nil {
		return h.held()
	}
	return dissemination.Range{}
}

// writeError adds to the error of a failed write what the user can do about it.
func (j *Journal) writeError(err error) error {
	if oserr.IsDiskFull(err) {
		return fmt.Errorf("cannot write the event log in %s: the disk is full; free some space, or lower --retain-bytes",
			j.config.Dir)
	}
	return fmt.Errorf("cannot write the event log in %s: %w; check that folder and its disk", j.config.Dir, err)
}
