package directory

import (
	"container/list"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/overlay"
)

// MaxRecords bounds a Set. At the limit it only takes new versions.
const MaxRecords = 1 << 18

// ErrKnown says that the set holds this very record. Records come by several
// ways, so that is nobody's fault.
var ErrKnown = errors.New("record is already known")

// A Set keeps the newest version of each record and numbers its changes, so
// that a reader can ask for what followed a cursor. The zero value is an empty
// set. It is not safe for concurrent use.
type Set struct {
	authors map[peer.ID]map[Key]*entry
	order   list.List // of *entry, by ascending change
	cursor  uint64
	sweepAt time.Time // no record expires earlier
}

type entry struct {
	*Record
	place   *list.Element
	changed uint64
	// announced is the number of the change that first brought this root. A refresh of the
	// same root does not alter it.
	announced uint64
}

// Cursor returns the number of the latest change.
func (s *Set) Cursor() uint64 { return s.cursor }

// Get returns the record with a key, or nil.
func (s *Set) Get(key Key) *Record {
	if e := s.authors[key.Author][key]; e != nil {
		return e.Record
	}
	return nil
}

// Put stores a verified record. It fails with ErrKnown, drops.Replayed or
// drops.OverLimit.
func (s *Set) Put(r *Record) error {
	key := r.Key()
	old := s.authors[key.Author][key]
	switch {
	case old == nil && s.order.Len() >= MaxRecords:
		return fmt.Errorf("%w: the directory holds %d records", drops.OverLimit, MaxRecords)
	case old == nil && key.Feed != feed.ID{} && s.unnumbered(key.Author) >= MaxUnnumbered:
		return fmt.Errorf("%w: %q has %d records of feeds without a number", drops.OverLimit, r.Author.Name, MaxUnnumbered)
	case old == nil:
	case r.Supersedes(old.Record):
		s.order.Remove(old.place)
	case r.Version == old.Version && proto.Equal(r.Signed, old.Signed):
		return ErrKnown
	default:
		return fmt.Errorf("%w: record of %q has been replaced", drops.Replayed, r.Author.Name)
	}

	s.cursor++
	e := &entry{Record: r, changed: s.cursor, announced: s.cursor}
	if old != nil && r.Root != nil && sameSeat(old.Root, r.Root) {
		e.announced = old.announced
	}
	e.place = s.order.PushBack(e)
	if s.authors == nil {
		s.authors = map[peer.ID]map[Key]*entry{}
	}
	if s.authors[key.Author] == nil {
		s.authors[key.Author] = map[Key]*entry{}
	}
	s.authors[key.Author][key] = e
	if r.Expires.Before(s.sweepAt) {
		s.sweepAt = r.Expires
	}
	return nil
}

func (s *Set) unnumbered(author peer.ID) (count int) {
	for key := range s.authors[author] {
		if key.Feed != (feed.ID{}) {
			count++
		}
	}
	return count
}

// Head returns a publisher's newest feed of a type, or nil.
func (s *Set) Head(publisher peer.ID, typ string) (head *Feed) {
	for key, e := range s.authors[publisher] {
		if key.Type == typ && (head == nil || e.Feed.Started.After(head.Started)) {
			head = e.Feed
		}
	}
	return head
}

func sameSeat(a, b *overlay.Root) bool {
	return a.Tree() == b.Tree() && a.Request.GetSeat() == b.Request.GetSeat()
}

func (s *Set) remove(e *entry) {
	key := e.Key()
	s.order.Remove(e.place)
	delete(s.authors[key.Author], key)
	if len(s.authors[key.Author]) == 0 {
		delete(s.authors, key.Author)
	}
}

// Expire forgets the records that have ended. It costs nothing if none has.
func (s *Set) Expire(now time.Time) {
	if now.Before(s.sweepAt) {
		return
	}
	s.sweepAt = now.Add(RootTTL)
	for _, held := range s.authors {
		for _, e := range held {
			if !now.Before(e.Expires) {
				s.remove(e)
			} else if e.Expires.Before(s.sweepAt) {
				s.sweepAt = e.Expires
			}
		}
	}
}

// DeleteFunc forgets the records for which unwanted is true.
func (s *Set) DeleteFunc(unwanted func(*Record) bool) {
	for _, held := range s.authors {
		for _, e := range held {
			if unwanted(e.Record) {
				s.remove(e)
			}
		}
	}
}

// Since returns the records that changed after a cursor, oldest change first.
func (s *Set) Since(cursor uint64) []*Record {
	var records []*Record
	for e := range s.backTo(cursor) {
		records = append(records, e.Record)
	}
	slices.Reverse(records)
	return records
}

// By returns one author's records, in no order.
func (s *Set) By(author peer.ID) []*Record {
	records := make([]*Record, 0, len(s.authors[author]))
	for _, e := range s.authors[author] {
		records = append(records, e.Record)
	}
	return records
}

// Contested reports whether claim announces a root in a tree in which another member has
// announced one after the cursor. Other records, and withdrawals, are never contested.
func (s *Set) Contested(claim *Record, cursor uint64) bool {
	if claim.Root == nil || claim.Root.Request == nil {
		return false
	}
	for e := range s.backTo(cursor) {
		if e.Root != nil && e.announced > cursor && e.Root.Peer != claim.Root.Peer && e.Root.Tree() == claim.Root.Tree() {
			return true
		}
	}
	return false
}

func (s *Set) backTo(cursor uint64) iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		for place := s.order.Back(); place != nil; place = place.Prev() {
			if e := place.Value.(*entry); e.changed <= cursor || !yield(e) {
				return
			}
		}
	}
}
