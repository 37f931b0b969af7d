// Package recovery gets by gossip what a seat's links did not bring, and answers other peers that do the same.
//
// A Seat finds what is missing: holes in its feeds (holes.go), pieces of large events (pieces.go), and events that a
// parent left out (digest.go). For each it makes an Attempt, which asks in rounds until it succeeds or gives up
// (attempt.go). The Puller chooses whom to ask (choose.go), and matches answers to pulls (puller.go). The Responder
// answers from memory or from disk (responder.go), and pushes to peers that have asked for that (follow.go).
//
// Feeds that a reader has not heard of are found by asking keepers to list them: one publisher's in a Search
// (search.go), and each publisher's newest in a Survey (survey.go).
package recovery

import (
	"math/rand/v2"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/catalog"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/eventlog"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/selection"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/timing"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/link"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// Settings say how a peer gossips.
type Settings struct {
	Self peer.ID
	// Relay is set if this peer keeps everybody's events.
	Relay bool
	Seed  uint64
	// Disabled gives up every loss at once.
	Disabled bool
	// Follow is what other peers are asked to push, if anything.
	Follow wire.Follow
	// FanIn is how many peers are asked in a round. FanOut is how many are followed, and pushed to.
	FanIn, FanOut int
	// HideInterest is set in flood routing, where a seat tells only publishers what it wants.
	HideInterest bool
	// Weigh and SizeRequest replace weighByLink and addSpares, unless they are nil.
	Weigh       func(above int, chance func() float64) float64
	SizeRequest func(shortage *wire.Shortage, loss float64)
}

// A Neighbourhood knows the seats around a seat, beyond its links. See dissemination.Neighbourhood.
type Neighbourhood interface {
	RecoveryPeers(link.Seat) []link.RecoveryPeer
	Fallbacks(link.Seat) []link.RecoveryPeer
	Request(link.Seat) *wire.Request
}

// Output takes what recovery needs done.
type Output interface {
	// Send sends a message. contact is the peer's signed addresses, if it may have to be dialled.
	Send(to peer.ID, contact []byte, m feed.Message)
	// FetchBatches and FetchBody read from disk. Each call must be answered, later, with Responder.Fetched.
	FetchBatches(id uint64, f *feed.Feed, after uint64, since time.Time)
	FetchBody(id uint64, f *feed.Feed, seq uint64)
	// List reads a page from disk. It must be answered with Responder.Listed.
	List(id uint64, query feed.Query)
}

// Dependencies are the other parts of a router that recovery uses.
type Dependencies struct {
	Clock         *timing.Clock
	Catalog       *catalog.Catalog
	Memory        *eventlog.Memory
	Deriver       *selection.Deriver
	Neighbourhood Neighbourhood
	Output        Output
	Drops         *drops.Counter
}

// New returns the two sides of one peer's gossip, and the table of peers that they share.
func New(s Settings, d Dependencies) (*Puller, *Responder, *Peers) {
	if s.Weigh == nil {
		s.Weigh = weighByLink
	}
	if s.SizeRequest == nil {
		s.SizeRequest = addSpares
	}
	random := rand.New(rand.NewPCG(s.Seed, 0))
	peers := &Peers{clock: d.Clock, byID: map[peer.ID]*peerState{}}
	puller := &Puller{
		settings: s, clock: d.Clock, random: random, peers: peers,
		catalog: d.Catalog, neighbourhood: d.Neighbourhood, out: d.Output, drops: d.Drops,
		lists: map[uint64]*listRequest{},
	}
	responder := &Responder{
		self: s.Self, relay: s.Relay, fanOut: s.FanOut, clock: d.Clock, random: random, peers: peers,
		memory: d.Memory, deriver: d.Deriver, out: d.Output, drops: d.Drops,
		fetching: map[uint64]*Request{}, listing: map[uint64]listAsker{},
	}
	return puller, responder, peers
}
