package nat

import (
	"context"
	"crypto/ed25519"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
	"golang.org/x/sync/semaphore"

	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/env"
	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	dialBackTimeout = 3 * time.Second
	// At most maxDialBacks run at once, each to at most maxTargets addresses.
	maxDialBacks = 64
	maxTargets   = 4
)

// A backDialler finds out for a witness whether members can be dialled.
type backDialler struct {
	env     env.Env
	running *semaphore.Weighted
}

func newBackDialler(e env.Env) *backDialler {
	return &backDialler{env: e, running: semaphore.NewWeighted(maxDialBacks)}
}

// dialBack dials the peer of conn from a temporary host. That has another identity, so
// that libp2p does not reuse conn, and other ports, so that a NAT does not let the
// dial in as an answer to the peer's own traffic.
func (b *backDialler) dialBack(ctx context.Context, conn network.Conn, request *wire.DialBack) (*wire.ReachReply, error) {
	if len(request.GetAddrs()) > p2p.MaxContactAddrs {
		return nil, fmt.Errorf("%w: %d addresses to dial back", drops.OverLimit, len(request.GetAddrs()))
	}
	if err := b.running.Acquire(ctx, 1); err != nil {
		return nil, drops.OverLimit
	}
	defer b.running.Release(1)
	ctx, cancel := context.WithTimeout(ctx, dialBackTimeout)
	defer cancel()

	targets := dialBackTargets(ctx, ipOf(conn.RemoteMultiaddr()), request)
	if len(targets) == 0 {
		// A peer with no addresses is certainly unreachable. Of one whose addresses
		// may not be dialled from here, this witness cannot tell.
		return &wire.ReachReply{Unreachable: len(request.GetAddrs()) == 0}, nil
	}
	_, key, _ := ed25519.GenerateKey(nil)
	h, err := p2p.NewHost(b.env, key, nil, nil)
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

// dialBackTargets returns the addresses to try for a request that came from source.
// They are all at source itself or at public IP addresses, so that no member can make
// a witness dial into the witness's own LAN.
func dialBackTargets(ctx context.Context, source netip.Addr, request *wire.DialBack) (targets []ma.Multiaddr) {
	var addrs []ma.Multiaddr
	for _, raw := range request.GetAddrs() {
		if addr, err := ma.NewMultiaddrBytes(raw); err == nil && p2p.IsTCPOrQUIC(addr) {
			addrs = append(addrs, addr)
		}
	}
	// TCP is the better test, because some NATs let in any UDP from an IP address
	// that they have sent to.
	if slices.ContainsFunc(addrs, p2p.IsTCP) {
		addrs = ma.FilterAddrs(addrs, p2p.IsTCP)
	}
	for _, addr := range addrs[:min(len(addrs), 2*maxTargets)] {
		addr, _ := peer.SplitAddr(addr)
		ips := []netip.Addr{ipOf(addr)}
		switch {
		case !request.GetAnnounced() && !source.IsLoopback():
			ips = append(ips, source)
		case !request.GetAnnounced():
			ips = nil // A dial within one machine says nothing about dials from others.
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
