package dissemination

import (
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// A report is what an Ack says about a feed.
type report struct {
	through, heard mark
	stored         Range
}

// acknowledge tells each uplink how far its feeds have come, and gives it its
// window back unless the hub is congested. Only a publisher is told at once.
func (r *Router) acknowledge(h *hub, ticked bool) {
	due := func(up *uplink) bool { return ticked || up.polled || up.unreleased >= window/8 }
	for _, t := range h.tracks {
		for _, s := range t.supply {
			if s.asked == 0 || t.declined || (!due(s.up) && !s.up.publisher) {
				continue
			}
			if now := t.report(s); now != s.reported || s.up.polled {
				s.reported, s.up.news = now, append(s.up.news, now.wire(t.feed.ID))
			}
		}
	}
	for _, up := range h.uplinks {
		r.resendUnconfirmed(h, &up.channel)
		release := up.frames > up.released && due(up) && !h.congested()
		if release {
			up.released, up.unreleased = up.frames, 0
		}
		if release || len(up.news) > 0 {
			r.sendFrame(up.end, &wire.Frame{Body: &wire.Frame_Ack{Ack: &wire.Ack{Frames: up.released, Cursors: up.news}}})
		}
		up.news, up.polled = nil, false
		h.busy = h.busy || up.retiring || up.frames > up.released
	}
}

func (t *track) report(s *supply) report {
	now := report{through: t.reached, heard: s.heard}
	for _, a := range t.hub.assemblies {
		if a.track == t {
			now.through = min(now.through, a.seq-1)
		}
	}
	if keeper := t.hub.keeper; keeper != nil && s.up.publisher {
		now.stored = keeper.tap.held[t.feed.ID]
	}
	return now
}

func (p report) wire(id feed.ID) *wire.Cursor {
	cursor := &wire.Cursor{Feed: id[:], Through: p.through, Heard: p.heard}
	if p.stored != (Range{}) {
		cursor.Stored = p.stored.wire()
	}
	return cursor
}
