package simnet_test

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/simnet"
	"github.com/hedgerow-p2p/hedgerow/keyserver"
	"github.com/hedgerow-p2p/hedgerow/node"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestEventsCrossEpochsARestartACutAndASleep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const epoch = time.Minute
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
		defer cancel()
		network := simnet.New()
		office, laptop := network.NewMachine(), network.NewMachine()

		config := keyserver.Config{Dir: t.TempDir(), Env: office.Env()}
		schema := "[types.t.attributes]\nv = { type = \"integer\", min = 0, max = 7 }"
		check(t, keyserver.Init(config.Dir, keyserver.InitOptions{Schema: schema, Epoch: epoch, Env: config.Env}))
		server, err := keyserver.Start(ctx, config)
		check(t, err)
		defer func() { check(t, server.Close()) }()
		admin, err := keyserver.OpenAdmin(config.Dir)
		check(t, err)
		open := func(name string, m *simnet.Machine, grants keyserver.Grants) *node.Node {
			invite, err := admin.Invite(name, grants, 0)
			check(t, err)
			quiet := slog.New(slog.DiscardHandler)
			n, err := node.Open(ctx, node.Config{Dir: t.TempDir(), Invite: invite, Env: m.Env(), Log: quiet})
			check(t, err)
			return n
		}
		alice := open("alice", laptop, keyserver.Grants{Subscribe: []string{"t"}})
		defer alice.Close()
		bob := open("bob", network.NewMachine(), keyserver.Grants{Publish: []string{"t"}})
		defer bob.Close()
		sub, err := alice.Subscribe(ctx, "t", "")
		check(t, err)

		feeds := map[string]bool{}
		for i, trouble := range []struct{ begin, end func() }{
			{func() {}, func() {}},
			{func() { check(t, server.Close()) }, func() {
				server, err = keyserver.Start(ctx, config)
				check(t, err)
			}},
			{laptop.Cut, laptop.Restore},
			{laptop.Suspend, laptop.Resume},
		} {
			trouble.begin()
			check(t, bob.Publish(ctx, "t", node.Event{Attrs: map[string]any{"v": i}, Payload: []byte{byte(i)}}))
			time.Sleep(epoch)
			trouble.end()
			for event, err := range sub.Events(ctx) {
				if gap, ok := errors.AsType[*node.GapError](err); ok && gap.Possible {
					continue // One that was out of touch may not learn in time how a feed ended.
				}
				check(t, err)
				if event.Payload[0] != byte(i) {
					t.Fatalf("got event %d, want %d", event.Payload[0], i)
				}
				feeds[event.Feed] = true
				break
			}
		}
		if len(feeds) != 4 {
			t.Errorf("the events of four epochs came in %d feeds", len(feeds))
		}
	})
}

func TestPacketsPassOnlyBetweenConnectedMachines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := simnet.New()
		a, b := network.NewMachine(), network.NewMachine()
		addr := &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 4100}
		from, err := a.Env().ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4zero})
		check(t, err)
		defer from.Close()
		to, err := b.Env().ListenUDP("udp4", addr)
		check(t, err)
		defer to.Close()
		if _, err := a.Env().ListenUDP("udp4", addr); !errors.Is(err, syscall.EADDRINUSE) {
			t.Errorf("a second socket on one port: %v", err)
		}

		passes := func() bool {
			_, err := from.WriteTo([]byte("x"), addr)
			check(t, err)
			check(t, to.SetReadDeadline(time.Now().Add(2*simnet.Latency)))
			_, _, err = to.ReadFrom(make([]byte, 1))
			return err == nil
		}
		for name, fault := range map[string][2]func(){
			"the sender is cut off":   {a.Cut, a.Restore},
			"the receiver is cut off": {b.Cut, b.Restore},
			"the receiver sleeps":     {b.Suspend, b.Resume},
		} {
			fault[0]()
			during := passes()
			fault[1]()
			if after := passes(); during || !after {
				t.Errorf("a packet passes while %s: %t; afterwards: %t", name, during, after)
			}
		}
	})
}

func TestOnlyTheWallClockCountsSleepsAndSteps(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := simnet.New().NewMachine()
		start := m.Now()
		expect := func(wall, monotonic time.Duration) {
			t.Helper()
			now := m.Now()
			if now.Round(0).Sub(start).Round(time.Second) != wall || now.Sub(start).Round(time.Second) != monotonic {
				t.Errorf("wall %s and monotonic %s, want %s and %s", now.Round(0).Sub(start), now.Sub(start), wall, monotonic)
			}
		}
		if !start.Equal(time.Now()) {
			t.Errorf("a new machine reads %s at %s", start, time.Now())
		}
		time.Sleep(time.Minute)
		expect(time.Minute, time.Minute)
		m.Suspend()
		time.Sleep(time.Hour)
		expect(time.Minute, time.Minute)
		m.Resume()
		expect(time.Hour+time.Minute, time.Minute)
		m.StepClock(-time.Hour)
		expect(time.Minute, time.Minute)
	})
}
