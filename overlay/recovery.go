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
	// maxIntroduced bounds the recovery peers that one heartbeat names, and maxRecoveryPeers
	// those that a seat remembers.
	maxIntroduced    = 4
	maxRecoveryPeers = 5
	// introduceEvery is the number of heartbeats from one introduction to the next.
	introduceEvery  = 16
	maxContactBytes = 4 << 10
)

// A recoveryPeer is a seat that a seat may ask for the events that it missed. Its credential
// contains that seat's, and the two have no link. Frames and the --fan-in flag call it a
// partner.
type recoveryPeer struct {
	peer    peer.ID
	seat    uint64
	contact []byte
	depth   int
}

// parentOf returns a seat's parent, which it must have, as a recovery peer.
func (o *Overlay) parentOf(s *seat) recoveryPeer {
	id := s.parent.end.Peer
	return recoveryPeer{peer: id, seat: s.path[len(s.path)-2], contact: o.ContactOf(id), depth: len(s.path) - 1}
}

// introduce returns the recovery peers to name in a child's next heartbeat, which for most
// heartbeats is none. They are this seat's parent, one of this seat's own recovery peers, and
// the child's siblings.
func (o *Overlay) introduce(c *child) (introduced []*wire.Partner) {
	s, beat := c.seat, c.beats
	// The list is repeated early on, because siblings may have joined at the same time, and
	// because a heartbeat may be lost.
	c.beats++
	if beat != 2 && beat != 5 && beat%introduceEvery != 0 {
		return nil
	}
	add := func(p recoveryPeer) {
		if p.peer != c.end.Peer && len(introduced) < maxIntroduced {
			introduced = append(introduced, &wire.Partner{
				Peer:    []byte(p.peer),
				Seat:    p.seat,
				Contact: p.contact,
				Depth:   uint32(p.depth),
			})
		}
	}
	if s.parent != nil {
		add(o.parentOf(s))
	}
	if i := slices.IndexFunc(s.recoveryPeers, func(p recoveryPeer) bool { return p.depth == len(s.path) }); i >= 0 {
		add(s.recoveryPeers[i])
	}
	// Each child starts with the sibling after it, which spreads the load.
	place := slices.Index(s.children, c)
	addSiblings := func(private bool) {
		for i := 1; i < len(s.children) && len(introduced) < maxIntroduced; i++ {
			sibling := s.children[(place+i)%len(s.children)]
			if sibling.private == private && o.canServeRecovery(sibling) && (sibling.equal || sibling.sameAs(c.opened)) {
				add(recoveryPeer{sibling.end.Peer, sibling.id, o.ContactOf(sibling.end.Peer), len(s.path) + 1})
			}
		}
	}
	addSiblings(false)
	if len(introduced) == 0 {
		addSiblings(true)
	}
	return introduced
}

func (o *Overlay) canServeRecovery(c *child) bool { return c.attached && !c.leaf && o.stays(c) }

func (o *Overlay) onIntroduction(s *seat, introduced []*wire.Partner) {
	var peers []recoveryPeer
	for _, p := range introduced {
		if len(introduced) > maxIntroduced || len(p.GetContact()) > maxContactBytes || p.GetSeat() == 0 ||
			len(p.GetPeer()) == 0 {
			o.Drops.Add(drops.Malformed)
			return
		}
		peers = append(peers, recoveryPeer{peer.ID(p.GetPeer()), p.GetSeat(), p.GetContact(), int(min(p.GetDepth(), maxPath))})
	}
	if len(peers) > 0 {
		s.addRecoveryPeers(peers)
	}
}

// addRecoveryPeers puts new recovery peers first. Earlier ones stay while there is room, as
// they may have what the seat missed while it moved.
func (s *seat) addRecoveryPeers(peers []recoveryPeer) {
	for _, old := range s.recoveryPeers {
		if len(peers) < maxRecoveryPeers &&
			!slices.ContainsFunc(peers, func(p recoveryPeer) bool { return p.seat == old.seat }) {
			peers = append(peers, old)
		}
	}
	s.recoveryPeers = slices.DeleteFunc(peers, func(p recoveryPeer) bool { return p.seat == uint64(s.id) })
}

// RecoveryPeers returns the seats nearby, other than its parent, that a seat may ask for the events
// that it missed.
func (o *Overlay) RecoveryPeers(id link.Seat) (peers []link.RecoveryPeer) {
	s := o.seatByID[id]
	if s == nil {
		return nil
	}
	for _, p := range s.recoveryPeers {
		if !o.Apart || !o.knowsOtherSeat(s, p.peer) {
			peers = append(peers, link.RecoveryPeer{
				Peer:    p.peer,
				Contact: p.contact,
				Seat:    link.Seat(p.seat),
				Above:   len(s.path) - p.depth,
			})
		}
	}
	return peers
}

// knowsOtherSeat reports whether a peer has been, or may be, shown another of this
// peer's seats in the tree.
func (o *Overlay) knowsOtherSeat(s *seat, id peer.ID) bool {
	return slices.ContainsFunc(o.seats, func(other *seat) bool {
		return other != s && other.tree == s.tree &&
			((other.parent != nil && other.parent.end.Peer == id) ||
				slices.ContainsFunc(other.recoveryPeers, func(p recoveryPeer) bool { return p.peer == id }))
	})
}

// Fallbacks returns whom a seat asks for missed events once its recovery peers have failed: its
// root, and those of its children that have the same credential. A relay is not among them,
// since the router asks every relay as a keeper.
func (o *Overlay) Fallbacks(id link.Seat) (fallbacks []link.RecoveryPeer) {
	s := o.seatByID[id]
	if s == nil {
		return nil
	}
	for root := range o.Directory.Roots(s.tree) {
		if !root.Relay && root.Request.GetSeat() == s.path[0] && len(s.path) > 2 && !o.Apart {
			p := link.RecoveryPeer{Peer: root.Peer, Contact: root.Request.GetContact(), Seat: link.Seat(s.path[0])}
			fallbacks = append(fallbacks, p)
		}
	}
	for _, c := range s.children {
		if c.equal && o.canServeRecovery(c) && len(fallbacks) < maxIntroduced {
			fallbacks = append(fallbacks, link.RecoveryPeer{Peer: c.end.Peer, Seat: link.Seat(c.id)})
		}
	}
	return fallbacks
}

// Request returns a connection request of a seat. A recovery peer that can open it knows that
// its own credential contains the seat's, and so that it may answer.
func (o *Overlay) Request(id link.Seat) *wire.Request {
	s := o.seatByID[id]
	if s == nil {
		return nil
	}
	if s.request == nil || credentials.EpochFrom(s.request.GetEpoch()) != s.epoch {
		o.newRequest(s)
	}
	return s.request
}

// Admits reports whether a request is from the peer that claims it, and is for a credential
// that the seat's contains.
func (o *Overlay) Admits(id link.Seat, from peer.ID, request *wire.Request) bool {
	s := o.seatByID[id]
	if s == nil || peer.ID(request.GetPeer()) != from {
		return false
	}
	_, ok := s.open(request)
	return ok
}
