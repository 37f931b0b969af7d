package service

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/directory"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/env"
	"github.com/hedgerow-p2p/hedgerow/internal/fixture"
	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
	"github.com/hedgerow-p2p/hedgerow/internal/simnet"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	testSchema = `
[types.quake.attributes]
mag = { type = "number", min = 0, max = 8, step = 1 }
`
	patience = 20 * time.Second
)

type testNetwork struct {
	*fixture.Network
	t   *testing.T
	ctx context.Context
	// env is given to the members that are made from now on.
	env env.Env
}

// newNetwork returns a network on real sockets.
func newNetwork(t *testing.T) *testNetwork {
	t.Parallel()
	return newNetworkIn(t, env.Env{})
}

// simulate runs a test on a simulated network, in virtual time.
func simulate(t *testing.T, test func(*testing.T, *testNetwork)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) { test(t, newNetworkIn(t, simnet.New().NewMachine().Env())) })
}

func newNetworkIn(t *testing.T, e env.Env) *testNetwork {
	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	t.Cleanup(cancel)
	return &testNetwork{Network: fixture.New(t, testSchema), t: t, ctx: ctx, env: e}
}

// A member has a host and a gate, and a service once it is started.
type member struct {
	*fixture.Member
	*Service
	net       *testNetwork
	bare      host.Host
	addrs     []ma.Multiaddr
	gate      *p2p.Gate
	statement atomic.Pointer[wire.Signed]
	drops     drops.Counter

	seenMu  sync.Mutex
	changes []*directory.Record
	logged  strings.Builder
}

func (n *testNetwork) member(name string, listen ...ma.Multiaddr) *member {
	n.t.Helper()
	if listen == nil && n.env.ListenUDP != nil {
		listen = []ma.Multiaddr{ma.StringCast("/ip4/127.0.0.1/udp/0/quic-v1")}
	} else if listen == nil {
		listen = []ma.Multiaddr{ma.StringCast(fixture.ReservedTCP(n.t))}
	}
	m := &member{Member: n.Member(name), net: n}
	m.statement.Store(m.Statement(n.Epoch(time.Now().Add(time.Hour))))
	var err error
	m.bare, err = p2p.NewHost(n.env, m.Key, listen, nil)
	n.check(err)
	m.addrs = m.bare.Addrs()
	m.gate = p2p.NewGate(n.env, m.bare, n.Authority, m.statement.Load, &m.drops)
	n.t.Cleanup(m.stop)
	return m
}

func (n *testNetwork) start(name string, bootstrap ...*member) *member {
	n.t.Helper()
	return n.member(name).start(Config{}, bootstrap...)
}

func (m *member) start(cfg Config, bootstrap ...*member) *member {
	n := m.net
	n.t.Helper()
	cfg.Gate, cfg.Authority, cfg.Verifier = m.gate, n.Authority, feed.NewVerifier(n.Authority)
	cfg.Signer, cfg.Statement, cfg.Drops = m.Signer, m.statement.Load, &m.drops
	cfg.Env, cfg.Log = n.env, slog.New(slog.NewTextHandler(m, nil))
	if cfg.Changed == nil {
		cfg.Changed = m.changed
	}
	for _, b := range bootstrap {
		cfg.Bootstrap = append(cfg.Bootstrap, b.dialAddrs())
	}
	var err error
	m.Service, err = Start(cfg)
	n.check(err)
	return m
}

func (m *member) dialAddrs() []ma.Multiaddr {
	addrs, err := peer.AddrInfoToP2pAddrs(&peer.AddrInfo{ID: m.Peer, Addrs: m.addrs})
	m.net.check(err)
	return addrs
}

func (m *member) connect(to *member) {
	m.net.t.Helper()
	_, err := p2p.Dial(m.net.ctx, m.bare, to.dialAddrs())
	m.net.check(err)
}

func (m *member) stop() {
	if m.Service != nil {
		m.Close()
	}
	m.gate.Close()
	m.bare.Close()
}

func (m *member) changed(r *directory.Record) {
	m.seenMu.Lock()
	defer m.seenMu.Unlock()
	m.changes = append(m.changes, r)
}

func (m *member) Write(line []byte) (int, error) {
	m.seenMu.Lock()
	defer m.seenMu.Unlock()
	return m.logged.Write(line)
}

func (m *member) logLines(containing string) int {
	m.seenMu.Lock()
	defer m.seenMu.Unlock()
	return strings.Count(m.logged.String(), containing)
}

// told returns the last that Changed has said of a slot, or nil.
func (m *member) told(author *member, slot uint32) *directory.Record {
	m.seenMu.Lock()
	defer m.seenMu.Unlock()
	for _, r := range slices.Backward(m.changes) {
		if r.Key() == (directory.Key{Author: author.Peer, Slot: slot}) {
			return r
		}
	}
	return nil
}

// sees reports whether m believes that author has a root in the slot.
func (m *member) sees(author *member, slot uint32) bool {
	r := m.told(author, slot)
	return r != nil && r.Root.Request != nil
}

// root makes a root in the tree that has the slot's number.
func (m *member) root(slot uint32) *wire.RootRecord {
	return &wire.RootRecord{Slot: slot, Request: &wire.Request{Type: "quake", Dimension: slot, Peer: []byte(m.Peer), Seat: 1}}
}

func (m *member) put(root *wire.RootRecord) {
	m.net.t.Helper()
	_, err := m.putRootAndWait(m.net.ctx, root, false)
	m.net.check(err)
}

func (m *member) signed(root *wire.RootRecord, made time.Time) *wire.SignedRecord {
	body := &wire.Record{Version: made.UnixNano(), Expires: made.Add(time.Minute).UnixMilli(), Body: &wire.Record_Root{Root: root}}
	return &wire.SignedRecord{Statement: m.statement.Load(), Record: m.Signer.Sign(cert.RecordDomain, wire.Marshal(body))}
}

func (m *member) dropped(reason drops.Reason) uint64 { return m.drops.Snapshot()[reason.Error()] }

func (n *testNetwork) check(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatal(err)
	}
}

func (n *testNetwork) eventually(what string, holds func() bool) {
	n.t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			n.t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func (m *member) putRootAndWait(ctx context.Context, root *wire.RootRecord, tentative bool) (contested bool, err error) {
	return m.BeginRoot(root, tentative).Wait(ctx)
}

func (m *member) putFeedAndWait(ctx context.Context, state *wire.FeedRecord, retain time.Duration) error {
	_, err := m.BeginFeed(state, retain).Wait(ctx)
	return err
}
