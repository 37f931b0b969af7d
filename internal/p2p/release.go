package p2p

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path"
	"slices"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/multiformats/go-multistream"
	"golang.org/x/time/rate"

	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// A peer of the first release is recognised by what it tells libp2p's identify service. Its protocol ids end in /1. It
// offers none until it has enrolled, but its user agent shows from the start, unless an application made its host.
const (
	userAgent    = "hedgerow/2"
	oldUserAgent = "hedgerow"
)

// Anyone can claim to be of the first release, so the warnings are limited for each peer, and for all together.
const (
	warnOfPeerEvery = time.Hour
	maxWarnedPeers  = 1024
	warningsBurst   = 64
	warningsEvery   = 10 * time.Second
)

// UpgradeAdvice says what to do about a peer of the first release.
const UpgradeAdvice = `upgrade the key servers, and then all members, as "Upgrading" in CHANGELOG.md says`

// ErrOldRelease is the failure to open a stream to a peer that has only the first release's form of the protocol.
var ErrOldRelease = errors.New("runs the first release of Hedgerow, which this one cannot talk to; " + UpgradeAdvice)

func oldID(id protocol.ID) protocol.ID { return protocol.ID(path.Dir(string(id)) + "/1") }

// OpenStream is h.NewStream, except that its error wraps ErrOldRelease if that is the cause. The error then calls the
// peer by its role, such as "the primary".
func OpenStream(ctx context.Context, h host.Host, role string, p peer.ID, id protocol.ID) (network.Stream, error) {
	s, err := h.NewStream(ctx, p, id)
	if !errors.Is(err, multistream.ErrNotSupported[protocol.ID]{}) {
		return s, err
	}
	if old, _ := h.Peerstore().FirstSupportedProtocol(p, oldID(id)); old == "" {
		return nil, err
	}
	if conns := h.Network().ConnsToPeer(p); len(conns) > 0 {
		role += " at " + conns[0].RemoteMultiaddr().String()
	}
	return nil, fmt.Errorf("%s %w", role, ErrOldRelease)
}

// WarnOfOldPeers logs the peers of the first release that are connected, whichever side dialled, until the gate closes.
// name returns a peer's name if it is known, and may be nil.
func (g *Gate) WarnOfOldPeers(log *slog.Logger, name func(peer.ID) (string, bool)) {
	identified, err := g.host.EventBus().Subscribe(new(event.EvtPeerIdentificationCompleted))
	if err != nil {
		log.Warn("peers of the first release will go unnoticed", "error", err)
		return
	}
	w := &releaseWatch{gate: g, log: log, name: name, limit: rate.NewLimiter(rate.Every(warningsEvery), warningsBurst)}
	w.warned, _ = simplelru.NewLRU[peer.ID, time.Time](maxWarnedPeers, nil) // The size is valid.
	g.workers.Go(func() {
		defer identified.Close()
		w.run(identified.Out())
	})
}

type releaseWatch struct {
	gate   *Gate
	log    *slog.Logger
	name   func(peer.ID) (string, bool)
	limit  *rate.Limiter
	warned *simplelru.LRU[peer.ID, time.Time]
}

func (w *releaseWatch) run(identified <-chan any) {
	// A node has called its bootstrap peers before it has a gate.
	h := w.gate.host
	for _, conn := range h.Network().Conns() {
		// The lookups fail only for a peer that is not identified yet, whose event is still to come.
		stored, _ := h.Peerstore().Get(conn.RemotePeer(), "AgentVersion")
		agent, _ := stored.(string)
		protocols, _ := h.Peerstore().GetProtocols(conn.RemotePeer())
		w.check(conn, agent, protocols)
	}
	for {
		select {
		case <-w.gate.ctx.Done():
			return
		case e := <-identified:
			if e, ok := e.(event.EvtPeerIdentificationCompleted); ok {
				w.check(e.Conn, e.AgentVersion, e.Protocols)
			}
		}
	}
}

func (w *releaseWatch) check(conn network.Conn, agent string, protocols []protocol.ID) {
	if agent != oldUserAgent && !slices.Contains(protocols, oldID(wire.HelloProtocol)) {
		return
	}
	p, now := conn.RemotePeer(), w.gate.env.Clock.Now()
	if last, warned := w.warned.Get(p); warned && now.Sub(last) < warnOfPeerEvery || !w.limit.AllowN(now, 1) {
		return
	}
	w.warned.Add(p, now)
	log := w.log
	if w.name != nil {
		if name, known := w.name(p); known {
			log = log.With("name", name)
		}
	}
	log.Warn("a peer "+ErrOldRelease.Error(), "peer", p, "address", conn.RemoteMultiaddr())
}
