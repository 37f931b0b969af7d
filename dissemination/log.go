package dissemination

import (
	"slices"
	"sort"
	"time"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
)

// A mark is a position in a feed: all numbers up to it are behind. The feed's
// close counts as one number past its last event.
type mark = uint64

func endOf(b *feed.Batch) mark {
	switch {
	case b == nil:
		return 0
	case b.Final:
		return b.Last() + 1
	}
	return b.Last()
}

// A track is one hub's log of one feed.
type track struct {
	hub  *hub
	feed *known
	// head is the furthest batch heard of, without its events.
	head *feed.Batch
	// start is where the first run begins if no reader needs anything earlier.
	start mark
	// flushed is how far a publisher waits to hear that its roots have come.
	flushed mark
	// runs are oldest first. Only the last still grows.
	runs []*run
	// own selects the seat's credential, once its token is here.
	own     *selection
	supply  []*supply
	cursors []*cursor
}

// A run is what came in answer to one request. A reader that needs more than
// the log vouches for makes the seat ask again, which starts a new run.
type run struct {
	// from is where the request began, and reached how far the answer has come.
	from, reached mark
	entries       []entry
	// scope is what it is complete for. It is merged if that is more than the
	// readers need.
	scope  scope
	merged bool
	// appended counts all bytes that ever entered the run.
	appended int
}

// An entry vouches for the range from after to the end of its batch. An entry
// that starts past the end of the one before it marks a hole.
type entry struct {
	after mark
	batch *feed.Batch
	// offset is the run's appended count before this entry.
	offset, size int
	logged       time.Time
}

func (t *track) current() *run {
	if len(t.runs) == 0 {
		return nil
	}
	return t.runs[len(t.runs)-1]
}

// closedAt reports whether a position is past the feed's close.
func (t *track) closedAt(at mark) bool { return t.head != nil && t.head.Final && at >= endOf(t.head) }

func (t *track) noteHead(b *feed.Batch) {
	if endOf(b) > endOf(t.head) {
		t.head = b.Head()
		t.feed.last = max(t.feed.last, b.Last())
	}
}

// past returns the entries that end past a position.
func (u *run) past(at mark) []entry {
	return u.entries[sort.Search(len(u.entries), func(i int) bool { return endOf(u.entries[i].batch) > at }):]
}

// next returns the entry to read, or nil to wait. It starts past the cursor
// only if the range between can no longer come.
func (c *cursor) next() *entry {
	var nearest *entry
	at, mayCome := c.read, false
	for _, u := range c.track.runs {
		if !u.scope.contains(c.scope) {
			continue
		}
		rest := u.past(at)
		if len(rest) > 0 && (nearest == nil || rest[0].after < nearest.after) {
			nearest = &rest[0]
		}
		mayCome = len(rest) == 0
	}
	if nearest != nil && nearest.after > at && mayCome {
		return nil
	}
	return nearest
}

// reach returns how far the runs carry a cursor.
func (c *cursor) reach() mark {
	at := c.read
	for moved := true; moved; {
		moved = false
		for _, u := range c.track.runs {
			if u.from <= at && at < u.reached && u.scope.contains(c.scope) {
				at, moved = u.reached, true
			}
		}
	}
	return at
}

func (r *Router) addTrack(h *hub, k *known, head *feed.Batch, start mark) *track {
	t := &track{hub: h, feed: k, start: start}
	t.noteHead(head)
	h.tracks = append(h.tracks, t)
	h.byFeed[k.ID] = t
	for _, reader := range h.readers {
		r.open(reader, t)
	}
	r.touch(h)
	return t
}

func (r *Router) removeTrack(t *track) {
	for len(t.cursors) > 0 {
		r.closeCursor(t.cursors[0])
	}
	for _, u := range t.runs {
		for _, e := range u.entries {
			r.logged -= e.size
		}
	}
	for _, reader := range t.hub.readers {
		if reader.child != nil {
			delete(reader.child.acknowledged, t.feed.ID)
		}
	}
	delete(t.hub.byFeed, t.feed.ID)
	t.hub.tracks = remove(t.hub.tracks, t)
}

// log appends to the current run a batch that vouches from after on.
func (r *Router) log(t *track, after mark, b *feed.Batch) {
	u := t.current()
	e := entry{after: max(after, u.reached), batch: b, offset: u.appended, logged: r.now}
	if len(b.Events) > 0 || e.after > u.reached {
		e.size = b.Size()
	}
	// A later watermark says all that a bare earlier one did.
	if n := len(u.entries); n > 0 && len(u.entries[n-1].batch.Events) == 0 && e.after == u.reached {
		e.after = u.entries[n-1].after
		r.logged -= u.entries[n-1].size
		u.entries = u.entries[:n-1]
	}
	u.entries = append(u.entries, e)
	u.reached, u.appended = endOf(b), u.appended+e.size
	r.logged += e.size
	t.noteHead(b)
	r.touch(t.hub)
}

// evict drops a run's first entry. The last one leaves its signed head behind,
// so that a late reader still learns what it has missed.
func (r *Router) evict(u *run) {
	first := u.entries[0]
	r.logged -= first.size
	if len(u.entries) == 1 {
		u.entries[0] = entry{after: first.batch.Last(), batch: first.batch.Head(), offset: u.appended, logged: first.logged}
		return
	}
	u.entries[0] = entry{}
	u.entries = u.entries[1:]
}

func (u *run) empty() bool {
	return len(u.entries) == 0 || (len(u.entries) == 1 && u.entries[0].size == 0)
}

// needed reports whether a reader has yet to pass a run's first entry.
func (t *track) needed(u *run, evenByStalled bool) bool {
	return slices.ContainsFunc(t.cursors, func(c *cursor) bool {
		return c.read < endOf(u.entries[0].batch) && (evenByStalled || c.reader.holdsBack())
	})
}

// evictBySize drops the oldest entries that only stalled readers still need.
// A run that has a successor slows no feed, so far past the limit it goes too.
func (r *Router) evictBySize() {
	for r.logged > logBytes {
		var oldest *run
		for _, h := range r.hubs {
			for _, t := range h.tracks {
				for _, u := range t.runs {
					if u.empty() {
						continue
					}
					spare := !t.needed(u, false) || (u != t.current() && r.logged > 2*logBytes)
					if spare && (oldest == nil || u.entries[0].logged.Before(oldest.entries[0].logged)) {
						oldest = u
					}
				}
			}
		}
		if oldest == nil {
			return
		}
		r.evict(oldest)
	}
}

// evictByAge drops old entries that every reader has passed.
func (r *Router) evictByAge(t *track) {
	for _, u := range t.runs {
		for !u.empty() && r.now.Sub(u.entries[0].logged) > logAge && !t.needed(u, true) {
			r.evict(u)
		}
	}
	current := t.current()
	t.runs = slices.DeleteFunc(t.runs, func(u *run) bool { return u != current && u.empty() })
	if current != nil && len(t.runs) == 1 && current.empty() && t.closedAt(current.reached) &&
		len(t.cursors) == 0 && r.now.Sub(t.feed.heard) > logAge {
		r.removeTrack(t)
	}
}
