package survey

import (
	"cmp"
	"maps"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/link"
	"github.com/hedgerow-p2p/hedgerow/internal/member"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/node/report"
	"github.com/hedgerow-p2p/hedgerow/overlay"
)

// A sketch gathers what several sources say about seats. The first to speak of a seat is
// believed, so the best sources must be added first.
type sketch struct {
	spaces map[string]*credentials.Space
	// own has the node's own seats. They may be in trees that only an earlier schema has.
	own     []member.SeatInfo
	seats   map[link.Seat]*sketchedSeat
	members map[peer.ID]*cert.Member
}

type sketchedSeat struct {
	report.Seat
	tree   overlay.Tree
	holder peer.ID
}

// newSketch starts with the node's own seats, and then adds what the reports and its own paths say of others.
// The first report is the node's own.
func newSketch(spaces map[string]*credentials.Space, own []member.SeatInfo, reports []Report) *sketch {
	s := &sketch{spaces: spaces, own: own, seats: map[link.Seat]*sketchedSeat{}, members: map[peer.ID]*cert.Member{}}
	for _, r := range reports {
		s.addSeats(r)
	}
	for _, seat := range own {
		if local := s.seats[seat.ID]; local != nil {
			local.Local, local.Credential, local.Received = true, seat.Label, new(seat.Received)
		}
	}
	for _, r := range reports {
		s.addChildren(r)
	}
	for _, seat := range own {
		s.addAncestors(seat)
	}
	return s
}

// add fills in what is not yet known of a seat. It returns the seat if it is new.
func (s *sketch) add(tree overlay.Tree, id link.Seat, holder peer.ID, parent link.Seat) *sketchedSeat {
	if known := s.seats[id]; known != nil {
		known.holder = cmp.Or(known.holder, holder)
		return nil
	}
	if s.spaceOf(tree) == nil {
		return nil
	}
	seat := &sketchedSeat{Seat: report.Seat{ID: id.String(), ChildrenUnknown: true}, tree: tree, holder: holder}
	if parent != 0 {
		seat.Parent = new(parent.String())
	}
	s.seats[id] = seat
	return seat
}

// spaceOf returns a space that can name a tree, or nil.
func (s *sketch) spaceOf(tree overlay.Tree) *credentials.Space {
	if space := s.spaces[tree.Type]; space != nil && space.HasTree(tree.Dimension) {
		return space
	}
	for _, seat := range s.own {
		if seat.Space.Type.Name == tree.Type && seat.Credential.Dimension == tree.Dimension {
			return seat.Space
		}
	}
	return nil
}

func treeOf(seat *wire.SharedSeat) overlay.Tree {
	return overlay.Tree{Type: seat.GetType(), Dimension: int(seat.GetDimension())}
}

func (s *sketch) addSeats(r Report) {
	s.members[r.Member.Peer] = r.Member
	for _, seat := range r.Seats {
		if added := s.add(treeOf(seat), link.Seat(seat.GetSeat()), r.Member.Peer, link.Seat(seat.GetParent().GetSeat())); added != nil {
			added.Detached, added.ChildrenUnknown = seat.GetSearching(), false
		}
	}
}

func (s *sketch) addChildren(r Report) {
	for _, seat := range r.Seats {
		for _, child := range seat.GetChildren() {
			s.add(treeOf(seat), link.Seat(child.GetSeat()), peer.ID(child.GetPeer()), link.Seat(seat.GetSeat()))
		}
	}
}

// addAncestors adds the path to one of the node's own seats, of which it knows
// only the ids.
func (s *sketch) addAncestors(seat member.SeatInfo) {
	var parent link.Seat
	for _, id := range seat.Path {
		s.add(overlay.Tree{Type: seat.Space.Type.Name, Dimension: seat.Credential.Dimension}, link.Seat(id), "", parent)
		parent = link.Seat(id)
	}
}

// addParents comes last, since a child cannot say what is above its parent.
func (s *sketch) addParents(r Report) {
	for _, seat := range r.Seats {
		if parent := seat.GetParent(); parent != nil {
			if added := s.add(treeOf(seat), link.Seat(parent.GetSeat()), peer.ID(parent.GetPeer()), 0); added != nil {
				added.Detached = true
			}
		}
	}
}

// finish names the holders, from statements alone, and adds the seats to t.
func (s *sketch) finish(t *report.Topology, met func(peer.ID) *cert.Member, unreachable map[peer.ID]bool) {
	for _, id := range slices.Sorted(maps.Keys(s.seats)) {
		seat := s.seats[id]
		seat.Peer, seat.Unreachable = seat.holder.String(), unreachable[seat.holder]
		if holder := cmp.Or(s.members[seat.holder], met(seat.holder)); holder != nil {
			seat.Name, seat.Relay = holder.Name, holder.Relay
		}
		t.AddSeat(seat.tree.Type, s.spaceOf(seat.tree).DimensionName(seat.tree.Dimension), seat.Seat)
	}
}
