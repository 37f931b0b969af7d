package dissemination

import (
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
	if k := r.learn(f); k != nil {
		r.addTrack(r.source(f.Type), k, nil, 0).runs = []*run{{}}
	}
}

// Publish adds the next batch to one of this peer's own feeds. It reports false
// if the feed is so old that nobody would take the batch.
func (r *Router) Publish(f *feed.Feed, b *feed.Batch) bool {
	t := r.source(f.Type).byFeed[f.ID]
	if t == nil || t.feed.lapsed(r.now) {
		return false
	}
	r.log(t, b.After, b)
	return true
}

// Congested reports whether the publisher of a type should wait for its roots.
func (r *Router) Congested(typ string) bool { return r.source(typ).congested() }

// A Flush is the position of each of a publisher's feeds at one moment.
type Flush struct {
	hub   *hub
	marks map[feed.ID]mark
}

// StartFlush asks the roots to acknowledge all that has been published.
func (r *Router) StartFlush(typ string) Flush {
	flush := Flush{hub: r.source(typ), marks: map[feed.ID]mark{}}
	for _, t := range flush.hub.tracks {
		t.flushed = endOf(t.head)
		flush.marks[t.feed.ID] = t.flushed
	}
	r.touch(flush.hub)
	return flush
}

// Flushed reports whether every linked root has acknowledged a flush, and how
// many have. A root that never asks for a feed is not waited for for ever.
func (r *Router) Flushed(flush Flush) (roots int, done bool) {
	done = true
	for _, reader := range flush.hub.readers {
		complete := true
		for id, at := range flush.marks {
			if flush.hub.byFeed[id] == nil || reader.child.acknowledged[id] >= at {
				continue
			}
			c := reader.cursorOf(id)
			if c == nil && !reader.child.asked(id) {
				continue
			}
			complete = false
			if c == nil || c.wanted || r.now.Sub(c.opened) < stallLimit {
				done = false
			}
		}
		if complete {
			roots++
		}
	}
	return roots, done
}

// Roots returns how many roots the publisher of a type feeds.
func (r *Router) Roots(typ string) int { return len(r.source(typ).readers) }
