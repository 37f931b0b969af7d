package node

import (
	"github.com/hedgerow-p2p/hedgerow/internal/member"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/node/internal/survey"
	"github.com/hedgerow-p2p/hedgerow/overlay"
)

func (n *Node) startSurveys(shareLinks bool) {
	n.crawler = survey.NewCrawler(n.gate, &n.drops, n.surveyStart)
	var shared func() []*wire.SharedSeat
	if shareLinks {
		shared = n.ownLinks
	}
	survey.Answer(n.gate, &n.drops, shared)
}

// surveyStart returns every root, and the node's own neighbours.
func (n *Node) surveyStart() []*wire.Neighbour {
	var start []*wire.Neighbour
	for _, record := range n.directory.Records() {
		if root := record.Root; root != nil && root.Request != nil {
			start = append(start, &wire.Neighbour{Peer: []byte(root.Peer), Contact: root.Request.GetContact()})
		}
	}
	return append(start, survey.Neighbours(n.ownLinks())...)
}

func (n *Node) ownLinks() []*wire.SharedSeat {
	seats, _ := n.ownPart()
	return n.describeLinks(seats)
}

func (n *Node) describeLinks(seats []member.SeatInfo) []*wire.SharedSeat {
	neighbour := func(r overlay.Relative) *wire.Neighbour {
		return &wire.Neighbour{Seat: uint64(r.Seat), Peer: []byte(r.End.Peer), Contact: n.contactOf(r.End.Peer)}
	}
	described := make([]*wire.SharedSeat, len(seats))
	for i, seat := range seats {
		shared := &wire.SharedSeat{Type: seat.Space.Type.Name, Dimension: uint32(seat.Credential.Dimension), Seat: uint64(seat.ID)}
		if seat.Parent.Seat != 0 {
			shared.Parent = neighbour(seat.Parent)
		} else {
			shared.Searching = !seat.Root
		}
		for _, child := range seat.Children {
			shared.Children = append(shared.Children, neighbour(child))
		}
		described[i] = shared
	}
	return described
}
