package p2p

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/protocol/identify"

	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

func (m *member) gossip(t *testing.T) *pubsub.Topic {
	t.Helper()
	router, err := pubsub.NewGossipSub(t.Context(), m.gate.GossipHost())
	check(t, err)
	topic, err := router.Join("records")
	check(t, err)
	_, err = topic.Relay()
	check(t, err)
	return topic
}

func wantGossip(t *testing.T, a, b *pubsub.Topic) {
	t.Helper()
	eventually(t, "gossip flows both ways", func() bool { return len(a.ListPeers()) == 1 && len(b.ListPeers()) == 1 })
}

func TestGossipShowsACallingStrangerNothing(t *testing.T) {
	t.Parallel()
	m, stranger := startMember(t, newKey(), loopbackTCP), startHost(t, newKey())
	var greeted atomic.Bool
	stranger.SetStreamHandler(wire.GossipProtocol, func(s network.Stream) {
		greeted.Store(true)
		reset(s)
	})
	check(t, stranger.Connect(t.Context(), peer.AddrInfo{ID: m.ID(), Addrs: m.Addrs()}))
	eventually(t, "they are connected", func() bool { return m.gate.connected(stranger.ID()) })
	ctx, cancel := context.WithTimeout(t.Context(), 10*connectionPoll)
	defer cancel()
	if _, err := m.gate.GossipHost().NewStream(ctx, stranger.ID(), wire.GossipProtocol); !errors.Is(err, context.DeadlineExceeded) || greeted.Load() {
		t.Fatalf("got %v; the stranger was greeted: %v", err, greeted.Load())
	}
}

func TestGossipOutlastsARefusal(t *testing.T) {
	t.Parallel()
	alice, bob := startMember(t, newKey()), startMember(t, newKey(), loopbackTCP)
	// Gossipsub looks at a peer again whenever identify does.
	alice.RemoveStreamHandler(identify.IDPush)
	bob.RemoveStreamHandler(identify.IDPush)
	alice.greet(t, bob)
	good := alice.statement.Swap(statement(abroad, alice, inAnHour()))
	theirs, ours := bob.gossip(t), alice.gossip(t)
	<-alice.gate.Refused()
	alice.statement.Store(good)
	wantGossip(t, ours, theirs)
}

func TestGossipNeedsNoUpdateFromIdentify(t *testing.T) {
	t.Parallel()
	server, late := startMember(t, newKey(), loopbackTCP), startMember(t, newKey())
	server.RemoveStreamHandler(identify.IDPush) // as good as over its rate limit
	theirs := server.gossip(t)
	late.greet(t, server)
	wantGossip(t, late.gossip(t), theirs)
}
