package client

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/credentials/issuer"
	"github.com/hedgerow-p2p/hedgerow/internal/clock"
	"github.com/hedgerow-p2p/hedgerow/internal/env"
	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

var ours, theirs = issuer.New([32]byte{1}), issuer.New([32]byte{2})

func newHost(t *testing.T) host.Host {
	t.Helper()
	_, key, _ := ed25519.GenerateKey(nil)
	h, err := p2p.NewHost(env.Env{}, key, p2p.DefaultListen(nil), nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { h.Close() })
	return h
}

// A script says how a stand-in for the key server departs from a good one.
type script struct {
	authority, signer *issuer.Issuer
	edit              func(*wire.Statement)
	clockError        time.Duration
	busyFor           int32
}

// play returns the stand-in's addresses, without a peer id, and its count of requests.
func play(t *testing.T, s script) ([]ma.Multiaddr, *atomic.Int32) {
	t.Helper()
	h := newHost(t)
	statement := &wire.Statement{
		Peer: []byte(h.ID()), Name: "keyserver", KeyServer: true,
		Epoch: &wire.Epoch{Slot: 1}, Ends: time.Now().Add(s.clockError + time.Hour).UnixMilli(),
	}
	if s.edit != nil {
		s.edit(statement)
	}
	requests := new(atomic.Int32)
	h.SetStreamHandler(wire.KeysProtocol, func(stream network.Stream) {
		defer stream.Close()
		_ = wire.Write(stream, &wire.KeyGreeting{
			Authority: cmp.Or(s.authority, ours).Authority().PublicKey(),
			Statement: cmp.Or(s.signer, ours).Signer().Sign(cert.StatementDomain, wire.Marshal(statement)),
			Now:       time.Now().Add(s.clockError).UnixMilli(),
		})
		if wire.Read(stream, &wire.KeyRequest{}, wire.MaxKeyRequest) != nil {
			return
		}
		resp := &wire.KeyResponse{Membership: &wire.Membership{}}
		if requests.Add(1) <= s.busyFor {
			resp = &wire.KeyResponse{Refusal: &wire.KeyRefusal{Cause: wire.KeyRefusal_BUSY, RetryAfterMs: 1}}
		}
		_ = wire.Write(stream, resp)
	})
	return h.Addrs(), requests
}

func join(ctx context.Context, t *testing.T, servers ...[]ma.Multiaddr) error {
	t.Helper()
	_, err := New(clock.System(), newHost(t), ours.Authority().Network(), servers).Membership(ctx, []byte("secret"))
	return err
}

func TestSecretGoesOnlyToTheNetworksKeyServer(t *testing.T) {
	other := newHost(t).ID()
	for name, s := range map[string]script{
		"another network":    {authority: theirs, signer: theirs},
		"forged statement":   {signer: theirs},
		"ordinary member":    {edit: func(s *wire.Statement) { s.KeyServer = false }},
		"borrowed statement": {edit: func(s *wire.Statement) { s.Peer = []byte(other) }},
	} {
		addrs, requests := play(t, s)
		if err := join(t.Context(), t, addrs); !errors.Is(err, ErrInvalid) || requests.Load() > 0 {
			t.Errorf("%s: got %v after %d requests", name, err, requests.Load())
		}
	}
}

func TestKeyServerIsFoundAmongOtherPeers(t *testing.T) {
	foreign, _ := play(t, script{authority: theirs, signer: theirs})
	genuine, _ := play(t, script{})
	plain := newHost(t).Addrs()
	if err := join(t.Context(), t, plain, foreign, genuine); err != nil {
		t.Error(err)
	}
	for _, servers := range [][][]ma.Multiaddr{nil, {plain, foreign}, {foreign, plain}} {
		if err := join(t.Context(), t, servers...); !errors.Is(err, ErrUnreachable) {
			t.Errorf("got %v, want ErrUnreachable", err)
		}
	}
}

func TestClocks(t *testing.T) {
	const days = 24 * time.Hour
	for clockError, want := range map[time.Duration]error{
		2 * time.Second: nil, -2 * time.Second: nil, 19 * days: ErrClock, -19 * days: ErrClock,
	} {
		addrs, _ := play(t, script{clockError: clockError})
		if err := join(t.Context(), t, addrs); !errors.Is(err, want) {
			t.Errorf("off by %s: got %v, want %v", clockError, err, want)
		}
	}
	noon := time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	if err := checkClock(noon, noon, noon.Add(time.Minute)); err != nil {
		t.Errorf("a slow answer was blamed on the clock: %v", err)
	}
	err := checkClock(noon.Add(time.Minute), noon, noon)
	if err == nil || !strings.Contains(err.Error(), "12:00:00Z") || !strings.Contains(err.Error(), "12:01:00Z") {
		t.Errorf("got %v, want both times", err)
	}
}

func TestBusyIsWaitedOutUntilTheContextEnds(t *testing.T) {
	addrs, requests := play(t, script{busyFor: 3})
	if err := join(t.Context(), t, addrs); err != nil || requests.Load() != 4 {
		t.Errorf("got %v after %d requests", err, requests.Load())
	}
	addrs, _ = play(t, script{busyFor: 1 << 30})
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	if err := join(ctx, t, addrs); !errors.Is(err, ErrUnreachable) {
		t.Errorf("got %v, want ErrUnreachable", err)
	}
}

func TestUnsendableFilterIsInvalidRatherThanRetried(t *testing.T) {
	c := New(clock.System(), newHost(t), ours.Authority().Network(), nil)
	for _, filter := range []string{"\xff", strings.Repeat("x", wire.MaxKeyRequest)} {
		if _, err := c.Reader(t.Context(), "quakes", filter, 1, nil); !errors.Is(err, ErrInvalid) {
			t.Errorf("got %v, want ErrInvalid", err)
		}
	}
}

func TestAKeyServerOfTheFirstReleaseIsNamed(t *testing.T) {
	old := newHost(t)
	old.SetStreamHandler("/hedgerow/keys/1", func(network.Stream) { t.Error("the old protocol was spoken") })
	bystander := newHost(t)
	// libp2p takes a moment to tell others of a new handler.
	var err error
	for deadline := time.Now().Add(10 * time.Second); !errors.Is(err, p2p.ErrOldRelease) && time.Now().Before(deadline); {
		err = join(t.Context(), t, bystander.Addrs(), old.Addrs())
	}
	if !errors.Is(err, ErrUnreachable) || !strings.HasPrefix(err.Error(), "the key server at /ip") ||
		!strings.Contains(err.Error(), "Upgrading") {
		t.Fatal(err)
	}
	upgraded, _ := play(t, script{})
	if err := join(t.Context(), t, old.Addrs(), upgraded); err != nil {
		t.Fatalf("with an upgraded replica: %v", err)
	}
}
