package overlay

import (
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/internal/link"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// An Action is something that the caller must do or pass on.
type Action interface{ action() }

// Send is a frame for a peer, which may be this one. If it cannot be
// delivered, call PeerDown.
type Send struct {
	To peer.ID
	// Contact is the peer's signed addresses, if it may have to be dialled.
	Contact []byte
	Frame   *wire.Frame
}

// Announce is a root record to put in the directory. Records of one slot must
// go in order. Unless it is a withdrawal, call Announced with the outcome.
type Announce struct {
	Record *wire.RootRecord
	// Tentative asks the directory to refuse if the tree has a root that this
	// peer has not seen.
	Tentative bool
}

// Linked is a new link of a seat or, if Seat is zero, from this peer as a
// publisher of Type to a root.
type Linked struct {
	End  link.End
	Seat link.Seat
	Type string
	// Publisher is set on an upward link whose other end is not a seat.
	Publisher bool
}

// Unlinked ends a link that was Linked.
type Unlinked struct{ End link.End }

// Retire says that an upward link has been replaced by a newer one. The caller calls Drop once
// the new link has delivered everything that the old one still had.
type Retire struct{ End link.End }

// Ready says whether a seat has a complete path to the publishers.
type Ready struct {
	Seat  link.Seat
	Ready bool
}

// Left says that a seat is gone, after Leave.
type Left struct{ Seat link.Seat }

// Silent names a peer that has stopped answering. The overlay has already ended its links, and
// the caller should end the connection, which may be dead.
type Silent struct{ Peer peer.ID }

func (Send) action()     {}
func (Announce) action() {}
func (Linked) action()   {}
func (Unlinked) action() {}
func (Retire) action()   {}
func (Ready) action()    {}
func (Left) action()     {}
func (Silent) action()   {}
