package nat

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"
	circuitv2 "github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/proto"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/relay"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/hedgerow-p2p/hedgerow/internal/clock"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
)

const (
	reservationLife = 10 * time.Minute
	// A relay takes reservations from so many members, and carries so many circuits
	// for each. Every circuit is a stream, and the member needs some for other things.
	maxReservations    = 4096
	maxCircuitsPerPeer = p2p.MaxStreamsPerPeer - 64
	circuitBuffer      = 16 << 10

	// reservationTag is what libp2p's relay tags each peer with that has a reservation.
	reservationTag = "relay-reservation"
)

// A circuitRelay carries connections between members, with no limit on their time or bytes.
type circuitRelay struct {
	service *relay.Relay
	stop    context.CancelFunc
	running sync.WaitGroup
}

func hasRelayService(h host.Host) bool {
	return slices.Contains(h.Mux().Protocols(), circuitv2.ProtoIDv2Hop)
}

func startCircuitRelay(c clock.Clock, g *p2p.Gate, d *drops.Counter) (*circuitRelay, error) {
	service, err := relay.New(g.BareHost(), relay.WithACL(membersOnly{g, d}), relay.WithResources(relay.Resources{
		Limit:                 nil,
		ReservationTTL:        reservationLife,
		MaxReservations:       maxReservations,
		MaxReservationsPerIP:  p2p.MaxConnsPerSubnet,
		MaxReservationsPerASN: maxReservations,
		MaxCircuits:           maxCircuitsPerPeer,
		BufferSize:            circuitBuffer,
	}))
	if err != nil {
		return nil, fmt.Errorf("start the circuit relay: %w", err)
	}
	g.EndWithMembership(circuitv2.ProtoIDv2Hop, circuitv2.ProtoIDv2Stop)
	ctx, stop := context.WithCancel(context.Background())
	r := &circuitRelay{service: service, stop: stop}
	r.running.Go(func() { protectReservations(ctx, c, g) })
	return r, nil
}

func (r *circuitRelay) close() {
	r.stop()
	r.running.Wait()
	_ = r.service.Close()
}

// protectReservations stops the connections of members that have a reservation here
// from being trimmed, until ctx ends. A reservation ends with its connection, and
// libp2p's own tag only has such connections trimmed last.
func protectReservations(ctx context.Context, c clock.Clock, g *p2p.Gate) {
	h := g.BareHost()
	holders := protection{manager: h.ConnManager(), tag: reservationTag}
	defer holders.set(nil)
	for c.Sleep(ctx, reviewEvery) {
		holders.set(slices.DeleteFunc(h.Network().Peers(), func(p peer.ID) bool {
			info := h.ConnManager().GetTagInfo(p)
			return info == nil || info.Tags[reservationTag] <= 0 || g.Member(p) == nil
		}))
	}
}

// membersOnly is the access rule of a relay.
type membersOnly struct {
	gate  *p2p.Gate
	drops *drops.Counter
}

func (acl membersOnly) admits(p peer.ID) bool {
	if acl.gate.Member(p) == nil {
		acl.drops.Add(drops.NotMember)
		return false
	}
	return true
}

func (acl membersOnly) AllowReserve(p peer.ID, _ ma.Multiaddr) bool { return acl.admits(p) }

func (acl membersOnly) AllowConnect(from peer.ID, _ ma.Multiaddr, to peer.ID) bool {
	return acl.admits(from) && acl.admits(to)
}
