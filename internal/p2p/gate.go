package p2p

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"google.golang.org/protobuf/proto"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/env"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	// maxMembers bounds the members whose statements are held at one time.
	// More are refused until some lapse.
	maxMembers = 65536

	reviewEvery = time.Second
	// A connected member is asked for its next statement from refreshAhead
	// before the present one lapses, and again every refreshEvery.
	refreshAhead = credentials.Grace / 2
	refreshEvery = 3 * time.Second
)

// A Gate lets only members of one network open or accept streams. Each stream
// starts with a greeting both ways, in which a peer shows its statement, and is
// reset if that statement lapses without a successor.
type Gate struct {
	env         env.Env
	host        host.Host
	authority   *cert.Authority
	own         func() *wire.Signed
	drops       *drops.Counter
	incarnation uint64
	contacts    *contactBook
	refused     chan struct{}
	revised     chan struct{} // signals that there is a new bulletin
	messenger   *messenger
	handled     sync.Map // its keys are the protocols with handlers behind the gate

	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
	workers sync.WaitGroup

	mu        sync.Mutex
	members   map[peer.ID]*knownMember
	protocols map[protocol.ID]bool // those whose streams end with their peer's membership
	revoked   map[peer.ID]time.Time
}

// A knownMember is a member that has greeted us.
type knownMember struct {
	member      *cert.Member
	incarnation uint64
	conns       []network.Conn // on which this incarnation has greeted
	shown       *wire.Signed   // our statement as it last saw it
	refreshed   time.Time
}

// NewGate guards the streams of [Gate.Host]; those of h itself stay open to all.
// own returns this peer's current statement. It is called often, from any
// goroutine, and must not block.
func NewGate(e env.Env, h host.Host, a *cert.Authority, own func() *wire.Signed, d *drops.Counter) *Gate {
	g := &Gate{
		env:         e,
		host:        h,
		authority:   a,
		own:         own,
		drops:       d,
		incarnation: rand.Uint64(),
		contacts:    newContactBook(h),
		refused:     make(chan struct{}, 1),
		revised:     make(chan struct{}, 1),
		members:     map[peer.ID]*knownMember{},
		protocols:   map[protocol.ID]bool{},
	}
	g.messenger = newMessenger(g)
	g.ctx, g.cancel = context.WithCancel(context.Background())
	g.Host().SetStreamHandler(wire.HelloProtocol, func(s network.Stream) { s.Close() })
	g.workers.Go(g.run)
	return g
}

// Close resets the streams that passed the gate and refuses new ones. It leaves
// the host open.
func (g *Gate) Close() {
	g.cancel()
	for id := range g.handled.Range {
		g.host.RemoveStreamHandler(id.(protocol.ID))
	}
	g.host.RemoveStreamHandler(wire.BulletinProtocol)
	g.workers.Wait()
	for _, p := range g.host.Network().Peers() {
		g.resetStreams(p)
	}
}

// Host returns the host as seen through the gate: the streams that it opens and
// those that reach its handlers are with members.
func (g *Gate) Host() host.Host { return gatedHost{g.host, g} }

// BareHost returns the host itself, whose streams are open to all.
func (g *Gate) BareHost() host.Host { return g.host }

// EndWithMembership has a member's streams of some protocols reset when it is revoked
// or its statement lapses, although those protocols are served outside the gate.
func (g *Gate) EndWithMembership(ids ...protocol.ID) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, id := range ids {
		g.protocols[id] = true
	}
}

// Member returns p's latest statement, or nil if it has shown none that holds.
func (g *Gate) Member(p peer.ID) *cert.Member {
	g.mu.Lock()
	defer g.mu.Unlock()
	if a := g.members[p]; a != nil && !g.env.Clock.Now().After(lapses(a.member)) && !g.authority.Replaced(a.member) {
		return a.member
	}
	return nil
}

// Revoke shuts out some peers, whatever statements they show, in place of those
// of the last call. Call it for each new bulletin, so that a rekey also takes effect at once.
func (g *Gate) Revoke(revoked map[peer.ID]time.Time) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.revoked = revoked
	for p := range revoked {
		if g.members[p] != nil && g.ctx.Err() == nil {
			delete(g.members, p)
			go g.resetStreams(p)
		}
	}
	select {
	case g.revised <- struct{}{}:
	default:
	}
}

func lapses(m *cert.Member) time.Time { return m.Ends.Add(credentials.Grace) }

// admit checks the greeting that came on s, and remembers it along with the
// statement that we show in return.
func (g *Gate) admit(s network.Stream, hello *wire.Hello, shown *wire.Signed) error {
	p := s.Conn().RemotePeer()
	if hello.GetStatement() == nil {
		return fmt.Errorf("%w: it showed no statement", drops.NotMember)
	}
	member, err := g.authority.Member(hello.GetStatement(), g.env.Clock.Now())
	if err != nil {
		g.messenger.tellIfBehind(p, hello.GetStatement())
		return err
	}
	if member.Peer != p {
		return fmt.Errorf("%w: it showed the statement of %s", drops.NotMember, member.Peer)
	}
	if err := g.contacts.add(p, hello.GetContact(), true); err != nil {
		return err
	}
	stale, err := g.remember(s, member, hello.GetIncarnation(), shown)
	// libp2p would go on choosing a dead process's connections until they time out.
	for _, conn := range stale {
		HangUp(g.host, conn)
	}
	return err
}

// remember records a member that has greeted us. If the member has restarted, it returns the
// connections of its earlier process.
func (g *Gate) remember(
	s network.Stream, member *cert.Member, incarnation uint64, shown *wire.Signed,
) (stale []network.Conn, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if _, revoked := g.revoked[member.Peer]; revoked {
		return nil, fmt.Errorf("%w: %q has been revoked", drops.NotMember, member.Name)
	}
	if g.authority.Replaced(member) {
		return nil, cert.ErrReplaced
	}
	a := g.members[member.Peer]
	if a == nil {
		if len(g.members) >= maxMembers {
			return nil, fmt.Errorf("%w: %d members are known already", drops.OverLimit, maxMembers)
		}
		a = &knownMember{member: member}
		g.members[member.Peer] = a
	}
	if !member.Epoch.Before(a.member.Epoch) || member.Rekeyed != a.member.Rekeyed {
		a.member = member
	}
	a.conns = slices.DeleteFunc(a.conns, func(c network.Conn) bool { return c == s.Conn() || c.IsClosed() })
	if a.incarnation != incarnation {
		stale, a.conns = a.conns, nil
		a.incarnation, a.shown = incarnation, shown
	}
	// If we opened the stream, the peer's answer proves that it has read our statement. If the
	// peer did, we cannot know that our answer arrives.
	if s.Stat().Direction == network.DirOutbound {
		a.shown = shown
	}
	a.conns = append(a.conns, s.Conn())
	g.protocols[s.Protocol()] = true
	return stale, nil
}

func (g *Gate) run() {
	ticker := time.NewTicker(reviewEvery)
	defer ticker.Stop()
	for {
		select {
		case <-g.ctx.Done():
			return
		case <-g.revised:
			g.review(g.env.Clock.Now())
		case <-ticker.C:
			g.contacts.signOwn()
			g.review(g.env.Clock.Now())
		}
	}
}

// review asks for the successors of statements near their end, and shuts out
// the members whose statements have lapsed, or come from an authority that has been replaced.
func (g *Gate) review(now time.Time) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for p, a := range g.members {
		a.conns = slices.DeleteFunc(a.conns, network.Conn.IsClosed)
		switch left := lapses(a.member).Sub(now); {
		case g.authority.Replaced(a.member):
			delete(g.members, p)
			g.messenger.tell(p)
			g.workers.Go(func() { g.resetStreams(p) })
		case left < 0:
			delete(g.members, p)
			g.workers.Go(func() {
				if g.resetStreams(p) {
					g.drops.Add(drops.Expired)
				}
			})
		case left < refreshAhead && len(a.conns) > 0 && now.Sub(a.refreshed) >= refreshEvery:
			a.refreshed = now
			g.workers.Go(func() { _ = g.Greet(g.ctx, p) }) // a later review tries again
		}
	}
}

// resetStreams resets p's streams that passed the gate, and reports whether there were any. It
// leaves the connection open, because p may be renewing its statement over it.
func (g *Gate) resetStreams(p peer.ID) (found bool) {
	for _, conn := range g.host.Network().ConnsToPeer(p) {
		for _, s := range conn.GetStreams() {
			g.mu.Lock()
			gated := g.protocols[s.Protocol()]
			g.mu.Unlock()
			// An application's host may have circuits of its own through this peer, which are
			// not ours to end.
			if gated && (!isBorrowed(g.host) || !endsCircuit(s)) {
				found = true
				reset(s)
			}
		}
	}
	return found
}

// Greet trades current statements with a connected peer.
func (g *Gate) Greet(ctx context.Context, p peer.ID) error {
	s, err := g.Host().NewStream(network.WithNoDial(ctx, "refresh"), p, wire.HelloProtocol)
	if err != nil {
		return err
	}
	s.Close()
	return nil
}

// showStatement returns once p has seen a statement with all the rights that this peer now
// has. Otherwise p could judge a frame that is sent under a new grant by the statement from
// before it.
func (g *Gate) showStatement(ctx context.Context, p peer.ID) error {
	own := g.own()
	g.mu.Lock()
	a := g.members[p]
	known := a != nil && sameRights(a.shown, own)
	if known {
		a.shown = own // the next comparison is of pointers
	}
	g.mu.Unlock()
	if known {
		return nil
	}
	return g.Greet(ctx, p)
}

func sameRights(a, b *wire.Signed) bool {
	if a == b {
		return true
	}
	var x, y wire.Statement
	if wire.Unmarshal(a.GetBody(), &x) != nil || wire.Unmarshal(b.GetBody(), &y) != nil {
		return false
	}
	x.Epoch, x.Ends = y.Epoch, y.Ends
	return proto.Equal(&x, &y)
}
