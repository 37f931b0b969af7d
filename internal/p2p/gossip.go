package p2p

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/multiformats/go-multistream"
)

// maxGossipPause is the longest between two attempts to open a gossip stream.
const maxGossipPause = 5 * time.Second

// GossipHost is [Gate.Host] adapted for gossipsub, which opens a stream to any peer that names
// its protocol, even a stranger, and does not try again if that fails.
func (g *Gate) GossipHost() host.Host { return gossipHost{gatedHost{g.host, g}} }

type gossipHost struct{ gatedHost }

// NewStream keeps trying while p is connected. Whoever opens a stream shows its statement
// first. So that a stranger cannot get ours just by connecting, a peer that we did not dial
// must have greeted us before.
func (h gossipHost) NewStream(ctx context.Context, p peer.ID, ids ...protocol.ID) (network.Stream, error) {
	g := h.gate
	tried := false
	for delay := connectionPoll; g.connected(p); delay = min(2*delay, maxGossipPause) {
		if g.Member(p) != nil || !tried && g.dialled(p) {
			s, err := h.gatedHost.NewStream(ctx, p, ids...)
			if err == nil || errors.Is(err, multistream.ErrNotSupported[protocol.ID]{}) {
				return s, err
			}
			tried = true
		}
		if !h.gate.env.Clock.Sleep(ctx, delay) {
			return nil, ctx.Err()
		}
	}
	return nil, network.ErrNoConn
}

// SetStreamHandler also tells gossipsub that the member speaks its protocol, so that it opens
// a stream in return. It would otherwise wait to hear that from libp2p's identify service,
// which accepts only one update in 5 s from a whole /24.
func (h gossipHost) SetStreamHandler(id protocol.ID, handler network.StreamHandler) {
	h.gatedHost.SetStreamHandler(id, func(s network.Stream) {
		if emitter, err := h.EventBus().Emitter(new(event.EvtPeerProtocolsUpdated)); err == nil {
			_ = emitter.Emit(event.EvtPeerProtocolsUpdated{
				Peer:  s.Conn().RemotePeer(),
				Added: []protocol.ID{id},
			}) // fails only once closed
			emitter.Close()
		}
		handler(s)
	})
}

// dialled reports whether Hedgerow chose to connect to p.
func (g *Gate) dialled(p peer.ID) bool {
	return !isBorrowed(g.host) && slices.ContainsFunc(g.host.Network().ConnsToPeer(p), func(c network.Conn) bool {
		return c.Stat().Direction == network.DirOutbound
	})
}
