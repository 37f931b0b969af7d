// Package peer composes the overlay, the router and a view of the directory
// into all that one member decides. Like them it does no I/O, reads no clock and
// is not safe for concurrent use, so a simulation can drive what a node drives.
package peer

import (
	"slices"
	"time"

	libp2p "github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/credentials/join"
	"github.com/hedgerow-p2p/hedgerow/dissemination"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/directory"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/link"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/overlay"
)

// Config is fixed for the life of a Peer.
type Config struct {
	Self libp2p.ID
	// ContactOf returns the signed addresses of this peer or a neighbour.
	ContactOf func(libp2p.ID) []byte
	Degree    int
	Mode      dissemination.Mode
	// Relay and Apart are as in overlay.Config.
	Relay, Apart bool
	// View is kept up to date by the caller, who calls Record after each Put.
	View  *View
	Seed  [32]byte
	Drops *drops.Counter
	// JoinKeys replaces join.NewKeys in large simulations. Nodes leave it nil.
	JoinKeys func(seat *wire.SeatKey, levels int) (overlay.JoinKeys, error)
}

// A Peer is one member's seats, logs and subscriptions. After any calls on it,
// its Overlay or its Router, Drain says what to do.
type Peer struct {
	Overlay *overlay.Overlay
	Router  *dissemination.Router

	self     libp2p.ID
	drops    *drops.Counter
	joinKeys func(*wire.SeatKey, int) (overlay.JoinKeys, error)

	seats         []*seat
	subscriptions map[SubscriptionID]*subscription
	taps          map[dissemination.Tap]*tap
	lastTap       dissemination.Tap

	// loopback holds the messages that this peer sent to itself.
	loopback []feed.Message
	out      Output
}

// Output is what a peer needs done. Take Silent before Sends.
type Output struct {
	// Silent lists peers whose connections should be dropped.
	Silent    []libp2p.ID
	Sends     []Send
	Announces []overlay.Announce
	Derives   []dissemination.Derive
	Notices   []Notice
}

// A Send is a message for another peer. If it cannot go, call Overlay.PeerDown.
type Send struct {
	To      libp2p.ID
	Contact []byte
	Message feed.Message
}

// A Notice is events or a gap for one subscription.
type Notice struct {
	Subscription SubscriptionID
	Feed         *feed.Feed
	// Batches came by the seat for Via. Pass Tap to Router.Consumed after them.
	Batches []*feed.Batch
	Via     credentials.Credential
	Tap     dissemination.Tap
	// Without Batches, the numbers from First to Last are a gap.
	First, Last uint64
}

// New returns a peer that neither subscribes nor publishes.
func New(config Config, now time.Time) *Peer {
	if config.JoinKeys == nil {
		config.JoinKeys = func(seat *wire.SeatKey, levels int) (overlay.JoinKeys, error) { return join.NewKeys(seat, levels) }
	}
	return &Peer{
		Overlay: overlay.New(overlay.Config{
			Self:      config.Self,
			ContactOf: config.ContactOf,
			Degree:    config.Degree,
			Flood:     config.Mode == dissemination.Flood,
			Relay:     config.Relay,
			Apart:     config.Apart,
			Directory: config.View,
			Seed:      config.Seed,
			Drops:     config.Drops,
		}, now),
		Router:        dissemination.NewRouter(config.Mode, config.Drops, now),
		self:          config.Self,
		drops:         config.Drops,
		joinKeys:      config.JoinKeys,
		subscriptions: map[SubscriptionID]*subscription{},
		taps:          map[dissemination.Tap]*tap{},
	}
}

// SetTime tells the time at which the next calls happen.
func (p *Peer) SetTime(now time.Time) {
	p.Overlay.SetTime(now)
	p.Router.SetTime(now)
}

// Tick must be called every overlay.TickInterval.
func (p *Peer) Tick(epoch credentials.Epoch) {
	p.Overlay.SetEpoch(epoch)
	p.Overlay.Tick()
	p.Router.Tick()
}

// Receive handles a verified message from another member.
func (p *Peer) Receive(from *cert.Member, m feed.Message) {
	if !permitted(from, m.Frame) {
		p.drops.Add(drops.NotPermitted)
		return
	}
	p.route(from.Peer, m)
}

// permitted checks the two ways to a link that no key guards. One would hand a
// member all the sealed events of a type.
func permitted(from *cert.Member, frame *wire.Frame) bool {
	if solicit := frame.GetSolicit(); solicit != nil {
		return slices.Contains(from.SeatTypes, solicit.GetType())
	}
	offer := frame.GetOffer()
	return !offer.GetPublisher() || slices.Contains(from.PublishTypes, offer.GetType())
}

func (p *Peer) route(from libp2p.ID, m feed.Message) {
	if !p.Overlay.Receive(from, m.Frame) {
		p.Router.Receive(from, m)
	}
}

// Record acts on a directory record that is new to the view.
func (p *Peer) Record(record *directory.Record) {
	switch {
	case record.Feed != nil:
		p.Router.NoteFeed(record.Feed.Feed, record.Feed.Last)
	case record.Root.Request != nil:
		p.Overlay.RootAnnounced(record.Root)
	}
}

// Drain lets the overlay and the router answer each other until both are quiet.
func (p *Peer) Drain() Output {
	for {
		// The router must know of a link before a frame on it comes back round.
		overlayActions := p.Overlay.Drain()
		for _, action := range overlayActions {
			p.fromOverlay(action)
		}
		routerActions := p.Router.Drain()
		for _, action := range routerActions {
			p.fromRouter(action)
		}
		if len(overlayActions)+len(routerActions) > 0 {
			continue
		}
		if len(p.loopback) == 0 {
			out := p.out
			p.out = Output{}
			return out
		}
		next := p.loopback[0]
		p.loopback = slices.Delete(p.loopback, 0, 1)
		p.route(p.self, next)
	}
}

func (p *Peer) send(to libp2p.ID, contact []byte, m feed.Message) {
	if to == p.self {
		p.loopback = append(p.loopback, m)
		return
	}
	p.out.Sends = append(p.out.Sends, Send{To: to, Contact: contact, Message: m})
}

func (p *Peer) fromOverlay(action overlay.Action) {
	switch a := action.(type) {
	case overlay.Send:
		p.send(a.To, a.Contact, feed.Message{Frame: a.Frame})
	case overlay.Announce:
		p.out.Announces = append(p.out.Announces, a)
	case overlay.Silent:
		p.out.Silent = append(p.out.Silent, a.Peer)
	case overlay.Linked:
		p.Router.AddLink(a.End, a.Seat, a.Type, a.Publisher)
	case overlay.Unlinked:
		p.Router.RemoveLink(a.End)
	case overlay.Retire:
		p.Router.Retire(a.End)
	case overlay.Ready:
		p.Router.SetReady(a.Seat, a.Ready)
	case overlay.Left:
		p.removeSeat(a.Seat)
	}
}

func (p *Peer) fromRouter(action dissemination.Action) {
	switch a := action.(type) {
	case dissemination.Send:
		p.send(a.To, nil, a.Message)
	case dissemination.Derive:
		p.out.Derives = append(p.out.Derives, a)
	case dissemination.Deliver:
		p.notify(a.Tap, Notice{Feed: a.Feed, Batches: a.Batches})
	case dissemination.Gap:
		p.notify(a.Tap, Notice{Feed: a.Feed, First: a.First, Last: a.Last})
	case dissemination.TapReady:
		if t := p.taps[a.Tap]; t != nil {
			t.ready = true
		}
	case dissemination.Fed:
		p.Overlay.Fed(a.End)
	case dissemination.Spent:
		p.Overlay.Drop(a.End)
	case dissemination.Broken:
		p.Overlay.Drop(a.End)
	}
}

func (p *Peer) notify(id dissemination.Tap, notice Notice) {
	if t := p.taps[id]; t != nil {
		notice.Subscription, notice.Tap, notice.Via = t.subscription.id, id, t.seat.credential
		p.out.Notices = append(p.out.Notices, notice)
	}
}

// A SeatInfo describes one of the peer's seats.
type SeatInfo struct {
	ID         link.Seat
	Space      *credentials.Space
	Credential credentials.Credential
	overlay.Place
	dissemination.Traffic
}

// Seats describes the peer's seats, those that are leaving too.
func (p *Peer) Seats() []SeatInfo {
	infos := make([]SeatInfo, len(p.seats))
	for i, s := range p.seats {
		infos[i] = SeatInfo{ID: s.id, Space: s.space, Credential: s.credential, Place: p.Overlay.Place(s.id), Traffic: p.Router.Traffic(s.id)}
	}
	return infos
}
