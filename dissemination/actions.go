package dissemination

import (
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/link"
)

// An Action is something that the caller must do or pass on.
type Action interface{ action() }

// Send is a message for a neighbour, which may be this peer.
type Send struct {
	To      peer.ID
	Message feed.Message
}

// Derive asks for a feed's tag secret for each token. Answer with Derived.
type Derive struct {
	ID     uint64
	Feed   *feed.Feed
	Tokens []string
}

// Deliver hands events to a tap. Call Consumed once it has dealt with them.
type Deliver struct {
	Tap     Tap
	Feed    *feed.Feed
	Batches []*feed.Batch
}

// Gap tells a tap that it will never see the numbers from First to Last. Not
// all of them need have been events that it wanted.
type Gap struct {
	Tap         Tap
	Feed        *feed.Feed
	First, Last uint64
}

// TapReady says that each later event will reach a tap, or be in a Gap.
type TapReady struct{ Tap Tap }

// Fed says that an upward link has a complete path to the publishers.
type Fed struct{ End link.End }

// Spent says that a retiring link has nothing left to give.
type Spent struct{ End link.End }

// Broken names a link whose other end broke the protocol. End the link.
type Broken struct{ End link.End }

func (Send) action()     {}
func (Derive) action()   {}
func (Deliver) action()  {}
func (Gap) action()      {}
func (TapReady) action() {}
func (Fed) action()      {}
func (Spent) action()    {}
func (Broken) action()   {}
