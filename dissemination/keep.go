package dissemination

import (
	"math"
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/dissemination/coding"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
)

const (
	// maxFetching bounds the reads from disk that wait for one peer.
	maxFetching = 32
	// A large event takes many pulls, so the last few that were read stay a while.
	maxLoaded  = 2
	loadedLife = 10 * time.Second
)

// Store asks for whole batches to be written to disk. Answer with Stored.
type Store struct {
	Tap     Tap
	Feed    *feed.Feed
	Batches []*feed.Batch
	// Bodies has one for each large event in the batches.
	Bodies []*coding.Body
}

// add leaves out a batch that an ancestor has thinned, as the disk vouches for
// whatever it holds.
func (s *Store) add(e *entry) {
	if len(e.batch.Events) == e.batch.Count {
		s.Batches = append(s.Batches, e.batch)
		if e.body != nil {
			s.Bodies = append(s.Bodies, e.body.Body)
		}
	}
}

// Fetch asks for batches from disk, or for the body of the large event Seq.
// Answer with Fetched.
type Fetch struct {
	ID    uint64
	Feed  *feed.Feed
	After uint64
	Since time.Time
	Seq   uint64
}

// Fetched is what the disk has for a Fetch.
type Fetched struct {
	// Batches are whole and unbroken. The first ends past After and Older, and
	// starts past them if what lies between is gone.
	Batches []*feed.Batch
	// Older is a number up to which all events are from before Since.
	Older uint64
	Body  *coding.Body
}

// disk is the router's side of a keeper's log.
type disk struct {
	// kept lists the types that this peer stores as a relay.
	kept    []string
	waiting map[uint64]*question
	loaded  []loadedBody
}

type loadedBody struct {
	*coding.Body
	used time.Time
}

func (d *disk) expire(now time.Time) {
	d.loaded = slices.DeleteFunc(d.loaded, func(b loadedBody) bool { return now.Sub(b.used) > loadedLife })
}

// Keep has this peer store the feeds that it publishes of a type.
func (r *Router) Keep(typ string, retain time.Duration) {
	r.SetRetention(typ, retain)
	if h := r.source(typ); h.keeper == nil {
		// The caller counts its taps upward.
		id := Tap(math.MaxUint64 - r.newID())
		h.keeper = r.addReader(h, &reader{tap: r.newTap(id, nil, Start{Keep: true}), ready: true})
		r.taps[id] = h.keeper
	}
}

// Stored answers a tap's oldest Store with the last unbroken range of its feed
// that is safely on disk.
func (r *Router) Stored(id Tap, f feed.ID, held Range) {
	if reader := r.taps[id]; reader != nil {
		if r.catalog.byID[f] != nil {
			reader.tap.held[f] = held
		}
		r.consume(reader)
	}
}

// Unstored notes that a relay could not write the batches of a Store.
func (r *Router) Unstored(s Store) {
	reader := r.taps[s.Tap]
	if reader == nil || len(s.Batches) == 0 || r.catalog.byID[s.Feed.ID] == nil {
		return
	}
	if at, noted := reader.tap.unstored[s.Feed.ID]; !noted || s.Batches[0].After < at {
		reader.tap.unstored[s.Feed.ID] = s.Batches[0].After
	}
}

// Refill has a relay go back to what was Unstored, and store from there on
// again. It pulls whatever has left its memory.
func (r *Router) Refill() {
	for _, h := range r.hubs {
		if h.keeper == nil {
			continue
		}
		for id, at := range h.keeper.tap.unstored {
			if c := h.keeper.cursorOf(id); c != nil {
				at = min(at, c.read)
				c.close()
			}
			h.keeper.tap.positions[id] = at
		}
		clear(h.keeper.tap.unstored)
		r.followAll(h.keeper)
		r.touchReader(h.keeper)
	}
}

// keeps reports whether the disk may have what a question asks for.
func (r *Router) keeps(q *question) bool {
	return q.feed.Publisher == r.Self || slices.Contains(r.disk.kept, q.feed.Type)
}

func (r *Router) fetch(q *question) {
	a := r.meet(q.from)
	if a.fetching >= maxFetching {
		r.Drops.Add(drops.RateLimited)
		return
	}
	a.fetching++
	fetch := Fetch{ID: r.newID(), Feed: q.feed.Feed}
	if len(q.GetBody()) > 0 {
		fetch.Seq = max(q.GetSeq(), 1)
	} else if fetch.After = q.after(); q.GetSinceNs() != 0 {
		fetch.Since = time.Unix(0, q.GetSinceNs())
	}
	if r.disk.waiting == nil {
		r.disk.waiting = map[uint64]*question{}
	}
	r.disk.waiting[fetch.ID] = q
	r.emit(fetch)
}

// Fetched answers a Fetch, with nothing if it failed.
func (r *Router) Fetched(id uint64, fetched Fetched) {
	q := r.disk.waiting[id]
	delete(r.disk.waiting, id)
	if r.meet(q.from).fetching--; len(q.GetBody()) == 0 {
		r.answerFromDisk(q, fetched)
		return
	}
	if fetched.Body != nil && r.disk.body(fetched.Body.Manifest().ID, r.now) == nil {
		loaded := r.disk.loaded
		r.disk.loaded = append(slices.Delete(loaded, 0, max(0, len(loaded)+1-maxLoaded)), loadedBody{fetched.Body, r.now})
	}
	r.supplyPieces(q, fetched.Body)
}

func (d *disk) body(id coding.ID, now time.Time) *coding.Body {
	for i, b := range d.loaded {
		if b.Manifest().ID == id {
			d.loaded[i].used = now
			return b.Body
		}
	}
	return nil
}
