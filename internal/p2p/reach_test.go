package p2p

import (
	"errors"
	"io"
	"log/slog"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/client"
	circuitv2 "github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/proto"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

func startRelay(t *testing.T) *member {
	t.Helper()
	m := startMember(t, newKey(), loopbackTCP)
	m.statement.Store(home.Signer().Sign(cert.StatementDomain, wire.Marshal(&wire.Statement{
		Peer: []byte(m.ID()), Name: "relay", Relay: true, Epoch: &wire.Epoch{Slot: 1}, Ends: inAnHour().UnixMilli(),
	})))
	m.gate.ServeReach(true)
	check(t, m.gate.ServeCircuits())
	return m
}

func (m *member) greet(t *testing.T, other *member) {
	t.Helper()
	m.gate.Learn(other.ID(), other.gate.Contact())
	check(t, m.gate.connect(t.Context(), other.ID()))
	check(t, m.gate.exchange(t.Context(), other.ID()))
}

// startBy starts a member that knows a relay, and waits for its verdict.
func startBy(t *testing.T, relay *member, listen ...string) (*member, *Reach) {
	t.Helper()
	m := startMember(t, newKey(), listen...)
	m.gate.ServeReach(false)
	m.greet(t, relay)
	reach := StartReach(m.gate, ReachConfig{Announced: true, Changed: func(bool) {}, Log: slog.New(slog.DiscardHandler)})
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
	if conn := alice.Network().ConnsToPeer(bob.ID())[0]; !isCircuit(conn.RemoteMultiaddr()) || conn.Stat().Limited {
		t.Fatalf("the connection is by %s, limited: %v", conn.RemoteMultiaddr(), conn.Stat().Limited)
	}

	eventually(t, "the connections under the circuit are protected", func() bool {
		return alice.ConnManager().IsProtected(relay.ID(), carrierTag) && bob.ConnManager().IsProtected(relay.ID(), carrierTag)
	})

	// A reservation ends with its connection, and is made again.
	check(t, relay.Network().ClosePeer(bob.ID()))
	eventually(t, "the circuit is cut", func() bool { return !alice.gate.connected(bob.ID()) })
	eventually(t, "there is a new circuit", func() bool { return alice.gate.connect(t.Context(), bob.ID()) == nil })

	relay.gate.Revoke(map[peer.ID]time.Time{alice.ID(): time.Now()})
	eventually(t, "the revoked member's circuit is cut", func() bool { return !alice.gate.connected(bob.ID()) })
	eventually(t, "the protection ends", func() bool { return !bob.ConnManager().IsProtected(relay.ID(), carrierTag) })
}

func TestOnlyARelayMayBringACircuit(t *testing.T) {
	t.Parallel()
	m, _ := startBy(t, startRelay(t), loopbackTCP)
	plain := startMember(t, newKey())
	plain.greet(t, m)
	for _, h := range []host.Host{plain, startHost(t, newKey())} {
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
	hidden.gate.contacts.setExtra([]ma.Multiaddr{privateMark})
	open.greet(t, hidden)
	if conn := open.gate.directConn(hidden.ID()); conn == nil || conn.Stat().Direction != network.DirInbound {
		t.Fatalf("the connection is %v, want one that the private member dialled", conn)
	}
}

func TestVerdictFollowsTheAddresses(t *testing.T) {
	t.Parallel()
	m, reach := startBy(t, startRelay(t))
	wantReach(t, reach, Private, "relay")
	check(t, m.Network().Listen(parse(t, loopbackTCP)...))
	wantReach(t, reach, Public)
	if c, err := openContact(m.ID(), m.gate.Contact()); err != nil || c.private || len(c.circuits) > 0 || len(c.addrs) != 1 {
		t.Fatalf("the contact is %+v (%v)", c, err)
	}
}

func TestRelayCarriesNoStranger(t *testing.T) {
	t.Parallel()
	relay := startRelay(t)
	hidden, _ := startBy(t, relay)
	stranger := startHost(t, newKey())
	if _, err := client.Reserve(t.Context(), stranger, peer.AddrInfo{ID: relay.ID(), Addrs: relay.Addrs()}); err == nil {
		t.Error("a stranger got a reservation")
	}
	if stranger.Connect(t.Context(), peer.AddrInfo{ID: hidden.ID(), Addrs: hidden.gate.contacts.self().circuits}) == nil {
		t.Error("a stranger got a circuit to a member")
	}
	if got := relay.drops.Snapshot()[drops.NotMember.Error()]; got != 2 {
		t.Errorf("%d refusals were counted, want 2", got)
	}
}

func TestReachRequestsAreGuarded(t *testing.T) {
	t.Parallel()
	relay := startRelay(t)
	alice, bob := startMember(t, newKey(), loopbackTCP), startMember(t, newKey(), loopbackTCP)
	bob.gate.ServeReach(false)
	alice.greet(t, bob)
	dialBack := &wire.ReachRequest{Ask: &wire.ReachRequest_DialBack{DialBack: &wire.DialBack{}}}
	call := &wire.ReachRequest{Ask: &wire.ReachRequest_CallFrom{CallFrom: &wire.Contact{Peer: []byte(relay.ID()), Signed: relay.gate.Contact()}}}
	for _, request := range []*wire.ReachRequest{dialBack, call} {
		if _, err := alice.gate.ask(t.Context(), bob.ID(), request); err == nil {
			t.Errorf("one plain member got another to heed %v", request)
		}
	}
	alice.greet(t, relay)
	var errs error
	for range 2 * reachBurst / dialBackCost {
		_, err := alice.gate.ask(t.Context(), relay.ID(), dialBack)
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
		if got := dialBackTargets(t.Context(), netip.MustParseAddr(c.source), ask); !SameAddrs(got, parse(t, c.want...)) {
			t.Errorf("from %s, %v gives %v, want %v", c.source, c.addrs, got, c.want)
		}
	}
}
