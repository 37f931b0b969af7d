// Package catalog knows which feeds exist, in what order they follow each other, and how far each has come. It hears of
// them from links and from the directory, and holds no events.
package catalog

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
)

// MaxFeeds bounds the feeds of one publisher in a catalog.
const MaxFeeds = 512

// A Catalog holds every feed that this peer has heard of, for as long as the feed's record lasts.
type Catalog struct {
	self peer.ID
	// feeds is in the order in which they started.
	feeds      []*Feed
	byID       map[feed.ID]*Feed
	publishers map[peer.ID]*publisher
	synced     time.Time

	retention map[string]time.Duration
	shorter   map[string]schema.Retention
	rotations cert.Rotations
	revoked   map[peer.ID]time.Time
}

type publisher struct {
	feeds []*Feed
	// horizon is the start of the latest feed that was dropped at MaxFeeds. A feed that started no later is refused,
	// since its events may have been delivered already.
	horizon time.Time
	// lastExpired is, for each type, the last feed that left the catalog because its time was up.
	lastExpired map[string]feed.ID
	// contact is the publisher's signed addresses, from a record written at contactTime.
	contact     []byte
	contactTime time.Time
}

// New returns the empty catalog of a peer.
func New(self peer.ID) *Catalog {
	return &Catalog{
		self:       self,
		byID:       map[feed.ID]*Feed{},
		publishers: map[peer.ID]*publisher{},
		retention:  map[string]time.Duration{},
		shorter:    map[string]schema.Retention{},
	}
}

// Get returns a feed, or nil if it is not in the catalog.
func (c *Catalog) Get(id feed.ID) *Feed { return c.byID[id] }

// Feeds returns all feeds in the order in which they started. The caller must not change the slice.
func (c *Catalog) Feeds() []*Feed { return c.feeds }

// OwnFeeds returns the feeds of a type that this process has published.
func (c *Catalog) OwnFeeds(typ string) (own []*Feed) {
	if p := c.publishers[c.self]; p != nil {
		for _, f := range p.feeds {
			if f.own && f.Type == typ {
				own = append(own, f)
			}
		}
	}
	return own
}

// Contact returns the signed addresses of a feed's publisher, if any record has given them.
func (c *Catalog) Contact(f *Feed) []byte { return c.publishers[f.Publisher].contact }

// Synced returns when the directory was last read in full.
func (c *Catalog) Synced() time.Time { return c.synced }

// SetSynced tells when the directory was last read in full.
func (c *Catalog) SetSynced(at time.Time) { c.synced = at }

// Learn returns the entry for a feed, which it adds if need be. It returns nil if the feed is too old to be added.
// If the publisher already has MaxFeeds, its oldest feed is dropped to make room, and returned as well.
func (c *Catalog) Learn(header *feed.Feed, expires, now time.Time) (f, dropped *Feed) {
	if known := c.byID[header.ID]; known != nil {
		if expires.After(known.expires) {
			known.expires = expires
		}
		return known, nil
	}
	f = &Feed{
		Feed: header, Heard: now, Alive: header.Started, Ended: header.Ends,
		lapses: header.Ends.Add(credentials.Grace), expires: expires,
	}
	p := c.publishers[f.Publisher]
	if c.expired(f, now) || (p != nil && !f.Started.After(p.horizon)) {
		return nil, nil
	}
	if p == nil {
		p = &publisher{lastExpired: map[string]feed.ID{}}
		c.publishers[f.Publisher] = p
	}
	if len(p.feeds) >= MaxFeeds {
		dropped = c.dropOldest(p)
	}
	c.applyVoidedKeys(f)
	p.add(f)
	i, _ := slices.BinarySearchFunc(c.feeds, f.Started, func(f *Feed, t time.Time) int { return f.Started.Compare(t) })
	c.feeds = slices.Insert(c.feeds, i, f)
	c.byID[f.ID] = f
	return f, dropped
}

// add links a new feed with its predecessor and its successor.
func (p *publisher) add(f *Feed) {
	f.PreviousKnown = f.Previous.ID == p.lastExpired[f.Type] || f.Previous.ID == feed.ID{}
	link := func(earlier, later *Feed) {
		if later.Previous.ID == earlier.ID {
			earlier.Next, later.PreviousKnown = later.Feed, true
			earlier.endBy(later.Previous.Ended)
		}
	}
	for _, other := range p.feeds {
		link(other, f)
		link(f, other)
	}
	p.feeds = append(p.feeds, f)
}

func (c *Catalog) dropOldest(p *publisher) *Feed {
	oldest := slices.MinFunc(p.feeds, func(a, b *Feed) int { return a.Started.Compare(b.Started) })
	if oldest.Started.After(p.horizon) {
		p.horizon = oldest.Started
	}
	c.remove(oldest)
	// A subscription that starts later may still be owed this feed's events. It can report a possible gap only if the
	// next feed shows an unknown predecessor.
	delete(p.lastExpired, oldest.Type)
	for _, other := range p.feeds {
		if other.Previous.ID == oldest.ID {
			other.PreviousKnown = false
		}
	}
	return oldest
}

func (c *Catalog) remove(f *Feed) {
	same := func(other *Feed) bool { return other == f }
	p := c.publishers[f.Publisher]
	c.feeds, p.feeds = slices.DeleteFunc(c.feeds, same), slices.DeleteFunc(p.feeds, same)
	delete(c.byID, f.ID)
}

// A Record is what the directory, or this peer's disk, says of a feed.
type Record struct {
	Last   uint64
	Closed bool
	// Written is when the publisher wrote the record.
	Written time.Time
	Contact []byte
}

// Apply adds what a record says to a feed of the catalog. It reports whether it accepted the record, and whether that
// brought newer addresses of the publisher. Another peer's record is refused if it was written after the feed's keys
// lapsed and would make the feed longer.
func (c *Catalog) Apply(f *Feed, r Record) (accepted, newContact bool) {
	if f.Publisher != c.self && f.Lapsed(r.Written) && r.Last > f.Last {
		return false, false
	}
	if !f.Closed {
		f.Last = max(f.Last, r.Last)
	}
	if r.Closed {
		f.Closed, f.closedOnRecord = true, true
		if !r.Written.IsZero() {
			f.endBy(r.Written)
		}
	}
	if r.Written.After(f.Alive) {
		f.Alive = r.Written
	}
	p := c.publishers[f.Publisher]
	newContact = r.Contact != nil && r.Written.After(p.contactTime)
	if newContact {
		p.contact, p.contactTime = r.Contact, r.Written
	}
	return true, newContact
}

// Expire removes the feeds whose records and events are both gone, and returns them.
func (c *Catalog) Expire(now time.Time) (expired []*Feed) {
	for _, f := range c.feeds {
		if c.expired(f, now) {
			expired = append(expired, f)
		}
	}
	for _, f := range expired {
		c.remove(f)
		c.publishers[f.Publisher].lastExpired[f.Type] = f.ID
	}
	return expired
}

func (c *Catalog) expired(f *Feed, now time.Time) bool {
	return now.After(f.expires) && now.After(c.RetainedUntil(f).Add(feed.RecordMargin))
}

// SetRetention tells how long keepers hold the events of a type.
func (c *Catalog) SetRetention(typ string, retain time.Duration) { c.retention[typ] = retain }

// SetShorterRetention tells that earlier events of a type were held less long.
func (c *Catalog) SetShorterRetention(typ string, shorter schema.Retention) { c.shorter[typ] = shorter }

// RetainedUntil returns when keepers may drop the last of a feed's events.
func (c *Catalog) RetainedUntil(f *Feed) time.Time { return f.Ends.Add(c.retention[f.Type]) }

// MayHaveMissedRecords reports whether a record of a type could have come and gone between a given time and the last
// reading of the directory.
func (c *Catalog) MayHaveMissedRecords(typ string, since time.Time) bool {
	retention := c.retention[typ]
	if shorter := c.shorter[typ]; since.Before(shorter.Until) {
		retention = min(retention, shorter.Retain)
	}
	// Records expire by the wall clock. Round drops the monotonic reading, which stops while a machine sleeps.
	return c.synced.Round(0).Sub(since) > retention+feed.RecordMargin
}

// Void tells which keys have ended early. Their feeds lapse with them: after a grace period if the keys were rotated,
// and at once if the publisher was revoked.
func (c *Catalog) Void(rotations cert.Rotations, revoked map[peer.ID]time.Time) {
	c.rotations, c.revoked = rotations, revoked
	for _, f := range c.feeds {
		c.applyVoidedKeys(f)
	}
}

func (c *Catalog) applyVoidedKeys(f *Feed) {
	if at, voided := c.rotations.Voided(f.Epoch.Generation); voided {
		f.lapseBy(at.Add(credentials.Grace))
	}
	if at, revoked := c.revoked[f.Publisher]; revoked {
		f.lapseBy(at)
	}
	f.endBy(f.lapses.Add(credentials.Skew))
}
