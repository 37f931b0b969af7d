package node

import (
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/host"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/nat"
	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
	"github.com/hedgerow-p2p/hedgerow/node/internal/errkind"
	"github.com/hedgerow-p2p/hedgerow/node/internal/membership"
	"github.com/hedgerow-p2p/hedgerow/node/internal/store"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// settleTimeout is how long Open waits to learn how the node can be reached.
const settleTimeout = 4 * time.Second

// A network is a node's libp2p host, and what it runs on that to be found and reached.
// Its fields are fixed once the node has started, and all but the host may be nil.
type network struct {
	settings settings
	// peers are the key server and the bootstrap peers.
	peers []ma.Multiaddr

	host   host.Host
	mdns   io.Closer
	gate   *p2p.Gate
	server *nat.Server
	reach  *nat.Reach
}

// openNetwork starts a libp2p host, or borrows the application's.
func openNetwork(s settings, identity *store.Store, joined membership.Network) (_ *network, err error) {
	nw := &network{settings: s, peers: slices.Concat(joined.KeyServer, s.bootstrap)}
	if s.Host != nil {
		nw.host, err = borrowHost(s, identity)
	} else {
		nw.host, err = nw.newHost(identity)
	}
	if err != nil {
		return nil, err
	}
	if s.MDNS {
		if nw.mdns, err = nat.StartMDNS(nw.host, joined.ID); err != nil {
			return nil, errors.Join(err, nw.host.Close())
		}
	}
	return nw, nil
}

func (nw *network) newHost(identity *store.Store) (host.Host, error) {
	s := nw.settings
	listen := s.listen
	if len(listen) == 0 {
		listen = p2p.DefaultListen(slices.Concat(nw.peers, s.announce))
		if (s.MDNS || s.PortMap) && p2p.OnLoopback(listen) {
			listen = p2p.ListenEverywhere()
		}
		if !p2p.OnLoopback(s.announce) {
			listen = p2p.AtPortOf(listen, s.announce[0])
		}
	}
	var options []libp2p.Option
	if s.PortMap {
		options = append(options, nat.PortMap())
	}
	return p2p.NewHost(s.Env, identity.Identity(), listen, s.announce, options...)
}

func borrowHost(s settings, identity *store.Store) (host.Host, error) {
	h, key, err := p2p.Borrow(s.Host)
	if err != nil {
		return nil, errkind.Invalidf("Config.Host: %w", err)
	}
	if p2p.InUse(h) {
		return nil, errkind.Invalidf("Config.Host serves another Hedgerow node; give each node a host of its own")
	}
	err = identity.Adopt(key)
	if errors.Is(err, store.ErrOtherIdentity) {
		return nil, errkind.Invalidf("%s belongs to another peer than Config.Host (%s); "+
			"give the host the key that it joined with, or join in a new folder", s.Dir, h.ID())
	}
	return h, err
}

// serve takes over the gate, and lets members that cannot be dialled call on this one.
func (nw *network) serve(gate *p2p.Gate, counter *drops.Counter, relay bool) (err error) {
	role := nat.Member
	if relay {
		role = nat.Relay
	}
	nw.gate = gate
	nw.server, err = nat.Serve(nw.settings.Env, gate, counter, role)
	return err
}

// watchReach returns once others know how to reach the node, if that is quickly found
// out. Within one machine there is nothing to find out.
func (nw *network) watchReach(ctx context.Context, changed func(private bool)) {
	s, own := nw.settings, nw.host.Addrs()
	if len(own) > 0 && len(s.announce) == 0 && p2p.OnLoopback(slices.Concat(own, nw.peers)) {
		return
	}
	nw.reach = nat.StartReach(nw.gate, nat.ReachConfig{
		Clock: s.Env.Clock, Announced: len(s.announce) > 0, Log: s.Log, Changed: changed,
	})
	select {
	case <-nw.reach.Settled():
	case <-time.After(settleTimeout):
	case <-ctx.Done():
	}
}

// describe fills in the network's part of a status.
func (nw *network) describe(status *report.Status) {
	status.Peer, status.Addrs = nw.host.ID().String(), p2p.Addrs(nw.host)
	status.Announced, status.Loopback = len(nw.settings.announce) > 0, nw.reach == nil
	verdict := nat.Unknown
	if nw.reach != nil {
		verdict, status.Circuits = nw.reach.Status()
	}
	status.Reachability = string(verdict)
}

func (nw *network) close() (err error) {
	if nw.reach != nil {
		nw.reach.Close()
	}
	if nw.server != nil {
		nw.server.Close()
	}
	if nw.gate != nil {
		nw.gate.Close()
	}
	if nw.mdns != nil {
		err = nw.mdns.Close()
	}
	return errors.Join(err, nw.host.Close())
}
