package overlay

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/link"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	// maxIntroduced bounds the partners in a heartbeat, and maxPartners all of a seat's.
	maxIntroduced = 4
	maxPartners   = 5
	// introduceEvery is the number of heartbeats from one introduction to the next.
	introduceEvery  = 16
	maxContactBytes = 4 << 10
	// maxRelayResorts bounds the relays that a seat turns to.
	maxRelayResorts = 4
)

// A partner is a seat that contains this one, and has no link to it.
type partner struct {
	peer    peer.ID
	seat    uint64
	contact []byte
	depth   int
}

// introduce returns, now and then, other seats that contain a child's: this
// seat's parent, siblings, and one of this seat's own partners.
func (o *Overlay) introduce(c *child) (introduced []*wire.Partner) {
	s, beat := c.seat, c.beats
	// The early repeats are for siblings that joined at the same time, and for loss.
	c.beats++
	if beat != 2 && beat != 5 && beat%introduceEvery != 0 {
		return nil
	}
	add := func(p partner) {
		if p.peer != c.end.Peer && len(introduced) < maxIntroduced {
			introduced = append(introduced, &wire.Partner{Peer: []byte(p.peer), Seat: p.seat, Contact: p.contact, Depth: uint32(p.depth)})
		}
	}
	if s.parent != nil {
		add(partner{s.parent.end.Peer, s.path[len(s.path)-2], o.ContactOf(s.parent.end.Peer), len(s.path) - 1})
	}
	if i := slices.IndexFunc(s.partners, func(p partner) bool { return p.depth == len(s.path) }); i >= 0 {
		add(s.partners[i])
	}
	// Each child starts with the sibling after it, which spreads the load.
	place := slices.Index(s.children, c)
	addSiblings := func(private bool) {
		for i := 1; i < len(s.children) && len(introduced) < maxIntroduced; i++ {
			sibling := s.children[(place+i)%len(s.children)]
			if sibling.private == private && o.canVouch(sibling) && (sibling.equal || sibling.sameAs(c.opened)) {
				add(partner{sibling.end.Peer, sibling.id, o.ContactOf(sibling.end.Peer), len(s.path) + 1})
			}
		}
	}
	addSiblings(false)
	if len(introduced) == 0 {
		addSiblings(true)
	}
	return introduced
}

func (o *Overlay) canVouch(c *child) bool { return c.attached && !c.leaf && o.stays(c) }

func (o *Overlay) onIntroduction(s *seat, introduced []*wire.Partner) {
	var partners []partner
	for _, p := range introduced {
		if len(introduced) > maxIntroduced || len(p.GetContact()) > maxContactBytes || p.GetSeat() == 0 || len(p.GetPeer()) == 0 {
			o.Drops.Add(drops.Malformed)
			return
		}
		partners = append(partners, partner{peer.ID(p.GetPeer()), p.GetSeat(), p.GetContact(), int(min(p.GetDepth(), maxPath))})
	}
	if len(partners) > 0 {
		s.meet(partners)
	}
}

// meet puts new partners first. Earlier ones stay while there is room, as they
// may have what the seat missed while it moved.
func (s *seat) meet(partners []partner) {
	for _, old := range s.partners {
		if len(partners) < maxPartners && !slices.ContainsFunc(partners, func(p partner) bool { return p.seat == old.seat }) {
			partners = append(partners, old)
		}
	}
	s.partners = slices.DeleteFunc(partners, func(p partner) bool { return p.seat == uint64(s.id) })
}

// Partners returns seats nearby that contain a seat, other than its parent.
func (o *Overlay) Partners(id link.Seat) (partners []link.Partner) {
	s := o.seatByID[id]
	if s == nil {
		return nil
	}
	for _, p := range s.partners {
		if !o.Apart || !o.knowsAnother(s, p.peer) {
			partners = append(partners, link.Partner{Peer: p.peer, Contact: p.contact, Seat: link.Seat(p.seat), Above: len(s.path) - p.depth})
		}
	}
	return partners
}

// knowsAnother reports whether a peer has been, or may be, shown another of this
// peer's seats in the tree.
func (o *Overlay) knowsAnother(s *seat, id peer.ID) bool {
	return slices.ContainsFunc(o.seats, func(other *seat) bool {
		return other != s && other.tree == s.tree &&
			((other.parent != nil && other.parent.end.Peer == id) || slices.ContainsFunc(other.partners, func(p partner) bool { return p.peer == id }))
	})
}

// Resorts returns whom a seat asks once its partners have failed: its root, its
// children that are its equals, and relays.
func (o *Overlay) Resorts(id link.Seat) (resorts []link.Partner) {
	s := o.seatByID[id]
	if s == nil {
		return nil
	}
	var relays []link.Partner
	for root := range o.Directory.Roots(s.tree) {
		p := link.Partner{Peer: root.Peer, Contact: root.Request.GetContact()}
		switch {
		case root.Relay && root.Peer != o.Self && len(relays) < maxRelayResorts:
			p.Relay = true
			relays = append(relays, p)
		case root.Request.GetSeat() == s.path[0] && len(s.path) > 2 && !o.Apart:
			p.Seat = link.Seat(s.path[0])
			resorts = append(resorts, p)
		}
	}
	for _, c := range s.children {
		if c.equal && o.canVouch(c) && len(resorts) < maxIntroduced {
			resorts = append(resorts, link.Partner{Peer: c.end.Peer, Seat: link.Seat(c.id)})
		}
	}
	if o.Relay {
		// Its own disk may have what one of its subscriptions is missing.
		relays = append(relays, link.Partner{Peer: o.Self, Relay: true})
	}
	return append(resorts, relays...)
}

// Request returns a connection request by which a seat shows a partner that the
// partner contains it.
func (o *Overlay) Request(id link.Seat) *wire.Request {
	s := o.seatByID[id]
	if s == nil {
		return nil
	}
	if s.request == nil || credentials.EpochFrom(s.request.GetEpoch()) != s.epoch {
		o.newAsk(s)
	}
	return s.request
}

// Admits reports whether a seat contains the one for which a peer sealed a request.
func (o *Overlay) Admits(id link.Seat, from peer.ID, request *wire.Request) bool {
	s := o.seatByID[id]
	if s == nil || peer.ID(request.GetPeer()) != from {
		return false
	}
	_, ok := s.open(request)
	return ok
}
