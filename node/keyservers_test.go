package node_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/keyserver"
	"github.com/hedgerow-p2p/hedgerow/node"
)

func (s *site) replica(name string) *site {
	s.t.Helper()
	token, err := s.AddReplica(name, 0)
	check(s.t, err)
	r := &site{t: s.t, dir: s.t.TempDir(), log: s.log.With("replica", name), env: s.env}
	s.t.Cleanup(r.stop)
	return r.startWith(keyserver.Config{Follow: token})
}

// move starts the key server again, on a port that nobody has heard of.
func (s *site) move() {
	s.t.Helper()
	s.stop()
	s.startWith(keyserver.Config{Listen: []string{"127.0.0.1:4999"}})
}

// getsNewKeys needs a key server, as nothing is saved for a filter never used.
func getsNewKeys(t *testing.T, n *node.Node, level int) {
	t.Helper()
	check(t, listen(t, n, levelsFrom(level, level+1)).Close())
}

func (s *site) hears(name string) {
	s.t.Helper()
	eventually(s.t, func() error {
		members, err := s.Members()
		if !slices.ContainsFunc(members, func(m keyserver.Member) bool { return m.Name == name && m.Peer != "" }) {
			return errors.Join(err, fmt.Errorf("the replica has not heard of %s", name))
		}
		return nil
	})
}

func TestNodesFollowAKeyServerThatHasMoved(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		idleConfig, awayConfig := s.invite("idle", mayRead), s.invite("away", mayRead)
		idle, away, stayed := s.open(idleConfig), s.open(awayConfig), s.join("stayed", mayWrite)
		listen(t, away, everything).gets(newSource(t, stayed).finish())
		check(t, away.Close())

		s.move()
		getsNewKeys(t, idle, 0) // It has met nobody, so only the key server can have told it.
		check(t, idle.Close())
		getsNewKeys(t, s.open(awayConfig), 1)
		getsNewKeys(t, s.open(idleConfig), 2)
	})
}

func TestAReplicaFollowsAMoveAndTakesOverForGood(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		second, third := s.replica("second"), s.replica("third")
		s.move()
		config := s.invite("alice", mayRead)
		check(t, s.open(config).Close())
		second.hears("alice")
		third.hears("alice")

		s.stop()
		alice := s.open(config)
		getsNewKeys(t, alice, 0)
		check(t, alice.Close())

		second.stop()
		_, err := keyserver.Promote(second.dir)
		check(t, err)
		second.start()
		bob := second.join("bob", mayWrite)
		third.hears("bob")
		third.stop()
		// The old primary comes back by mistake, at the address in alice's invite.
		s.start()
		alice = s.open(config)
		eventually(t, func() error {
			if alice.Status().Generation != bob.Status().Generation {
				return errors.New("alice has not heard of the promotion")
			}
			return nil
		})
		listen(t, alice, everything).gets(newSource(t, bob).finish())
	})
}
