// Package member composes the overlay, the router and a view of the directory
// into all that one member decides. Like them it does no I/O, reads no clock and
// is not safe for concurrent use, so a simulation can drive what a node drives.
package member

import (
	"crypto/sha256"
	"encoding/binary"
	"maps"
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

// Config is fixed for the life of a Member.
type Config struct {
	Self libp2p.ID
	// ContactOf returns the signed addresses of this peer or a neighbour.
	ContactOf func(libp2p.ID) []byte
	Degree    int
	Mode      dissemination.Mode
	Recovery  dissemination.Recovery
	// Relay and Apart are as in overlay.Config.
	Relay, Apart bool
	// View is kept up to date by the caller, who calls Record after each Put.
	View  *View
	Seed  [32]byte
	Drops *drops.Counter
	// JoinKeys replaces join.NewKeys in large simulations. Nodes leave it nil.
	JoinKeys func(seat *wire.SeatKey, levels int) (overlay.JoinKeys, error)
}

// A Member is one member's seats, logs and subscriptions. After any calls on it,
// its Overlay or its Router, Drain says what to do.
type Member struct {
	Overlay *overlay.Overlay
	Router  *dissemination.Router

	self     libp2p.ID
	now      time.Time
	drops    *drops.Counter
	joinKeys func(*wire.SeatKey, int) (overlay.JoinKeys, error)

	seats         []*seat
	subscriptions map[SubscriptionID]*subscription
	taps          map[dissemination.Consumer]*tap
	lastTap       dissemination.Consumer

	// loopback holds the messages that this peer sent to itself.
	loopback []feed.Message
	out      Output
}

// Output is what a peer needs done. Take Silent and Shun before Sends.
type Output struct {
	// Silent lists peers whose connections should be dropped, and Shun those that
	// should also be refused for a while.
	Silent, Shun []libp2p.ID
	Sends        []Send
	Announces    []overlay.Announce
	Derives      []dissemination.Derive
	Stores       []dissemination.Store
	Fetches      []dissemination.Fetch
	Keys         []KeyNeed
	Notices      []Notice
}

// A Send is a message for another peer. If it cannot go, call PeerDown.
type Send struct {
	To      libp2p.ID
	Contact []byte
	Message feed.Message
}

// New returns a peer that neither subscribes nor publishes.
func New(config Config, now time.Time) *Member {
	if config.JoinKeys == nil {
		config.JoinKeys = func(seat *wire.SeatKey, levels int) (overlay.JoinKeys, error) { return join.NewKeys(seat, levels) }
	}
	p := &Member{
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
		self:          config.Self,
		drops:         config.Drops,
		joinKeys:      config.JoinKeys,
		subscriptions: map[SubscriptionID]*subscription{},
		taps:          map[dissemination.Consumer]*tap{},
	}
	// Partners see the router's draws, which must not give the overlay's seed away.
	seed := sha256.Sum256(config.Seed[:])
	p.Router = dissemination.NewRouter(dissemination.Config{
		Self:          config.Self,
		Mode:          config.Mode,
		Recovery:      config.Recovery,
		Neighbourhood: p.Overlay,
		Seed:          binary.BigEndian.Uint64(seed[:]),
		Drops:         config.Drops,
	}, now)
	return p
}

// SetTime tells the time at which the next calls happen.
func (p *Member) SetTime(now time.Time) {
	p.now = now
	p.Overlay.SetTime(now)
	p.Router.SetTime(now)
}

// Tick must be called every overlay.TickInterval.
func (p *Member) Tick(epoch credentials.Epoch) {
	p.Overlay.SetEpoch(epoch)
	p.Overlay.Tick()
	p.Router.Tick()
}

// Receive handles a verified message from another member.
func (p *Member) Receive(from *cert.Member, m feed.Message) {
	if !permitted(from, m.Frame) {
		p.drops.Add(drops.NotPermitted)
		return
	}
	p.route(from.Peer, m)
}

// PeerDown says that the connection with a peer has failed.
func (p *Member) PeerDown(id libp2p.ID) {
	p.Overlay.PeerDown(id)
	p.Router.PeerDown(id)
}

// permitted checks what no key guards: the ways to all the sealed events of a
// type, and a claim to have stored them.
func permitted(from *cert.Member, frame *wire.Frame) bool {
	switch body := frame.GetBody().(type) {
	case *wire.Frame_Solicit:
		return slices.Contains(from.SeatTypes, body.Solicit.GetType())
	case *wire.Frame_Pull:
		return slices.Contains(from.SeatTypes, body.Pull.GetType())
	case *wire.Frame_Offer:
		return !body.Offer.GetPublisher() || slices.Contains(from.PublishTypes, body.Offer.GetType())
	case *wire.Frame_Ack:
		return from.Relay || !slices.ContainsFunc(body.Ack.GetCursors(), func(c *wire.Cursor) bool { return c.GetStored() != nil })
	}
	return true
}

func (p *Member) route(from libp2p.ID, m feed.Message) {
	if !p.Overlay.Receive(from, m.Frame) {
		p.Router.Receive(from, m)
	}
}

// Heed acts on a bulletin that is newer than any before it.
func (p *Member) Heed(b *cert.Bulletin) {
	p.Router.Void(b.Rotations, b.Revoked)
	for _, id := range slices.Sorted(maps.Keys(b.Revoked)) {
		if id != p.self {
			p.PeerDown(id)
		}
	}
}

// Record acts on a directory record that is new to the view.
func (p *Member) Record(record *directory.Record) {
	switch {
	case record.Feed != nil:
		f := record.Feed
		p.Router.NoteFeed(f.Feed, dissemination.FeedState{Last: f.Last, Closed: f.Closed, Heard: f.Heard, Expires: record.Expires, Contact: f.Contact})
		if f.Live(p.now) {
			p.Overlay.PublisherAnnounced(f.Type, f.Publisher, f.Contact)
		}
	case record.Root != nil && record.Root.Request != nil:
		p.Overlay.RootAnnounced(record.Root)
	}
}

// Drain lets the overlay and the router answer each other until both are quiet.
func (p *Member) Drain() Output {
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

func (p *Member) send(to libp2p.ID, contact []byte, m feed.Message) {
	if to == p.self {
		p.loopback = append(p.loopback, m)
		return
	}
	p.out.Sends = append(p.out.Sends, Send{To: to, Contact: contact, Message: m})
}

func (p *Member) fromOverlay(action overlay.Action) {
	switch a := action.(type) {
	case overlay.Send:
		p.send(a.To, a.Contact, feed.Message{Frame: a.Frame})
	case overlay.Announce:
		p.out.Announces = append(p.out.Announces, a)
	case overlay.Silent:
		p.out.Silent = append(p.out.Silent, a.Peer)
		p.Router.PeerDown(a.Peer)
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

func (p *Member) fromRouter(action dissemination.Action) {
	switch a := action.(type) {
	case dissemination.Send:
		p.send(a.To, a.Contact, a.Message)
	case dissemination.Derive:
		p.out.Derives = append(p.out.Derives, a)
	case dissemination.Store:
		p.out.Stores = append(p.out.Stores, a)
	case dissemination.Fetch:
		p.out.Fetches = append(p.out.Fetches, a)
	case dissemination.Deliver:
		p.deliver(a)
	case dissemination.Gap:
		p.notify(a.Consumer, Notice{Feed: a.Feed, Gap: &a})
	case dissemination.Reached:
		p.notify(a.Consumer, Notice{Checkpoint: &a.Checkpoint})
	case dissemination.MissingKeys:
		p.needKeys(a)
	case dissemination.Shun:
		p.out.Shun = append(p.out.Shun, a.Peer)
		p.PeerDown(a.Peer)
	case dissemination.ConsumerReady:
		if t := p.taps[a.Consumer]; t != nil {
			t.ready = true
		}
	case dissemination.UplinkReady:
		p.Overlay.Fed(a.End)
	case dissemination.UplinkDrained:
		p.Overlay.Drop(a.End)
	case dissemination.Broken:
		p.Overlay.Drop(a.End)
	}
}

// A SeatInfo describes one of the peer's seats.
type SeatInfo struct {
	ID         link.Seat
	Space      *credentials.Space
	Credential credentials.Credential
	// Leaving is set once no subscription needs the seat.
	Leaving bool
	overlay.Place
	dissemination.Traffic
}

// Seats describes the peer's seats, those that are leaving too.
func (p *Member) Seats() []SeatInfo {
	infos := make([]SeatInfo, len(p.seats))
	for i, s := range p.seats {
		infos[i] = SeatInfo{ID: s.id, Space: s.space, Credential: s.credential, Leaving: len(s.taps) == 0, Place: p.Overlay.Place(s.id), Traffic: p.Router.Traffic(s.id)}
	}
	return infos
}
