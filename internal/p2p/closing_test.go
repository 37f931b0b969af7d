package p2p

import (
	"errors"
	"testing"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/connmgr"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"

	"github.com/hedgerow-p2p/hedgerow/internal/env"
)

// A dialAlarm fails the test if libp2p is asked to dial.
type dialAlarm struct {
	connmgr.ConnectionGater
	t *testing.T
}

func (a dialAlarm) InterceptPeerDial(peer.ID) bool {
	a.t.Error("a dial has reached libp2p")
	return false
}

func TestAClosingHostStartsNoDial(t *testing.T) {
	other := startHost(t, newKey())
	h, err := NewHost(env.Env{}, newKey(), nil, nil, libp2p.ConnectionGater(dialAlarm{t: t}))
	check(t, err)
	check(t, h.Close())

	if err := h.Connect(t.Context(), peer.AddrInfo{ID: other.ID()}); !errors.Is(err, swarm.ErrSwarmClosed) {
		t.Errorf("Connect: %v", err)
	}
	if _, err := h.NewStream(t.Context(), other.ID(), "/any"); !errors.Is(err, swarm.ErrSwarmClosed) {
		t.Errorf("NewStream: %v", err)
	}
}
