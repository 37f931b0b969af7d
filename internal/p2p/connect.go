package p2p

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	// circuitDelay is how long the ways that need no relay are tried before a circuit is.
	circuitDelay = 300 * time.Millisecond
	// PunchWait is how long a new circuit stays unused, in case hole punching replaces it by a
	// direct connection. A link cannot move from one connection to the other.
	PunchWait = 500 * time.Millisecond
	// connectionPoll is how often a dialler looks for a connection from the peer.
	connectionPoll = 20 * time.Millisecond
)

// ErrPrivate is the failure to reach a member that cannot be dialled.
var ErrPrivate = errors.New("it cannot be dialled, and no relay carries it; the network needs a reachable member invited with --relay")

// connect returns once there is a connection with a member, whoever dialled.
// One that cannot be dialled is asked to call back, and tried through its relays.
func (g *Gate) connect(ctx context.Context, p peer.ID) error {
	switch c := g.contacts.get(p); {
	case g.connected(p):
	case !c.private:
		return DialDirect(ctx, g.host, peer.AddrInfo{ID: p})
	case !g.connectPrivate(ctx, p, c):
		return ErrPrivate
	}
	for g.onFreshCircuit(p) && g.env.Clock.Sleep(ctx, connectionPoll) {
	}
	return ctx.Err()
}

// connectPrivate tries every way to a member that cannot be dialled, all at once, and
// reports whether one of them worked.
func (g *Gate) connectPrivate(ctx context.Context, p peer.ID, c contact) bool {
	var attempts sync.WaitGroup
	trying, stop := context.WithCancel(ctx)
	defer stop()
	// Its own addresses work if this peer is in the same LAN.
	attempts.Go(func() { _ = DialDirect(trying, g.host, peer.AddrInfo{ID: p}) })
	if !g.contacts.self().private {
		for _, between := range g.ConnectedMembers(IsWitness, MaxWitnesses) {
			attempts.Go(func() {
				_, _ = g.AskReach(trying, between.Peer, &wire.ReachRequest{Ask: &wire.ReachRequest_Call{Call: []byte(p)}})
			})
		}
	}
	for i, circuits := range byRelay(c.circuits) {
		attempts.Go(func() {
			if g.env.Clock.Sleep(trying, time.Duration(i+1)*circuitDelay) {
				g.dialCircuit(trying, p, circuits)
			}
		})
	}
	go func() {
		attempts.Wait()
		// The member that calls back may report success a moment before this side sees the
		// connection.
		g.env.Clock.Sleep(trying, 2*connectionPoll)
		stop()
	}()
	for !g.connected(p) && g.env.Clock.Sleep(trying, connectionPoll) {
	}
	return g.connected(p)
}

// dialCircuit tries to reach p through one relay. It greets the relay first, since that
// carries only members.
func (g *Gate) dialCircuit(ctx context.Context, p peer.ID, circuits []ma.Multiaddr) {
	relay := peer.AddrInfo{}
	for _, circuit := range circuits {
		var addr ma.Multiaddr
		addr, relay.ID = relayOf(circuit)
		relay.Addrs = append(relay.Addrs, addr)
	}
	if DialDirect(ctx, g.host, relay) != nil || g.Greet(ctx, relay.ID) != nil {
		return
	}
	// The backoff is cleared by hand, because libp2p's option for ignoring it also rules out
	// circuits.
	if s, ok := g.host.Network().(*swarm.Swarm); ok {
		s.Backoff().Clear(p)
	}
	_ = g.host.Connect(ctx, peer.AddrInfo{ID: p, Addrs: circuits[:1]})
}

func (g *Gate) connected(p peer.ID) bool {
	return g.host.Network().Connectedness(p) == network.Connected
}

// onFreshCircuit reports whether all connections with p are circuits younger than PunchWait.
func (g *Gate) onFreshCircuit(p peer.ID) bool {
	conns := g.host.Network().ConnsToPeer(p)
	return len(conns) > 0 && !slices.ContainsFunc(conns, func(c network.Conn) bool {
		return !IsCircuit(c.RemoteMultiaddr()) || time.Since(c.Stat().Opened) > PunchWait
	})
}

// ConnectedMembers returns up to limit of some kind of members, in a fixed order.
func (g *Gate) ConnectedMembers(kind func(*cert.Member) bool, limit int) (found []*cert.Member) {
	for _, p := range slices.Sorted(slices.Values(g.host.Network().Peers())) {
		if m := g.Member(p); m != nil && kind(m) && DirectConn(g.host, p) != nil && len(found) < limit {
			found = append(found, m)
		}
	}
	return found
}
