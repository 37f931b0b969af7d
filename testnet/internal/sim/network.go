// Package sim runs thousands of members in virtual time, replayable from a seed.
//
// Each member is the member.Member that nodes run, with its cursors, inboxes, keyrings
// and publishers, and with real tokens and tags. The simulator has stand-ins only for
// what a node's driver talks to: for libp2p, a message queue; for the directory, one
// shared view that lags; for the key server, a cache; for a disk, memory that outlives
// its member; and in large runs, for the encryption of connection requests. No signature
// is checked and no event is opened.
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
	"github.com/hedgerow-p2p/hedgerow/dissemination/progress"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/faults"
	"github.com/hedgerow-p2p/hedgerow/internal/member"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/overlay"
)

const (
	// dialTimeout is how long a message to a peer out of reach takes to fail.
	dialTimeout = 5 * time.Second
	// retain is how long keepers keep events: longer than any run.
	retain = time.Hour
)

// start is when every simulation begins: early in an epoch.
var start = time.Date(2030, 1, 1, 0, 1, 0, 0, time.UTC)

// A network is the members, the links between them, and the clock.
type network struct {
	Options
	agenda
	cancelled func() bool
	// random decides who joins and what is published. Churn draws on chance, renewals on
	// jitter and each channel on a source of its own, so that runs can be compared.
	random, chance, jitter *rand.Rand
	drops                  drops.Counter

	keys      *keyCache
	patterns  *patterns
	keyServer keyServer
	directory *sharedDirectory
	members   []*host
	byID      map[libp2p.ID]*host
	// publishers and subscriptions include those that are gone.
	publishers    []*host
	subscriptions []*subscription
	ledger        *ledger
	meter         meter

	// lossy is set while the channels lose frames.
	lossy    bool
	channels map[route]*faults.Channel
	// broken has the connections that have lost a message and will be reset.
	broken map[route]bool
	// requests counts the connection requests sent, passed on or sent to swap.
	requests int
}

// A host is one life of a node. After a restart another has its id and disk.
type host struct {
	*member.Member
	index         int
	statement     *cert.Member
	subscriptions []*subscription
	source        *source
	disk          disk
	// stored is a relay's last checkpoint.
	stored progress.Checkpoint
	// diskFull makes its writes fail.
	diskFull bool
	dead     bool
	// bulletin is the latest that it has heard of.
	bulletin *cert.Bulletin
	// side is the part of a partition that it is in, and steady when it last
	// started or changed sides.
	side   int
	steady time.Duration

	// cursor and feedCursor are the directory's changes that it last read.
	cursor, feedCursor int
	readAt             time.Duration
	// announces and heads wait for the directory to be in reach.
	announces []overlay.Announce
	heads     []member.Head
}

type route struct{ from, to int }

func (r route) number() uint64 { return uint64(r.from)<<32 | uint64(r.to) }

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
				n.tick(h.to)
				n.schedule(member.TickInterval, h)
			}
		}
	}
}

func (n *network) tick(m *host) {
	n.directory.flush(m)
	if m.source != nil {
		n.tendPublisher(m)
	}
	for _, s := range m.subscriptions {
		n.renewSubscription(s)
	}
	n.step(m, func() {
		if n.clock-m.readAt >= n.directory.pace {
			n.directory.read(m)
		}
		m.Tick(n.scheduleOf(m), start.Add(m.readAt))
	})
}

func (n *network) newID() libp2p.ID { return libp2p.ID(fmt.Sprintf("%016x", n.random.Uint64())) }

func (n *network) addMember(id libp2p.ID, relay bool) *host {
	var seed [32]byte
	binary.BigEndian.PutUint64(seed[:], n.random.Uint64())
	var joinKeys func(*wire.SeatKey, int) (overlay.JoinKeys, error)
	if n.Subscribers > maxSealedRequests {
		joinKeys = newPlainKeys
	}
	m := &host{
		index:     len(n.members),
		statement: &cert.Member{Peer: id, Relay: relay, SeatTypes: []string{typeName}, PublishTypes: []string{typeName}},
		cursor:    n.directory.visible,
		steady:    n.clock,
		bulletin:  &cert.Bulletin{},
		Member: member.New(member.Config{
			Self:      id,
			ContactOf: func(libp2p.ID) []byte { return nil },
			Degree:    n.Degree,
			Mode:      n.Mode,
			Recovery:  n.Recovery,
			Relay:     relay,
			View:      &n.directory.view,
			Seed:      seed,
			Drops:     &n.drops,
			JoinKeys:  joinKeys,
		}, n.now()),
	}
	if former := n.byID[id]; former != nil {
		m.disk, m.stored = former.disk, former.stored
		// The first connection of the new life ends those of the old.
		for _, other := range n.members {
			n.step(other, func() { other.PeerDown(id) })
		}
	}
	n.members, n.byID[id] = append(n.members, m), m
	n.step(m, func() {
		n.hearBulletin(m)
		n.directory.read(m)
	})
	n.schedule(time.Duration(n.random.Int64N(int64(member.TickInterval))), happening{to: m})
	return m
}

// move puts a member on one side of a partition.
func (n *network) move(m *host, side int) {
	if m.side != side {
		m.side, m.steady = side, n.clock
	}
}

// step changes a member and carries out what it then asks for, as a node does.
func (n *network) step(m *host, change func()) {
	if m.dead {
		return
	}
	m.SetTime(n.now())
	change()
	out := m.Drain()
	for _, id := range out.Silent {
		n.reset(m, n.byID[id], n.latency(m, n.byID[id]))
	}
	for _, id := range out.Shun {
		n.ledger.fault("member %d shuns member %d, which is honest", m.index, n.byID[id].index)
		n.reset(m, n.byID[id], n.latency(m, n.byID[id]))
	}
	for _, send := range out.Sends {
		n.send(m, n.byID[send.To], send.Message)
	}
	for _, announce := range out.Announces {
		n.later(n.Latency, func() {
			m.announces = append(m.announces, announce)
			n.directory.flush(m)
		})
	}
	for _, derive := range out.Derives {
		n.later(time.Millisecond, func() { n.derive(m, derive) })
	}
	if len(out.Heads) > 0 {
		m.heads = append(m.heads, out.Heads...)
		n.directory.putHeads(m)
	}
	if out.Write {
		n.write(m)
	}
	for _, fetch := range out.Fetches {
		n.later(diskDelay, func() { n.step(m, func() { m.Storage().Fetched(fetch, m.disk.fetch(fetch)) }) })
	}
	for _, list := range out.Lists {
		n.later(diskDelay, func() { n.step(m, func() { m.Storage().Listed(list, n.list(m.disk, list.Query)) }) })
	}
	for _, request := range out.Keys {
		n.later(2*n.Latency, func() { n.fetchPastKeys(m, m.subscriptions[request.Subscription-1]) })
	}
	for _, notice := range out.Notices {
		n.witness(m.subscriptions[notice.Subscription-1], notice)
	}
	for _, s := range m.subscriptions {
		if len(out.Notices) > 0 || !s.begun {
			n.consume(s)
		}
	}
}

func (n *network) derive(m *host, d dissemination.Derive) {
	n.step(m, func() { m.Derived(d, n.keys.tagSecrets(d)) })
}

// latency is fixed for each pair, from half the mean to one and a half times it.
func (n *network) latency(a, b *host) time.Duration {
	spread := uint64((a.index+1)*(b.index+1)) * 0x9e3779b97f4a7c15 >> 54
	return n.Latency/2 + n.Latency*time.Duration(spread)/1024
}

func (n *network) send(from, to *host, m feed.Message) {
	switch {
	case m.Frame.GetProbe() != nil || m.Frame.GetSwap() != nil:
		n.requests++
	case m.Frame.GetData() != nil:
		n.ledger.countCopies(from, m)
	}
	n.meter.count(route{from.index, to.index}, m)
	if !n.lossy || !n.channel(from, to).Drop() {
		n.schedule(n.latency(from, to), happening{from: from, to: to, message: m})
	}
}

// On uneven links a quarter of the pairs bear nearly all the loss.
const (
	poorFactor = 3.7
	goodFactor = 0.1
)

func (n *network) channel(from, to *host) *faults.Channel {
	r := route{from.index, to.index}
	if n.channels[r] == nil {
		loss, pair := n.loss(), connection(from, to)
		switch {
		case !n.Uneven:
		case rand.NewPCG(n.Seed, pair.number()).Uint64()%4 == 0:
			loss.Rate *= poorFactor
		default:
			loss.Rate *= goodFactor
		}
		n.channels[r] = loss.NewChannel(rand.New(rand.NewPCG(^n.Seed, r.number())))
	}
	return n.channels[r]
}

func connection(a, b *host) route { return route{min(a.index, b.index), max(a.index, b.index)} }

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
func (n *network) reset(a, b *host, after time.Duration) {
	if n.broken[connection(a, b)] {
		return
	}
	n.broken[connection(a, b)] = true
	n.later(after, func() {
		delete(n.broken, connection(a, b))
		n.hangUp(a, b)
		n.hangUp(b, a)
	})
}

func (n *network) hangUp(m, other *host) {
	if id := other.statement.Peer; n.byID[id] == other {
		n.step(m, func() { m.PeerDown(id) })
	}
}
