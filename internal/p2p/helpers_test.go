package p2p

import (
	"crypto/ed25519"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	ma "github.com/multiformats/go-multiaddr"
	"go.uber.org/goleak"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/credentials/issuer"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/env"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	loopbackTCP  = "/ip4/127.0.0.1/tcp/0"
	loopbackQUIC = "/ip4/127.0.0.1/udp/0/quic-v1"

	patience = 15 * time.Second
)

var home, abroad = issuer.New([32]byte{1}), issuer.New([32]byte{2})

func overBothTransports(t *testing.T, test func(t *testing.T, listen string)) {
	t.Parallel()
	for name, listen := range map[string]string{"tcp": loopbackTCP, "quic": loopbackQUIC} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, listen)
		})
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

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func parse(t *testing.T, texts ...string) []ma.Multiaddr {
	t.Helper()
	addrs, err := ParseAddrs(texts)
	check(t, err)
	return addrs
}

func newKey() ed25519.PrivateKey {
	_, key, _ := ed25519.GenerateKey(nil)
	return key
}

func startHost(t *testing.T, key ed25519.PrivateKey, listen ...string) host.Host {
	t.Helper()
	return startHostIn(t, env.Env{}, key, listen...)
}

func startHostIn(t *testing.T, e env.Env, key ed25519.PrivateKey, listen ...string) host.Host {
	t.Helper()
	h, err := NewHost(e, key, parse(t, listen...), nil)
	check(t, err)
	t.Cleanup(func() { h.Close() })
	return h
}

func statement(by *issuer.Issuer, of host.Host, ends time.Time, seatTypes ...string) *wire.Signed {
	return by.Signer().Sign(cert.StatementDomain, wire.Marshal(&wire.Statement{
		Peer:      []byte(of.ID()),
		Name:      "tester",
		Epoch:     &wire.Epoch{Slot: uint64(ends.Unix())},
		Ends:      ends.UnixMilli(),
		SeatTypes: seatTypes,
	}))
}

func inAnHour() time.Time { return time.Now().Add(time.Hour) }

// A member is a host of the home network behind its gate.
type member struct {
	host.Host
	key       ed25519.PrivateKey
	statement atomic.Pointer[wire.Signed]
	drops     drops.Counter
	gate      *Gate
}

func startMember(t *testing.T, key ed25519.PrivateKey, listen ...string) *member {
	t.Helper()
	return startMemberIn(t, env.Env{}, key, listen...)
}

func startMemberIn(t *testing.T, e env.Env, key ed25519.PrivateKey, listen ...string) *member {
	t.Helper()
	m := &member{Host: startHostIn(t, e, key, listen...), key: key}
	m.statement.Store(statement(home, m, inAnHour()))
	m.gate = NewGate(e, m.Host, home.Authority(), m.statement.Load, &m.drops)
	t.Cleanup(m.gate.Close)
	return m
}

func (m *member) awaitDrop(t *testing.T, reason drops.Reason) {
	t.Helper()
	eventually(t, "a drop is counted as "+reason.Error(), func() bool { return m.drops.Snapshot()[reason.Error()] > 0 })
}

func (m *member) greet(t *testing.T, other *member) {
	t.Helper()
	m.gate.Learn(other.ID(), other.gate.Contact())
	check(t, m.gate.connect(t.Context(), other.ID()))
	check(t, m.gate.Greet(t.Context(), other.ID()))
}
