package p2p

import (
	"context"
	"io"
	"slices"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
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

// HearBulletins passes on each of the authority's bulletins that a peer brings. That
// needs no statement, since a member may have failed to renew its own for the
// very reason that the key server has moved or been rekeyed.
//
// latest returns the bulletin that this peer goes by. After a rekey, the gate takes it to the members that have not heard.
func (g *Gate) HearBulletins(hear func(*wire.Signed), latest func() *cert.Bulletin) {
	g.workers.Go(func() { g.messenger.run(latest) })
	g.host.SetStreamHandler(wire.BulletinProtocol, func(s network.Stream) {
		defer g.containPanic(s)
		var signed wire.Signed
		err := within(greetingTimeout, s, func() error { return wire.Read(s, &signed, wire.MaxRecord) })
		if err == nil {
			_, err = g.authority.Bulletin(&signed)
		}
		if err != nil {
			g.drops.AddError(err)
			reset(s)
			return
		}
		hear(&signed)
		_ = s.Close()
	})
}

// TellBulletin returns once a peer has heard a bulletin.
func (g *Gate) TellBulletin(ctx context.Context, to peer.ID, bulletin *wire.Signed) error {
	if err := g.connect(ctx, to); err != nil {
		return err
	}
	s, err := g.host.NewStream(ctx, to, wire.BulletinProtocol)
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
