package nat

import (
	"errors"
	"io"
	"log/slog"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/net/connmgr"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/client"
	circuitv2 "github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/proto"
	"github.com/libp2p/go-libp2p/p2p/transport/tcp"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/env"
	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// startBy starts a member that knows a relay, and waits for its verdict.
func startBy(t *testing.T, relay *member, listen ...string) (*member, *Reach) {
	t.Helper()
	m := startMember(t, listen...)
	m.serve(t, Member)
	m.greet(t, relay)
	reach := StartReach(m.gate, ReachConfig{Announced: true, Changed: func(bool) {}, Log: slog.New(slog.DiscardHandler)})
	t.Cleanup(reach.Close)
	<-reach.Settled()
	return m, reach
}

func wantReach(t *testing.T, r *Reach, want Reachability, relays ...string) {
	t.Helper()
	eventually(t, "the peer is "+string(want), func() bool {
		got, circuits := r.Status()
		return got == want && slices.Equal(circuits, relays)
	})
}

func TestPrivateMembersMeetThroughARelay(t *testing.T) {
	t.Parallel()
	relay := startRelay(t)
	alice, _ := startBy(t, relay)
	bob, reach := startBy(t, relay)
	wantReach(t, reach, Private, "relay")
	alice.greet(t, bob)
	if conn := alice.Network().ConnsToPeer(bob.ID())[0]; !p2p.IsCircuit(conn.RemoteMultiaddr()) || conn.Stat().Limited {
		t.Fatalf("the connection is by %s, limited: %v", conn.RemoteMultiaddr(), conn.Stat().Limited)
	}

	eventually(t, "the connections under the circuit are protected", func() bool {
		return alice.ConnManager().IsProtected(relay.ID(), carrierTag) && bob.ConnManager().IsProtected(relay.ID(), carrierTag)
	})

	// A reservation ends with its connection, and is made again.
	check(t, relay.Network().ClosePeer(bob.ID()))
	eventually(t, "the circuit is cut", func() bool { return !alice.connected(bob) })
	eventually(t, "there is a new circuit", func() bool { return alice.tryToGreet(t, bob) == nil })

	relay.gate.Revoke(map[peer.ID]time.Time{alice.ID(): time.Now()})
	eventually(t, "the revoked member's circuit is cut", func() bool { return !alice.connected(bob) })
	eventually(t, "the protection ends", func() bool { return !bob.ConnManager().IsProtected(relay.ID(), carrierTag) })
}

func TestOnlyARelayMayBringACircuit(t *testing.T) {
	t.Parallel()
	m, _ := startBy(t, startRelay(t), loopbackTCP)
	plain := startMember(t)
	plain.greet(t, m)
	for _, h := range []host.Host{plain, startHost(t)} {
		check(t, h.Connect(t.Context(), peer.AddrInfo{ID: m.ID(), Addrs: m.Addrs()}))
		s, err := h.NewStream(t.Context(), m.ID(), circuitv2.ProtoIDv2Stop)
		if err == nil {
			_ = s.CloseWrite()
			_, err = io.ReadAll(s)
		}
		if !errors.Is(err, network.ErrReset) {
			t.Errorf("got %v, want a reset", err)
		}
	}
	m.awaitDrop(t, drops.NotPermitted)
}

func TestPrivateMemberCallsBack(t *testing.T) {
	t.Parallel()
	relay := startRelay(t)
	open, reach := startBy(t, relay, loopbackTCP)
	wantReach(t, reach, Public)
	hidden, _ := startBy(t, relay)
	// Without its circuits, so that a slow call cannot lose the race.
	hidden.gate.SetReach(true, nil)
	open.greet(t, hidden)
	if conn := p2p.DirectConn(open, hidden.ID()); conn == nil || conn.Stat().Direction != network.DirInbound {
		t.Fatalf("the connection is %v, want one that the private member dialled", conn)
	}
}

func TestVerdictFollowsTheAddresses(t *testing.T) {
	t.Parallel()
	m, reach := startBy(t, startRelay(t))
	wantReach(t, reach, Private, "relay")
	check(t, m.Network().Listen(parse(t, loopbackTCP)...))
	wantReach(t, reach, Public)
	if listed := m.listed(t); len(listed) != 1 || p2p.IsCircuit(listed[0]) {
		t.Fatalf("the contact lists %v", listed)
	}
}

func TestRelayCarriesNoStranger(t *testing.T) {
	t.Parallel()
	relay := startRelay(t)
	hidden, _ := startBy(t, relay)
	stranger := startHost(t)
	if _, err := client.Reserve(t.Context(), stranger, peer.AddrInfo{ID: relay.ID(), Addrs: relay.Addrs()}); err == nil {
		t.Error("a stranger got a reservation")
	}
	circuits := ma.FilterAddrs(hidden.listed(t), func(addr ma.Multiaddr) bool { return len(addr) > 1 })
	if stranger.Connect(t.Context(), peer.AddrInfo{ID: hidden.ID(), Addrs: circuits}) == nil {
		t.Error("a stranger got a circuit to a member")
	}
	if got := relay.drops.Snapshot()[drops.NotMember.Error()]; got != 2 {
		t.Errorf("%d refusals were counted, want 2", got)
	}
}

func TestReachRequestsAreGuarded(t *testing.T) {
	t.Parallel()
	relay := startRelay(t)
	alice, bob := startMember(t, loopbackTCP), startMember(t, loopbackTCP)
	bob.serve(t, Member)
	alice.greet(t, bob)
	dialBack := &wire.ReachRequest{Ask: &wire.ReachRequest_DialBack{DialBack: &wire.DialBack{}}}
	call := &wire.ReachRequest{Ask: &wire.ReachRequest_CallFrom{CallFrom: &wire.Contact{Peer: []byte(relay.ID()), Signed: relay.gate.Contact()}}}
	for _, request := range []*wire.ReachRequest{dialBack, call} {
		if _, err := alice.gate.AskReach(t.Context(), bob.ID(), request); err == nil {
			t.Errorf("one plain member got another to heed %v", request)
		}
	}
	alice.greet(t, relay)
	var errs error
	for range 2 * reachBurst / dialBackCost {
		_, err := alice.gate.AskReach(t.Context(), relay.ID(), dialBack)
		errs = errors.Join(errs, err)
	}
	if errs == nil {
		t.Error("no dial-back was refused")
	}
	relay.awaitDrop(t, drops.RateLimited)
}

// This dials nothing.
func TestDialBackTargets(t *testing.T) {
	for _, c := range []struct {
		source    string
		announced bool
		addrs     []string
		want      []string
	}{
		{"198.51.100.7", false, []string{"192.168.1.2:80", "127.0.0.1:80"}, []string{"/ip4/198.51.100.7/tcp/80"}},
		{"198.51.100.7", true, []string{"198.51.100.7:81", "10.0.0.1:80", "127.0.0.1:80", "169.254.1.1:80"}, []string{"/ip4/198.51.100.7/tcp/81"}},
		{"10.0.0.2", true, []string{"/ip4/11.0.0.1/udp/80/quic-v1"}, []string{"/ip4/11.0.0.1/udp/80/quic-v1"}},
		{"127.0.0.1", true, []string{"11.0.0.1:80", "name.invalid:80"}, nil},
		{"127.0.0.1", false, []string{"127.0.0.1:80"}, nil},
	} {
		ask := &wire.DialBack{Announced: c.announced, Addrs: [][]byte{{0xff}, nil}}
		for _, addr := range parse(t, c.addrs...) {
			ask.Addrs = append(ask.Addrs, addr.Bytes())
		}
		if got := dialBackTargets(t.Context(), netip.MustParseAddr(c.source), ask); !p2p.SameAddrs(got, parse(t, c.want...)) {
			t.Errorf("from %s, %v gives %v, want %v", c.source, c.addrs, got, c.want)
		}
	}
}

func TestTrimmingSparesAnIdleReservation(t *testing.T) {
	t.Parallel()
	// This relay trims down to one connection, where a real one leaves over a thousand.
	trimmer, err := connmgr.NewConnManager(1, 100, connmgr.WithGracePeriod(0))
	check(t, err)
	identity, err := crypto.UnmarshalEd25519PrivateKey(newKey())
	check(t, err)
	relay := &member{}
	relay.Host, err = libp2p.New(libp2p.Identity(identity), libp2p.ConnectionManager(trimmer), libp2p.DisableMetrics(),
		libp2p.Transport(tcp.NewTCPTransport), libp2p.ListenAddrStrings(loopbackTCP))
	check(t, err)
	t.Cleanup(func() { relay.Close() })
	relay.statement.Store(statement(relay, false))
	relay.gate = p2p.NewGate(env.Env{}, relay.Host, home.Authority(), relay.statement.Load, &relay.drops)
	t.Cleanup(relay.gate.Close)
	relay.serve(t, Relay)

	var holders []*member
	for i := range 6 {
		m := startMember(t)
		m.greet(t, relay)
		if i < 3 {
			_, err := client.Reserve(t.Context(), m.Host, peer.AddrInfo{ID: relay.ID()})
			check(t, err)
			holders = append(holders, m)
		}
	}
	eventually(t, "the reservations are protected", func() bool {
		return !slices.ContainsFunc(holders, func(m *member) bool { return !trimmer.IsProtected(m.ID(), "") })
	})
	trimmer.TrimOpenConns(t.Context())
	if left := relay.Network().Peers(); len(left) != len(holders)+1 {
		t.Fatalf("%d peers are left, want the %d holders and one other", len(left), len(holders))
	}

	holders[0].Close()
	eventually(t, "a member that has gone is forgotten", func() bool { return !trimmer.IsProtected(holders[0].ID(), "") })
}
