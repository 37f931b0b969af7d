package p2p

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"runtime/debug"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/core/sec"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const greetingTimeout = 5 * time.Second

var (
	errGateClosed  = errors.New("this peer is shutting down")
	errNoStatement = errors.New("this peer has no statement yet")
	errRefused     = errors.New("it refused this peer's statement; check that both are in one network and that their clocks agree")
)

// gatedHost puts a greeting at the start of every stream.
type gatedHost struct {
	host.Host
	gate *Gate
}

func (h gatedHost) NewStream(ctx context.Context, p peer.ID, ids ...protocol.ID) (network.Stream, error) {
	if noDial, _ := network.GetNoDial(ctx); !noDial && (h.gate.contacts.get(p).private || h.gate.connected(p)) {
		dialling, cancel := context.WithTimeout(ctx, dialTimeout)
		defer cancel()
		if err := h.gate.connect(dialling, p); err != nil {
			return nil, err
		}
		ctx = network.WithNoDial(ctx, "connected") // a circuit will do, whatever ctx says
	}
	s, err := h.Host.NewStream(ctx, p, ids...)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { reset(s) })
	err = h.gate.greet(s)
	if !stop() {
		err = ctx.Err()
	} else if failure, ok := errors.AsType[net.Error](err); ok && failure.Timeout() {
		// The peer may have died unnoticed. The next attempt should dial afresh.
		HangUp(h.gate.host, s.Conn())
	}
	if err != nil {
		h.gate.drops.AddError(err)
		reset(s)
		return nil, fmt.Errorf("greet %s: %w", p, err)
	}
	return s, nil
}

func (h gatedHost) SetStreamHandler(id protocol.ID, handler network.StreamHandler) {
	h.gate.handled.Store(id, true)
	h.Host.SetStreamHandler(id, h.gate.guard(handler))
}

func (h gatedHost) SetStreamHandlerMatch(id protocol.ID, match func(protocol.ID) bool, handler network.StreamHandler) {
	h.gate.handled.Store(id, true)
	h.Host.SetStreamHandlerMatch(id, match, h.gate.guard(handler))
}

func (g *Gate) guard(handler network.StreamHandler) network.StreamHandler {
	return func(s network.Stream) {
		defer g.containPanic(s)
		switch err := g.answer(s); {
		case err == nil:
			handler(s)
		case g.drops.AddError(err):
			_ = s.ResetWithError(network.StreamGated)
		default:
			reset(s)
		}
	}
}

// Refused signals that this peer's statement may no longer hold: some peer has refused it, or DialBootstrap has found
// a sign of a rekey.
func (g *Gate) Refused() <-chan struct{} { return g.refused }

func (g *Gate) noteRefusal() {
	select {
	case g.refused <- struct{}{}:
	default:
	}
}

// DialBootstrap is Dial for a bootstrap peer. If another peer has its address, as after a rekey, it signals Refused.
func (g *Gate) DialBootstrap(ctx context.Context, addrs []ma.Multiaddr) (peer.ID, error) {
	id, err := Dial(ctx, g.Host(), addrs)
	if _, replaced := errors.AsType[sec.ErrPeerIDMismatch](err); replaced {
		g.noteRefusal()
	}
	return id, err
}

// greet is the half of the greeting that the peer which opened the stream does.
func (g *Gate) greet(s network.Stream) error {
	ours, err := g.hello()
	if err != nil {
		return err
	}
	var theirs wire.Hello
	err = within(greetingTimeout, s, func() error {
		if err := wire.Write(s, ours); err != nil {
			return err
		}
		return wire.Read(s, &theirs, wire.MaxHello)
	})
	if errors.Is(err, &network.StreamError{ErrorCode: network.StreamGated, Remote: true}) {
		g.noteRefusal()
		g.messenger.tell(s.Conn().RemotePeer()) // It may not have heard of the authority that signed our statement.
		return errRefused
	}
	if err != nil {
		return err
	}
	return g.admit(s, &theirs, ours.GetStatement())
}

// answer is the other half. It checks the opener's statement before it shows ours, so a
// stranger learns nothing.
func (g *Gate) answer(s network.Stream) error {
	return within(greetingTimeout, s, func() error {
		var theirs wire.Hello
		if err := wire.Read(s, &theirs, wire.MaxHello); err != nil {
			return err
		}
		ours, err := g.hello()
		if err != nil {
			return err
		}
		if err := g.admit(s, &theirs, ours.GetStatement()); err != nil {
			return err
		}
		return wire.Write(s, ours)
	})
}

func (g *Gate) hello() (*wire.Hello, error) {
	if g.ctx.Err() != nil {
		return nil, errGateClosed
	}
	statement := g.own()
	if statement == nil {
		return nil, errNoStatement
	}
	return &wire.Hello{Statement: statement, Incarnation: g.incarnation, Contact: g.Contact()}, nil
}

// containPanic is deferred wherever a peer's bytes are handled, so that a bug
// which they provoke costs a stream and not the process.
func (g *Gate) containPanic(s network.Stream) {
	if cause := recover(); cause != nil {
		g.drops.Add(drops.Malformed)
		reset(s)
		slog.Error("stream handler panicked; please report this",
			"protocol", s.Protocol(), "peer", s.Conn().RemotePeer(), "cause", cause, "stack", string(debug.Stack()))
	}
}

// within limits the time that f may spend on s. Setting a deadline fails only
// on a broken stream, which its next read or write reports.
func within(limit time.Duration, s network.Stream, f func() error) error {
	_ = s.SetDeadline(time.Now().Add(limit))
	err := f()
	_ = s.SetDeadline(time.Time{})
	return err
}

// reset abandons s. Nothing more can be done about a stream if that fails.
func reset(s network.Stream) { _ = s.Reset() }
