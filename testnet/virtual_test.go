package testnet_test

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/env"
	"github.com/hedgerow-p2p/hedgerow/internal/simnet"
	"github.com/hedgerow-p2p/hedgerow/keyserver"
	"github.com/hedgerow-p2p/hedgerow/node"
)

// A simulation is a whole network in virtual time, with a machine for each process.
type simulation struct {
	*keyserver.Admin
	t       *testing.T
	ctx     context.Context
	network *simnet.Network
	log     *slog.Logger
	// office is the machine of the primary key server.
	office *simnet.Machine
	// linksMade counts the links that nodes have accepted.
	linksMade atomic.Int64
}

func simulate(t *testing.T, epoch time.Duration, test func(*testing.T, *simulation)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
		defer cancel()
		s := &simulation{t: t, ctx: ctx, network: simnet.New(), log: slog.New(slog.NewTextHandler(t.Output(), nil))}
		s.office = s.network.NewMachine()
		dir := t.TempDir()
		s.check(keyserver.Init(dir, keyserver.InitOptions{Schema: grid, Epoch: epoch, Env: s.office.Env()}))
		s.keyServer(keyserver.Config{Dir: dir, Env: s.office.Env()})
		var err error
		s.Admin, err = keyserver.OpenAdmin(dir)
		s.check(err)
		test(t, s)
	})
}

func (s *simulation) check(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *simulation) keyServer(config keyserver.Config) {
	s.t.Helper()
	config.Log = s.log
	server, err := keyserver.Start(s.ctx, config)
	s.check(err)
	s.t.Cleanup(func() { s.check(server.Close()) })
}

func (s *simulation) node(name string, grants keyserver.Grants) *node.Node {
	s.t.Helper()
	invite, err := s.Invite(name, grants, time.Hour)
	s.check(err)
	config := node.Config{Dir: s.t.TempDir(), Invite: invite, Env: s.network.NewMachine().Env(), Log: s.log.With("node", name)}
	config.Env.WrapSender = s.countLinks
	n, err := node.Open(s.ctx, config)
	s.check(err)
	s.t.Cleanup(func() { s.check(n.Close()) })
	return n
}

func (s *simulation) countLinks(send env.Sender) env.Sender {
	return func(to peer.ID, contact []byte, m feed.Message) {
		if m.Frame.GetAttach() != nil {
			s.linksMade.Add(1)
		}
		send(to, contact, m)
	}
}

func (s *simulation) subscriber(name, filter string) (*node.Node, *node.Subscription) {
	s.t.Helper()
	n := s.node(name, keyserver.Grants{Subscribe: []string{"points"}})
	sub, err := n.Subscribe(s.ctx, "points", filter)
	s.check(err)
	return n, sub
}

// deliver publishes a numbered event, and checks that it is the next thing that each
// subscription yields. So a lost event, a repeated one and a gap all fail the test.
func (s *simulation) deliver(publisher *node.Node, number int, subs ...*node.Subscription) {
	s.t.Helper()
	payload := fmt.Sprintf(`{"x":1,"y":1,"n":%d}`, number)
	s.check(publisher.Publish(s.ctx, "points", node.Event{Payload: []byte(payload)}))
	for _, sub := range subs {
		got := "nothing"
		for event, err := range sub.Events(s.ctx) {
			s.check(err)
			got = string(event.Payload)
			break
		}
		if got != payload {
			s.t.Fatalf("got %s, want %s", got, payload)
		}
	}
}

func TestAQuietLinkStaysAlive(t *testing.T) {
	simulate(t, 10*time.Second, func(t *testing.T, s *simulation) {
		_, root := s.subscriber("root", "")
		below, leaf := s.subscriber("leaf", "x <= 3")
		sensor := s.node("sensor", keyserver.Grants{Publish: []string{"points"}})
		s.deliver(sensor, 0, root, leaf)
		before := s.linksMade.Load()

		// The longest idle timeout is a minute: that of a link, and libp2p's grace
		// before it trims a connection.
		time.Sleep(90 * time.Second)
		s.deliver(sensor, 1, root, leaf)
		if again, depth := s.linksMade.Load()-before, below.Status().Seats[0].Depth; again > 0 || depth != 2 {
			t.Errorf("%d links were made again, and the leaf is at depth %d", again, depth)
		}
	})
}

func TestAStreamCrossesEpochsARotationAndTheDeathOfThePrimary(t *testing.T) {
	const epoch = 2 * time.Second
	simulate(t, epoch, func(t *testing.T, s *simulation) {
		_, sub := s.subscriber("alice", "")
		bob := s.node("bob", keyserver.Grants{Publish: []string{"points"}})
		sent := 0
		streamFor := func(epochs int) {
			for end := time.Now().Add(time.Duration(epochs) * epoch); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
				s.deliver(bob, sent, sub)
				sent++
			}
		}
		streamFor(1)

		// Both learn of the replica while they run.
		token, err := s.AddReplica("second", 0)
		s.check(err)
		s.keyServer(keyserver.Config{Dir: t.TempDir(), Follow: token, Env: s.network.NewMachine().Env()})
		streamFor(2)
		s.check(s.Rotate())
		streamFor(3)
		s.office.Cut()
		streamFor(8) // far longer than fetched keys last
		if generation := bob.Status().Generation; generation != 1 {
			t.Errorf("the publisher is in generation %d", generation)
		}
	})
}
