package p2p

import (
	"context"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
)

// Connect starts no dial once Close has begun. libp2p panics if a dial that forces a
// direct connection is choosing addresses just as Close takes the transports away. That
// is likely, since Close first ends the connections, and their users then dial again.
func (h *ownHost) Connect(ctx context.Context, target peer.AddrInfo) error {
	if h.closing.Load() {
		return swarm.ErrSwarmClosed
	}
	return h.Host.Connect(ctx, target)
}

// NewStream may dial, so it too is refused once Close has begun.
func (h *ownHost) NewStream(ctx context.Context, p peer.ID, protocols ...protocol.ID) (network.Stream, error) {
	if h.closing.Load() {
		return nil, swarm.ErrSwarmClosed
	}
	return h.Host.NewStream(ctx, p, protocols...)
}
