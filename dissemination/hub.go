package dissemination

import (
	"slices"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/link"
)

// Tokens are a seat's tokens by epoch. The credential that contains everything
// has the empty token.
type Tokens map[credentials.Epoch][]byte

// A hub is where feeds come in and readers take them out: a seat, or this peer
// as the publisher of a type.
type hub struct {
	typ       string
	dimension int
	tokens    Tokens
	source    bool
	ready     bool

	// tracks are in the order in which their feeds came.
	tracks  []*track
	byFeed  map[feed.ID]*track
	uplinks []*uplink
	readers []*reader
	traffic Traffic

	// dirty is set while the hub waits for Drain, and changed if that concerns
	// all its readers.
	dirty, changed bool
	// busy is set if the next tick may have something to do here.
	busy bool
	// prompt makes the next Drain send even bare watermarks.
	prompt bool
}

// Traffic counts a seat's events.
type Traffic struct {
	Received uint64
	// Outside counts those received that are not in the seat's credential.
	Outside uint64
	// Spill counts those that nobody below wanted, and came because clauses
	// were merged.
	Spill uint64
	// Forwarded counts each copy sent to a child.
	Forwarded uint64
}

func (r *Router) addHub(h *hub) *hub {
	h.byFeed = map[feed.ID]*track{}
	r.hubs = append(r.hubs, h)
	return h
}

// AddSeat starts a seat, without links.
func (r *Router) AddSeat(seat link.Seat, typ string, dimension int, tokens Tokens) {
	r.seats[seat] = r.addHub(&hub{typ: typ, dimension: dimension, tokens: tokens})
}

// SetTokens replaces a seat's tokens. A feed waits until its epoch has one.
func (r *Router) SetTokens(seat link.Seat, tokens Tokens) {
	if h := r.seats[seat]; h != nil {
		h.tokens = tokens
		r.touch(h)
	}
}

// SetReady says whether a seat has a complete path to the publishers.
func (r *Router) SetReady(seat link.Seat, ready bool) {
	if h := r.seats[seat]; h != nil {
		h.ready = ready
		r.touch(h)
	}
}

// RemoveSeat forgets a seat whose links and taps are gone.
func (r *Router) RemoveSeat(seat link.Seat) {
	h := r.seats[seat]
	if h == nil {
		return
	}
	for len(h.tracks) > 0 {
		r.removeTrack(h.tracks[0])
	}
	delete(r.seats, seat)
	r.hubs = remove(r.hubs, h)
}

// Traffic returns a seat's counts.
func (r *Router) Traffic(seat link.Seat) Traffic {
	if h := r.seats[seat]; h != nil {
		return h.traffic
	}
	return Traffic{}
}

// AddLink starts a link of a seat or, if seat is zero, from this peer as the
// publisher of a type to a root.
func (r *Router) AddLink(end link.End, seat link.Seat, typ string, publisher bool) {
	h := r.seats[seat]
	if seat == 0 {
		h = r.source(typ)
	}
	if end.Up {
		up := &uplink{hub: h, end: end, publisher: publisher}
		h.uplinks = append(h.uplinks, up)
		r.uplinks[end] = up
		return
	}
	r.children[end] = r.addReader(h, &reader{child: newChild(end)})
}

// RemoveLink forgets a link.
func (r *Router) RemoveLink(end link.End) {
	if child := r.children[end]; child != nil {
		delete(r.children, end)
		r.removeReader(child)
	}
	if up := r.uplinks[end]; up != nil {
		delete(r.uplinks, end)
		r.removeUplink(up)
	}
}

// congested reports whether a reader that is still taking events is far behind.
func (h *hub) congested() bool {
	return slices.ContainsFunc(h.readers, func(reader *reader) bool {
		return reader.holdsBack() && reader.backlog() > backlogLimit
	})
}
