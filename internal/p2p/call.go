package p2p

import (
	"context"
	"errors"
	"fmt"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
)

// The two ways in which a call can go unanswered. Only the first says anything about the member.
var (
	ErrSilent = errors.New("it does not answer")
	ErrNoWay  = errors.New("it cannot be dialled, and can neither call back nor be reached through a relay")
)

// Call opens a stream to a member, and dials it however recently that failed. Callers must pace their own attempts.
// An error that wraps neither ErrSilent nor ErrNoWay is about this peer, as when its own statement has lapsed.
func (g *Gate) Call(ctx context.Context, p peer.ID, id protocol.ID) (network.Stream, error) {
	if err := g.connect(ctx, p); err != nil {
		if !g.hasWayTo(p) {
			return nil, ErrNoWay
		}
		return nil, fmt.Errorf("%w: %w", ErrSilent, err)
	}
	s, err := g.Host().NewStream(network.WithNoDial(ctx, "connected"), p, id)
	if err == nil || errors.Is(err, errRefused) || errors.Is(err, errNoStatement) || errors.Is(err, errGateClosed) {
		return s, err
	}
	return nil, fmt.Errorf("%w: %w", ErrSilent, err)
}

// hasWayTo reports whether connect should work as long as the member runs.
func (g *Gate) hasWayTo(p peer.ID) bool {
	c := g.contacts.get(p)
	canCallBack := !g.contacts.self().private && len(g.ConnectedMembers(IsWitness, 1)) > 0
	return !c.private || len(c.circuits) > 0 || canCallBack
}
