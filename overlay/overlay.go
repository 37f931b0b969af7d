// Package overlay decides who is whose parent in each tree.
//
// An Overlay does no I/O and reads no clock. Frames, ticks and directory news
// go in, and Drain returns what must be done about them. It is not safe for
// concurrent use. With the same inputs and seed it gives the same actions.
package overlay

import (
	"math/rand/v2"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/time/rate"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/link"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	// maxChildren bounds a peer's children with finer credentials, over all its seats.
	maxChildren      = 128
	maxRelayChildren = 1024
	// maxHops bounds a request's journey, and maxPath the depth of a tree.
	maxHops = 64
	maxPath = 128
	// answerTimeout is the wait for any answer. It allows for a dial.
	answerTimeout = 6 * time.Second
)

// Config is fixed for the life of an Overlay.
type Config struct {
	Self peer.ID
	// ContactOf returns the signed addresses of this peer or a neighbour.
	ContactOf func(peer.ID) []byte
	// Degree is how many children with its own credential a seat takes.
	Degree int
	// Flood hides from parents which of their children have equal credentials.
	Flood bool
	// Relay takes more children, and stays above the other roots.
	Relay bool
	// Apart gives each of the peer's seats in a tree another peer as its parent.
	Apart     bool
	Directory Directory
	// Seed must be secret outside simulations: requests draw their secrets from it.
	Seed  [32]byte
	Drops *drops.Counter
}

// An Overlay is one peer's seats, and its links to roots as a publisher.
type Overlay struct {
	Config
	// Rejoins counts the times that a seat has lost or left its parent.
	Rejoins uint64

	entropy *rand.ChaCha8
	random  *rand.Rand
	now     time.Time
	epoch   credentials.Epoch
	// private is set while this peer cannot be dialled.
	private bool

	seats        []*seat
	seatByID     map[link.Seat]*seat
	publications []*publication
	uplinks      map[link.End]*uplink
	children     map[link.End]*child
	rootLinks    map[link.End]*rootLink
	rootSlots    map[uint32]bool

	// neighbours has an entry for each peer at the end of an attached link.
	neighbours map[peer.ID]*neighbour
	limiters   map[peer.ID]*rate.Limiter
	nextBeat   time.Time
	lastTick   time.Time

	unopenedRefusals *rate.Limiter

	actions []Action
}

// New returns an overlay with no seats.
func New(config Config, now time.Time) *Overlay {
	entropy := rand.NewChaCha8(config.Seed)
	return &Overlay{
		Config:     config,
		entropy:    entropy,
		random:     rand.New(entropy),
		now:        now,
		lastTick:   now,
		seatByID:   map[link.Seat]*seat{},
		uplinks:    map[link.End]*uplink{},
		children:   map[link.End]*child{},
		rootLinks:  map[link.End]*rootLink{},
		rootSlots:  map[uint32]bool{},
		neighbours: map[peer.ID]*neighbour{},
		limiters:   map[peer.ID]*rate.Limiter{},

		unopenedRefusals: rate.NewLimiter(unopenedRefusalsPerSecond, unopenedRefusalBurst),
	}
}

// SetTime tells the time at which the next calls happen.
func (o *Overlay) SetTime(now time.Time) { o.now = now }

// Drain returns the actions since the last call, in the order to take them.
func (o *Overlay) Drain() []Action {
	actions := o.actions
	o.actions = nil
	return actions
}

// Receive handles a frame from a member, and reports whether it was the
// overlay's. It must see all frames, since any one shows that its sender lives.
func (o *Overlay) Receive(from peer.ID, frame *wire.Frame) bool {
	if n := o.neighbours[from]; n != nil {
		n.silence = 0
	}
	end, target := link.Of(from, frame), o.seatByID[link.Seat(frame.GetSeat())]
	switch body := frame.GetBody().(type) {
	case *wire.Frame_Probe:
		o.onProbe(end, target, body.Probe)
	case *wire.Frame_Refusal:
		o.onRefusal(from, target, body.Refusal)
	case *wire.Frame_Swap:
		o.onSwap(from, target, body.Swap)
	case *wire.Frame_Offer:
		o.onOffer(end, target, body.Offer)
	case *wire.Frame_Solicit:
		o.onSolicit(from, body.Solicit)
	case *wire.Frame_Attach:
		o.onAttach(end)
	case *wire.Frame_Detach:
		o.lose(end)
	case *wire.Frame_Heartbeat:
		o.onHeartbeat(end, body.Heartbeat)
	case *wire.Frame_Renewal:
		o.onRenewal(end, body.Renewal)
	default:
		return false
	}
	return true
}

func (o *Overlay) emit(a Action) { o.actions = append(o.actions, a) }

func (o *Overlay) sendOn(end link.End, frame *wire.Frame) {
	o.emit(Send{To: end.Peer, Frame: end.Address(frame)})
}

// sendToAuthor sends a frame to the seat that made a request.
func (o *Overlay) sendToAuthor(request *wire.Request, frame *wire.Frame) {
	frame.Seat = request.GetSeat()
	o.emit(Send{To: peer.ID(request.GetPeer()), Contact: request.GetContact(), Frame: frame})
}

func (o *Overlay) newID() uint64 { return o.random.Uint64() | 1 }

func (o *Overlay) after(d time.Duration) time.Time { return o.now.Add(d) }

func (o *Overlay) due(t time.Time) bool { return !o.now.Before(t) }
