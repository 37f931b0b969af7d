package p2p

import (
	"context"
	"crypto/ed25519"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	dialBackTimeout = 3 * time.Second
	reachTimeout    = 8 * time.Second
	// maxDialBacks run at once, each to at most maxTargets addresses.
	maxDialBacks = 64
	maxTargets   = 4
	// maxWitnesses bounds those asked at one time, and maxRelays those that a reply names.
	maxWitnesses = 4
	maxRelays    = 8

	// A member pays 1 for a request, and dialBackCost for a dial-back: after a
	// burst of 8 it gets one in 4 s.
	reachRate    = 32
	reachBurst   = 1024
	dialBackCost = 128
	// Past maxBudgets the longest idle is forgotten, and so starts full again.
	maxBudgets = 16384
)

// Key servers and relays are witnesses: they tell a member how it looks from
// outside, and pass on requests to call back.
func isWitness(m *cert.Member) bool { return m.KeyServer || m.Relay }

type witness struct {
	gate      *Gate
	budgets   *lru.Cache[peer.ID, *rate.Limiter]
	dialBacks *semaphore.Weighted
}

// ServeReach answers the reach protocol until Close. A peer that is no key
// server or relay only calls back those whom a witness names.
func (g *Gate) ServeReach(asWitness bool) {
	budgets, _ := lru.New[peer.ID, *rate.Limiter](maxBudgets) // fails only for a size below 1
	w := &witness{gate: g, budgets: budgets, dialBacks: semaphore.NewWeighted(maxDialBacks)}
	g.Host().SetStreamHandler(wire.ReachProtocol, func(s network.Stream) {
		ctx, cancel := context.WithTimeout(g.ctx, reachTimeout)
		defer cancel()
		err := within(reachTimeout, s, func() error {
			var request wire.ReachRequest
			if err := wire.Read(s, &request, wire.MaxReach); err != nil {
				return err
			}
			reply, err := w.answer(ctx, s.Conn(), &request, asWitness)
			if err != nil {
				return err
			}
			return wire.Write(s, reply)
		})
		if err != nil {
			g.drops.AddError(err)
			reset(s)
			return
		}
		_ = s.Close()
	})
}

func (w *witness) answer(ctx context.Context, conn network.Conn, request *wire.ReachRequest, asWitness bool) (*wire.ReachReply, error) {
	g, from := w.gate, w.gate.Member(conn.RemotePeer())
	caller := request.GetCallFrom()
	switch {
	case from == nil, caller == nil && !asWitness, caller != nil && !isWitness(from):
		return nil, drops.NotPermitted
	case isCircuit(conn.RemoteMultiaddr()): // its address would be the relay's
		return nil, drops.NotPermitted
	case !w.charge(from.Peer, request):
		return nil, drops.RateLimited
	case caller != nil:
		g.Learn(peer.ID(caller.GetPeer()), caller.GetSigned())
		return &wire.ReachReply{}, connect(ctx, g.host, peer.AddrInfo{ID: peer.ID(caller.GetPeer())})
	case request.GetCall() != nil:
		caller = &wire.Contact{Peer: []byte(from.Peer), Signed: g.ContactOf(from.Peer)}
		_, err := g.ask(ctx, peer.ID(request.GetCall()), &wire.ReachRequest{Ask: &wire.ReachRequest_CallFrom{CallFrom: caller}})
		return &wire.ReachReply{Unreachable: err != nil}, nil
	case request.GetDialBack() != nil:
		return w.dialBack(ctx, conn, request.GetDialBack())
	}
	reply := &wire.ReachReply{Observed: conn.RemoteMultiaddr().Bytes()}
	for _, relay := range g.connectedMembers(func(m *cert.Member) bool { return m.Relay }, maxRelays) {
		reply.Relays = append(reply.Relays, &wire.Contact{Peer: []byte(relay.Peer), Signed: g.ContactOf(relay.Peer)})
	}
	return reply, nil
}

func (w *witness) charge(p peer.ID, request *wire.ReachRequest) bool {
	w.budgets.ContainsOrAdd(p, rate.NewLimiter(reachRate, reachBurst))
	budget, ok := w.budgets.Get(p)
	cost := 1
	if request.GetDialBack() != nil {
		cost = dialBackCost
	}
	return ok && budget.AllowN(time.Now(), cost)
}

// dialBack dials from a host of its own: another identity, so that the standing
// connection is not used, and other ports, so that no NAT knows the caller.
func (w *witness) dialBack(ctx context.Context, conn network.Conn, ask *wire.DialBack) (*wire.ReachReply, error) {
	if len(ask.GetAddrs()) > maxContactAddrs {
		return nil, fmt.Errorf("%w: %d addresses to dial back", drops.OverLimit, len(ask.GetAddrs()))
	}
	if err := w.dialBacks.Acquire(ctx, 1); err != nil {
		return nil, drops.OverLimit
	}
	defer w.dialBacks.Release(1)
	ctx, cancel := context.WithTimeout(ctx, dialBackTimeout)
	defer cancel()

	source := ipOf(conn.RemoteMultiaddr())
	targets := dialBackTargets(ctx, source, ask)
	if len(targets) == 0 {
		// Unless it takes no connections at all, this witness cannot tell.
		return &wire.ReachReply{Unreachable: len(ask.GetAddrs()) == 0}, nil
	}
	_, key, _ := ed25519.GenerateKey(nil)
	h, err := NewHost(w.gate.env, key, nil, nil)
	if err != nil {
		return nil, err
	}
	defer h.Close()
	h.Peerstore().AddAddrs(conn.RemotePeer(), targets, peerstore.TempAddrTTL)
	if back, err := h.Network().DialPeer(ctx, conn.RemotePeer()); err == nil {
		return &wire.ReachReply{Reached: back.RemoteMultiaddr().Bytes()}, nil
	}
	return &wire.ReachReply{Unreachable: true}, nil
}

// dialBackTargets keeps to the asker's own IP address and the public ones that
// it names, so that no member can have a witness dial into the witness's LAN.
func dialBackTargets(ctx context.Context, source netip.Addr, ask *wire.DialBack) (targets []ma.Multiaddr) {
	var addrs []ma.Multiaddr
	for _, raw := range ask.GetAddrs() {
		if addr, err := ma.NewMultiaddrBytes(raw); err == nil && hostPort(addr) != "" {
			addrs = append(addrs, addr)
		}
	}
	// Some NATs let in any UDP from an address that they have sent to.
	if slices.ContainsFunc(addrs, isTCP) {
		addrs = ma.FilterAddrs(addrs, isTCP)
	}
	for _, addr := range withoutPeer(addrs[:min(len(addrs), 2*maxTargets)]) {
		ips := []netip.Addr{ipOf(addr)}
		switch {
		case !ask.GetAnnounced() && !source.IsLoopback():
			ips = append(ips, source)
		case !ask.GetAnnounced():
			ips = nil // What works on one machine says nothing about others.
		case !ips[0].IsValid() && !source.IsLoopback():
			ips, _ = net.DefaultResolver.LookupNetIP(ctx, "ip", addr[0].Value())
		}
		for _, ip := range ips {
			target := atIP(addr, ip)
			allowed := ip.Unmap() == source || !source.IsLoopback() && manet.IsPublicAddr(target)
			if target != nil && allowed && !ma.Contains(targets, target) && len(targets) < maxTargets {
				targets = append(targets, target)
			}
		}
	}
	return targets
}

// ask sends a connected member one request.
func (g *Gate) ask(ctx context.Context, p peer.ID, request *wire.ReachRequest) (*wire.ReachReply, error) {
	ctx, cancel := context.WithTimeout(ctx, reachTimeout)
	defer cancel()
	s, err := g.Host().NewStream(network.WithNoDial(ctx, "reach"), p, wire.ReachProtocol)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	defer context.AfterFunc(ctx, func() { reset(s) })()
	if err := wire.Write(s, request); err != nil {
		return nil, err
	}
	reply := new(wire.ReachReply)
	return reply, wire.Read(s, reply, wire.MaxReach)
}

// ipOf is not valid for an address that starts with a name.
func ipOf(addr ma.Multiaddr) netip.Addr {
	raw, _ := manet.ToIP(addr)
	ip, _ := netip.AddrFromSlice(raw)
	return ip.Unmap()
}

// atIP returns a TCP or QUIC address with another host, or nil if ip is not valid.
func atIP(addr ma.Multiaddr, ip netip.Addr) ma.Multiaddr {
	machine, err := manet.FromIP(ip.Unmap().AsSlice())
	if err != nil {
		return nil
	}
	return slices.Concat(machine, addr[1:])
}
