package dissemination

import (
	"slices"

	"github.com/hedgerow-p2p/hedgerow/internal/link"
)

// Retire says that an upward link has a successor.
func (r *Router) Retire(end link.End) {
	if up := r.uplinks[end]; up != nil {
		up.retiring = true
		r.touch(up.hub)
	}
}

func (r *Router) releaseSpent(h *hub) {
	for _, up := range h.uplinks {
		if up.retiring && !r.needs(up) {
			r.emit(Spent{End: up.end})
		}
	}
}

// needs reports whether a retiring link has, or may be about to offer, events
// that the seat's other links cannot give.
func (r *Router) needs(up *uplink) bool {
	return len(up.hub.assemblies) > 0 || slices.ContainsFunc(r.catalog.list, func(k *known) bool {
		t := up.hub.byFeed[k.ID]
		if t == nil || !t.live {
			return k.Type == up.hub.typ && k.last > 0 && r.now.Sub(k.heard) < newsLag
		}
		if t.supplyOf(up) == nil || t.declined || t.closedAt(t.reached) {
			return false
		}
		return !slices.ContainsFunc(t.supply, func(s *supply) bool { return !s.up.retiring && s.opened <= t.reached })
	})
}

func (r *Router) removeUplink(up *uplink) {
	h := up.hub
	h.uplinks = remove(h.uplinks, up)
	for _, t := range h.tracks {
		t.supply = remove(t.supply, t.supplyOf(up))
	}
	r.touch(h)
}
