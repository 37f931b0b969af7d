package main

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/libp2p/go-libp2p"
	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"
	tls "github.com/libp2p/go-libp2p/p2p/security/tls"
	"github.com/libp2p/go-libp2p/p2p/transport/tcp"
)

const (
	// At its default of 32, each of gossipsub's queues drops messages.
	gossipQueue = 16384
	neighbours  = 8
	// meshTime is three heartbeats. Nothing tells when a mesh has formed.
	meshTime = 3 * time.Second
)

type gossiper struct {
	host.Host
	*pubsub.PubSub
}

// newGossiper uses TCP and TLS, its fastest transport and the one that Hedgerow dials first.
func newGossiper(ctx context.Context, options ...pubsub.Option) (g gossiper, err error) {
	g.Host, err = libp2p.New(
		libp2p.ListenAddrStrings("/ip4/127.0.0.1/tcp/0"),
		libp2p.Transport(tcp.NewTCPTransport, tcp.DisableReuseport()),
		libp2p.Security(tls.ID, tls.New),
		libp2p.DisableRelay(),
		libp2p.DisableMetrics(),
		libp2p.ForceReachabilityPrivate(),
	)
	if err == nil {
		g.PubSub, err = pubsub.NewGossipSub(ctx, g.Host, options...)
	}
	return g, err
}

func (g gossiper) dial(ctx context.Context, other gossiper) error {
	return g.Connect(ctx, peer.AddrInfo{ID: other.ID(), Addrs: other.Addrs()})
}

// connect gives each host eight neighbours, or all the others if they are fewer.
// Strides of different lengths keep the paths short.
func connect(ctx context.Context, hosts []gossiper) error {
	strides := []int{1, 3, 7, 12}
	if len(hosts) <= neighbours+1 {
		strides = []int{1, 2, 3, 4}
	}
	for i, g := range hosts {
		for _, stride := range strides {
			if j := (i + stride) % len(hosts); j != i {
				if err := g.dial(ctx, hosts[j]); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// startGossipsub has one topic. Subscribers drop what they do not want.
func startGossipsub(ctx context.Context, _ string, s shape, deliver deliverFunc) ([]publishFunc, error) {
	return startMeshes(ctx, s, 1, deliver)
}

// startTopics has a topic for each value.
func startTopics(ctx context.Context, _ string, s shape, deliver deliverFunc) ([]publishFunc, error) {
	return startMeshes(ctx, s, s.values, deliver)
}

func startMeshes(ctx context.Context, s shape, topics int, deliver deliverFunc) ([]publishFunc, error) {
	queues := []pubsub.Option{pubsub.WithPeerOutboundQueueSize(gossipQueue), pubsub.WithValidateQueueSize(gossipQueue)}
	publisher, err := newGossiper(ctx, queues...)
	if err != nil {
		return nil, err
	}
	outlets := make([]*pubsub.Topic, topics)
	for t := range outlets {
		name, mesh := strconv.Itoa(t), []gossiper{publisher}
		outlets[t], err = publisher.Join(name)
		if err != nil {
			return nil, err
		}
		for i := t; i < s.subscribers; i += topics {
			g, err := newGossiper(ctx, queues...)
			if err != nil {
				return nil, err
			}
			err = g.subscribe(ctx, name, gossipQueue, func(event []byte, err error) {
				if err != nil || s.wants(i, numberOf(event)) {
					deliver(i, event, err)
				}
			})
			if err != nil {
				return nil, err
			}
			mesh = append(mesh, g)
		}
		if err := connect(ctx, mesh); err != nil {
			return nil, err
		}
	}
	time.Sleep(meshTime)
	return []publishFunc{func(n int, event []byte) error { return outlets[n%topics].Publish(ctx, slices.Clone(event)) }}, nil
}

func (g gossiper) subscribe(ctx context.Context, name string, buffer int, deliver func([]byte, error)) error {
	topic, err := g.Join(name)
	if err != nil {
		return err
	}
	sub, err := topic.Subscribe(pubsub.WithBufferSize(buffer))
	if err != nil {
		return err
	}
	go func() {
		for {
			m, err := sub.Next(ctx)
			if err != nil {
				deliver(nil, err)
				return
			}
			deliver(m.GetData(), nil)
		}
	}()
	return nil
}
