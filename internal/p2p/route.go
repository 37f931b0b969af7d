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
	// circuitDelay is the head start of the ways that need no relay.
	circuitDelay = 300 * time.Millisecond
	// punchWait is how long a new circuit stays unused, in case a direct
	// connection follows. Links cannot move from one to the other.
	punchWait = 500 * time.Millisecond
	// connectionPoll is how often a dialler looks for a connection from the peer.
	connectionPoll = 20 * time.Millisecond
)

var errPrivate = errors.New("it cannot be dialled, and no relay carries it; the network needs a reachable member invited with --relay")

// connect returns once there is a connection with a member, whoever dialled.
// One that cannot be dialled is asked to call back, and tried through its relays.
func (g *Gate) connect(ctx context.Context, p peer.ID) error {
	switch c := g.contacts.get(p); {
	case g.connected(p):
	case !c.private:
		return connect(ctx, g.host, peer.AddrInfo{ID: p})
	case !g.tryAllWays(ctx, p, c):
		return errPrivate
	}
	for g.onFreshCircuit(p) && g.env.Clock.Sleep(ctx, connectionPoll) {
	}
	return ctx.Err()
}

func (g *Gate) tryAllWays(ctx context.Context, p peer.ID, c contact) bool {
	var attempts sync.WaitGroup
	trying, stop := context.WithCancel(ctx)
	defer stop()
	// Its own addresses work from its own LAN.
	attempts.Go(func() { _ = connect(trying, g.host, peer.AddrInfo{ID: p}) })
	if !g.contacts.self().private {
		for _, between := range g.connectedMembers(isWitness, maxWitnesses) {
			attempts.Go(func() {
				_, _ = g.ask(trying, between.Peer, &wire.ReachRequest{Ask: &wire.ReachRequest_Call{Call: []byte(p)}})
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
		// The peer may count a connection a moment before this side does.
		g.env.Clock.Sleep(trying, 2*connectionPoll)
		stop()
	}()
	for !g.connected(p) && g.env.Clock.Sleep(trying, connectionPoll) {
	}
	return g.connected(p)
}

// dialCircuit tries the addresses of p at one relay, which must first know this
// peer for a member.
func (g *Gate) dialCircuit(ctx context.Context, p peer.ID, circuits []ma.Multiaddr) {
	relay := peer.AddrInfo{}
	for _, circuit := range circuits {
		var addr ma.Multiaddr
		addr, relay.ID = relayOf(circuit)
		relay.Addrs = append(relay.Addrs, addr)
	}
	if connect(ctx, g.host, relay) != nil || g.exchange(ctx, relay.ID) != nil {
		return
	}
	// The one way to ask libp2p to skip its backoff also rules out circuits.
	if s, ok := g.host.Network().(*swarm.Swarm); ok {
		s.Backoff().Clear(p)
	}
	_ = g.host.Connect(ctx, peer.AddrInfo{ID: p, Addrs: circuits[:1]})
}

func (g *Gate) connected(p peer.ID) bool {
	return g.host.Network().Connectedness(p) == network.Connected
}

// onFreshCircuit reports whether all connections with p are circuits younger than punchWait.
func (g *Gate) onFreshCircuit(p peer.ID) bool {
	conns := g.host.Network().ConnsToPeer(p)
	return len(conns) > 0 && !slices.ContainsFunc(conns, func(c network.Conn) bool {
		return !isCircuit(c.RemoteMultiaddr()) || time.Since(c.Stat().Opened) > punchWait
	})
}

// connectedMembers returns up to limit of some kind of members, in a fixed order.
func (g *Gate) connectedMembers(kind func(*cert.Member) bool, limit int) (found []*cert.Member) {
	for _, p := range slices.Sorted(slices.Values(g.host.Network().Peers())) {
		if m := g.Member(p); m != nil && kind(m) && g.directConn(p) != nil && len(found) < limit {
			found = append(found, m)
		}
	}
	return found
}

// directConn returns the newest connection with p that is no circuit, or nil.
func (g *Gate) directConn(p peer.ID) (newest network.Conn) {
	for _, c := range g.host.Network().ConnsToPeer(p) {
		if !isCircuit(c.RemoteMultiaddr()) && (newest == nil || c.Stat().Opened.After(newest.Stat().Opened)) {
			newest = c
		}
	}
	return newest
}

// hangUp closes a connection, unless the host is an application's.
func (g *Gate) hangUp(c network.Conn) {
	if !isBorrowed(g.host) {
		c.Close()
	}
}

func isCircuit(addr ma.Multiaddr) bool {
	return slices.ContainsFunc(addr, func(c ma.Component) bool { return c.Code() == ma.P_CIRCUIT })
}

// relayOf takes ADDRESS/p2p/RELAY/p2p-circuit apart. For anything else the id is empty.
func relayOf(circuit ma.Multiaddr) (ma.Multiaddr, peer.ID) {
	if len(circuit) < 3 || circuit[len(circuit)-1].Code() != ma.P_CIRCUIT || hostPort(circuit[:len(circuit)-1]) == "" {
		return nil, ""
	}
	return peer.SplitAddr(circuit[:len(circuit)-1])
}

// byRelay groups the circuit addresses of at most maxCircuits relays.
func byRelay(circuits []ma.Multiaddr) (groups [][]ma.Multiaddr) {
	var relays []peer.ID
	for _, circuit := range circuits {
		_, id := relayOf(circuit)
		if i := slices.Index(relays, id); i >= 0 {
			groups[i] = append(groups[i], circuit)
		} else if id != "" && len(relays) < maxCircuits {
			relays, groups = append(relays, id), append(groups, []ma.Multiaddr{circuit})
		}
	}
	return groups
}
