package overlay

import (
	"github.com/hedgerow-p2p/hedgerow/internal/link"
)

// A Place is where a seat stands now.
type Place struct {
	// Path lists the seats from the root to this one.
	Path []uint64
	// Parent is zero for a root, and for a seat that searches.
	Parent   Relative
	Children []Relative
	Root     bool
	Ready    bool
}

// A Relative is a seat at the other end of a link.
type Relative struct {
	Seat link.Seat
	End  link.End
}

// Place describes a seat.
func (o *Overlay) Place(id link.Seat) Place {
	s := o.seatByID[id]
	if s == nil {
		return Place{}
	}
	place := Place{Path: s.path, Root: s.root != nil && s.parent == nil, Ready: s.ready}
	if s.parent != nil {
		place.Parent = Relative{Seat: link.Seat(s.path[len(s.path)-2]), End: s.parent.end}
	}
	for _, c := range s.children {
		if c.attached {
			place.Children = append(place.Children, Relative{Seat: link.Seat(c.id), End: c.end})
		}
	}
	return place
}
