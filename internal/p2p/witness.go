package p2p

import (
	"context"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	// ReachTimeout bounds one request of the reach protocol, which package nat serves.
	ReachTimeout = 8 * time.Second
	// MaxWitnesses bounds the witnesses that are asked at one time.
	MaxWitnesses = 4
)

// IsWitness reports whether a member is a key server or a relay. Those tell other
// members how they look from outside, and pass on requests to call back.
func IsWitness(m *cert.Member) bool { return m.KeyServer || m.Relay }

// AskReach sends a connected member one request of the reach protocol.
func (g *Gate) AskReach(ctx context.Context, p peer.ID, request *wire.ReachRequest) (*wire.ReachReply, error) {
	ctx, cancel := context.WithTimeout(ctx, ReachTimeout)
	defer cancel()
	s, err := g.Host().NewStream(network.WithNoDial(ctx, "reach"), p, wire.ReachProtocol)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	defer context.AfterFunc(ctx, func() { reset(s) })()
	if err := wire.Write(s, request); err != nil {
		return nil, err
	}
	reply := new(wire.ReachReply)
	return reply, wire.Read(s, reply, wire.MaxReach)
}
