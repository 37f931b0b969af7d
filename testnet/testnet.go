// Package testnet runs whole Hedgerow networks on loopback, with real keys and
// real sockets, for Go tests. [New] starts one, and [Network.Node] adds members.
package testnet

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/keyserver"
	"github.com/hedgerow-p2p/hedgerow/node"
)

// joinTimeout fails a test whose node cannot join, long before go test would.
const joinTimeout = time.Minute

// A Network is a key server and the nodes that a test has added to it.
type Network struct {
	t     testing.TB
	admin *keyserver.Admin
	log   *slog.Logger
	settings
}

type settings struct {
	epoch   time.Duration
	routing node.Routing
	degree  int
	split   int
}

// An Option changes a setting of a whole [Network].
type Option func(*settings)

// Epoch sets how long keys last: an hour by default, and at least a second.
func Epoch(length time.Duration) Option { return func(s *settings) { s.epoch = length } }

// Routing sets the routing mode of every node.
func Routing(mode node.Routing) Option { return func(s *settings) { s.routing = mode } }

// Degree sets how many children with its own credential a seat takes. A low
// degree gives deep trees with few nodes.
func Degree(children int) Option { return func(s *settings) { s.degree = children } }

// Split has every node divide each clause into at least this many seats.
func Split(seats int) Option { return func(s *settings) { s.split = seats } }

// New starts a key server for the schema, or fails the test. The network stops
// when the test ends, and its warnings go to the test's log.
func New(t testing.TB, schemaTOML string, options ...Option) *Network {
	t.Helper()
	n := &Network{t: t, log: slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))}
	for _, option := range options {
		option(&n.settings)
	}
	dir := t.TempDir()
	if err := keyserver.Init(dir, keyserver.InitOptions{Schema: schemaTOML, Epoch: n.epoch}); err != nil {
		t.Fatalf("testnet: creating the network: %v", err)
	}
	// Not t.Context, which ends before the nodes have left.
	server, err := keyserver.Start(context.Background(), keyserver.Config{Dir: dir, Log: n.log.With("node", "keyserver")})
	if err != nil {
		t.Fatalf("testnet: starting the key server: %v", err)
	}
	t.Cleanup(func() {
		if err := server.Close(); err != nil {
			t.Errorf("testnet: closing the key server: %v", err)
		}
	})
	if n.admin, err = keyserver.OpenAdmin(dir); err != nil {
		t.Fatalf("testnet: opening the key server's folder: %v", err)
	}
	return n
}

// Node enrols a member and returns its node once it has joined, or fails the
// test. The node is closed when the test ends, and may be closed earlier.
func (n *Network) Node(name string, grants ...Grant) *node.Node {
	n.t.Helper()
	invite, err := n.admin.Invite(name, gather(grants), time.Hour)
	if err != nil {
		n.t.Fatalf("testnet: inviting %s: %v", name, err)
	}
	ctx, cancel := context.WithTimeout(n.t.Context(), joinTimeout)
	defer cancel()
	member, err := node.Open(ctx, node.Config{
		Dir:     n.t.TempDir(),
		Invite:  invite,
		Routing: n.routing,
		Degree:  n.degree,
		Split:   n.split,
		Log:     n.log.With("node", name),
	})
	if err != nil {
		n.t.Fatalf("testnet: starting %s: %v", name, err)
	}
	n.t.Cleanup(func() {
		if err := member.Close(); err != nil {
			n.t.Errorf("testnet: closing %s: %v", name, err)
		}
	})
	return member
}
