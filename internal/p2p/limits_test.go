package p2p

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"testing"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/transport"
	"github.com/libp2p/go-libp2p/p2p/muxer/yamux"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/hedgerow-p2p/hedgerow/internal/env"
)

// A deadTransport fails every dial without touching the network. It takes UDT
// addresses, which no real transport here does.
type deadTransport struct {
	transport.Transport
	dials atomic.Int64
}

func (*deadTransport) Protocols() []int { return []int{ma.P_UDT} }
func (*deadTransport) Proxy() bool      { return false }

func (*deadTransport) CanDial(addr ma.Multiaddr) bool { return addr[len(addr)-1].Code() == ma.P_UDT }

func (d *deadTransport) Dial(context.Context, ma.Multiaddr, peer.ID) (transport.CapableConn, error) {
	d.dials.Add(1)
	return nil, errors.New("the network is down")
}

func TestAnOutageDoesNotStopLaterDialsOverUDPAndIPv6(t *testing.T) {
	t.Parallel()
	dead := &deadTransport{}
	h, err := NewHost(env.Env{}, newKey(), nil, nil, libp2p.Transport(func() *deadTransport { return dead }))
	check(t, err)
	defer h.Close()
	// libp2p's detectors watch only public addresses. This one is set aside for
	// documentation, but counts as public.
	addrs := []ma.Multiaddr{ma.StringCast("/ip6/3fff::1/udp/1/udt" + somePeer)}
	for attempt := range int64(150) {
		if _, err := Dial(t.Context(), h, addrs); dead.dials.Load() != attempt+1 {
			t.Fatalf("after %d failures the address is not tried: %v", attempt, err)
		}
	}
}

func resourcesOfAHost(t *testing.T) network.ResourceManager {
	return startHost(t, newKey()).Network().ResourceManager()
}

// admitted returns how many times open succeeds in a row, up to one past the limit.
func admitted(limit int, open func(i int) error) (count int) {
	for count <= limit && open(count) == nil {
		count++
	}
	return count
}

func TestConnectionsReachTheirLimits(t *testing.T) {
	t.Parallel()
	scattered := func(i int) string { return fmt.Sprintf("/ip4/10.0.%d.%d", i/256, i%256) }
	distinct := func(i int) peer.ID { return peer.ID(fmt.Sprint(i)) }
	for name, c := range map[string]struct {
		limit int
		from  func(int) string
		// peer is nil if the handshakes do not finish.
		peer func(int) peer.ID
	}{
		"in all":             {maxConns, scattered, distinct},
		"in their handshake": {maxHandshakes, scattered, nil},
		"of one peer":        {maxConnsPerPeer, scattered, func(int) peer.ID { return "one" }},
		"from one address":   {MaxConnsPerSubnet, func(int) string { return "/ip4/10.0.0.1" }, distinct},
		"from one /56":       {MaxConnsPerSubnet, func(i int) string { return fmt.Sprintf("/ip6/fd00::%x", i) }, distinct},
	} {
		resources := resourcesOfAHost(t)
		got := admitted(c.limit, func(i int) error {
			conn, err := resources.OpenConnection(network.DirInbound, true, ma.StringCast(c.from(i)+"/tcp/1"))
			if err != nil || c.peer == nil {
				return err
			}
			return conn.SetPeer(c.peer(i))
		})
		if got != c.limit {
			t.Errorf("connections %s: %d, want %d", name, got, c.limit)
		}
	}
}

// Hundreds of hosts would be slow, so this joins a host's resource manager to
// yamux as libp2p does, over pipes.
func TestStreamsReachTheirLimitHoweverFarWindowsHaveGrown(t *testing.T) {
	t.Parallel()
	resources := resourcesOfAHost(t)
	var peers []network.PeerScope
	for i := range maxStreams/MaxStreamsPerPeer + 1 {
		conn, err := resources.OpenConnection(network.DirOutbound, true, ma.StringCast(loopbackTCP))
		check(t, err)
		check(t, conn.SetPeer(peer.ID(fmt.Sprint(i))))
		peers = append(peers, conn.PeerScope())
		// This is how QUIC grows a window, and it may go further than yamux.
		admitted(4096, func(int) error { return conn.ReserveMemory(1<<20, network.ReservationPriorityMedium) })
	}
	var session network.MuxedConn
	got := admitted(maxStreams, func(i int) (err error) {
		scope := peers[i/MaxStreamsPerPeer]
		if i%MaxStreamsPerPeer == 0 {
			session = sessionToNowhere(t, scope)
		}
		if _, err = resources.OpenStream(scope.Peer(), network.DirOutbound); err == nil {
			_, err = session.OpenStream(t.Context())
		}
		return err
	})
	if got != maxStreams {
		t.Fatalf("%d streams, want %d", got, maxStreams)
	}
}

func sessionToNowhere(t *testing.T, scope network.PeerScope) network.MuxedConn {
	near, far := net.Pipe()
	go func() { _, _ = io.Copy(io.Discard, far) }()
	muxer := *yamux.DefaultTransport
	muxer.EnableKeepAlive = false
	session, err := muxer.NewConn(near, false, scope)
	check(t, err)
	t.Cleanup(func() { session.Close() })
	return session
}

func TestOnePeersStreamsReachTheirLimit(t *testing.T) {
	overBothTransports(t, func(t *testing.T, listen string) {
		const echo = "/test/echo"
		server, caller := startHost(t, newKey(), listen), startHost(t, newKey(), listen)
		server.SetStreamHandler(echo, func(s network.Stream) { _, _ = io.Copy(s, s) })
		_, err := Dial(t.Context(), caller, parse(t, Addrs(server)...))
		check(t, err)
		open := func() error {
			s, err := caller.NewStream(t.Context(), server.ID(), echo)
			if err != nil {
				return err
			}
			if _, err = s.Write([]byte{0}); err == nil {
				_, err = s.Read([]byte{0})
			}
			if err != nil {
				reset(s)
			}
			return err
		}
		for range MaxStreamsPerPeer {
			// libp2p's own streams take up room for a moment.
			eventually(t, "there is room for a stream", func() bool { return open() == nil })
		}
		if err := open(); !errors.Is(err, network.ErrResourceLimitExceeded) {
			t.Fatalf("one stream too many: %v", err)
		}
	})
}
