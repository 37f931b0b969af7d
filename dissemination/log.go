package dissemination

import (
	"math"
	"slices"
	"sort"
	"time"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// A mark is a position in a feed: all numbers up to it are behind. The feed's
// close counts as one number past its last event.
type mark = uint64

// finished is the position past any feed.
const finished mark = math.MaxUint64

func endOf(b *feed.Batch) mark {
	switch {
	case b == nil:
		return 0
	case b.Final:
		return b.Last() + 1
	}
	return b.Last()
}

// A Range is the numbers after After, up to Through.
type Range struct{ After, Through uint64 }

func (g Range) wire() *wire.Range { return &wire.Range{After: g.After, Through: g.Through} }

func rangeFrom(g *wire.Range) Range { return Range{After: g.GetAfter(), Through: g.GetThrough()} }

// A track is one hub's log of one feed.
type track struct {
	hub  *hub
	feed *known
	// head is the furthest batch heard of, without its events.
	head    *feed.Batch
	runs    []*run
	cursors []*cursor
	// lost has the ranges given up that a tap has yet to pass.
	lost []loss
	// own selects the seat's credential, once its token is here.
	own *selection

	// live is set once a link has offered the feed. A track that is not serves
	// only taps, from what they pull.
	live bool
	// declined is set while the seat has told its links not to send the feed.
	declined bool
	// reached is how far the seat has followed the feed, and promised how far
	// links say that it should have. Between them lies a hole.
	reached, promised mark
	// scope is what the seat asks for. It is merged if that is more than the
	// readers need. Each change of it, or of prompt, is a new version.
	scope          scope
	merged, prompt bool
	version        uint32
	supply         []*supply
	need           *need
	// still is how long reached has stood behind the publisher.
	still standstill
	gossiping

	// flushed is how far a publisher waits to hear that its roots have come.
	flushed mark
}

type loss struct {
	Range
	scope scope
}

// A run has the entries that are complete for one scope, in ascending order.
// What is pulled for a tap far behind has a run of its own, so that both grow at
// their ends.
type run struct {
	scope   scope
	history bool
	entries []entry
	// weight is that of all entries ever in the run.
	weight int
}

// An entry vouches for the range from after to the end of its batch.
type entry struct {
	after mark
	batch *feed.Batch
	// body is set once the pieces of the batch's large event are wanted.
	body *body
	// offset is the weight of the run before this entry.
	offset, size int
	logged       time.Time
}

func (e *entry) end() mark { return endOf(e.batch) }

// closedAt reports whether a position is past the feed's close.
func (t *track) closedAt(at mark) bool { return t.head != nil && t.head.Final && at >= endOf(t.head) }

func (r *Router) noteHead(t *track, b *feed.Batch) {
	if endOf(b) <= endOf(t.head) {
		return
	}
	k := t.feed
	if t.head = b.Head(); b.Last() > k.last {
		k.last = b.Last()
		if t.live && r.now.After(k.alive) {
			k.alive = r.now.Round(0) // A silence goes on while this machine sleeps.
		}
	}
	k.closed = k.closed || b.Final
}

// past returns the entries that end past a position.
func (u *run) past(at mark) []entry {
	return u.entries[sort.Search(len(u.entries), func(i int) bool { return u.entries[i].end() > at }):]
}

func (u *run) covering(at mark) *entry {
	if rest := u.past(at); len(rest) > 0 && rest[0].after <= at {
		return &rest[0]
	}
	return nil
}

func (u *run) bytesPast(at mark) int {
	if rest := u.past(at); len(rest) > 0 {
		return u.weight - rest[0].offset
	}
	return 0
}

// covering returns an entry that vouches, within a scope, for what follows a
// position. It is valid until the log changes.
func (t *track) covering(at mark, s scope) *entry {
	for _, u := range t.runs {
		if e := u.covering(at); e != nil && u.scope.contains(s) {
			return e
		}
	}
	return nil
}

// resumes returns where the hole at a position ends, or finished.
func (t *track) resumes(at mark, s scope) mark {
	next := finished
	for _, u := range t.runs {
		if rest := u.past(at); len(rest) > 0 && u.scope.contains(s) {
			next = min(next, max(at, rest[0].after))
		}
	}
	return next
}

// holes returns the first few ranges within another that the log lacks.
func (t *track) holes(within Range, s scope, limit int) (holes []Range) {
	for at := within.After; at < within.Through && len(holes) < limit; {
		if e := t.covering(at, s); e != nil {
			at = e.end()
			continue
		}
		hole := Range{After: at, Through: min(t.resumes(at, s), within.Through)}
		holes, at = append(holes, hole), hole.Through
	}
	return holes
}

func (t *track) findRun(s scope, history bool) *run {
	for _, u := range t.runs {
		if u.history == history && u.scope.contains(s) && s.contains(u.scope) {
			return u
		}
	}
	return nil
}

// growing returns the run that links add to, if it has entries.
func (t *track) growing() *run { return t.findRun(t.scope, false) }

func (r *Router) trackOf(h *hub, k *known) *track {
	if h.byFeed[k.ID] == nil {
		t := &track{hub: h, feed: k}
		h.tracks, h.byFeed[k.ID] = append(h.tracks, t), t
	}
	return h.byFeed[k.ID]
}

// goLive starts to follow a feed from a position, and tells the readers of it.
func (r *Router) goLive(t *track, from mark) {
	t.live, t.reached = true, from
	t.pushed, t.compared, t.settled = from, from, from
	for _, reader := range t.hub.readers {
		r.open(reader, t)
	}
	r.touch(t.hub)
}

func (r *Router) removeTrack(t *track) {
	for len(t.cursors) > 0 {
		t.cursors[0].close()
	}
	for _, u := range t.runs {
		for i := range u.entries {
			r.discard(&u.entries[i])
		}
	}
	h := t.hub
	h.assemblies = slices.DeleteFunc(h.assemblies, func(a *assembly) bool { return a.track == t })
	delete(h.byFeed, t.feed.ID)
	h.tracks = remove(h.tracks, t)
}

// log adds a batch that vouches, within a scope, from after on. It returns the
// new entry, or nil if the log had all that.
func (r *Router) log(t *track, s scope, after mark, b *feed.Batch) *entry {
	r.noteHead(t, b)
	for e := t.covering(after, s); e != nil && after < endOf(b); e = t.covering(after, s) {
		after = e.end()
	}
	if after >= endOf(b) {
		return nil
	}
	history := !t.live || endOf(b) <= t.reached
	u := t.findRun(s, history)
	if u == nil {
		u = &run{scope: s, history: history}
		t.runs = append(t.runs, u)
	}
	e := r.insert(u, entry{after: after, batch: b, size: b.Size(), logged: r.now})
	t.advance()
	r.touch(t.hub)
	return e
}

// insert puts an entry in place of those within its range. It refuses one that
// denies events of theirs.
func (r *Router) insert(u *run, e entry) *entry {
	from, to := len(u.entries)-len(u.past(e.after)), len(u.entries)-len(u.past(e.end()))
	if slices.ContainsFunc(u.entries[from:to], func(old entry) bool {
		return len(old.batch.Events) > 0 && (old.end() != e.end() || len(old.batch.Events) > len(e.batch.Events))
	}) {
		return nil
	}
	// A later watermark says all that a bare earlier one did.
	if from > 0 && len(u.entries[from-1].batch.Events) == 0 && u.entries[from-1].end() == e.after && e.batch.After >= e.after {
		from--
		e.after = u.entries[from].after
	}
	for i := from; i < to; i++ {
		r.discard(&u.entries[i])
	}
	r.logged += e.size
	r.countWraps(e.batch, 1)
	u.splice(from, to, e)
	return &u.entries[from]
}

func (u *run) splice(from, to int, entries ...entry) {
	if from < len(u.entries) {
		u.weight = u.entries[from].offset
	}
	u.entries = slices.Replace(u.entries, from, to, entries...)
	for i := from; i < len(u.entries); i++ {
		e := &u.entries[i]
		e.offset, u.weight = u.weight, u.weight+e.size+bodySize(e.batch)
	}
}

// advance moves reached over what has come.
func (t *track) advance() {
	for e := t.covering(t.reached, t.scope); e != nil && t.live; e = t.covering(t.reached, t.scope) {
		t.reached = e.end()
	}
}

// lose gives up a range, for every reader that needs all of a scope.
func (r *Router) lose(t *track, within Range, s scope) {
	t.lost = append(t.lost, loss{within, s})
	r.touch(t.hub)
}

// lostUntil returns the end of the range given up at a position, or the position.
func (t *track) lostUntil(at mark, s scope) mark {
	for _, l := range t.lost {
		if l.After <= at && at < l.Through && s.contains(l.scope) {
			return min(l.Through, t.resumes(at, s))
		}
	}
	return at
}
