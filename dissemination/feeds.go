package dissemination

import (
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/catalog"
)

// A FeedState is what a publisher's head in the directory says of its feed.
type FeedState = catalog.Record

// NoteFeed takes a publisher's head from the directory.
func (r *Router) NoteFeed(f *feed.Feed, state FeedState) {
	known, newContact := r.catalog.Apply(f, state, r.clock.Now)
	r.tellConsumers(known)
	if newContact {
		r.noteAlive(f.Publisher)
	}
}

// NoteRelay takes a relay's signed addresses from its record.
func (r *Router) NoteRelay(id peer.ID, contact []byte) {
	if !r.catalog.Revoked(id) {
		r.catalog.NoteRelay(id, contact)
		r.noteAlive(id)
	}
}

// noteAlive takes a sign that a peer can be reached. If it could not be before, it may be able to fill open holes.
func (r *Router) noteAlive(id peer.ID) {
	if !r.peers.NoteAlive(id) {
		return
	}
	for _, fw := range r.forwarders {
		for _, c := range fw.consumers {
			c.base().keeperReturned(id)
		}
	}
}

// Synced tells when the directory was last read in full, and how long epochs are.
func (r *Router) Synced(at time.Time, calendar credentials.Calendar) {
	r.catalog.SetSynced(at)
	r.catalog.SetCalendar(calendar)
}

// SetStandingIn tells whether that reading was from members that stand in for the key servers.
func (r *Router) SetStandingIn(standingIn bool) { r.catalog.SetStandingIn(standingIn) }

// SetRetention tells how long keepers hold the events of a type.
func (r *Router) SetRetention(typ string, retain time.Duration) { r.catalog.SetRetention(typ, retain) }

// SetShorterRetention tells that earlier events of a type were held less long.
func (r *Router) SetShorterRetention(typ string, shorter schema.Retention) {
	r.catalog.SetShorterRetention(typ, shorter)
}

// ApplyBulletin tells who the relays are, when heads may have been lost, and which keys have ended early. Their feeds
// lapse with them: after a grace period if the keys were rotated, and at once if the publisher was revoked.
func (r *Router) ApplyBulletin(b *cert.Bulletin) {
	r.catalog.Void(b.Rotations, b.Revoked)
	r.catalog.SetRelays(b.Relays)
	r.catalog.SetHeadLosses(b.HeadLosses)
}

// sweepCatalog drops the feeds that no seat or consumer needs any more.
func (r *Router) sweepCatalog() {
	used := map[*catalog.Feed]bool{}
	for _, fw := range r.forwarders {
		for _, f := range fw.feeds.list {
			used[f.log.Feed] = true
		}
		for _, c := range fw.consumers {
			c.base().markUsed(used)
		}
		if fw.disk != nil && !fw.seat.isPublisher() {
			fw.disk.markConfirmable(used)
		}
	}
	r.catalog.Sweep(r.clock.Now, used)
}

// tellConsumers has the consumers at every seat of a feed's type follow that feed, and look at it again. They are owed
// its events even if no link of their own seat ever offers it.
func (r *Router) tellConsumers(f *catalog.Feed) {
	for _, fw := range r.forwarders {
		if fw.seat.typ == f.Type && !fw.seat.isPublisher() {
			for _, c := range fw.consumers {
				c.base().follow(f)
				c.wake()
			}
		}
	}
}
