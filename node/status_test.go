package node_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/node/report"
	"github.com/hedgerow-p2p/hedgerow/testnet"
)

func TestHealthFollowsTheKeysAndTheMembership(t *testing.T) {
	simulateWith(t, shortEpochs, func(t *testing.T, s *site) {
		alice := s.join("alice", mayRead)
		s.stop()
		until, err := alice.Health()
		if err != nil || !until.Equal(alice.Status().KeysUntil) || !until.After(time.Now()) {
			t.Fatalf("got %v and %v, and the status says %v", until, err, alice.Status().KeysUntil)
		}
		time.Sleep(time.Until(until) - time.Millisecond)
		_, err = alice.Health()
		check(t, err)
		time.Sleep(2 * time.Millisecond)
		if got, err := alice.Health(); err == nil || !strings.Contains(err.Error(), "ran out") || !got.Equal(until) {
			t.Errorf("once the keys have run out: %v and %v", got, err)
		}

		s.start()
		eventually(t, func() error {
			_, err := alice.Health()
			return err
		})
		check(t, s.Revoke("alice"))
		eventually(t, func() error {
			if alice.Err() == nil {
				return errors.New("alice has not heard of her revocation")
			}
			return nil
		})
		_, err = alice.Health()
		wantError(t, err, node.ErrDenied, "revoked")
	})
}

func TestLatestSchemaAsksFirstButNotTooOftenOrTooLong(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		alice := s.join("alice")
		s.grow(grownSchema)
		if alice.Schema() != smallSchema {
			t.Fatal("alice has heard of the change before any time has passed")
		}
		// Only a call that asks the key server takes any virtual time.
		took := func() time.Duration {
			t.Helper()
			start := time.Now()
			if got := alice.LatestSchema(limited(t)); got != grownSchema {
				t.Fatalf("got the schema %s", got)
			}
			return time.Since(start)
		}
		asked := func() (count int) {
			for range 100 {
				if took() > 0 {
					count++
				}
			}
			return count
		}
		if count := asked(); count > 20 {
			t.Errorf("%d calls of 100 asked the key server", count)
		}
		time.Sleep(5 * time.Second)
		if count := asked(); count < 4 || count > 6 {
			t.Errorf("after 5 s, %d more calls asked the key server", count)
		}

		s.machine.Cut()
		defer s.machine.Restore()
		time.Sleep(time.Second)
		if got := took(); got != 2*time.Second {
			t.Errorf("it waited %v for a key server that does not answer", got)
		}
	})
}

func TestRenewAsksOnce(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		alice := s.join("alice")
		check(t, s.Grant("alice", grantsOf(mayRead)))
		check(t, alice.Renew(limited(t)))
		if got := alice.Status().SubscribeGrants; !slices.Equal(got, []string{readings}) {
			t.Errorf("her grants are %q", got)
		}

		s.stop()
		ctx := limited(t)
		if err := alice.Renew(ctx); err == nil || ctx.Err() != nil || alice.Err() != nil {
			t.Errorf("without a key server it gave %v; the context has %v, and the node %v", err, ctx.Err(), alice.Err())
		}

		s.start()
		eventually(t, func() error { return alice.Renew(limited(t)) })
		check(t, s.Revoke("alice"))
		wantError(t, alice.Renew(limited(t)), node.ErrDenied, "revoked")
		select {
		case <-alice.Done():
		default:
			t.Error("Done is not closed")
		}
		check(t, alice.Close())
		wantError(t, alice.Renew(limited(t)), node.ErrClosed, "")
	})
}

func TestKeyServersSaysHowEachAnswered(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		replica := s.replica("second")
		config, laptop := s.invite("alice"), s.network.NewMachine()
		config.Env = laptop.Env()
		alice := s.open(config)
		// ask returns the answers of the two servers, with those who answered first.
		ask := func() []report.KeyServer {
			t.Helper()
			servers := alice.KeyServers(briefly(t))
			if len(servers) != 2 || servers[0].Addr == servers[1].Addr || !servers[0].Listed || !servers[1].Listed {
				t.Fatalf("the servers are %+v", servers)
			}
			if !servers[0].Answered {
				slices.Reverse(servers)
			}
			return servers
		}
		const roundTrips = 100 * time.Millisecond
		for _, server := range ask() {
			if !server.Answered || server.Err != nil || server.Took <= 0 || server.Took > roundTrips ||
				server.Ahead.Abs() > roundTrips {
				t.Errorf("a server that runs: %+v", server)
			}
		}

		replica.stop()
		if servers := ask(); !servers[0].Answered || servers[1].Answered || servers[1].Err == nil {
			t.Errorf("with one server down: %+v", servers)
		}

		laptop.StepClock(time.Minute)
		if server := ask()[0]; !server.Answered || server.Err == nil || (server.Ahead-time.Minute).Abs() > roundTrips {
			t.Errorf("with a clock that is a minute fast: %+v", server)
		}
	})
}

func TestDirectoryListsATypesRootsAndFeeds(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		alice := s.join("alice", mayRead)
		subscribe(t, alice, levelsFrom(0, 4))
		subscribe(t, alice, levelsFrom(4, 8))
		began, bob := time.Now(), s.join("bob", mayWrite, testnet.Attr("site", "north"))
		publishAll(t, bob, readings, `{}`)
		for _, live := range []bool{true, false} {
			time.Sleep(3 * time.Second)
			got := alice.Directory(readings)
			if got.Roots != 2 || len(got.Feeds) != 1 {
				t.Fatalf("got %+v", got)
			}
			f := got.Feeds[0]
			if f.Publisher != "bob" || f.Live != live || f.Heard.Before(began) || f.Heard.After(time.Now()) ||
				!slices.Equal(f.Attributes["site"], []string{"north"}) {
				t.Fatalf("the feed is %+v, want Live to be %t", f, live)
			}
			f.Attributes["site"][0] = "south" // The result is the caller's own.
			check(t, bob.Close())
		}
		for _, typ := range []string{"notes", "no such type"} {
			if got := alice.Directory(typ); got.Roots > 0 || len(got.Feeds) > 0 {
				t.Errorf("%s has %+v", typ, got)
			}
		}
	})
}
