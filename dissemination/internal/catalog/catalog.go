// Package catalog knows each publisher's newest feed, the older ones that are in use, how far each has come, and who
// may keep them. It hears of feeds from links, from the directory and from keepers' listings, and holds no events.
package catalog

import (
	"iter"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
)

// maxUnconfirmed bounds the own feeds of a type that are remembered because no relay has confirmed them.
const maxUnconfirmed = 512

// A Catalog holds a publisher's newest feed of a type for as long as its events could be retained. It holds any other
// only until a sweep finds it unused, so it does not grow with history.
type Catalog struct {
	Keepers
	Retention

	self peer.ID
	byID map[feed.ID]*Feed
	// byType has each type's streams in the order in which they were first heard of.
	byType  map[string][]*stream
	streams map[streamKey]*stream
	synced  time.Time

	rotations cert.Rotations
	revoked   map[peer.ID]time.Time
}

type streamKey struct {
	publisher peer.ID
	typ       string
}

// A stream is the known feeds of one publisher and type, in the order in which they started. It is never empty.
type stream struct {
	streamKey
	feeds []*Feed
	// contact is the publisher's signed addresses, from a record written at contactTime.
	contact     []byte
	contactTime time.Time
}

// New returns the empty catalog of a peer.
func New(self peer.ID) *Catalog {
	return &Catalog{
		self: self, byID: map[feed.ID]*Feed{}, byType: map[string][]*stream{}, streams: map[streamKey]*stream{},
	}
}

// Get returns a feed, or nil if it is not in the catalog.
func (c *Catalog) Get(id feed.ID) *Feed { return c.byID[id] }

// Feeds yields the feeds of a type. Those of one publisher come in the order in which they started.
func (c *Catalog) Feeds(typ string) iter.Seq[*Feed] {
	return func(yield func(*Feed) bool) {
		for _, s := range c.byType[typ] {
			for _, f := range s.feeds {
				if !yield(f) {
					return
				}
			}
		}
	}
}

// FeedsOf returns one publisher's feeds of a type, in the order in which they started. The caller must not change the
// slice.
func (c *Catalog) FeedsOf(publisher peer.ID, typ string) []*Feed {
	if s := c.streams[streamKey{publisher, typ}]; s != nil {
		return s.feeds
	}
	return nil
}

// OwnFeeds returns the feeds of a type that this process has published, except old ones that a relay has confirmed.
func (c *Catalog) OwnFeeds(typ string) []*Feed {
	return slices.DeleteFunc(slices.Clone(c.FeedsOf(c.self, typ)), func(f *Feed) bool { return !f.own })
}

// Contact returns the signed addresses of a type's publisher, if any record has given them.
func (c *Catalog) Contact(publisher peer.ID, typ string) []byte {
	if s := c.streams[streamKey{publisher, typ}]; s != nil {
		return s.contact
	}
	return nil
}

// Synced returns when the directory was last read in full.
func (c *Catalog) Synced() time.Time { return c.synced }

// SetSynced tells when the directory was last read in full.
func (c *Catalog) SetSynced(at time.Time) { c.synced = at }

// Describe returns the entry for a feed. If there is none, it returns one that the catalog does not hold.
func (c *Catalog) Describe(header *feed.Feed, now time.Time) *Feed {
	if known := c.byID[header.ID]; known != nil {
		return known
	}
	f := &Feed{
		Feed: header, Heard: now, Alive: header.Started, Ended: header.Ends, PreviousStarted: header.Previous.Started,
		lapses: header.Ends.Add(credentials.Grace),
	}
	c.applyVoidedKeys(f)
	return f
}

// Learn returns the entry for a feed, which it adds if need be. What the header says of the feed before it is believed.
func (c *Catalog) Learn(header *feed.Feed, now time.Time) *Feed {
	f := c.Describe(header, now)
	if c.byID[f.ID] != nil {
		return f
	}
	key := streamKey{f.Publisher, f.Type}
	s := c.streams[key]
	if s == nil {
		s = &stream{streamKey: key}
		c.streams[key], c.byType[f.Type] = s, append(c.byType[f.Type], s)
	}
	i, _ := slices.BinarySearchFunc(s.feeds, f.Started, func(f *Feed, t time.Time) int { return f.Started.Compare(t) })
	for _, earlier := range s.feeds[:i] {
		earlier.precede(f)
	}
	for _, later := range s.feeds[i:] {
		f.precede(later)
	}
	s.feeds, c.byID[f.ID] = slices.Insert(s.feeds, i, f), f
	return f
}

// A Record is what a publisher's head in the directory says.
type Record struct {
	Last              uint64
	Closed, Abandoned bool
	// Written is when the publisher wrote the record. Ended, unless it is zero, is no earlier than the last event.
	Written, Ended, Expires time.Time
	Contact                 []byte
}

// Apply learns of a feed from a record, and reports whether that brought newer addresses of the publisher.
//
// Of a record that was written after the publisher's revocation it takes only the header. That record has replaced the
// publisher's earlier head, so nothing else leads to the events that it published as a member.
func (c *Catalog) Apply(header *feed.Feed, r Record, now time.Time) (f *Feed, newContact bool) {
	f = c.Learn(header, now)
	if at, revoked := c.revoked[header.Publisher]; revoked && r.Written.After(at) {
		return f, false
	}
	f.noteRecord(r)
	s := c.streams[streamKey{f.Publisher, f.Type}]
	newContact = r.Contact != nil && r.Written.After(s.contactTime)
	if newContact {
		s.contact, s.contactTime = r.Contact, r.Written
	}
	return f, newContact
}

// Sweep forgets the feeds that are not in use, except each publisher's newest while it has not expired.
func (c *Catalog) Sweep(now time.Time, inUse map[*Feed]bool) {
	for typ, streams := range c.byType {
		c.byType[typ] = slices.DeleteFunc(streams, func(s *stream) bool {
			c.sweep(s, now, inUse)
			if len(s.feeds) == 0 {
				delete(c.streams, s.streamKey)
			}
			return len(s.feeds) == 0
		})
	}
}

func (c *Catalog) sweep(s *stream, now time.Time, inUse map[*Feed]bool) {
	kept := s.feeds[:0]
	for i, f := range s.feeds {
		newer := len(s.feeds) - 1 - i
		unconfirmed := f.own && !f.Stored(0, f.Last) && newer < maxUnconfirmed
		expired := now.After(f.expires) && now.After(c.RetainedUntil(f).Add(feed.RecordMargin))
		// Only its record may say how long a feed of the first release was.
		recorded := f.Number == 0 && now.Before(f.expires)
		if inUse[f] || recorded || ((newer == 0 || unconfirmed) && !expired) {
			kept = append(kept, f)
		} else {
			delete(c.byID, f.ID)
		}
	}
	clear(s.feeds[len(kept):])
	s.feeds = kept
}

// Void tells which keys have ended early. Their feeds lapse with them: after a grace period if the keys were rotated,
// and at once if the publisher was revoked.
func (c *Catalog) Void(rotations cert.Rotations, revoked map[peer.ID]time.Time) {
	c.rotations, c.revoked = rotations, revoked
	for _, f := range c.byID {
		c.applyVoidedKeys(f)
	}
}

// Revoked reports whether a peer is known to be no member any more, and so will never answer.
func (c *Catalog) Revoked(id peer.ID) bool {
	_, revoked := c.revoked[id]
	return revoked
}

func (c *Catalog) applyVoidedKeys(f *Feed) {
	if at, voided := c.rotations.Voided(f.Epoch.Generation); voided {
		f.lapseBy(at.Add(credentials.Grace))
	}
	// A rotation says nothing of when a feed ended, since a publisher that is cut off goes on under the old keys.
	if at, revoked := c.revoked[f.Publisher]; revoked {
		f.lapseBy(at)
		f.endBy(at.Add(credentials.Skew))
	}
}

// Unproven reports whether a feed must not be read, because its keys were voided before their epoch began and nothing
// shows that its publisher kept the right to use them. Such a feed comes from a publisher that was cut off and missed the
// rotation, or from one that lost a grant and still has keys that it had fetched ahead. Only the first can start a later
// feed with the same rights under valid keys.
func (c *Catalog) Unproven(f *Feed) bool {
	return c.outdated(f) && !slices.ContainsFunc(c.FeedsOf(f.Publisher, f.Type), func(later *Feed) bool {
		return later.Epoch.Slot >= f.Epoch.Slot && !c.outdated(later) && later.hasRightsOf(f)
	})
}

// VoidedBy reports whether a feed's keys had been voided by a time that lies before the end of their epoch, so that a grant
// from that time on does not open them. Keys that were voided before their epoch began go with any grant in it.
func (c *Catalog) VoidedBy(f *Feed, t time.Time) bool {
	at, voided := c.rotations.Voided(f.Epoch.Generation)
	return voided && !at.After(t) && t.Before(c.calendar.End(f.Epoch.Slot)) && !c.outdated(f)
}

func (c *Catalog) outdated(f *Feed) bool { return c.rotations.Outdated(f.Epoch, c.calendar) }
