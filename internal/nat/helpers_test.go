package nat

import (
	"crypto/ed25519"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/record"
	ma "github.com/multiformats/go-multiaddr"
	"go.uber.org/goleak"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/credentials/issuer"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/env"
	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	loopbackTCP = "/ip4/127.0.0.1/tcp/0"
	patience    = 15 * time.Second
)

var home = issuer.New([32]byte{1})

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

func parse(t *testing.T, texts ...string) []ma.Multiaddr {
	t.Helper()
	addrs, err := p2p.ParseAddrs(texts)
	check(t, err)
	return addrs
}

func newKey() ed25519.PrivateKey {
	_, key, _ := ed25519.GenerateKey(nil)
	return key
}

// startHost starts a host that cannot be dialled unless it is told where to listen.
func startHost(t *testing.T, listen ...string) host.Host {
	t.Helper()
	h, err := p2p.NewHost(env.Env{}, newKey(), parse(t, listen...), nil)
	check(t, err)
	t.Cleanup(func() { h.Close() })
	return h
}

func statement(of host.Host, relay bool) *wire.Signed {
	s := &wire.Statement{
		Peer: []byte(of.ID()), Name: "tester", Epoch: &wire.Epoch{Slot: 1}, Ends: time.Now().Add(time.Hour).UnixMilli(),
	}
	if relay {
		s.Name, s.Relay = "relay", true
	}
	return home.Signer().Sign(cert.StatementDomain, wire.Marshal(s))
}

// A member is a host of the home network behind its gate.
type member struct {
	host.Host
	statement atomic.Pointer[wire.Signed]
	drops     drops.Counter
	gate      *p2p.Gate
}

func startMember(t *testing.T, listen ...string) *member {
	t.Helper()
	m := &member{Host: startHost(t, listen...)}
	m.statement.Store(statement(m, false))
	m.gate = p2p.NewGate(env.Env{}, m.Host, home.Authority(), m.statement.Load, &m.drops)
	t.Cleanup(m.gate.Close)
	return m
}

func startRelay(t *testing.T) *member {
	t.Helper()
	m := startMember(t, loopbackTCP)
	m.statement.Store(statement(m, true))
	m.serve(t, Relay)
	return m
}

func (m *member) serve(t *testing.T, role Role) {
	t.Helper()
	server, err := Serve(env.Env{}, m.gate, &m.drops, role)
	check(t, err)
	t.Cleanup(server.Close)
}

func (m *member) tryToGreet(t *testing.T, other *member) error {
	m.gate.Learn(other.ID(), other.gate.Contact())
	s, err := m.gate.Host().NewStream(t.Context(), other.ID(), wire.HelloProtocol)
	if err == nil {
		s.Close()
	}
	return err
}

func (m *member) greet(t *testing.T, other *member) {
	t.Helper()
	check(t, m.tryToGreet(t, other))
}

func (m *member) connected(other *member) bool {
	return m.Network().Connectedness(other.ID()) == network.Connected
}

// listed returns all addresses in the member's contact.
func (m *member) listed(t *testing.T) []ma.Multiaddr {
	t.Helper()
	var contact peer.PeerRecord
	_, err := record.ConsumeTypedEnvelope(m.gate.Contact(), &contact)
	check(t, err)
	return contact.Addrs
}

func (m *member) awaitDrop(t *testing.T, reason drops.Reason) {
	t.Helper()
	eventually(t, "a drop is counted as "+reason.Error(), func() bool { return m.drops.Snapshot()[reason.Error()] > 0 })
}
