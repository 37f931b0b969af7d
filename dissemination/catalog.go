package dissemination

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
)

const (
	// RecordMargin is how long a feed's record outlives its events, so that a
	// subscriber that comes too late is told exactly what it missed.
	RecordMargin = feed.RecordMargin
	// maxFeeds bounds the feeds of one publisher that a peer keeps track of.
	maxFeeds = 512
	// silentFeed is how long an open feed's record may go without renewal
	// before its publisher is taken to have crashed.
	silentFeed = 45 * time.Second
)

// The catalog has every feed heard of, from a link or from the directory, for
// as long as its record lasts.
type catalog struct {
	// list is in the order in which the feeds started.
	list       []*known
	byID       map[feed.ID]*known
	publishers map[peer.ID]*publisherFeeds
	retain     map[string]time.Duration
	shorter    map[string]schema.Retention
	rotations  cert.Rotations
	revoked    map[peer.ID]time.Time
}

type known struct {
	*feed.Feed
	// last is the highest number that the publisher is known to have signed.
	last uint64
	// closed is set by a link or a record, and closedOnRecord by a record alone.
	closed, closedOnRecord bool
	// heard is when this peer first heard of it, and alive the last sign of its
	// publisher. No event is later than ended.
	heard, alive, ended time.Time
	// lapses is when it becomes too late for the feed to grow.
	lapses time.Time
	// expires is when its record does, if there is one.
	expires time.Time
	// next is the feed that follows it. linked is set if its own predecessor
	// has been heard of.
	next   *feed.Feed
	linked bool
	// own is set if this process publishes it. A relay then has stored on its disk.
	own    bool
	stored Range
}

type publisherFeeds struct {
	feeds []*known
	// horizon is the start of the latest feed forgotten at the limit. One that
	// is no younger may have been delivered already, so it is refused.
	horizon time.Time
	// forgotten is the last feed of each type that has left the catalog.
	forgotten map[string]feed.ID
	contact   []byte
	contacted time.Time
}

// lapsed reports whether it is too late for the feed to grow.
func (k *known) lapsed(now time.Time) bool { return now.After(k.lapses) }

// abandoned reports whether the feed is sure never to be closed.
func (k *known) abandoned(now time.Time) bool {
	return !k.closed && (k.lapsed(now) || (k.next != nil && k.next.Previous.Abandoned))
}

// sequelUnknown reports whether a closed feed may have a successor that this peer
// has not heard of. A publisher puts the successor on record before the close.
func (k *known) sequelUnknown() bool { return k.closed && !k.closedOnRecord && k.next == nil && !k.own }

func (k *known) endBy(t time.Time) {
	if t.Before(k.ended) {
		k.ended = t
	}
}

// SetRetention tells how long keepers hold the events of a type.
func (r *Router) SetRetention(typ string, retain time.Duration) { r.catalog.retain[typ] = retain }

// SetShorterRetention tells that earlier events of a type were held less long.
func (r *Router) SetShorterRetention(typ string, shorter schema.Retention) {
	if r.catalog.shorter == nil {
		r.catalog.shorter = map[string]schema.Retention{}
	}
	r.catalog.shorter[typ] = shorter
}

// retainedFrom returns for how long all of a type's records from a time on last.
func (c *catalog) retainedFrom(typ string, from time.Time) time.Duration {
	if shorter := c.shorter[typ]; from.Before(shorter.Until) {
		return min(shorter.Retain, c.retain[typ])
	}
	return c.retain[typ]
}

func (c *catalog) expired(k *known, now time.Time) bool {
	return now.After(k.expires) && now.After(k.Ends.Add(c.retain[k.Type]+RecordMargin))
}

// Void tells which keys have ended early. Their feeds lapse with them: after a
// grace, or at once if the publisher was revoked.
func (r *Router) Void(rotations cert.Rotations, revoked map[peer.ID]time.Time) {
	r.catalog.rotations, r.catalog.revoked = rotations, revoked
	for _, k := range r.catalog.list {
		r.catalog.setLapse(k)
	}
}

func (c *catalog) setLapse(k *known) {
	by := func(t time.Time) {
		if t.Before(k.lapses) {
			k.lapses = t
		}
	}
	if at, voided := c.rotations.Voided(k.Epoch.Generation); voided {
		by(at.Add(credentials.Grace))
	}
	if at, revoked := c.revoked[k.Publisher]; revoked {
		by(at)
	}
	k.endBy(k.lapses.Add(credentials.Skew))
}

// Synced tells when the directory was last read in full.
func (r *Router) Synced(at time.Time) { r.synced = at }

// A FeedState is what a record says of a feed.
type FeedState struct {
	Last   uint64
	Closed bool
	// Heard is when the publisher wrote it.
	Heard, Expires time.Time
	Contact        []byte
}

// NoteFeed records what the directory, or this peer's disk, says of a feed.
func (r *Router) NoteFeed(f *feed.Feed, state FeedState) {
	k := r.learn(f, state.Expires)
	if k == nil || (f.Publisher != r.Self && k.lapsed(state.Heard) && state.Last > k.last) {
		return
	}
	if !k.closed {
		k.last = max(k.last, state.Last)
	}
	k.closed, k.closedOnRecord = k.closed || state.Closed, k.closedOnRecord || state.Closed
	if state.Closed && !state.Heard.IsZero() {
		k.endBy(state.Heard)
	}
	if state.Heard.After(k.alive) {
		k.alive = state.Heard
	}
	if publisher := r.catalog.publishers[f.Publisher]; state.Contact != nil && state.Heard.After(publisher.contacted) {
		publisher.contact, publisher.contacted = state.Contact, state.Heard
		if a := r.acquaintance[f.Publisher]; a != nil {
			a.failures = 0
		}
	}
	r.tellTaps(k)
}

// tellTaps has the taps of all seats follow a feed, and look at it again.
func (r *Router) tellTaps(k *known) {
	for _, h := range r.hubs {
		if h.typ != k.Type || h.source {
			continue
		}
		for _, reader := range h.readers {
			if reader.tap != nil {
				r.follow(reader, k)
				r.touchReader(reader)
			}
		}
	}
}

// learn returns a feed's entry, or nil if the feed is too old to get one.
func (r *Router) learn(f *feed.Feed, expires time.Time) *known {
	c := &r.catalog
	if k := c.byID[f.ID]; k != nil {
		if expires.After(k.expires) {
			k.expires = expires
		}
		return k
	}
	k, publisher := &known{Feed: f, heard: r.now, alive: f.Started, ended: f.Ends, lapses: f.Ends.Add(credentials.Grace), expires: expires}, c.publishers[f.Publisher]
	if c.expired(k, r.now) || (publisher != nil && !f.Started.After(publisher.horizon)) {
		return nil
	}
	if publisher == nil {
		publisher = &publisherFeeds{forgotten: map[string]feed.ID{}}
		c.publishers[f.Publisher] = publisher
	}
	if len(publisher.feeds) >= maxFeeds {
		oldest := slices.MinFunc(publisher.feeds, func(a, b *known) int { return a.Started.Compare(b.Started) })
		if oldest.Started.After(publisher.horizon) {
			publisher.horizon = oldest.Started
		}
		r.Drops.Add(drops.OverLimit)
		r.forget(oldest)
		// Its events may still be owed, so a later tap must notice that it is gone.
		delete(publisher.forgotten, oldest.Type)
		for _, other := range publisher.feeds {
			other.linked = other.linked && other.Previous.ID != oldest.ID
		}
	}
	c.setLapse(k)
	publisher.add(k)
	i, _ := slices.BinarySearchFunc(c.list, f.Started, func(k *known, started time.Time) int { return k.Started.Compare(started) })
	c.list, c.byID[f.ID] = slices.Insert(c.list, i, k), k
	return k
}

// add ties a feed to those before and after it.
func (p *publisherFeeds) add(k *known) {
	k.linked = k.Previous.ID == p.forgotten[k.Type] || k.Previous.ID == feed.ID{}
	tie := func(earlier, later *known) {
		if later.Previous.ID == earlier.ID {
			earlier.next, later.linked = later.Feed, true
			earlier.endBy(later.Previous.Ended)
		}
	}
	for _, other := range p.feeds {
		tie(other, k)
		tie(k, other)
	}
	p.feeds = append(p.feeds, k)
}

func (r *Router) forgetExpired() {
	for i := 0; i < len(r.catalog.list); i++ {
		if k := r.catalog.list[i]; r.catalog.expired(k, r.now) {
			r.forget(k)
			i--
		}
	}
}

func (r *Router) forget(k *known) {
	for _, h := range r.hubs {
		t := h.byFeed[k.ID]
		for _, reader := range h.readers {
			if c := reader.cursorOf(k.ID); c != nil && reader.tap != nil {
				r.giveUp(c)
			}
			if reader.tap != nil {
				delete(reader.tap.positions, k.ID)
				delete(reader.tap.held, k.ID)
				delete(reader.tap.unstored, k.ID)
			}
		}
		if t != nil {
			r.removeTrack(t)
			r.touch(h)
		}
	}
	c := &r.catalog
	c.list = remove(c.list, k)
	delete(c.byID, k.ID)
	publisher := c.publishers[k.Publisher]
	publisher.feeds, publisher.forgotten[k.Type] = remove(publisher.feeds, k), k.ID
}
