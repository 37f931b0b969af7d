package dissemination

import (
	"slices"
	"time"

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
	seat      link.Seat
	typ       string
	dimension int
	tokens    Tokens
	source    bool
	// ready is set while it has a path to the publishers, and started once it has had one.
	ready, started bool
	removed        bool

	// tracks are in the order in which their feeds came.
	tracks     []*track
	byFeed     map[feed.ID]*track
	uplinks    []*uplink
	readers    []*reader
	assemblies []*assembly
	traffic    Traffic
	// keeper is the reader that writes to disk, if there is one.
	keeper *reader

	// These are by the router's awake time.
	lastPiece, nextDigest, probeUntil, storeAwaitedUntil time.Duration

	// dirty is set while the hub waits for Drain, and changed if that concerns
	// all its readers.
	dirty, changed bool
	// busy is set if the next tick may have something to do here, and ticked
	// until Drain has done it.
	busy, ticked bool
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

// token returns the hub's token for an epoch. That of everything needs no keys.
func (h *hub) token(epoch credentials.Epoch) (token []byte, held bool) {
	if token, held = h.tokens[epoch]; held {
		return token, true
	}
	for _, other := range h.tokens {
		return nil, len(other) == 0
	}
	return nil, h.source
}

// AddSeat starts a seat, without links.
func (r *Router) AddSeat(seat link.Seat, typ string, dimension int, tokens Tokens) {
	r.seats[seat] = r.addHub(&hub{seat: seat, typ: typ, dimension: dimension, tokens: tokens})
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
		h.ready, h.started = ready, h.started || ready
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
	r.hubs, h.removed = remove(r.hubs, h), true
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
		up := &uplink{hub: h, channel: channel{end: end}, publisher: publisher}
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

func (h *hub) hasChildren() bool {
	return slices.ContainsFunc(h.readers, func(reader *reader) bool { return reader.child != nil })
}
