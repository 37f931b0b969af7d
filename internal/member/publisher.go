package member

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/dissemination"
	"github.com/hedgerow-p2p/hedgerow/dissemination/coding"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/directory"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/overlay"
)

// burstEnd is how long a feed must stand still for its number to be recorded early.
const burstEnd = time.Second

// A Publisher is a member as the source of one event type: one feed after another.
// It decides when a feed gives way to the next, and what the directory is told. The
// driver does the slow work, which is to make each feed, and to seal and sign events.
//
// A feed starts like this. NextChange says which keys to make it from. Switch opens
// it and asks for its record. Once the directory has that, Recorded starts to feed
// the roots, and when Linked holds, events may be published.
type Publisher struct {
	Keys Keyring[*wire.WriterKeys]

	typ     string
	overlay *overlay.Overlay
	router  *dissemination.Router

	// open is nil before the first feed, and while there are no keys for the next.
	open *openFeed
	// previous is the feed for the next one to name, while none is open.
	previous feed.Predecessor
	// recorded is set once the directory has shown this publisher to be running.
	recorded bool
	// records wait for the next Drain.
	records []FeedRecord

	flushes   flushes
	published uint64
}

type openFeed struct {
	*feed.Feed
	// last is the number of the latest event, seen what it was at the last look, and
	// recorded what the directory was last told.
	last, seen, recorded uint64
	lookedAt, recordedAt time.Time
}

// Publisher returns the member's publisher of a type. It has no feed at first.
func (m *Member) Publisher(typ string) *Publisher {
	if i := slices.IndexFunc(m.publishers, func(p *Publisher) bool { return p.typ == typ }); i >= 0 {
		return m.publishers[i]
	}
	p := &Publisher{typ: typ, overlay: m.overlay, router: m.router}
	m.publishers = append(m.publishers, p)
	return p
}

// An EarlierRun is what a publisher's disk and the directory know of the last feed
// that it had before it was restarted.
type EarlierRun struct {
	Previous feed.Predecessor
	// Stored is how far the disk has that feed, and OnRecord what the directory says
	// of it. Either is nil if they do not know the feed.
	Stored, OnRecord *FeedRecord
}

// Resume has the first feed follow that of an earlier run. If a crash cut that off,
// its record is brought up to what the disk has, so that subscribers read it to the
// end before they start on the next.
func (p *Publisher) Resume(run EarlierRun) {
	p.previous = run.Previous
	if run.Previous.Abandoned && run.Stored != nil && (run.OnRecord == nil || run.OnRecord.Last < run.Stored.Last) {
		p.records = append(p.records, *run.Stored)
	}
}

// A Change is the step from the open feed, if there is one, to the next.
type Change struct {
	// Keys are those to make the next feed from. If they are nil there is no next
	// feed yet, but the open one must close, so that subscribers need not wonder
	// how it ended.
	Keys *wire.WriterKeys
	// Previous is the feed for the next one's header to name.
	Previous feed.Predecessor
}

// NextChange returns the change that would bring the publisher up to date with the
// epoch in force and its keys for that. It returns false if there is none to make.
func (p *Publisher) NextChange(schedule Schedule, now time.Time) (Change, bool) {
	change := Change{Keys: p.Keys.Get(schedule.Epoch(now)), Previous: p.previous}
	if p.open == nil {
		return change, change.Keys != nil
	}
	change.Previous = feed.Predecessor{ID: p.open.ID, Ended: now}
	if change.Keys == nil {
		return change, !schedule.InForce(p.open.Feed, now)
	}
	return change, p.open.Epoch != epochOf(change.Keys) || !slices.Equal(p.open.Grants, grantsOf(change.Keys))
}

// grantsOf reads the grants that keys were issued under. The advertisement that
// holds them is verified when a feed is made from it.
func grantsOf(keys *wire.WriterKeys) []string {
	var advertisement wire.Advertisement
	if wire.Unmarshal(keys.GetAdvertisement().GetBody(), &advertisement) != nil {
		return nil
	}
	return advertisement.GetGrants()
}

// Switch opens a feed, whose events are stored for retain, in place of the open one.
// That must have had its final batch.
func (p *Publisher) Switch(next *feed.Feed, retain time.Duration, now time.Time) {
	last := p.open
	p.open = &openFeed{Feed: next, lookedAt: now}
	p.router.Keep(p.typ, retain)
	p.router.OpenFeed(next)
	// The new record goes first, so that the publisher is never seen without a feed.
	p.Record(now)
	if last != nil {
		p.records = append(p.records, FeedRecord{Feed: last.Feed, Last: last.last, Closed: true})
	}
}

// Close ends the open feed, which must have had its final batch, and opens no other.
// A later feed has to be recorded and linked as the first was.
func (p *Publisher) Close(now time.Time) {
	p.records = append(p.records, FeedRecord{Feed: p.open.Feed, Last: p.open.last, Closed: true})
	p.previous = feed.Predecessor{ID: p.open.ID, Ended: now}
	p.open, p.recorded = nil, false
}

// Record asks for a record of how far the open feed has come, if there is one.
func (p *Publisher) Record(now time.Time) {
	if f := p.open; f != nil {
		f.recorded, f.recordedAt = f.last, now
		p.records = append(p.records, FeedRecord{Feed: f.Feed, Last: f.last})
	}
}

// Recorded says that the directory has a record of the open feed, and has been read
// since. Only then does the publisher turn to the roots. A new root likewise has its
// record acknowledged first, so one of the two is sure to see the other.
func (p *Publisher) Recorded() {
	p.recorded = true
	p.overlay.Publish(p.typ)
}

// Linked reports whether each root that is known is fed, or is out of reach.
func (p *Publisher) Linked() bool { return p.recorded && !p.overlay.Linking(p.typ) }

// Publish adds the next batch to the open feed, with the body of its event if that
// is large. If the feed is so old that nobody would take the batch, its events are
// counted in Lost.
func (p *Publisher) Publish(batch *feed.Batch, body *coding.Body) {
	p.open.last = batch.Last()
	if p.router.Publish(p.open.Feed, batch, body) {
		p.published += uint64(batch.Count)
	} else {
		p.flushes.lost += batch.Count
	}
}

// Congested reports whether to wait for the roots, or for the disk, before
// publishing more.
func (p *Publisher) Congested() bool { return p.router.Congested(p.typ) }

// tick renews the open feed's record. It also records the end of each burst, so that
// if the publisher then dies, subscribers know what they lack.
func (p *Publisher) tick(schedule Schedule, now time.Time) {
	f := p.open
	if f == nil || elapsed(f.lookedAt, now) < burstEnd || !schedule.InForce(f.Feed, now) {
		return
	}
	burstEnded := f.last == f.seen && f.last != f.recorded
	f.seen, f.lookedAt = f.last, now
	if burstEnded || elapsed(f.recordedAt, now) >= directory.FeedRefresh {
		p.Record(now)
	}
}

// elapsed includes time for which the machine slept, during which the monotonic
// clock stands still, and is not reduced by setting the wall clock back.
func elapsed(from, to time.Time) time.Duration {
	return max(to.Sub(from), to.Round(0).Sub(from))
}

// PublisherInfo describes a publisher.
type PublisherInfo struct {
	Type string
	// Feed is the open feed, or nil, and Last the number of its latest event.
	Feed *feed.Feed
	Last uint64
	// Published counts the events of all its feeds.
	Published uint64
	// Roots counts the roots that it feeds. Of those, it no longer waits for the
	// Stalled ones, and its last flush did not wait for those LeftBehind.
	Roots               int
	Stalled, LeftBehind []peer.ID
}

// Publishers describes the member's publishers.
func (m *Member) Publishers() []PublisherInfo {
	infos := make([]PublisherInfo, len(m.publishers))
	for i, p := range m.publishers {
		infos[i] = PublisherInfo{
			Type: p.typ, Published: p.published,
			Roots: p.router.Roots(p.typ), Stalled: p.router.Stalled(p.typ), LeftBehind: p.flushes.leftBehind,
		}
		if p.open != nil {
			infos[i].Feed, infos[i].Last = p.open.Feed, p.open.last
		}
	}
	return infos
}
