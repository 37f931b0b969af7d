package dissemination

import (
	"cmp"
	"fmt"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/link"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// Config is fixed for the life of a Router.
type Config struct {
	Self peer.ID
	Mode Mode
	Recovery
	Neighbourhood Neighbourhood
	Seed          uint64
	Drops         *drops.Counter
}

// A Neighbourhood knows the seats around a seat, beyond its links.
type Neighbourhood interface {
	// Partners returns seats nearby that contain the seat.
	Partners(link.Seat) []link.Partner
	// Resorts returns those that many depend on: its root, then relays.
	Resorts(link.Seat) []link.Partner
	// Request returns a connection request of the seat, to show to a partner.
	Request(link.Seat) *wire.Request
	// Admits reports whether the seat contains that of a peer's request.
	Admits(link.Seat, peer.ID, *wire.Request) bool
}

// A Mode is what a seat tells its parent about the events that it wants.
type Mode string

// The routing modes.
const (
	// Multicredential tells the seat's token, and gets what is in its credential.
	Multicredential Mode = "multicredential"
	// Flood tells nothing, and gets all that is in the parent's credential.
	Flood Mode = "flood"
	// Aggregate tells the clauses of the seat's whole subtree, and gets what
	// someone in it wants.
	Aggregate Mode = "aggregate"
)

// Check returns an error unless m is one of the modes.
func (m Mode) Check() error {
	if m != Multicredential && m != Flood && m != Aggregate {
		return fmt.Errorf("unknown routing mode %q; choose aggregate, multicredential or flood", m)
	}
	return nil
}

// A Form is how a seat gets from its partners what its parent did not bring.
type Form string

// The forms of gossip.
const (
	// Pull asks for what is missing.
	Pull Form = "pull"
	// Push also has partners send each event unasked.
	Push Form = "push"
	// PushPull also has partners say how far they have come.
	PushPull Form = "push-pull"
	// Off reports each loss as a gap at once. It is a baseline.
	Off Form = "off"
)

const maxFan = 8

// Recovery sets up gossip. Its zero value is the default.
type Recovery struct {
	Form Form
	// FanIn is how many partners are asked in a round. The default is 1.
	FanIn int
	// FanOut is how many are followed, and pushed to. The default is 2.
	FanOut int
	// Uniform draws partners without weights, and Uncoded asks only for signed
	// pieces. They are baselines.
	Uniform, Uncoded bool
}

func (c Recovery) withDefaults() Recovery {
	c.Form, c.FanIn, c.FanOut = cmp.Or(c.Form, Pull), cmp.Or(c.FanIn, 1), cmp.Or(c.FanOut, 2)
	return c
}

// Check returns an error that names a setting out of range.
func (c Recovery) Check() error {
	switch c = c.withDefaults(); {
	case c.Form != Pull && c.Form != Push && c.Form != PushPull && c.Form != Off:
		return fmt.Errorf("unknown form of gossip %q; choose pull, push, push-pull or off", c.Form)
	case c.FanIn < 1 || c.FanIn > maxFan || c.FanOut < 1 || c.FanOut > maxFan:
		return fmt.Errorf("fan-in and fan-out are from 1 to %d; got %d and %d", maxFan, c.FanIn, c.FanOut)
	}
	return nil
}
