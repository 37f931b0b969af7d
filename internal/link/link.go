// Package link names the seats and links that the overlay makes and that
// dissemination uses.
package link

import (
	"fmt"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// A Seat identifies one place in one tree. It is random, and never zero.
type Seat uint64

func (s Seat) String() string { return fmt.Sprintf("%016x", uint64(s)) }

// An End is this peer's end of a link. A link within one peer has both.
type End struct {
	// Peer is at the other end.
	Peer peer.ID
	ID   uint64
	// Up is set if the other end is the parent.
	Up bool
}

// Of returns the end at which a frame arrives.
func Of(from peer.ID, frame *wire.Frame) End {
	return End{Peer: from, ID: frame.GetLink(), Up: !frame.GetUpward()}
}

// Address marks a frame as sent from this end, and returns it.
func (e End) Address(frame *wire.Frame) *wire.Frame {
	frame.Link, frame.Upward = e.ID, e.Up
	return frame
}

// A RecoveryPeer is a seat or a keeper that gets all the events of one of this
// peer's seats, and may be asked for what that seat missed.
type RecoveryPeer struct {
	Peer    peer.ID
	Contact []byte
	// Link is set for a parent, Seat for any other seat, and neither for a
	// publisher or relay as the keeper of a log.
	Link uint64
	Seat Seat
	// Above is how many levels nearer to the publishers it is.
	Above int
}
