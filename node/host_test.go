package node_test

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/net/connmgr"
	"github.com/libp2p/go-libp2p/p2p/transport/tcp"

	"github.com/hedgerow-p2p/hedgerow/keyserver"
	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/node/report"
	"github.com/hedgerow-p2p/hedgerow/testnet"
)

// appHost starts a host as an application might. Without options it cannot be dialled.
func appHost(t *testing.T, options ...libp2p.Option) host.Host {
	t.Helper()
	h, err := libp2p.New(append(options, libp2p.Transport(tcp.NewTCPTransport), libp2p.DisableMetrics())...)
	check(t, err)
	t.Cleanup(func() { h.Close() })
	return h
}

var onLoopback = libp2p.ListenAddrStrings("/ip4/127.0.0.1/tcp/0")

func configOn(t *testing.T, net *testnet.Network, name string, h host.Host) node.Config {
	t.Helper()
	invite, err := net.Admin().Invite(name, keyserver.Grants{Subscribe: []string{readings}, Publish: []string{readings}}, time.Hour)
	check(t, err)
	return node.Config{Dir: t.TempDir(), Invite: invite, Host: h, Log: slog.New(slog.DiscardHandler)}
}

func openOn(t *testing.T, config node.Config) *node.Node {
	t.Helper()
	n, err := node.Open(limited(t), config)
	check(t, err)
	t.Cleanup(func() { n.Close() })
	return n
}

// chat has an application's own gossipsub on two hosts, and returns a check that it works.
func chat(t *testing.T, from, to host.Host) func() {
	var topics []*pubsub.Topic
	for _, h := range []host.Host{from, to} {
		router, err := pubsub.NewGossipSub(t.Context(), h, pubsub.WithFloodPublish(true))
		check(t, err)
		topic, err := router.Join("chat")
		check(t, err)
		topics = append(topics, topic)
	}
	heard, err := topics[1].Subscribe()
	check(t, err)
	check(t, from.Connect(limited(t), peer.AddrInfo{ID: to.ID(), Addrs: to.Addrs()}))
	return func() {
		t.Helper()
		eventually(t, func() error {
			if len(topics[0].ListPeers()) == 0 {
				return errors.New("the application's gossipsub has no peer")
			}
			return nil
		})
		check(t, topics[0].Publish(limited(t), []byte("hello")))
		_, err := heard.Next(limited(t))
		check(t, err)
	}
}

func TestHostIsSharedWithTheApplication(t *testing.T) {
	t.Parallel()
	net := testnet.New(t, smallSchema)
	h, stranger := appHost(t, onLoopback), appHost(t, onLoopback)
	chats := chat(t, stranger, h)
	protocols := slices.Sorted(slices.Values(h.Mux().Protocols()))
	config, writer := configOn(t, net, "app", h), net.Node("writer", mayWrite)

	for range 2 { // The host outlives a node, and takes the next.
		n := openOn(t, config)
		if got := n.Status().Peer; got != h.ID().String() {
			t.Fatalf("the node is %s, and its host %s", got, h.ID())
		}
		got, source := listen(t, n, everything), newSource(t, writer)
		got.gets(source.finish())
		chats()

		conns := h.Network().Conns()
		check(t, n.Close())
		if slices.ContainsFunc(conns, network.Conn.IsClosed) {
			t.Error("Close closed one of the host's connections")
		}
		if left := slices.Sorted(slices.Values(h.Mux().Protocols())); !slices.Equal(left, protocols) {
			t.Errorf("the host is left with %v, want %v", left, protocols)
		}
		chats()
	}
}

func TestUnfitHostsAreRefused(t *testing.T) {
	t.Parallel()
	net := testnet.New(t, smallSchema)
	joined := configOn(t, net, "app", appHost(t, onLoopback))
	check(t, openOn(t, joined).Close())
	busy := configOn(t, net, "busy", appHost(t, onLoopback))
	openOn(t, busy)
	key, _, err := crypto.GenerateSecp256k1Key(nil)
	check(t, err)

	for want, config := range map[string]node.Config{
		"must be Ed25519":         configOn(t, net, "other", appHost(t, libp2p.Identity(key))),
		"belongs to another peer": {Dir: joined.Dir, Host: appHost(t)},
		"leave out Listen":        {Dir: joined.Dir, Host: joined.Host, Listen: []string{"127.0.0.1:0"}},
		"another Hedgerow node":   configOn(t, net, "second", busy.Host),
		"members cannot dial":     {Dir: joined.Dir, Announce: []string{"127.0.0.1:0"}},
	} {
		if _, err := node.Open(limited(t), config); !errors.Is(err, node.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestTrimmingSparesTreeLinks(t *testing.T) {
	t.Parallel()
	net := testnet.New(t, smallSchema)
	trimmer, err := connmgr.NewConnManager(1, 1, connmgr.WithGracePeriod(0))
	check(t, err)
	h := appHost(t, onLoopback, libp2p.ConnectionManager(trimmer))
	parent := net.Node("parent", mayRead)
	listen(t, parent, everything)
	listen(t, openOn(t, configOn(t, net, "child", h)), everything)
	id, err := peer.Decode(parent.Status().Peer)
	check(t, err)
	link := h.Network().ConnsToPeer(id)[0]

	// The link alone must protect the parent, against peers that count for more.
	for range 2 {
		idle := appHost(t, onLoopback)
		check(t, h.Connect(limited(t), peer.AddrInfo{ID: idle.ID(), Addrs: idle.Addrs()}))
		trimmer.TagPeer(idle.ID(), "dear", 1000)
	}
	before := len(h.Network().Conns())
	trimmer.Unprotect(id, "pubsub:hedgerow/directory/"+parent.Status().Network)
	trimmer.TrimOpenConns(limited(t))
	if after := len(h.Network().Conns()); link.IsClosed() || after >= before {
		t.Fatalf("%d of %d connections are left; the parent's is closed: %v", after, before, link.IsClosed())
	}
}

// Neither host listens, so all between them goes through a circuit.
func TestRootThatCannotBeDialledIsFedOnceARelayJoins(t *testing.T) {
	t.Parallel()
	net := testnet.New(t, smallSchema)
	config := configOn(t, net, "reader", appHost(t))
	config.Split = 2 // The relay can take only one of the seats.
	reader, writer := openOn(t, config), openOn(t, configOn(t, net, "writer", appHost(t)))
	got, source := listen(t, reader, levelsFrom(0, 4)), newSource(t, writer)
	for level := range 8 { // These wait at the publisher.
		source.send(level, "east")
	}
	net.Node("relay", testnet.Relay())
	eventually(t, func() error {
		if s := reader.Status(); s.Reachability != "private" || !slices.Equal(s.Circuits, []string{"relay"}) {
			return fmt.Errorf("the reader is %s, by way of %v", s.Reachability, s.Circuits)
		}
		return nil
	})
	id, err := peer.Decode(writer.Status().Peer)
	check(t, err)
	eventually(t, func() error {
		conns := config.Host.Network().ConnsToPeer(id)
		if len(conns) == 0 || !strings.Contains(conns[0].RemoteMultiaddr().String(), "p2p-circuit") {
			return fmt.Errorf("the root's connections with the publisher are %v", conns)
		}
		return nil
	})
	got.gets(source.finish())
	if seats := reader.Status().Seats; !slices.ContainsFunc(seats, func(s report.SeatStatus) bool { return s.Depth == 1 && s.Received > 0 }) {
		t.Errorf("no seat was fed as a root: %+v", seats)
	}
}
