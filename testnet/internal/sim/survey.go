package sim

import (
	"slices"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination"
	"github.com/hedgerow-p2p/hedgerow/internal/link"
	"github.com/hedgerow-p2p/hedgerow/internal/member"
)

// A survey is every live seat at one moment.
type survey struct {
	seats []surveyed
	byID  map[link.Seat]*surveyed
}

type surveyed struct {
	member.SeatInfo
	holder *host
}

func (n *network) survey() survey {
	s := survey{byID: map[link.Seat]*surveyed{}}
	for _, m := range n.members {
		if !m.dead {
			for _, info := range m.Seats() {
				s.seats = append(s.seats, surveyed{info, m})
			}
		}
	}
	for i := range s.seats {
		s.byID[s.seats[i].ID] = &s.seats[i]
	}
	return s
}

// depth follows a seat's parents. It returns 0 unless they lead to a live root.
func (s survey) depth(seat *surveyed) int {
	for depth := 1; seat != nil && depth <= len(s.seats); depth++ {
		if seat.Root {
			return depth
		}
		seat = s.byID[seat.Parent.Seat]
	}
	return 0
}

// seated reports whether every seat is ready, with a path to a live root.
func (n *network) seated() bool {
	// Most calls can stop at the first orphan, without a survey.
	for _, m := range n.members {
		if !m.dead && slices.ContainsFunc(m.Seats(), func(seat member.SeatInfo) bool {
			return !seat.Ready || (!seat.Root && (seat.Parent.Seat == 0 || n.byID[seat.Parent.End.Peer].dead))
		}) {
			return false
		}
	}
	s := n.survey()
	for i := range s.seats {
		if !s.seats[i].Ready || s.depth(&s.seats[i]) == 0 {
			return false
		}
	}
	return true
}

// A Shape measures the trees.
type Shape struct {
	Seats int `json:"seats"`
	// GrantSeats counts those of the seats that are in the grant tree, relays' aside.
	GrantSeats int `json:"grant_seats"`
	Roots      int `json:"roots"`
	// RootFloor counts the held credentials that no other held credential contains.
	RootFloor int `json:"root_floor"`
	// A root has depth 1.
	DepthP99 int `json:"depth_p99"`
	DepthMax int `json:"depth_max"`
	// LinksMax counts parents and children, relays aside.
	LinksMax int `json:"links_max"`
}

func (s survey) shape() Shape {
	shape := Shape{Seats: len(s.seats)}
	held, links := map[credentials.Credential]bool{}, map[*host]int{}
	var depths []int
	for i := range s.seats {
		seat := &s.seats[i]
		held[seat.Credential], depths = true, append(depths, s.depth(seat))
		if seat.Root {
			shape.Roots++
		}
		if !seat.holder.statement.Relay {
			if seat.Credential.Dimension == credentials.GrantTree {
				shape.GrantSeats++
			}
			links[seat.holder] += 1 + len(seat.Children)
			shape.LinksMax = max(shape.LinksMax, links[seat.holder])
		}
	}
	for c := range held {
		contained := false
		for length := range len(c.Path) {
			contained = contained || held[credentials.Credential{Dimension: c.Dimension, Path: c.Path[:length]}]
		}
		if !contained {
			shape.RootFloor++
		}
	}
	slices.Sort(depths)
	if len(depths) > 0 {
		shape.DepthP99, shape.DepthMax = depths[len(depths)*99/100], depths[len(depths)-1]
	}
	return shape
}

// check holds settled trees to their rules.
func (n *network) check() {
	s := n.survey()
	for i := range s.seats {
		seat := &s.seats[i]
		if !seat.Ready || s.depth(seat) == 0 {
			n.ledger.fault("seat %v of member %d has no path to a root, or is on a cycle", seat.ID, seat.holder.index)
		}
		if parent := s.byID[seat.Parent.Seat]; parent != nil && !parent.Credential.Contains(seat.Credential) {
			n.ledger.fault("seat %q hangs below %q", seat.Credential.Path, parent.Credential.Path)
		}
		if n.Mode != dissemination.Flood && seat.Outside > 0 {
			n.ledger.fault("seat %v got %d events outside its credential", seat.ID, seat.Outside)
		}
	}
	if crowded := n.crowded(s); len(crowded) > 0 {
		n.pass(swapTime)
		for _, id := range n.crowded(n.survey()) {
			if slices.Contains(crowded, id) {
				n.ledger.fault("seat %v stays over its degree of %d", id, n.Degree)
			}
		}
	}
}

// crowded lists the seats with more costly children than their degree.
func (n *network) crowded(s survey) (ids []link.Seat) {
	costly := map[link.Seat]int{}
	for _, seat := range s.seats {
		if parent := s.byID[seat.Parent.Seat]; parent != nil && (n.Mode == dissemination.Flood || parent.Credential == seat.Credential) {
			costly[parent.ID]++
			if costly[parent.ID] == n.Degree+1 {
				ids = append(ids, parent.ID)
			}
		}
	}
	return ids
}
