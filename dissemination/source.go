package dissemination

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/dissemination/coding"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
)

// source returns the hub that holds this peer's own feeds of a type.
func (r *Router) source(typ string) *hub {
	if r.sources[typ] == nil {
		r.sources[typ] = r.addHub(&hub{typ: typ, source: true, ready: true})
	}
	return r.sources[typ]
}

// OpenFeed starts one of this peer's own feeds.
func (r *Router) OpenFeed(f *feed.Feed) {
	if k := r.learn(f, time.Time{}); k != nil {
		k.own = true
		r.goLive(r.trackOf(r.source(f.Type), k), 0)
	}
}

// Publish adds the next batch to one of this peer's own feeds, with the body of
// its event if that is large. It reports false if the feed is so old that nobody
// would take the batch.
func (r *Router) Publish(f *feed.Feed, b *feed.Batch, body *coding.Body) bool {
	t := r.source(f.Type).byFeed[f.ID]
	if t == nil || t.feed.lapsed(r.now) {
		return false
	}
	if e := r.log(t, nil, b.After, b); e != nil && body != nil {
		r.attach(e, body)
	}
	return true
}

// Congested reports whether the publisher of a type should wait for its roots,
// or for its disk.
func (r *Router) Congested(typ string) bool { return r.source(typ).congested() }

// A Flush is the position of each of a publisher's feeds at one moment.
type Flush struct {
	hub   *hub
	marks map[feed.ID]mark
	// lasts also has the feeds that have left the log.
	lasts   map[*known]uint64
	started time.Duration
}

// StartFlush asks the roots to acknowledge all that has been published.
func (r *Router) StartFlush(typ string) Flush {
	flush := Flush{hub: r.source(typ), marks: map[feed.ID]mark{}, lasts: map[*known]uint64{}, started: r.awake}
	for _, t := range flush.hub.tracks {
		t.flushed = endOf(t.head)
		flush.marks[t.feed.ID] = t.flushed
	}
	if self := r.catalog.publishers[r.Self]; self != nil {
		for _, k := range self.feeds {
			if k.own && k.Type == typ {
				flush.lasts[k] = k.last
			}
		}
	}
	r.touch(flush.hub)
	return flush
}

// A FlushState is how far a flush has come.
type FlushState struct {
	// Roots counts those that have acknowledged it.
	Roots int
	// Stalled has the roots that are no longer waited for.
	Stalled []peer.ID
	// Done is set once no root is waited for, and the publisher's disk has all.
	Done bool
}

// A progress is what flushes know of a root's cursor.
type progress struct {
	// moved is when the root last came further, by the router's awake time.
	moved time.Duration
	// overdue is set once a flush has left it behind. Later ones do so at once.
	overdue bool
}

// noteProgress also credits the later feeds, which wait their turn, but not the
// earlier: a root could else hold a flush for as long as publishing goes on.
func (r *Router) noteProgress(c *cursor) {
	cursors := c.reader.cursors
	for _, later := range cursors[slices.Index(cursors, c):] {
		later.progress = progress{moved: r.awake}
	}
}

// Flushed reports on a flush.
func (r *Router) Flushed(flush Flush) FlushState {
	state := FlushState{Done: true}
	for _, reader := range flush.hub.readers {
		if reader.tap != nil {
			state.Done = state.Done && !flush.awaitsDisk(reader)
			continue
		}
		switch c := flush.firstAwaited(reader); {
		case c == nil:
			state.Roots++
		case c.overdue, r.awake-max(flush.started, c.moved) >= stallLimit:
			c.overdue = true
			state.Stalled = append(state.Stalled, reader.child.end.Peer)
		default:
			state.Done = false
		}
	}
	return state
}

func (flush Flush) awaitsDisk(keeper *reader) bool {
	if len(keeper.inFlight) > 0 {
		for id, at := range flush.marks {
			if t := flush.hub.byFeed[id]; t != nil && keeper.tap.held[id].Through < min(at, t.feed.last) {
				return true
			}
		}
	}
	return false
}

// firstAwaited returns the oldest of a root's cursors that is short of the flush.
func (flush Flush) firstAwaited(root *reader) *cursor {
	for _, c := range root.cursors {
		if at := flush.marks[c.track.feed.ID]; at > 0 && (!c.wanted || c.through < at) {
			return c
		}
	}
	return nil
}

// noteStored takes a relay's word on what it has on disk.
func (k *known) noteStored(held Range) {
	if held.After <= k.stored.Through && k.stored.After <= held.Through {
		held = Range{min(held.After, k.stored.After), max(held.Through, k.stored.Through)}
	}
	if held.Through >= k.stored.Through {
		k.stored = held
	}
}

// StoredByRelay reports whether a relay has on disk all that was published between
// two flushes. The first may be zero.
func (r *Router) StoredByRelay(from, to Flush) bool {
	for k, last := range to.lasts {
		if !k.storedBetween(from.lasts[k], last) {
			to.hub.storeAwaitedUntil, to.hub.busy = r.awake+sweepInterval, true
			return false
		}
	}
	return true
}

// PastConfirming reports whether StoredByRelay can never hold, because a feed
// that no relay has confirmed is no longer offered to any.
func (r *Router) PastConfirming(from, to Flush) bool {
	for k, last := range to.lasts {
		if to.hub.byFeed[k.ID] == nil && !k.storedBetween(from.lasts[k], last) {
			return true
		}
	}
	return false
}

func (k *known) storedBetween(after, through uint64) bool {
	return after >= through || (k.stored.After <= after && k.stored.Through >= through)
}

// Roots returns how many roots the publisher of a type feeds.
func (r *Router) Roots(typ string) (roots int) {
	for _, reader := range r.source(typ).readers {
		if reader.child != nil {
			roots++
		}
	}
	return roots
}

// Stalled returns the roots that the publisher of a type no longer waits for.
func (r *Router) Stalled(typ string) (roots []peer.ID) {
	for _, reader := range r.source(typ).readers {
		if reader.child != nil && reader.stalled() {
			roots = append(roots, reader.child.end.Peer)
		}
	}
	return roots
}
