package node

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/internal/nat"
	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
	"github.com/hedgerow-p2p/hedgerow/node/internal/store"
)

// settleTimeout is how long Open waits to learn how the node can be reached.
const settleTimeout = 4 * time.Second

// surroundings is what a node runs only on a real network.
type surroundings struct {
	mdns   io.Closer
	reach  atomic.Pointer[nat.Reach]
	server *nat.Server
}

// checkHost refuses the settings that an application's host has made already.
func (s *settings) checkHost() error {
	if s.Host != nil && (len(s.Listen) > 0 || len(s.Announce) > 0 || s.PortMap || s.TPM != "") {
		return invalidf("Config.Host has its own addresses and key; leave out Listen, Announce, PortMap and TPM")
	}
	if err := p2p.CheckAnnounce(s.announce); err != nil {
		return invalidf("%w", err)
	}
	return nil
}

// openHost starts a libp2p host, or borrows the application's.
func (n *Node) openHost(s *settings, network credentials.Network) (err error) {
	if s.Host != nil {
		err = n.borrowHost(s)
	} else {
		err = n.newHost(s)
	}
	if err == nil && s.MDNS {
		n.around.mdns, err = nat.StartMDNS(n.host, network)
	}
	return err
}

func (n *Node) newHost(s *settings) (err error) {
	if len(s.listen) == 0 {
		s.listen = p2p.DefaultListen(slices.Concat(s.bootstrap, s.announce))
		if (s.MDNS || s.PortMap) && p2p.OnLoopback(s.listen) {
			s.listen = p2p.ListenEverywhere()
		}
		if !p2p.OnLoopback(s.announce) {
			s.listen = p2p.AtPortOf(s.listen, s.announce[0])
		}
	}
	var options []libp2p.Option
	if s.PortMap {
		options = append(options, nat.PortMap())
	}
	n.host, err = p2p.NewHost(n.env, n.store.Identity(), s.listen, s.announce, options...)
	return err
}

func (n *Node) borrowHost(s *settings) error {
	h, key, err := p2p.Borrow(s.Host)
	if err != nil {
		return invalidf("Config.Host: %w", err)
	}
	if p2p.InUse(h) {
		return invalidf("Config.Host serves another Hedgerow node; give each node a host of its own")
	}
	if err = n.store.Adopt(key); errors.Is(err, store.ErrOtherIdentity) {
		return invalidf("%s belongs to another peer than Config.Host (%s); give the host the key that it joined with, or join in a new folder", s.Dir, h.ID())
	}
	n.host = h
	return err
}

// serveOthers lets members that cannot be dialled call on this one.
func (n *Node) serveOthers() (err error) {
	role := nat.Member
	if n.membership.Load().member.Relay {
		role = nat.Relay
	}
	n.around.server, err = nat.Serve(n.env, n.gate, &n.drops, role)
	return err
}

// closeNAT stops what serveOthers and watchReach have started.
func (s *surroundings) closeNAT() {
	if reach := s.reach.Load(); reach != nil {
		reach.Close()
	}
	if s.server != nil {
		s.server.Close()
	}
}

// watchReach returns once others know how to reach the node, if that is quickly
// found out. Within one machine there is nothing to find out.
func (n *Node) watchReach(ctx context.Context, s settings) {
	own := n.host.Addrs()
	if len(own) > 0 && len(s.announce) == 0 && p2p.OnLoopback(slices.Concat(own, s.bootstrap)) {
		return
	}
	reach := nat.StartReach(n.gate, nat.ReachConfig{
		Clock:     n.env.Clock,
		Announced: len(s.announce) > 0,
		Log:       n.log,
		Changed: func(private bool) {
			n.step(func() {
				n.core.Overlay.SetPrivate(private)
				n.tasks.Go(func() { _ = n.directory.Sync(n.running) }) // A round puts the records again.
			})
		},
	})
	n.around.reach.Store(reach)
	select {
	case <-reach.Settled():
	case <-time.After(settleTimeout):
	case <-ctx.Done():
	}
}

func (n *Node) reachStatus() (reachability string, circuits []string) {
	reach := n.around.reach.Load()
	if reach == nil {
		return string(nat.Unknown), nil
	}
	verdict, circuits := reach.Status()
	return string(verdict), circuits
}
