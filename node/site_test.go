package node_test

import (
	"cmp"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/env"
	"github.com/hedgerow-p2p/hedgerow/internal/fixture"
	"github.com/hedgerow-p2p/hedgerow/internal/simnet"
	"github.com/hedgerow-p2p/hedgerow/keyserver"
	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/testnet"
)

const (
	// longEpoch is for tests in real time that count on one feed, as an hour may end at any moment.
	longEpoch = 365 * 24 * time.Hour
	// shortEpoch is for simulated tests that cross epochs. An idle node costs CPU in virtual
	// time too, which is why it is not an hour.
	shortEpoch = 10 * time.Second
)

var shortEpochs = keyserver.InitOptions{Epoch: shortEpoch}

// A site is a network whose key server and folders the test controls, which those of package
// testnet are not. It is either simulated, or on real sockets in real time.
type site struct {
	*keyserver.Admin
	t      *testing.T
	dir    string
	log    *slog.Logger
	server *keyserver.Server

	// machine runs the key server and all the nodes of a simulated site, and env is its
	// environment. On real sockets all three are zero.
	network *simnet.Network
	machine *simnet.Machine
	env     env.Env

	// routing and degree go into the configuration of each member that is invited.
	routing node.Routing
	degree  int
}

// simulate runs a test in virtual time and in parallel with others. Its site has the small
// schema, epochs of an hour, and a running key server. The test also fails if a node leaves a
// goroutine behind.
//
// Virtual time passes only while every goroutine is blocked. So the test must not spin, and
// must not use HTTP or any other real socket.
func simulate(t *testing.T, test func(*testing.T, *site)) {
	simulateWith(t, keyserver.InitOptions{}, test)
}

// simulateWith is simulate for a site with another schema, epoch or prefetch.
func simulateWith(t *testing.T, options keyserver.InitOptions, test func(*testing.T, *site)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		// Virtual time starts in 2000, and a restore takes its generation from the seconds since 2020.
		time.Sleep(time.Until(time.Date(2030, time.January, 1, 0, 20, 0, 0, time.UTC)))
		network := simnet.New()
		machine := network.NewMachine()
		s := &site{t: t, network: network, machine: machine, env: machine.Env()}
		test(t, s.create(options).start())
	})
}

// neighbour starts another network on the machine of a simulated site.
func (s *site) neighbour(epoch time.Duration) *site {
	s.t.Helper()
	other := &site{t: s.t, network: s.network, machine: s.machine, env: s.env}
	return other.create(keyserver.InitOptions{Epoch: epoch}).start()
}

// realSite starts a network on loopback, in real time.
func realSite(t *testing.T, schema string) *site {
	t.Helper()
	// The key server has only TCP, because QUIC takes 5 s to find that nobody listens.
	options := keyserver.InitOptions{Schema: schema, Epoch: longEpoch, Listen: []string{fixture.ReservedTCP(t)}}
	return (&site{t: t}).create(options).start()
}

func (s *site) create(options keyserver.InitOptions) *site {
	s.t.Helper()
	s.dir, s.log = s.t.TempDir(), slog.New(slog.NewTextHandler(s.t.Output(), nil))
	options.Schema, options.Env = cmp.Or(options.Schema, smallSchema), s.env
	check(s.t, keyserver.Init(s.dir, options))
	s.t.Cleanup(s.stop)
	return s
}

func (s *site) start() *site {
	s.t.Helper()
	return s.startWith(keyserver.Config{})
}

func (s *site) startWith(config keyserver.Config) *site {
	s.t.Helper()
	config.Dir, config.Log, config.Env = s.dir, s.log, s.env
	var err error
	s.server, err = keyserver.Start(limited(s.t), config)
	check(s.t, err)
	s.Admin, err = keyserver.OpenAdmin(s.dir)
	check(s.t, err)
	return s
}

func (s *site) stop() {
	if s.server != nil {
		check(s.t, s.server.Close())
	}
}

func grantsOf(grants ...testnet.Grant) (all keyserver.Grants) {
	for _, grant := range grants {
		grant(&all)
	}
	return all
}

// invite returns the configuration of a new member. Its invite lasts a day, because the
// administrator's clock does not follow a machine that sleeps.
func (s *site) invite(name string, grants ...testnet.Grant) node.Config {
	s.t.Helper()
	token, err := s.Invite(name, grantsOf(grants...), 24*time.Hour)
	check(s.t, err)
	return node.Config{
		Dir: s.t.TempDir(), Invite: token, Routing: s.routing, Degree: s.degree, Log: s.log.With("node", name), Env: s.env,
	}
}

// open starts a node, which is closed when the test ends.
func (s *site) open(config node.Config) *node.Node {
	s.t.Helper()
	n, err := node.Open(limited(s.t), config)
	check(s.t, err)
	s.t.Cleanup(func() { check(s.t, n.Close()) })
	return n
}

// openLimited is open for a node with lower limits.
func (s *site) openLimited(config node.Config, lower func(node.Limits)) *node.Node {
	s.t.Helper()
	n, err := node.OpenLimited(limited(s.t), config, lower)
	check(s.t, err)
	s.t.Cleanup(func() { check(s.t, n.Close()) })
	return n
}

// join invites a member and starts its node.
func (s *site) join(name string, grants ...testnet.Grant) *node.Node {
	s.t.Helper()
	return s.open(s.invite(name, grants...))
}
