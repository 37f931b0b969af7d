package dissemination

import (
	"slices"

	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// unkeyed reports whether the seat will get no token for the feed's epoch: its
// member's grants have changed, or its taps finished the feed without keys.
func (t *track) unkeyed() bool {
	_, held := t.hub.token(t.feed.Epoch)
	return !held && t.hub.allTaps(func(tap *tap) bool { return tap.ignores(t.feed) || tap.positions[t.feed.ID] == finished })
}

// spurned reports whether nobody at the seat or below it accepts the feed's publisher.
func (t *track) spurned() bool {
	return t.hub.allTaps(func(tap *tap) bool { return tap.rejects(t.feed) }) &&
		!slices.ContainsFunc(t.cursors, func(c *cursor) bool { return c.reader.child != nil && c.read != finished })
}

// allTaps reports whether the hub has taps, and all of them pass a test.
func (h *hub) allTaps(test func(*tap) bool) (all bool) {
	for _, reader := range h.readers {
		if reader.tap != nil {
			if all = test(reader.tap); !all {
				return false
			}
		}
	}
	return all
}

// decline tells the supplies not to send a feed, nor to wait for the seat.
func (r *Router) decline(t *track) {
	if !t.declined {
		t.declined = true
		t.rescope(t.scope)
	}
	for _, s := range t.supply {
		if s.asked != t.version {
			s.asked, s.version = t.version, s.version+1
			r.want(s.up, &wire.Want{Feed: t.feed.ID[:], After: finished, Version: s.version})
		}
	}
}

// keepPosted tells a child that has declined a feed how far that has come, as
// often as any bare watermark. A newcomer below would else start in the past.
func (r *Router) keepPosted(c *cursor, ticked bool) {
	t := c.track
	switch {
	case endOf(t.head) <= endOf(c.last):
	case ticked && r.now.Sub(c.sent) >= markInterval:
		c.last = t.head
		r.sendWatermark(c)
	default:
		t.hub.busy = true
	}
}

// resume takes up a declined feed where its readers stand.
func (t *track) resume() {
	from := t.present()
	for _, c := range t.cursors {
		from = min(from, c.read)
	}
	t.declined, t.reached = false, max(t.reached, from)
	t.rescope(t.scope)
}

// present is where a newcomer starts. The directory may know of more than the links.
func (t *track) present() mark { return max(endOf(t.head), t.feed.last) }
