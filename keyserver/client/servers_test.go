package client

import (
	"context"
	"net"
	"sync/atomic"
	"testing"

	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/hedgerow-p2p/hedgerow/internal/clock"
)

// silent returns the address of a machine that has hung: it accepts, and says nothing.
func silent(t *testing.T) ([]ma.Multiaddr, *atomic.Int32) {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	dials := new(atomic.Int32)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			dials.Add(1)
			context.AfterFunc(t.Context(), func() { conn.Close() })
		}
	}()
	addr, err := manet.FromNetAddr(listener.Addr())
	if err != nil {
		t.Fatal(err)
	}
	return []ma.Multiaddr{addr}, dials
}

func TestAHungServerIsOvertakenAndThenPassedOver(t *testing.T) {
	hung, dials := silent(t)
	working, _ := play(t, script{})
	c := New(clock.System(), newHost(t), ours.Authority().Network(), [][]ma.Multiaddr{hung, working})
	ctx, cancel := context.WithTimeout(t.Context(), dialTimeout-headStart)
	defer cancel()
	const requests = 8
	for range requests {
		if _, err := c.Membership(ctx, nil); err != nil {
			t.Fatal(err)
		}
	}
	if dials.Load() == 0 || dials.Load() > requests/2 {
		t.Errorf("%d requests dialled the hung server %d times", requests, dials.Load())
	}
}

func TestABusyServerLeavesTheRequestToTheNext(t *testing.T) {
	busy, _ := play(t, script{busyFor: 1 << 30})
	free, requests := play(t, script{})
	ctx, cancel := context.WithTimeout(t.Context(), answerTimeout)
	defer cancel()
	if err := join(ctx, t, busy, free); err != nil || requests.Load() != 1 {
		t.Errorf("got %v after %d requests", err, requests.Load())
	}
}
