package node

import (
	"cmp"

	libp2p "github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/link"
	"github.com/hedgerow-p2p/hedgerow/internal/member"
	"github.com/hedgerow-p2p/hedgerow/node/internal/survey"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// Topology is the part of the trees that a node can see, as GET /debug/topology
// gives it.
type Topology = report.Topology

// Topology returns the node's seats, their children and their paths to the
// roots, the publishers of their types, and the roots that the node feeds. Only
// its own seats have credentials and counts.
//
// An observer also gets every root and publisher, and the links of the members
// that share them. It may spend up to ten seconds asking for those.
func (n *Node) Topology() Topology {
	m := n.membership.Load()
	var surveyed survey.Result
	if m.member.Observer {
		surveyed = n.crawler.Survey(n.running)
	}
	seats, published := n.ownPart()

	// Whoever is first to speak of a seat is believed, so the best sources lead.
	s := sketch{spaces: m.spaces, seats: map[link.Seat]*sketchedSeat{}, members: map[libp2p.ID]*cert.Member{m.member.Peer: m.member}}
	reports := append([]survey.Report{{Member: m.member, Seats: n.describeLinks(seats)}}, surveyed.Reports...)
	for _, report := range reports {
		s.addSeats(report)
	}
	seated := map[string]bool{}
	for _, seat := range seats {
		if own := s.seats[seat.ID]; own != nil {
			own.Local, own.Credential, own.Received = true, seat.Space.Label(seat.Credential), new(seat.Received)
		}
		seated[seat.Space.Type.Name] = true
	}
	for _, report := range reports {
		s.addChildren(report)
	}
	for _, seat := range seats {
		s.addAncestors(seat)
	}

	topology := Topology{Scope: report.ScopeNode, Partial: surveyed.Partial}
	if m.member.Observer {
		topology.Scope = report.ScopeShared
	}
	for typ, count := range published {
		topology.AddPublisher(report.Publisher{Type: typ, Peer: m.member.Peer.String(), Name: m.member.Name, Published: new(count), Local: true})
	}
	for _, record := range n.directory.Records() {
		author, root, feed := record.Author, record.Root, record.Feed
		s.members[author.Peer] = cmp.Or(s.members[author.Peer], author)
		switch {
		case author.Peer == m.member.Peer:
		case feed != nil && feed.Live(n.env.Clock.Now()) && (m.member.Observer || seated[feed.Type]):
			topology.AddPublisher(report.Publisher{Type: feed.Type, Peer: author.Peer.String(), Name: author.Name})
		case root != nil && root.Request != nil:
			id := link.Seat(root.Request.GetSeat())
			if _, fed := published[root.Tree().Type]; fed || m.member.Observer || s.seats[id] != nil {
				s.add(root.Tree(), id, author.Peer, 0)
			}
		}
	}
	for _, report := range reports {
		s.addParents(report)
	}
	s.finish(&topology, n.gate.Member)
	return topology
}

// ownPart returns the node's seats, and the length of its open feed of each type.
func (n *Node) ownPart() (seats []member.SeatInfo, published map[string]uint64) {
	n.mu.Lock()
	defer n.mu.Unlock()
	published = map[string]uint64{}
	for typ, p := range n.publishers {
		if out := p.current.Load(); out != nil {
			published[typ] = out.signed.Load()
		}
	}
	return n.core.Seats(), published
}
