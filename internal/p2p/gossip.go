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

// GossipHost is [Gate.Host] for gossipsub, which opens a stream to whoever names
// its protocol, and tries only once.
func (g *Gate) GossipHost() host.Host { return gossipHost{gatedHost{g.host, g}} }

type gossipHost struct{ gatedHost }

// NewStream keeps trying while p is connected. The opener shows its statement
// first, so a peer that has called must prove itself a member before that.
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

// SetStreamHandler has gossipsub answer a member's stream with one of its own.
// It would wait for identify to name the protocol, but that takes only one update
// in 5 s from a whole /24.
func (h gossipHost) SetStreamHandler(id protocol.ID, handler network.StreamHandler) {
	h.gatedHost.SetStreamHandler(id, func(s network.Stream) {
		if emitter, err := h.EventBus().Emitter(new(event.EvtPeerProtocolsUpdated)); err == nil {
			_ = emitter.Emit(event.EvtPeerProtocolsUpdated{Peer: s.Conn().RemotePeer(), Added: []protocol.ID{id}}) // fails only once closed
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
