package p2p

import (
	"context"
	"net"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/transport"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	"github.com/libp2p/go-libp2p/p2p/transport/quicreuse"
	madns "github.com/multiformats/go-multiaddr-dns"
	"github.com/quic-go/quic-go"
	"go.uber.org/fx"

	"github.com/hedgerow-p2p/hedgerow/internal/env"
)

// simulatedSockets has a host open its sockets with e.ListenUDP and resolve no
// names. Such a host has no TCP transport to learn the upgrader from, so libp2p
// stores that in upgrader.
func simulatedSockets(e env.Env, resources network.ResourceManager, upgrader *transport.Upgrader) libp2p.Option {
	newManager := func(l fx.Lifecycle, reset quic.StatelessResetKey, token quic.TokenGeneratorKey) (*quicreuse.ConnManager, error) {
		manager, err := quicreuse.NewConnManager(reset, token,
			quicreuse.OverrideListenUDP(e.ListenUDP),
			quicreuse.OverrideSourceIPSelector(func() (quicreuse.SourceIPSelector, error) { return sameMachine{}, nil }),
			// libp2p sets these two only on a manager that it makes itself.
			quicreuse.VerifySourceAddress(resources.VerifySourceAddress),
			quicreuse.ConnContext(func(ctx context.Context, client *quic.ClientInfo) (context.Context, error) {
				return countInbound(ctx, resources, client.RemoteAddr)
			}),
		)
		if err == nil {
			l.Append(fx.StopHook(manager.Close))
		}
		return manager, err
	}
	noNames := func(config *libp2p.Config) error {
		resolver, err := madns.NewResolver(madns.WithDefaultResolver(&madns.MockResolver{}))
		config.MultiaddrResolver = swarm.ResolverFromMaDNS{Resolver: resolver}
		return err
	}
	return libp2p.ChainOptions(libp2p.QUICReuse(newManager), libp2p.WithFxOption(fx.Populate(upgrader)), noNames)
}

// countInbound counts a connection against the host's limits from its first packet until ctx ends.
func countInbound(ctx context.Context, resources network.ResourceManager, from net.Addr) (context.Context, error) {
	addr, err := quicreuse.ToQuicMultiaddr(from, quic.Version1)
	if err != nil {
		return ctx, err
	}
	scope, err := resources.OpenConnection(network.DirInbound, false, addr)
	if err != nil {
		return ctx, err
	}
	context.AfterFunc(ctx, scope.Done)
	return network.WithConnManagementScope(ctx, scope), nil
}

// sameMachine takes the place of the routing table. It treats every address as
// local, so a host that listens on loopback dials loopback from that same socket.
type sameMachine struct{}

func (sameMachine) PreferredSourceIPForDestination(to *net.UDPAddr) (net.IP, error) {
	return to.IP, nil
}
