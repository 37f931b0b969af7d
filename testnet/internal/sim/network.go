// Package sim runs thousands of members in virtual time, replayable from a seed.
//
// Each member is the internal/peer that nodes run, with real tokens and tags.
// These are stand-ins: libp2p, by a message queue; the directory, by one shared
// view that lags; the key server, by a cache; and in large runs the encryption
// of connection requests. No signature is checked and no event is opened.
package sim

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"time"

	libp2p "github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/dissemination"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/peer"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/overlay"
)

const (
	// dialTimeout is how long a message to a peer out of reach takes to fail.
	dialTimeout = 5 * time.Second
	// resendDelay is what a lost packet costs. The transport hides the loss itself.
	resendDelay = 200 * time.Millisecond
)

// start is when every simulation begins: early in an epoch.
var start = time.Date(2030, 1, 1, 0, 1, 0, 0, time.UTC)

// A network is the members, the links between them, and the clock.
type network struct {
	Options
	agenda
	cancelled func() bool
	random    *rand.Rand
	drops     drops.Counter

	keys      *keyring
	directory *sharedDirectory
	members   []*member
	byID      map[libp2p.ID]*member
	publisher *member
	ledger    *ledger

	// arrivals keeps each route in order when a packet is resent.
	arrivals map[route]time.Duration
	// broken has the connections that have lost a message and will be reset.
	broken map[route]bool
	// requests counts the connection requests sent, passed on or sent to swap.
	requests int
}

type member struct {
	*peer.Peer
	index     int
	statement *cert.Member
	want      want
	// subscribed is set from Subscribe to Unsubscribe.
	subscribed, dead bool
	// side is the part of a partition that it is in.
	side int
	// cursor is the directory's change that it last read.
	cursor int
}

type route struct{ from, to int }

// pass lets virtual time go by, unless the run has been cancelled.
func (n *network) pass(d time.Duration) {
	for until := n.clock + d; n.clock < until; {
		for _, h := range n.advance() {
			switch {
			case n.cancelled():
			case h.run != nil:
				h.run()
			case h.from != nil:
				n.arrive(h)
			case !h.to.dead:
				n.step(h.to, func() { h.to.Tick(n.keys.epoch) })
				n.schedule(overlay.TickInterval, h)
			}
		}
	}
}

func (n *network) newID() libp2p.ID { return libp2p.ID(fmt.Sprintf("%016x", n.random.Uint64())) }

func (n *network) addMember(id libp2p.ID, relay bool) *member {
	var seed [32]byte
	binary.BigEndian.PutUint64(seed[:], n.random.Uint64())
	var joinKeys func(*wire.SeatKey, int) (overlay.JoinKeys, error)
	if n.Subscribers > maxSealedRequests {
		joinKeys = newPlainKeys
	}
	m := &member{
		index:     len(n.members),
		statement: &cert.Member{Peer: id, Relay: relay, SeatTypes: []string{typeName}, PublishTypes: []string{typeName}},
		cursor:    n.directory.visible,
		Peer: peer.New(peer.Config{
			Self:      id,
			ContactOf: func(libp2p.ID) []byte { return nil },
			Degree:    n.Degree,
			Mode:      n.Mode,
			Relay:     relay,
			View:      &n.directory.view,
			Seed:      seed,
			Drops:     &n.drops,
			JoinKeys:  joinKeys,
		}, n.now()),
	}
	n.members, n.byID[id] = append(n.members, m), m
	n.schedule(time.Duration(n.random.Int64N(int64(overlay.TickInterval))), happening{to: m})
	return m
}

// step changes a member and carries out what it then asks for, as a node does.
func (n *network) step(m *member, change func()) {
	if m.dead {
		return
	}
	m.SetTime(n.now())
	change()
	out := m.Drain()
	for _, id := range out.Silent {
		n.reset(m, n.byID[id], n.latency(m, n.byID[id]))
	}
	for _, send := range out.Sends {
		n.send(m, n.byID[send.To], send.Message)
	}
	for _, announce := range out.Announces {
		n.later(n.Latency, func() { n.directory.put(m, announce) })
	}
	for _, derive := range out.Derives {
		n.later(time.Millisecond, func() { n.derive(m, derive) })
	}
	for _, notice := range out.Notices {
		n.ledger.note(m, notice)
		if notice.Events != nil {
			n.later(0, func() { n.step(m, func() { m.Router.Consumed(notice.Tap) }) })
		}
	}
}

func (n *network) derive(m *member, d dissemination.Derive) {
	n.step(m, func() { m.Router.Derived(d.ID, n.keys.tagSecrets(d)) })
}

// latency is fixed for each pair, from half the mean to one and a half times it.
func (n *network) latency(a, b *member) time.Duration {
	spread := uint64((a.index+1)*(b.index+1)) * 0x9e3779b97f4a7c15 >> 54
	return n.Latency/2 + n.Latency*time.Duration(spread)/1024
}

func (n *network) send(from, to *member, m feed.Message) {
	switch {
	case m.Frame.GetProbe() != nil || m.Frame.GetSwap() != nil:
		n.requests++
	case m.Frame.GetData() != nil:
		n.ledger.countCopies(from, m)
	}
	delay := n.latency(from, to)
	if n.Loss > 0 {
		for n.random.Float64() < n.Loss {
			delay += resendDelay
		}
		r := route{from.index, to.index}
		delay = max(delay, n.arrivals[r]-n.clock)
		n.arrivals[r] = n.clock + delay.Truncate(resolution)
	}
	n.schedule(delay, happening{from: from, to: to, message: m})
}

func connection(a, b *member) route { return route{min(a.index, b.index), max(a.index, b.index)} }

func (n *network) arrive(h happening) {
	switch {
	case n.broken[connection(h.from, h.to)]:
	case h.to.dead || h.from.side != h.to.side:
		n.reset(h.from, h.to, dialTimeout)
	default:
		n.step(h.to, func() { h.to.Receive(h.from.statement, h.message) })
	}
}

// reset loses all that two members send each other for a while, and then tells
// both, as a connection that fails does.
func (n *network) reset(a, b *member, after time.Duration) {
	if n.broken[connection(a, b)] {
		return
	}
	n.broken[connection(a, b)] = true
	n.later(after, func() {
		delete(n.broken, connection(a, b))
		n.step(a, func() { a.PeerDown(b.statement.Peer) })
		n.step(b, func() { b.PeerDown(a.statement.Peer) })
	})
}
