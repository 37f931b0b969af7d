package p2p

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/sec"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	ma "github.com/multiformats/go-multiaddr"
)

// Dial connects to the one peer that has these addresses, however recently
// that failed. If none of them has a peer id, whoever answers is taken to be it.
func Dial(ctx context.Context, h host.Host, addrs []ma.Multiaddr) (peer.ID, error) {
	target := peer.AddrInfo{Addrs: withoutPeer(addrs)}
	if len(target.Addrs) == 0 {
		return "", errors.New("dial: no address given")
	}
	for _, addr := range addrs {
		if _, id := peer.SplitAddr(addr); id != "" {
			target.ID = id
		}
	}
	var err error
	if target.ID == "" {
		target.ID, err = whoAnswers(ctx, h, target.Addrs)
	}
	if err == nil {
		err = DialDirect(ctx, h, target)
	}
	if err != nil {
		return "", fmt.Errorf("dial %s: %w", target.Addrs[0], firstCause(err))
	}
	return target.ID, nil
}

// DialSuccessor is like Dial, but if another peer has taken the named one's place, it connects to that. A rekey gives
// each key server a new peer id. The caller must have the peer prove who it is.
func DialSuccessor(ctx context.Context, h host.Host, addrs []ma.Multiaddr) (peer.ID, error) {
	id, err := Dial(ctx, h, addrs)
	if mismatch, ok := errors.AsType[sec.ErrPeerIDMismatch](err); ok {
		if DialDirect(ctx, h, peer.AddrInfo{ID: mismatch.Actual, Addrs: withoutPeer(addrs)}) == nil {
			return mismatch.Actual, nil
		}
	}
	return id, err
}

// DialDirect connects to a peer without a circuit. It ignores libp2p's backoff, under which a
// peer that is back would stay unreachable for minutes, so callers must pace their own
// attempts.
func DialDirect(ctx context.Context, h host.Host, target peer.AddrInfo) error {
	return h.Connect(network.WithForceDirectDial(ctx, "ignore backoff"), target)
}

// whoAnswers finds out who listens at addrs, from the first of them to answer.
func whoAnswers(ctx context.Context, h host.Host, addrs []ma.Multiaddr) (peer.ID, error) {
	for _, conn := range h.Network().Conns() {
		if ma.Contains(addrs, conn.RemoteMultiaddr()) {
			return conn.RemotePeer(), nil
		}
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	failures := make(chan error, len(addrs))
	for _, addr := range addrs {
		go func() { failures <- dialNobody(ctx, h, addr) }()
	}
	var first error
	for range addrs {
		err := <-failures
		if mismatch, ok := errors.AsType[sec.ErrPeerIDMismatch](err); ok {
			return mismatch.Actual, nil
		}
		if first == nil {
			first = err
		}
	}
	return "", first
}

// dialNobody asks addr for a peer that does not exist. libp2p cannot dial
// without an id, but its error says who answered instead.
func dialNobody(ctx context.Context, h host.Host, addr ma.Multiaddr) error {
	_, key, err := crypto.GenerateEd25519Key(rand.Reader)
	if err != nil {
		return err
	}
	nobody, err := peer.IDFromPublicKey(key)
	if err != nil {
		return err
	}
	defer h.Peerstore().ClearAddrs(nobody)
	return DialDirect(ctx, h, peer.AddrInfo{ID: nobody, Addrs: []ma.Multiaddr{addr}})
}

// firstCause reduces libp2p's report, a line for each address, to one line.
func firstCause(err error) error {
	if mismatch, ok := errors.AsType[sec.ErrPeerIDMismatch](err); ok {
		return mismatch
	}
	if report, ok := errors.AsType[*swarm.DialError](err); ok && len(report.DialErrors) > 0 {
		return report.DialErrors[0].Cause
	}
	return err
}
