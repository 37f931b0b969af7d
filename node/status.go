package node

import (
	"slices"
	"time"

	libp2p "github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/internal/link"
	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
	"github.com/hedgerow-p2p/hedgerow/internal/peer"
)

// Status is what a node is doing, as GET /v1/status gives it.
type Status = api.Status

// Topology is the part of the trees that a node can see, as GET /debug/topology
// gives it.
type Topology = api.Topology

// Status returns the node's state and counters.
func (n *Node) Status() Status {
	m := n.membership.Load()
	status := Status{
		Role:            "node",
		Name:            m.member.Name,
		Peer:            n.host.ID().String(),
		Network:         m.authority.Network().String(),
		Addrs:           p2p.Addrs(n.host),
		Routing:         string(n.routing),
		Relay:           m.member.Relay,
		Epoch:           m.calendar.Slot(time.Now()),
		KeysUntil:       m.member.Ends,
		SubscribeGrants: slices.Clone(m.raw.GetSubscribeGrants()),
		PublishGrants:   slices.Clone(m.raw.GetPublishGrants()),
		Waiting:         n.waits.current(),
		Drops:           n.drops.Snapshot(),
	}
	if what := n.directory.Waiting(); what != "" {
		status.Waiting = append(status.Waiting, what)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, s := range sortedValues(n.subscriptions) {
		if s.relay {
			continue
		}
		status.Subscriptions = append(status.Subscriptions, api.SubscriptionStatus{
			Type:       s.space.Type.Name,
			Filter:     s.source,
			NarrowedTo: s.NarrowedTo(),
			Ready:      n.core.Ready(s.id),
			Delivered:  s.delivered.Load(),
			Gaps:       s.gaps.Load(),
		})
	}
	for _, p := range sortedValues(n.publishers) {
		if out, typ := p.current.Load(), p.space.Type.Name; out != nil {
			status.Feeds = append(status.Feeds, api.FeedStatus{
				Type:      typ,
				Feed:      out.Feed().ID.String(),
				Published: out.signed.Load(),
				Roots:     n.core.Router.Roots(typ),
			})
		}
	}
	for _, seat := range n.core.Seats() {
		status.Seats = append(status.Seats, api.SeatStatus{
			ID:         seat.ID.String(),
			Type:       seat.Space.Type.Name,
			Attribute:  seat.Space.DimensionName(seat.Credential.Dimension),
			Credential: seat.Space.Label(seat.Credential),
			Ready:      seat.Ready,
			Depth:      len(seat.Path),
			Children:   len(seat.Children),
			Received:   seat.Received,
			Outside:    seat.Outside,
			Spill:      seat.Spill,
			Forwarded:  seat.Forwarded,
		})
	}
	return status
}

// Topology returns the node's seats, their children, and their paths to the
// roots. It knows credentials only of its own seats, and peers only of those
// and their neighbours.
func (n *Node) Topology() Topology {
	n.mu.Lock()
	seats := n.core.Seats()
	n.mu.Unlock()
	var topology Topology
	for _, seat := range seats {
		typ, attribute := seat.Space.Type.Name, seat.Space.DimensionName(seat.Credential.Dimension)
		i := slices.IndexFunc(topology.Trees, func(t api.Tree) bool { return t.Type == typ && t.Attribute == attribute })
		if i < 0 {
			i, topology.Trees = len(topology.Trees), append(topology.Trees, api.Tree{Type: typ, Attribute: attribute})
		}
		n.draw(&topology.Trees[i], seat)
	}
	return topology
}

// draw adds a seat and its relatives to a tree, which may have some of them.
func (n *Node) draw(tree *api.Tree, seat peer.SeatInfo) {
	add := func(id link.Seat, parent *string, holder libp2p.ID) *api.Seat {
		i := slices.IndexFunc(tree.Seats, func(s api.Seat) bool { return s.ID == id.String() })
		if i < 0 {
			i, tree.Seats = len(tree.Seats), append(tree.Seats, api.Seat{ID: id.String(), Parent: parent})
		}
		if holder != "" {
			tree.Seats[i].Peer, tree.Seats[i].Name = holder.String(), n.nameOf(holder)
		}
		return &tree.Seats[i]
	}
	var parent *string
	for _, id := range seat.Path[:len(seat.Path)-1] {
		var holder libp2p.ID
		if link.Seat(id) == seat.Parent.Seat {
			holder = seat.Parent.End.Peer
		}
		parent = new(add(link.Seat(id), parent, holder).ID)
	}
	own := add(seat.ID, parent, n.host.ID())
	own.Local, own.Parent, own.Credential = true, parent, seat.Space.Label(seat.Credential)
	for _, child := range seat.Children {
		add(child.Seat, new(seat.ID.String()), child.End.Peer)
	}
}

func (n *Node) nameOf(id libp2p.ID) string {
	if id == n.host.ID() {
		return n.Name()
	}
	if member := n.gate.Member(id); member != nil {
		return member.Name
	}
	return ""
}
