package member

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/dissemination"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/dissemination/progress"
)

// Storage decides what a publisher or relay writes to its log on disk, and what
// happens when a write fails. Flow control bounds what it holds.
//
// One write runs at a time, and takes all that has gathered during the one before.
// When Output.Write is set, the driver calls BeginWrite, writes, and calls EndWrite,
// for as long as that says that there is more.
type Storage struct {
	self   peer.ID
	router *dissemination.Router

	queued      []dissemination.Store
	checkpoints map[string]progress.Checkpoint
	// unsaved has the member's own events of writes that failed. Nobody else may have
	// them, so each later write tries them again.
	unsaved []dissemination.Store
	// requested counts the requests for a write, and completed those that have had one.
	requested, completed uint64
	writing              bool
	// failure is that of the last write.
	failure error
}

// A Write is batches to be put on disk together.
type Write struct {
	// Stores may be empty, if the write was requested only to trim the log.
	Stores []dissemination.Store
	// Checkpoints say, by type, how far a relay has stored what others have published. They cover only what was on
	// disk before this write. If one is lost, the relay merely goes over more after its next start.
	Checkpoints map[string]progress.Checkpoint
	// OwnFeeds are those to tell NoteAtRisk about, after the write.
	OwnFeeds []*feed.Feed
	// retried is how many of Stores, at the front, have failed before.
	retried  int
	requests uint64
}

// Fetched answers one of Output.Fetches.
func (s *Storage) Fetched(fetch dissemination.Fetch, fetched dissemination.Fetched) {
	s.router.Fetched(fetch.ID, fetched)
}

// Listed answers one of Output.Lists, with nil if the read failed.
func (s *Storage) Listed(list dissemination.List, page *feed.Page) { s.router.Listed(list.ID, page) }

func (s *Storage) addCheckpoint(typ string, point progress.Checkpoint) {
	if s.checkpoints == nil {
		s.checkpoints = map[string]progress.Checkpoint{}
	}
	s.checkpoints[typ] = point
	s.RequestWrite()
}

func (s *Storage) add(store dissemination.Store) {
	s.queued = append(s.queued, store)
	s.RequestWrite()
}

// RequestWrite asks for a write, even if there is nothing to store.
func (s *Storage) RequestWrite() { s.requested++ }

func (s *Storage) needsWriter() bool {
	if s.writing || s.completed == s.requested {
		return false
	}
	s.writing = true
	return true
}

// BeginWrite returns what to write next.
func (s *Storage) BeginWrite() Write {
	w := Write{Stores: slices.Concat(s.unsaved, s.queued), retried: len(s.unsaved), requests: s.requested}
	w.Checkpoints, w.OwnFeeds = s.checkpoints, s.router.OwnFeeds()
	s.queued, s.checkpoints = nil, nil
	return w
}

// NoteAtRisk takes, for the member's own feeds, the position up to which the log has
// dropped each or soon may. Publishers wait for a root that still needs that part.
func (s *Storage) NoteAtRisk(positions map[feed.ID]uint64) { s.router.NoteAtRisk(positions) }

// EndWrite takes a write's error, and for each of its stores the last unbroken range
// of that feed that is now on disk. It reports whether another write should follow.
func (s *Storage) EndWrite(w Write, held []dissemination.Range, err error) (more bool) {
	if len(w.Stores) == 0 {
		err = s.failure // Writing nothing does not show that the disk works again.
	}
	s.unsaved = nil
	if err != nil {
		s.setAside(w.Stores)
	} else if s.failure != nil {
		s.router.RetryStores()
	}
	s.failure, s.completed = err, w.requests
	// The router has heard of the retried stores before.
	for i := w.retried; i < len(w.Stores); i++ {
		s.router.Stored(w.Stores[i].Consumer, w.Stores[i].Feed.ID, held[i])
	}
	s.writing = s.requested > s.completed
	return s.writing
}

// setAside holds on to the member's own events of a write that failed. A relay can
// get those of others again, once its disk works.
func (s *Storage) setAside(stores []dissemination.Store) {
	for _, store := range stores {
		if store.Feed.Publisher == s.self {
			s.unsaved = append(s.unsaved, store)
		} else {
			s.router.StoreFailed(store)
		}
	}
}

// Sync returns a point for Synced, which covers all stores so far. If some of the
// member's own have failed, it has them tried again.
func (s *Storage) Sync() (point uint64) {
	if s.Blocked() {
		s.RequestWrite()
	}
	return s.requested
}

// Synced reports whether the writes up to a point have ended, well or badly.
func (s *Storage) Synced(point uint64) bool { return s.completed >= point }

// Idle reports whether no write is under way.
func (s *Storage) Idle() bool { return !s.writing }

// Blocked reports whether some of the member's own events could not be written. It
// must publish no more until they are.
func (s *Storage) Blocked() bool { return len(s.unsaved) > 0 }

// Failure returns why the last write failed, or nil.
func (s *Storage) Failure() error { return s.failure }
