package dissemination

import (
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
)

const (
	// What every reader has passed is kept for latecomers, within these.
	spareLogBytes = 16 << 20
	logAge        = 2 * time.Minute
	// maxLogBytes also counts what slow readers have yet to read.
	maxLogBytes = 64 << 20
	// evictionStep is the growth between two looks at the logs.
	evictionStep = 256 << 10
)

func (r *Router) discard(e *entry) {
	r.logged -= e.size
	r.countWraps(e.batch, -1)
	if e.body != nil {
		r.releaseBody(e.body)
	}
}

// countWraps notes that a batch enters or leaves the logs. A wrap takes room
// once, for as long as any event there has it.
func (r *Router) countWraps(b *feed.Batch, change int) {
	for _, e := range b.Events {
		if e.Wrap == nil {
			continue
		}
		if r.wraps[e.Wrap] == 0 {
			r.logged += e.Wrap.Size()
		}
		if r.wraps[e.Wrap] += change; r.wraps[e.Wrap] == 0 {
			r.logged -= e.Wrap.Size()
			delete(r.wraps, e.Wrap)
		}
	}
}

func (r *Router) evictFirst(u *run) {
	r.discard(&u.entries[0])
	u.entries[0], u.entries = entry{}, u.entries[1:]
}

// awaited reports whether one of some readers has yet to take an entry.
func (t *track) awaited(e *entry, counts func(*cursor) bool) bool {
	return slices.ContainsFunc(t.cursors, func(c *cursor) bool {
		child := c.reader.child
		return (c.read < e.end() || (e.body != nil && child != nil && child.isPushing(e.body))) && counts(c)
	})
}

func (t *track) spare(e *entry) bool { return !t.awaited(e, func(*cursor) bool { return true }) }

// expendable spares an entry for a reader that the hub waits for, and for a tap
// that waits for its pieces, which might else never get past it.
func (t *track) expendable(e *entry) bool {
	return !t.awaited(e, func(c *cursor) bool {
		return (t.hub.source && c.reader.paces()) || (e.body != nil && !e.body.settled() && c.reader.tap != nil && c.read >= e.after)
	})
}

func (r *Router) evictBySize() {
	if r.trimmed = min(r.trimmed, r.logged); r.logged <= spareLogBytes || r.logged < r.trimmed+evictionStep {
		return
	}
	r.evictDownTo(spareLogBytes, (*track).spare)
	r.evictDownTo(maxLogBytes, (*track).expendable)
	r.trimmed = r.logged
}

// evictDownTo drops the oldest entries that may go, a step at a time.
func (r *Router) evictDownTo(limit int, mayGo func(*track, *entry) bool) {
	for r.logged > limit {
		var oldest *run
		var owner *track
		for _, h := range r.hubs {
			for _, t := range h.tracks {
				for _, u := range t.runs {
					if len(u.entries) > 0 && (oldest == nil || u.entries[0].logged.Before(oldest.entries[0].logged)) && mayGo(t, &u.entries[0]) {
						oldest, owner = u, t
					}
				}
			}
		}
		if oldest == nil {
			return
		}
		for goal := max(limit, r.logged-evictionStep); r.logged > goal && len(oldest.entries) > 0 && mayGo(owner, &oldest.entries[0]); {
			r.evictFirst(oldest)
		}
	}
}

// evictByAge drops old entries that every reader has passed, and a track that
// has served its time.
func (r *Router) evictByAge(t *track) {
	for _, u := range t.runs {
		for len(u.entries) > 0 && r.now.Sub(u.entries[0].logged) > logAge && t.spare(&u.entries[0]) {
			r.evictFirst(u)
		}
	}
	t.runs = slices.DeleteFunc(t.runs, func(u *run) bool { return len(u.entries) == 0 })
	tappedBefore := func(at mark) bool {
		return slices.ContainsFunc(t.cursors, func(c *cursor) bool { return c.reader.tap != nil && c.read < at })
	}
	t.lost = slices.DeleteFunc(t.lost, func(l loss) bool { return !tappedBefore(l.Through) })
	idle := len(t.runs) == 0 && len(t.cursors) == 0 && (!t.live || (t.feed.closed && r.now.Sub(t.feed.heard) > logAge))
	if idle || (t.live && t.feed.lapsed(r.now.Add(-logAge)) && !tappedBefore(finished)) {
		r.removeTrack(t)
	}
}
