// Package directory holds the signed, expiring records by which members find
// the roots of trees, the heads of publishers, the relays and the authority's bulletin. It
// does no I/O and reads no clock; package service moves the records between peers.
package directory

import (
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/overlay"
)

const (
	// MaxRelayRootSlots bounds the root records of a relay, which also has a seat in every tree.
	MaxRelayRootSlots = overlay.MaxRootSlots + schema.MaxTrees
	// BulletinSlot is the slot of a key server's bulletin. A key server is never a relay, so
	// none of its roots can have this slot.
	BulletinSlot = overlay.MaxRootSlots
	// RelaySlot is the slot of a relay's own record, which lies past those of its roots.
	RelaySlot = MaxRelayRootSlots
	// RootTTL is the longest that the record of a root or a relay lasts.
	RootTTL = 5 * time.Minute
	// MaxHeads is how many heads a member can have, which is one for each type of the largest schema.
	MaxHeads = 64
	// MaxUnnumbered bounds a member's records of feeds of the first release, which kept 256.
	MaxUnnumbered = 256 + MaxHeads
	// FeedRefresh is how often a publisher renews the record of an open feed.
	FeedRefresh = 10 * time.Second
)

// RootSlots returns how many root records a relay, or any other member, may have.
func RootSlots(relay bool) int {
	if relay {
		return MaxRelayRootSlots
	}
	return overlay.MaxRootSlots
}

// FeedExpiry returns when the records of an epoch's feeds end.
func FeedExpiry(epochEnds time.Time, retain time.Duration) time.Time {
	return epochEnds.Add(retain + feed.RecordMargin)
}

// A Record is one verified entry. It is shared, so nobody may change it.
type Record struct {
	Author *cert.Member
	// Version is the author's clock in Unix nanoseconds.
	Version int64
	Expires time.Time
	// Exactly one of these is set.
	Root     *overlay.Root
	Feed     *Feed
	Bulletin *cert.Bulletin
	Relay    *Relay
	// Signed is the record as it travels.
	Signed *wire.SignedRecord
}

// A Relay says where the record's author can be asked for what it keeps.
type Relay struct{ Contact []byte }

// A Feed is a publisher's head: its newest feed of a type, and how far that has come.
type Feed struct {
	*feed.Feed
	Last uint64
	// Closed or Abandoned is set once the feed has ended. Ended, unless it is zero, is then no earlier than its last
	// event.
	Closed, Abandoned bool
	Ended             time.Time
	Contact           []byte
	// Heard is the record's version, as a time.
	Heard time.Time
}

// Live reports whether the feed is open and its publisher still renews it.
func (f *Feed) Live(now time.Time) bool {
	return !f.Closed && !f.Abandoned && now.Sub(f.Heard) <= 3*FeedRefresh+credentials.Skew
}

// A Key is shared by all versions of a record.
type Key struct {
	Author peer.ID
	// Type is empty for a root, and Slot zero for a head. A bulletin has BulletinSlot, and a relay RelaySlot.
	Type string
	Slot uint32
	// Feed is set only for a feed of the first release; see HeadKey.
	Feed feed.ID
}

// HeadKey returns the key of a feed's record. A header of the first release does not say how long the feed before it was,
// so the records that those feeds have stay beside the head until they expire.
func HeadKey(f *feed.Feed) Key {
	key := Key{Author: f.Publisher, Type: f.Type}
	if f.Number == 0 {
		key.Feed = f.ID
	}
	return key
}

// Supersedes reports whether r replaces another record of the same key. Of two heads the one with the later feed wins,
// whenever it was signed, so that a publisher whose folder was put back from a copy cannot hide its later feeds.
func (r *Record) Supersedes(other *Record) bool {
	if r.Feed != nil && !r.Feed.Started.Equal(other.Feed.Started) {
		return r.Feed.Started.After(other.Feed.Started)
	}
	return r.Version > other.Version
}

// Key returns the record's key.
func (r *Record) Key() Key {
	if r.Feed != nil {
		return HeadKey(r.Feed.Feed)
	}
	if r.Bulletin != nil {
		return Key{Author: r.Author.Peer, Slot: BulletinSlot}
	}
	if r.Relay != nil {
		return Key{Author: r.Author.Peer, Slot: RelaySlot}
	}
	return Key{Author: r.Author.Peer, Slot: r.Root.Slot}
}
