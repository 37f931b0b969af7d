package dissemination

import (
	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/selection"
	"github.com/hedgerow-p2p/hedgerow/internal/link"
)

// Tokens are a seat's tokens by epoch. The credential that contains everything has the empty token.
type Tokens map[credentials.Epoch][]byte

// Traffic counts a seat's events.
type Traffic struct {
	Received uint64
	// Outside counts those received that are not in the seat's credential.
	Outside uint64
	// Spill counts those that nobody below wanted, and that came because clauses were merged.
	Spill uint64
	// Forwarded counts each copy sent to a child.
	Forwarded uint64
}

// AddSeat starts a seat, without links.
func (r *Router) AddSeat(seat link.Seat, typ string, dimension int, tokens Tokens) {
	credential := selection.Credential{Dimension: dimension, Tokens: tokens, Aggregates: r.config.Mode == Aggregate}
	r.seats[seat] = r.addForwarder(seat, typ, credential)
}

// SetTokens replaces a seat's tokens. A feed waits until its epoch has one.
func (r *Router) SetTokens(seat link.Seat, tokens Tokens) {
	if fw := r.seats[seat]; fw != nil {
		fw.seat.setTokens(tokens)
	}
}

// SetReady says whether a seat has a complete path to the publishers.
func (r *Router) SetReady(seat link.Seat, ready bool) {
	if fw := r.seats[seat]; fw != nil {
		fw.seat.setReady(ready)
	}
}

// RemoveSeat forgets a seat whose links and consumers are gone.
func (r *Router) RemoveSeat(seat link.Seat) {
	if fw := r.seats[seat]; fw != nil {
		fw.close()
		delete(r.seats, seat)
		r.forwarders = remove(r.forwarders, fw)
	}
}

// Traffic returns a seat's counts.
func (r *Router) Traffic(seat link.Seat) Traffic {
	if fw := r.seats[seat]; fw != nil {
		return fw.seat.traffic
	}
	return Traffic{}
}

// AddLink starts a link of a seat or, if seat is zero, from this peer as the publisher of a type to a root. publisher
// says whether the other end of an upward link is a publisher.
func (r *Router) AddLink(end link.End, seat link.Seat, typ string, publisher bool) {
	fw := r.seats[seat]
	if seat == 0 {
		fw = r.publisherOf(typ)
	}
	if end.Up {
		r.uplinks[end] = attached[*uplink]{fw.addUplink(end, publisher), fw}
	} else {
		r.children[end] = attached[*child]{fw.addChild(end), fw}
	}
}

// RemoveLink forgets a link.
func (r *Router) RemoveLink(end link.End) {
	if child, found := r.children[end]; found {
		delete(r.children, end)
		child.forwarder.removeChild(child.part)
	}
	if up, found := r.uplinks[end]; found {
		delete(r.uplinks, end)
		up.forwarder.removeUplink(up.part)
	}
}

// Retire says that an upward link has a successor. The router reports UplinkDrained once it no longer needs the link.
func (r *Router) Retire(end link.End) {
	if up, found := r.uplinks[end]; found {
		up.part.retire()
	}
}
