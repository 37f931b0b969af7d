package p2p

import (
	"errors"
	"log/slog"
	"strings"
	"sync"
	"testing"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"

	"github.com/hedgerow-p2p/hedgerow/internal/env"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// startOld starts a host that shows others what one of the first release does.
func startOld(t *testing.T, agent string, protocols ...protocol.ID) host.Host {
	t.Helper()
	h, err := NewHost(env.Env{}, newKey(), parse(t, loopbackTCP), nil, libp2p.UserAgent(agent))
	check(t, err)
	t.Cleanup(func() { h.Close() })
	for _, id := range protocols {
		h.SetStreamHandler(id, func(network.Stream) { t.Errorf("%s was spoken", id) })
	}
	return h
}

func dial(t *testing.T, from, to host.Host) {
	t.Helper()
	check(t, DialDirect(t.Context(), from, peer.AddrInfo{ID: to.ID(), Addrs: to.Addrs()}))
}

func TestAStreamToAnOldPeerFailsWithTheCause(t *testing.T) {
	t.Parallel()
	h := startHost(t, newKey(), loopbackTCP)
	old := startOld(t, "hedgerow", "/hedgerow/hello/1", "/hedgerow/replica/1")
	dial(t, h, old)
	var err error
	eventually(t, "the old protocol is noticed", func() bool {
		_, err = OpenStream(t.Context(), h, "the primary", old.ID(), wire.ReplicaProtocol)
		return errors.Is(err, ErrOldRelease)
	})
	if want := "the primary at " + old.Addrs()[0].String() + " runs the first release"; !strings.HasPrefix(err.Error(), want) {
		t.Errorf("got %q, want %q", err, want)
	}
	// Upgrading this peer would not make it a key server.
	_, err = OpenStream(t.Context(), h, "the key server", old.ID(), wire.KeysProtocol)
	if err == nil || errors.Is(err, ErrOldRelease) {
		t.Errorf("got %v for a protocol that it has in no form", err)
	}
}

type sharedLog struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *sharedLog) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *sharedLog) count(text string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Count(l.text.String(), text)
}

func TestEachOldPeerIsWarnedOfOnce(t *testing.T) {
	t.Parallel()
	m, log := startMember(t, newKey(), loopbackTCP), new(sharedLog)
	await := func(old host.Host) {
		t.Helper()
		eventually(t, "there is a warning", func() bool { return log.count(old.ID().String()) > 0 })
	}
	early := startOld(t, "hedgerow", "/hedgerow/hello/1")
	dial(t, m, early)
	m.gate.WarnOfOldPeers(slog.New(slog.NewTextHandler(log, nil)), func(p peer.ID) (string, bool) {
		return "cron", p == early.ID()
	})
	await(early)

	dial(t, m, startMember(t, newKey(), loopbackTCP))
	enrolling := startOld(t, "hedgerow")
	dial(t, enrolling, m)
	await(enrolling)

	// Dialling waits for the peer to be identified, so its second event comes before that of the last peer.
	check(t, m.Network().ClosePeer(early.ID()))
	dial(t, m, early)
	embedded := startOld(t, "an application", "/hedgerow/hello/1")
	dial(t, m, embedded)
	await(embedded)
	if log.count("\n") != 3 || log.count("CHANGELOG.md") != 3 || log.count("name=cron") != 1 {
		t.Fatalf("warned:\n%s", &log.text)
	}
}
