package dissemination

import (
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/catalog"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
)

// A FeedState is what a record says of a feed.
type FeedState struct {
	Last   uint64
	Closed bool
	// Heard is when the publisher wrote the record.
	Heard, Expires time.Time
	Contact        []byte
}

// NoteFeed records what the directory, or this peer's disk, says of a feed.
func (r *Router) NoteFeed(f *feed.Feed, state FeedState) {
	known := r.learn(f, state.Expires)
	if known == nil {
		return
	}
	record := catalog.Record{Last: state.Last, Closed: state.Closed, Written: state.Heard, Contact: state.Contact}
	accepted, newContact := r.catalog.Apply(known, record)
	if newContact {
		r.peers.NoteAlive(f.Publisher)
	}
	if accepted {
		r.tellConsumers(known)
	}
}

// Synced tells when the directory was last read in full.
func (r *Router) Synced(at time.Time) { r.catalog.SetSynced(at) }

// SetRetention tells how long keepers hold the events of a type.
func (r *Router) SetRetention(typ string, retain time.Duration) { r.catalog.SetRetention(typ, retain) }

// SetShorterRetention tells that earlier events of a type were held less long.
func (r *Router) SetShorterRetention(typ string, shorter schema.Retention) {
	r.catalog.SetShorterRetention(typ, shorter)
}

// Void tells which keys have ended early. Their feeds lapse with them: after a grace period if the keys were rotated,
// and at once if the publisher was revoked.
func (r *Router) Void(rotations cert.Rotations, revoked map[peer.ID]time.Time) {
	r.catalog.Void(rotations, revoked)
}

// learn returns the catalog's entry for a feed, or nil if the feed is too old to get one.
func (r *Router) learn(f *feed.Feed, expires time.Time) *catalog.Feed {
	known, dropped := r.catalog.Learn(f, expires, r.clock.Now)
	if dropped != nil {
		r.out.drops.Add(drops.OverLimit)
		r.forget(dropped)
	}
	return known
}

// forget removes all traces of a feed that has left the catalog.
func (r *Router) forget(f *catalog.Feed) {
	for _, fw := range r.forwarders {
		fw.forget(f)
	}
}

// tellConsumers has the consumers at every seat of a feed's type follow that feed, and look at it again. They are owed
// its events even if no link of their own seat ever offers it.
func (r *Router) tellConsumers(f *catalog.Feed) {
	for _, fw := range r.forwarders {
		if fw.seat.typ == f.Type && !fw.seat.isPublisher() {
			for _, c := range fw.consumers {
				c.follow(f)
				c.wake()
			}
		}
	}
}
