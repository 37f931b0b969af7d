package member

import (
	"iter"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/internal/directory"
	"github.com/hedgerow-p2p/hedgerow/overlay"
)

// A View indexes the directory's live roots and open feeds by event type, in
// the order in which they came. The zero View is empty.
type View struct {
	byKey   map[directory.Key]*directory.Record
	byType  map[string]*typeRecords
	revoked map[peer.ID]time.Time
}

type typeRecords struct{ roots, feeds []*directory.Record }

// listOf returns the list that a live record belongs in.
func (v *View) listOf(record *directory.Record) *[]*directory.Record {
	var typ string
	if record.Feed != nil {
		typ = record.Feed.Type
	} else {
		typ = record.Root.Tree().Type
	}
	if v.byType[typ] == nil {
		v.byType[typ] = &typeRecords{}
	}
	if record.Feed != nil {
		return &v.byType[typ].feeds
	}
	return &v.byType[typ].roots
}

// Put replaces a record by its newer version.
func (v *View) Put(record *directory.Record) {
	if v.byKey == nil {
		v.byKey, v.byType = map[directory.Key]*directory.Record{}, map[string]*typeRecords{}
	}
	if old := v.byKey[record.Key()]; old != nil {
		v.remove(old)
	}
	if _, gone := v.revoked[record.Author.Peer]; gone {
		return
	}
	if (record.Feed != nil && !record.Feed.Closed && !record.Feed.Abandoned) || (record.Root != nil && record.Root.Request != nil) {
		list := v.listOf(record)
		*list, v.byKey[record.Key()] = append(*list, record), record
	}
}

func (v *View) remove(record *directory.Record) {
	list := v.listOf(record)
	i := slices.Index(*list, record)
	*list = slices.Delete(*list, i, i+1)
	delete(v.byKey, record.Key())
}

// Revoke forgets the records of some peers, and takes no more of theirs.
func (v *View) Revoke(revoked map[peer.ID]time.Time) {
	v.revoked = revoked
	for key, record := range v.byKey {
		if _, gone := revoked[key.Author]; gone {
			v.remove(record)
		}
	}
}

// Expire forgets the records that were not renewed in time.
func (v *View) Expire(now time.Time) {
	for _, record := range v.byKey {
		if now.After(record.Expires) || (record.Feed != nil && !record.Feed.Live(now)) {
			v.remove(record)
		}
	}
}

// Roots yields the roots of one tree.
func (v *View) Roots(tree overlay.Tree) iter.Seq[*overlay.Root] {
	return func(yield func(*overlay.Root) bool) {
		for root := range v.RootsOfType(tree.Type) {
			if int(root.Request.GetDimension()) == tree.Dimension && !yield(root) {
				return
			}
		}
	}
}

// RootsOfType yields the roots of all of a type's trees.
func (v *View) RootsOfType(typ string) iter.Seq[*overlay.Root] {
	return func(yield func(*overlay.Root) bool) {
		if records := v.byType[typ]; records != nil {
			for _, record := range records.roots {
				if !yield(record.Root) {
					return
				}
			}
		}
	}
}

// Publishers yields the author and contact of each live feed of a type.
func (v *View) Publishers(typ string, now time.Time) iter.Seq2[peer.ID, []byte] {
	return func(yield func(peer.ID, []byte) bool) {
		if records := v.byType[typ]; records != nil {
			for _, record := range records.feeds {
				if record.Feed.Live(now) && !yield(record.Author.Peer, record.Feed.Contact) {
					return
				}
			}
		}
	}
}
