package p2p

import (
	"context"
	"io"
	"slices"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// KeyServerAddrs returns the addresses of a bulletin's entry, with its peer id.
func KeyServerAddrs(listed *wire.KeyServer) []ma.Multiaddr {
	info := peer.AddrInfo{ID: peer.ID(listed.GetPeer())}
	for _, raw := range listed.GetAddrs() {
		if addr, err := ma.NewMultiaddrBytes(raw); err == nil {
			info.Addrs = append(info.Addrs, addr)
		}
	}
	if len(info.Addrs) == 0 {
		return nil
	}
	addrs, _ := peer.AddrInfoToP2pAddrs(&info) // none, for a bad peer id
	return addrs
}

// SameAddrs reports whether two lists are equal, in order.
func SameAddrs(a, b []ma.Multiaddr) bool { return slices.EqualFunc(a, b, ma.Multiaddr.Equal) }

// HearBulletins passes on, unverified, each bulletin that a peer brings. That
// needs no statement, since a member may have failed to renew its own for the
// very reason that the key server has moved.
func (g *Gate) HearBulletins(hear func(*wire.Signed)) {
	g.host.SetStreamHandler(wire.BulletinProtocol, func(s network.Stream) {
		defer g.containPanic(s)
		var signed wire.Signed
		if err := within(greetingTimeout, s, func() error { return wire.Read(s, &signed, wire.MaxRecord) }); err != nil {
			g.drops.AddError(err)
			reset(s)
			return
		}
		hear(&signed)
		_ = s.Close()
	})
}

// TellBulletin returns once a peer has heard a bulletin.
func TellBulletin(ctx context.Context, h host.Host, to peer.ID, bulletin *wire.Signed) error {
	s, err := h.NewStream(network.WithForceDirectDial(ctx, "ignore backoff"), to, wire.BulletinProtocol)
	if err != nil {
		return err
	}
	defer s.Close()
	defer context.AfterFunc(ctx, func() { reset(s) })()
	if err := wire.Write(s, bulletin); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, io.LimitReader(s, 1))
	return err
}
