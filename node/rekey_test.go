package node_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/keyserver"
	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/testnet"
)

// thiefAddr is where a copy of the key server runs.
const thiefAddr = "127.0.0.1:4998"

// protect gives the network a recovery key, and returns its file.
func (s *site) protect() string {
	s.t.Helper()
	path := filepath.Join(s.t.TempDir(), "recovery.key")
	check(s.t, s.NewRecoveryKey(path, ""))
	eventually(s.t, func() error {
		if s.server.Status().RecoveryKey == "" {
			return errors.New("the key server has not noticed its recovery key")
		}
		return nil
	})
	return path
}

// steal returns a full copy of the key server, which has not been started.
func (s *site) steal() *site {
	s.t.Helper()
	thief := &site{t: s.t, dir: filepath.Join(s.t.TempDir(), "copy"), log: s.log.With("thief", true), network: s.network, env: s.env}
	s.stop()
	check(s.t, os.CopyFS(thief.dir, os.DirFS(s.dir)))
	s.start()
	s.t.Cleanup(thief.stop)
	var err error
	thief.Admin, err = keyserver.OpenAdmin(thief.dir)
	check(s.t, err)
	return thief
}

// startElsewhere runs a copy at an address of its own, and has it tell every member that it remembers.
func (s *site) startElsewhere() *site {
	return s.startWith(keyserver.Config{Listen: []string{thiefAddr}})
}

func (s *site) rekey(recoveryFile string) uint32 {
	s.t.Helper()
	rekeyed, err := s.Rekey(recoveryFile)
	check(s.t, err)
	return rekeyed.Generation
}

func awaitGeneration(t *testing.T, generation uint32, nodes ...*node.Node) {
	t.Helper()
	for _, n := range nodes {
		eventually(t, func() error {
			if got := n.Status().Generation; got != generation {
				return fmt.Errorf("%s is in generation %d, not %d", n.Name(), got, generation)
			}
			return nil
		})
	}
}

func TestAThiefWithTheWholeKeyServerIsShutOutByARekey(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		recoveryFile := s.protect()
		s.join("hub", testnet.Relay())
		away := s.enrolled("away", mayRead)
		aliceConfig := s.invite("alice", mayRead, testnet.Attr("role", "nurse"))
		alice, bob := s.open(aliceConfig), s.recordedSource("bob")
		sub := listen(t, alice, everything)
		nurses := node.Readers(`role = "nurse"`)
		bob.send(2, "west", nurses)
		thief := s.steal()
		if f, e := bob.sendSealed(1); !thief.masterOpens(f, e, nil) {
			t.Fatal("the stolen seed does not open even what was sealed before the rekey")
		}
		check(t, bob.node.Flush(limited(t)))
		open := s.invite("open", mayRead)
		check(t, os.Remove(filepath.Join(thief.dir, "contacts.json")))
		mallory := thief.startElsewhere().join("mallory", mayRead, mayWrite)
		forged := thief.invite("alice-2", mayRead)
		check(t, thief.Revoke("alice"))
		thief.stop()

		generation := s.rekey(recoveryFile)
		awaitGeneration(t, generation, alice, bob.node)
		bob.send(0, "east")
		sub.getsInOrder(bob.sent)
		// The thief now takes its bulletin, in which alice is revoked, to every other member.
		contacts, err := os.ReadFile(filepath.Join(s.dir, "contacts.json"))
		check(t, err)
		check(t, os.WriteFile(filepath.Join(thief.dir, "contacts.json"), contacts, 0o600))
		thief.startElsewhere()
		eventually(t, func() error {
			if bob.node.Status().Drops["expired"] == 0 {
				return fmt.Errorf("bob has not refused the thief's bulletin, but only %v", bob.node.Status().Drops)
			}
			return nil
		})

		if f, e := bob.sendSealed(1); f.Epoch.Generation != generation || thief.masterOpens(f, e, nil) || !s.masterOpens(f, e, nil) {
			t.Errorf("an event of generation %d opens with the stolen seed, or not with the new one", f.Epoch.Generation)
		}
		bob.send(2, "west", nurses)
		// Mallory's event would fail the subscriber's check, if it came.
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		_ = mallory.Publish(ctx, readings, anEvent)
		sub.getsInOrder(bob.finish())
		if alice.Err() != nil || alice.Status().Generation != generation {
			t.Errorf("alice has taken the thief's bulletin: generation %d, %v", alice.Status().Generation, alice.Err())
		}
		refusedAbroad(t, open, node.ErrDenied, "does not know this invite")

		// With only the thief to ask, and its invite in hand, a member that has heard takes nothing from it.
		check(t, alice.Close())
		s.stop()
		aliceConfig.Invite, aliceConfig.Bootstrap = forged.Invite, []string{thiefAddr}
		alice = s.open(aliceConfig)
		ctx, cancel = context.WithTimeout(t.Context(), 20*time.Second)
		defer cancel()
		if _, err := alice.Subscribe(ctx, readings, "level = 3"); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a subscription with only the thief to give it keys returned %v", err)
		}

		// A member that was away follows, and reads what was stored on both sides of the rekey.
		s.start()
		returned := s.open(away)
		awaitGeneration(t, generation, returned)
		all, err := returned.Subscribe(limited(t), readings, "level = 1", node.SinceAll(), node.Until(time.Now()))
		check(t, err)
		count := 0
		for _, err := range all.Events(limited(t)) {
			check(t, err)
			count++
		}
		if want := len(matching(bob.sent, levelsFrom(1, 2).wants)); count != want {
			t.Errorf("the member that was away read %d of %d events", count, want)
		}
	})
}

func TestANewInviteTrustsOnlyTheNewAuthority(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		// This thief came before the recovery key, and so can make one of its own and rekey as often as it likes.
		early := s.steal()
		recoveryFile := s.protect()
		late := s.steal()
		s.rekey(recoveryFile)
		config := s.invite("alice", mayRead)
		s.stop()

		ownKey := early.start().protect()
		early.rekey(ownKey)
		early.rekey(ownKey)
		early.stop()
		for _, thief := range []*site{early, late} {
			thief.start() // It has the key server's own address.
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
			if _, err := node.Open(ctx, config); !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("with a thief at the invite's address, the node got %v", err)
			}
			cancel()
			thief.stop()
		}
		s.start()
		getsNewKeys(t, s.open(config), 1)
	})
}

func TestMembersThatFollowedAThiefComeBackAfterARestoreAndRekey(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		recoveryFile, backup := s.protect(), filepath.Join(t.TempDir(), "backup")
		alice, bob := s.join("alice", mayRead), s.recordedSource("bob")
		sub := listen(t, alice, everything)
		bob.sendRandom(3)
		s.stop()
		check(t, s.Backup(backup))

		// The thief has the machine itself. Its restore leaps further than any number of rotations would.
		thief := *s
		t.Cleanup(thief.stop)
		stolen, err := keyserver.Restore(thief.dir, backup, keyserver.RestoreOptions{Force: true, RecoveryFile: recoveryFile})
		check(t, err)
		thief.start()
		awaitGeneration(t, stolen.Generation, alice, bob.node)
		bob.sendRandom(3)

		s.dir = t.TempDir()
		_, err = keyserver.Restore(s.dir, backup, keyserver.RestoreOptions{RecoveryFile: recoveryFile})
		check(t, err)
		s.Admin, err = keyserver.OpenAdmin(s.dir)
		check(t, err)
		generation := s.rekey(recoveryFile)
		s.startElsewhere()
		awaitGeneration(t, generation, alice, bob.node)
		bob.send(0, "east")
		sub.getsInOrder(bob.sent)
		if f, e := bob.sendSealed(1); thief.masterOpens(f, e, nil) {
			t.Error("the stolen seed opens an event from after the rekey")
		}
		sub.getsInOrder(bob.finish())
	})
}

func TestAMemberHearsOfARekeyFromAnother(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		recoveryFile := s.protect()
		away := s.enrolled("away", mayRead)
		bob := s.join("bob", mayWrite)
		s.stop()
		generation := s.rekey(recoveryFile)
		s.startElsewhere()
		awaitGeneration(t, generation, bob)
		away.Bootstrap = bob.Status().Addrs
		listen(t, s.open(away), everything).getsInOrder(newSource(t, bob).finish())
	})
}

// Two rekeys from one backup give the second a generation that the first authority may also have reached.
func TestANodeWithKeysFromTheNewGenerationsStopsAndThenFollows(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		recoveryFile, backup := s.protect(), filepath.Join(t.TempDir(), "backup")
		config := s.enrolled("bob", mayWrite)
		reader := s.enrolled("alice", mayRead)
		check(t, s.Backup(backup))
		first := s.rekey(recoveryFile)
		for range 100 {
			check(t, s.Rotate())
		}
		bob := s.open(config)
		newSource(t, bob).send(1, "east")
		check(t, bob.Flush(limited(t)))

		s.stop()
		s.dir = t.TempDir()
		_, err := keyserver.Restore(s.dir, backup, keyserver.RestoreOptions{RecoveryFile: recoveryFile})
		check(t, err)
		s.Admin, err = keyserver.OpenAdmin(s.dir)
		check(t, err)
		second := s.rekey(recoveryFile)
		if second <= first || second > first+100 {
			t.Fatalf("generation %d is not among the 100 that follow %d", second, first)
		}
		s.start()
		eventually(t, func() error {
			if err := bob.Err(); err == nil || !strings.Contains(err.Error(), "start it again") {
				return fmt.Errorf("the node has not stopped, but has %w", err)
			}
			return nil
		})
		_ = bob.Close()
		pub := newSource(t, s.open(config))
		listen(t, s.open(reader), everything).getsInOrder(pub.finish())
	})
}

func TestPartnersFollowEachOthersRekeys(t *testing.T) {
	simulate(t, func(t *testing.T, home *site) {
		homeKey := home.protect()
		host := trusting(home, time.Hour)
		hostKey := host.protect()
		host.allow(`partner = "acme"`, mayRead)
		visitor := host.visitor(home.enrolled("alice"))
		alice := host.open(visitor)
		sub, pub := listen(t, alice, everything), newSource(t, host.join("bob", mayWrite))
		thief := home.steal()

		home.rekey(homeKey)
		time.Sleep(time.Minute) // A node renews its passport this often.
		eventually(t, func() error {
			entries, err := host.Audit(keyserver.AuditQuery{})
			check(t, err)
			if !slices.ContainsFunc(entries, func(e keyserver.AuditEntry) bool { return strings.Contains(e.Detail, "acme has been rekeyed") }) {
				return errors.New("the host has not heard of its partner's rekey")
			}
			return nil
		})
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		if _, err := node.Open(ctx, host.visitor(thief.startElsewhere().enrolled("mallory"))); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a member that the thief vouches for got %v", err)
		}

		pub.sendRandom(3)
		awaitGeneration(t, host.rekey(hostKey), alice, pub.node)
		sub.getsInOrder(pub.finish())
	})
}
