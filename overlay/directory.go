package overlay

import (
	"iter"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// MaxRootSlots is how many roots an ordinary member may announce at one time.
const MaxRootSlots = 1024

// A Tree is named by an event type and one of its dimensions.
type Tree struct {
	Type      string
	Dimension int
}

// A Root is a seat that has no parent, as its peer announced it in the directory.
type Root struct {
	Peer peer.ID
	// Slot tells the roots of one peer apart. A peer reuses the slots that it has withdrawn.
	Slot uint32
	// Request is the seat's connection request, with the peer's latest contact.
	// It is nil if the announcement withdraws the root.
	Request *wire.Request
	// Children is how many children the seat had when it was announced.
	Children int
	// Relay is set if the key server has certified the peer as a relay.
	Relay bool
}

// Tree returns the root's tree, or the zero Tree for a withdrawal.
func (r *Root) Tree() Tree {
	return Tree{Type: r.Request.GetType(), Dimension: int(r.Request.GetDimension())}
}

// A Directory lists the live roots and publishers that this peer knows of. It must
// always list them in the same order, or the overlay's actions are not repeatable.
type Directory interface {
	Roots(Tree) iter.Seq[*Root]
	RootsOfType(typ string) iter.Seq[*Root]
	// Publishers yields each live publisher with its contact.
	Publishers(typ string, now time.Time) iter.Seq2[peer.ID, []byte]
}
