package p2p

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/client"
	circuitv2 "github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/proto"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/relay"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
)

const (
	// maxCircuits is at how many relays a private peer can be reached, and
	// maxRelayAddrs how many addresses of each its contact lists.
	maxCircuits   = 2
	maxRelayAddrs = 4
	// A reservation is renewed long before it ends, as that also finds a silent relay.
	reservationLife = 10 * time.Minute
	renewEvery      = 20 * time.Second
	// A relay that could not be used is passed over for relayBackoff.
	relayBackoff = 10 * time.Second

	// A relay carries so many members, and so many circuits for each.
	maxReservations    = 4096
	maxCircuitsPerPeer = maxStreamsPerPeer - 64
	circuitBuffer      = 16 << 10

	// These protect the connections that a reservation, or a circuit in use, rests on.
	circuitTag = "hedgerow-circuit"
	carrierTag = "hedgerow-carrier"
	// libp2p's relay gives this tag to each peer that has a reservation.
	reservationTag = "relay-reservation"
)

var errNoRelay = errors.New("it is not a relay")

// ServeCircuits carries connections between members until Close, without a limit
// on their time or bytes. It does nothing on a host that has a relay service of its own.
func (g *Gate) ServeCircuits() error {
	if g.handles(circuitv2.ProtoIDv2Hop) {
		return nil
	}
	service, err := relay.New(g.host, relay.WithACL(membersOnly{g}), relay.WithResources(relay.Resources{
		Limit:                 nil,
		ReservationTTL:        reservationLife,
		MaxReservations:       maxReservations,
		MaxReservationsPerIP:  maxConnsPerSubnet,
		MaxReservationsPerASN: maxReservations,
		MaxCircuits:           maxCircuitsPerPeer,
		BufferSize:            circuitBuffer,
	}))
	if err != nil {
		return fmt.Errorf("start the circuit relay: %w", err)
	}
	// So that a member's circuits end with its membership.
	g.mu.Lock()
	g.protocols[circuitv2.ProtoIDv2Hop], g.protocols[circuitv2.ProtoIDv2Stop] = true, true
	g.mu.Unlock()
	g.workers.Go(func() {
		g.protectReservations()
		_ = service.Close()
	})
	return nil
}

// protectReservations keeps the connections of members that have a reservation
// here from being trimmed, until the gate is closed. libp2p's tag only has them
// trimmed last, and a reservation ends with its connection.
func (g *Gate) protectReservations() {
	manager, holders := g.host.ConnManager(), []peer.ID(nil)
	for running := true; running; {
		running = g.env.Clock.Sleep(g.ctx, reviewEvery)
		holds := func(p peer.ID) bool {
			info := manager.GetTagInfo(p)
			return running && info != nil && info.Tags[reservationTag] > 0 && g.Member(p) != nil
		}
		for _, p := range slices.DeleteFunc(holders, holds) {
			manager.Unprotect(p, reservationTag)
		}
		holders = slices.DeleteFunc(g.host.Network().Peers(), func(p peer.ID) bool { return !holds(p) })
		for _, p := range holders {
			manager.Protect(p, reservationTag)
		}
	}
}

func (g *Gate) handles(id protocol.ID) bool { return slices.Contains(g.host.Mux().Protocols(), id) }

type membersOnly struct{ gate *Gate }

func (acl membersOnly) admits(p peer.ID) bool {
	if acl.gate.Member(p) == nil {
		acl.gate.drops.Add(drops.NotMember)
		return false
	}
	return true
}

func (acl membersOnly) AllowReserve(p peer.ID, _ ma.Multiaddr) bool { return acl.admits(p) }

func (acl membersOnly) AllowConnect(from peer.ID, _ ma.Multiaddr, to peer.ID) bool {
	return acl.admits(from) && acl.admits(to)
}

// A circuit is a reservation at a relay. It lasts no longer than its connection.
type circuit struct {
	name    string
	conn    network.Conn
	addrs   []ma.Multiaddr
	renewAt time.Time
}

// takeCircuits accepts them from relay members alone. From anyone else a circuit
// would start a hole punch, towards addresses of a stranger's choosing.
func (g *Gate) takeCircuits() {
	h, ok := g.host.(*ownHost)
	if !ok {
		return
	}
	g.handled.Store(protocol.ID(circuitv2.ProtoIDv2Stop), true)
	h.SetStreamHandler(circuitv2.ProtoIDv2Stop, func(s network.Stream) {
		defer g.containPanic(s)
		if from := g.Member(s.Conn().RemotePeer()); from == nil || !from.Relay {
			g.drops.Add(drops.NotPermitted)
			_ = s.ResetWithError(network.StreamGated)
			return
		}
		h.takeCircuit(s)
	})
}

// protectCarriers keeps the connections that circuits run over from being
// trimmed. A link protects only its far end.
func (r *Reach) protectCarriers() {
	h := r.gate.host
	carriers := map[peer.ID]bool{}
	for _, c := range h.Network().Conns() {
		if slices.ContainsFunc(c.GetStreams(), carriesCircuit) && r.gate.Member(c.RemotePeer()) != nil {
			carriers[c.RemotePeer()] = true
			h.ConnManager().Protect(c.RemotePeer(), carrierTag)
		}
	}
	for p := range r.carriers {
		if !carriers[p] {
			h.ConnManager().Unprotect(p, carrierTag)
		}
	}
	r.carriers = carriers
}

func carriesCircuit(s network.Stream) bool {
	return s.Protocol() == circuitv2.ProtoIDv2Hop || s.Protocol() == circuitv2.ProtoIDv2Stop
}

// endsCircuit reports whether s carries a circuit of this host's, not one that it relays.
func endsCircuit(s network.Stream) bool {
	return carriesCircuit(s) && (s.Protocol() == circuitv2.ProtoIDv2Hop) == (s.Stat().Direction == network.DirOutbound)
}

// keepCircuits renews, replaces or gives up the peer's reservations.
func (r *Reach) keepCircuits(ctx context.Context) {
	g := r.gate
	for id, c := range r.circuits {
		lost := r.verdict != Private || c.conn.IsClosed() || g.Member(id) == nil
		if lost || r.gate.env.Clock.Until(c.renewAt) <= 0 && r.reserve(ctx, id) != nil {
			delete(r.circuits, id)
			g.host.ConnManager().Unprotect(id, circuitTag)
		}
	}
	if r.verdict != Private || len(r.circuits) >= maxCircuits || !g.handles(circuitv2.ProtoIDv2Stop) {
		return
	}
	candidates := slices.Concat(r.relays, r.used)
	for _, m := range g.connectedMembers(func(m *cert.Member) bool { return m.Relay }, maxRelays) {
		candidates = append(candidates, m.Peer)
	}
	rand.Shuffle(len(candidates), func(i, j int) { candidates[i], candidates[j] = candidates[j], candidates[i] })
	for id, until := range r.refused {
		if time.Now().After(until) {
			delete(r.refused, id)
		}
	}
	for _, id := range candidates {
		if len(r.circuits) >= maxCircuits || id == g.host.ID() || r.circuits[id] != nil || !r.refused[id].IsZero() {
			continue
		}
		if err := r.reserve(ctx, id); err != nil {
			r.config.Log.Debug("a relay gave no circuit", "relay", id, "error", err)
			r.refused[id] = time.Now().Add(relayBackoff)
		}
	}
}

func (r *Reach) reserve(ctx context.Context, id peer.ID) error {
	g := r.gate
	if g.contacts.get(id).private {
		return errPrivate
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout+greetingTimeout)
	defer cancel()
	dialling, stop := context.WithTimeout(ctx, dialTimeout)
	defer stop()
	g.Learn(id, nil)
	if err := connect(dialling, g.host, peer.AddrInfo{ID: id}); err != nil {
		return err
	}
	if err := g.exchange(ctx, id); err != nil {
		return err
	}
	member, conn := g.Member(id), g.directConn(id)
	if member == nil || !member.Relay || conn == nil {
		return errNoRelay
	}
	if _, err := client.Reserve(ctx, promptHost{g.host}, peer.AddrInfo{ID: id}); err != nil {
		return err
	}
	if !slices.Contains(r.used, id) {
		r.used = append(r.used[max(0, len(r.used)+1-maxRelays):], id)
	}
	g.host.ConnManager().Protect(id, circuitTag)
	r.circuits[id] = &circuit{name: member.Name, conn: conn, addrs: circuitAddrs(id, g.contacts.get(id).addrs), renewAt: r.gate.env.Clock.Now().Add(renewEvery)}
	return nil
}

// A promptHost resets a stream when the context that opened it ends, for
// libraries that would wait on it for a minute.
type promptHost struct{ host.Host }

func (h promptHost) NewStream(ctx context.Context, p peer.ID, ids ...protocol.ID) (network.Stream, error) {
	s, err := h.Host.NewStream(ctx, p, ids...)
	if err == nil {
		context.AfterFunc(ctx, func() { reset(s) })
	}
	return s, err
}

// circuitAddrs takes a relay's addresses from its contact, since a reservation
// leaves out all that are not public.
func circuitAddrs(id peer.ID, addrs []ma.Multiaddr) (circuits []ma.Multiaddr) {
	if remote := slices.DeleteFunc(slices.Clone(addrs), IsLoopback); len(remote) > 0 {
		addrs = remote
	}
	addrs = slices.Clone(addrs)
	slices.SortStableFunc(addrs, func(a, b ma.Multiaddr) int { return narrowness(a) - narrowness(b) })
	for _, addr := range addrs[:min(len(addrs), maxRelayAddrs)] {
		circuits = append(circuits, slices.Concat(addr, ma.StringCast("/p2p/"+id.String()), privateMark))
	}
	return circuits
}

// narrowness is 1 for an address that works only within some LAN.
func narrowness(addr ma.Multiaddr) int {
	if ipOf(addr).IsPrivate() {
		return 1
	}
	return 0
}

func (r *Reach) release() {
	for id := range r.circuits {
		r.gate.host.ConnManager().Unprotect(id, circuitTag)
	}
	for id := range r.carriers {
		r.gate.host.ConnManager().Unprotect(id, carrierTag)
	}
	if r.puncher != nil {
		_ = r.puncher.Close()
	}
}
