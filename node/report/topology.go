package report

import (
	"cmp"
	"slices"

	"github.com/hedgerow-p2p/hedgerow/credentials"
)

// Topology is the part of the trees that a process knows.
type Topology struct {
	// Name is that of the member whose view this is. A test network has none.
	Name       string      `json:"name,omitempty"`
	Scope      Scope       `json:"scope,omitempty"`
	Trees      []Tree      `json:"trees"`
	Publishers []Publisher `json:"publishers"`
	// Troubles are what needs attention, the gravest first.
	Troubles []Trouble `json:"troubles,omitempty"`
	History  History   `json:"history,omitzero"`
	// Partial is set if a limit kept the node from asking everyone.
	Partial bool `json:"partial,omitempty"`
	// Editable is set by a test network that can add and kill nodes.
	Editable bool `json:"editable,omitempty"`
}

// A Scope says how far a topology reaches.
type Scope string

// The scopes.
const (
	ScopeNode    Scope = "node"    // one node's neighbourhood
	ScopeShared  Scope = "shared"  // that, and the links shared with it as an observer
	ScopeTestnet Scope = "testnet" // all the nodes of a test network
)

// A Publisher feeds every root of a type.
type Publisher struct {
	Type string `json:"type"`
	Peer string `json:"peer"`
	Name string `json:"name"`
	// Published counts the events of its open feed, where that is known.
	Published *uint64 `json:"published,omitempty"`
	Local     bool    `json:"local,omitempty"`
	// Unreachable marks a publisher that is on record, but does not answer.
	Unreachable bool `json:"unreachable,omitempty"`
}

// GrantTree stands in place of an attribute for the one further tree that each type has. It seats the subscribers whose
// grants are not whole credentials of a single attribute.
const GrantTree = credentials.GrantTreeName

// A Tree holds the seats of one type and dimension.
type Tree struct {
	Type string `json:"type"`
	// Attribute is the dimension's, or GrantTree.
	Attribute string `json:"attribute"`
	Seats     []Seat `json:"seats"`
}

// A Seat is one subscriber's place in a tree.
type Seat struct {
	ID   string `json:"id"`
	Peer string `json:"peer"`
	Name string `json:"name,omitempty"`
	// Credential is empty where the process may not know it.
	Credential string `json:"credential,omitempty"`
	// Parent is a seat's ID, or nil for a root and for a detached seat.
	Parent *string `json:"parent"`
	// Detached marks a seat that is no root, but is searching for a parent or has
	// one that the process does not know.
	Detached bool `json:"detached,omitempty"`
	Relay    bool `json:"relay,omitempty"`
	// Received counts the events that have come to the seat, where that is known.
	Received *uint64 `json:"received,omitempty"`
	// Local marks the process's own seats.
	Local bool `json:"local,omitempty"`
	// Unreachable marks a seat that is on record, but whose member does not answer.
	Unreachable bool `json:"unreachable,omitempty"`
	// ChildrenUnknown marks a seat that only others have spoken of. It may have more children than are listed.
	ChildrenUnknown bool `json:"children_unknown,omitempty"`
}

// AddSeat puts a seat in its tree. The trees stay in order.
func (t *Topology) AddSeat(typ, attribute string, seat Seat) {
	tree := Tree{Type: typ, Attribute: attribute}
	i, found := slices.BinarySearchFunc(t.Trees, tree, compareTrees)
	if !found {
		t.Trees = slices.Insert(t.Trees, i, tree)
	}
	t.Trees[i].Seats = append(t.Trees[i].Seats, seat)
}

// AddPublisher lists a publisher, unless it is listed. They stay in order.
func (t *Topology) AddPublisher(p Publisher) {
	i, found := slices.BinarySearchFunc(t.Publishers, p, func(a, b Publisher) int {
		return cmp.Or(cmp.Compare(a.Type, b.Type), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Peer, b.Peer))
	})
	if !found {
		t.Publishers = slices.Insert(t.Publishers, i, p)
	}
}

// Merge joins what several nodes say about their own seats and feeds, their troubles and their histories.
func Merge(views ...Topology) Topology {
	var merged Topology
	for _, view := range views {
		for _, tree := range view.Trees {
			for _, seat := range tree.Seats {
				if seat.Local {
					merged.AddSeat(tree.Type, tree.Attribute, seat)
				}
			}
		}
		for _, p := range view.Publishers {
			if p.Local {
				merged.AddPublisher(p)
			}
		}
		for _, trouble := range view.Troubles {
			merged.addTrouble(view.Name, trouble)
		}
		merged.History.merge(view.History)
	}
	return merged
}

// addTrouble lists a trouble once, however many members have it.
func (t *Topology) addTrouble(member string, trouble Trouble) {
	i := slices.IndexFunc(t.Troubles, func(listed Trouble) bool { return listed.What == trouble.What })
	if i < 0 {
		i, t.Troubles = len(t.Troubles), append(t.Troubles, Trouble{What: trouble.What, Cure: trouble.Cure})
	}
	if member != "" && !slices.Contains(t.Troubles[i].Members, member) {
		t.Troubles[i].Members = append(t.Troubles[i].Members, member)
	}
}

func compareTrees(a, b Tree) int {
	return cmp.Or(cmp.Compare(a.Type, b.Type), cmp.Compare(a.Attribute, b.Attribute))
}

// walk visits each seat once, parents first. A seat whose parent is not listed
// has depth 1, like a root. Views taken at different moments can form a cycle,
// which is cut where it is first met.
func (t Tree) walk(visit func(seat Seat, depth int)) {
	children := map[string][]Seat{}
	pending := map[string]bool{}
	for _, seat := range t.Seats {
		pending[seat.ID] = true
		if seat.Parent != nil {
			children[*seat.Parent] = append(children[*seat.Parent], seat)
		}
	}
	var tops []Seat
	for _, seat := range t.Seats {
		if seat.Parent == nil || !pending[*seat.Parent] {
			tops = append(tops, seat)
		}
	}
	var descend func(seats []Seat, depth int)
	descend = func(seats []Seat, depth int) {
		for _, seat := range seats {
			if pending[seat.ID] {
				delete(pending, seat.ID)
				visit(seat, depth)
				descend(children[seat.ID], depth+1)
			}
		}
	}
	descend(tops, 1)
	descend(t.Seats, 1)
}

// MaxDepth returns the number of seats on the longest path from a root.
func (t Topology) MaxDepth() int {
	deepest := 0
	for _, tree := range t.Trees {
		tree.walk(func(_ Seat, depth int) { deepest = max(deepest, depth) })
	}
	return deepest
}
