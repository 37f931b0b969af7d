package dissemination

import (
	"cmp"
	"fmt"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/recovery"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/link"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// Config is fixed for the life of a Router.
type Config struct {
	Self peer.ID
	// Relay is set if this peer keeps everybody's events.
	Relay bool
	Mode  Mode
	Recovery
	Neighbourhood Neighbourhood
	Seed          uint64
	Drops         *drops.Counter
}

func (c Config) gossipSettings() recovery.Settings {
	gossip := c.withDefaults()
	settings := recovery.Settings{
		Self: c.Self, Relay: c.Relay, Seed: c.Seed, Disabled: gossip.Form == Off, HideInterest: c.Mode == Flood,
		FanIn: gossip.FanIn, FanOut: gossip.FanOut, Weigh: gossip.Weigh, SizeRequest: gossip.SizeRequest,
	}
	switch gossip.Form {
	case Push:
		settings.Follow = wire.Follow_FOLLOW_EVENTS
	case PushPull:
		settings.Follow = wire.Follow_FOLLOW_WATERMARKS
	}
	return settings
}

// A Neighbourhood knows the seats around a seat, beyond its links.
type Neighbourhood interface {
	// RecoveryPeers returns seats nearby that contain the seat.
	RecoveryPeers(link.Seat) []link.RecoveryPeer
	// Fallbacks returns the peers to ask when those have failed: its root and its equal children.
	Fallbacks(link.Seat) []link.RecoveryPeer
	// Request returns a connection request of the seat, which shows another seat that it contains this one.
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

// A Form is how a seat gets from other seats what its parent did not bring.
type Form string

// The forms of gossip.
const (
	// Pull asks for what is missing.
	Pull Form = "pull"
	// Push also has other seats send each event unasked.
	Push Form = "push"
	// PushPull also has other seats say how far they have come.
	PushPull Form = "push-pull"
	// Off reports each loss as a gap at once.
	Off Form = "off"
)

const maxFan = 8

// Recovery sets up gossip. Its zero value is the default.
type Recovery struct {
	Form Form
	// FanIn is how many peers are asked in a round. The default is 1.
	FanIn int
	// FanOut is how many are followed, and pushed to. The default is 2.
	FanOut int
	// Weigh and SizeRequest let a simulation compare other policies with the router's own. Nodes leave them nil.
	//
	// Weigh returns a peer's weight in the draw of whom to ask. above is how many levels nearer to the publishers that
	// peer is, and chance estimates how likely its link is to deliver the next frame.
	Weigh func(above int, chance func() float64) float64
	// SizeRequest turns what a large event is short of into what to ask for, over a link that loses a share of its
	// frames.
	SizeRequest func(shortage *wire.Shortage, loss float64)
}

func (c Recovery) withDefaults() Recovery {
	c.Form, c.FanIn, c.FanOut = cmp.Or(c.Form, Pull), cmp.Or(c.FanIn, 1), cmp.Or(c.FanOut, 2)
	return c
}

// Check returns an error that names a setting out of range.
func (c Recovery) Check() error {
	c = c.withDefaults()
	switch {
	case c.Form != Pull && c.Form != Push && c.Form != PushPull && c.Form != Off:
		return fmt.Errorf("unknown form of gossip %q; choose pull, push, push-pull or off", c.Form)
	case c.FanIn < 1 || c.FanIn > maxFan || c.FanOut < 1 || c.FanOut > maxFan:
		return fmt.Errorf("fan-in and fan-out are from 1 to %d; got %d and %d", maxFan, c.FanIn, c.FanOut)
	}
	return nil
}
