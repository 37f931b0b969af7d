package nat

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/client"
	circuitv2 "github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/proto"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/hedgerow-p2p/hedgerow/internal/clock"
	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
)

const (
	// maxRelayAddrs is how many addresses of each of its relays a contact lists.
	maxRelayAddrs = 4
	// A reservation is renewed long before it ends, as that also finds a silent relay.
	renewEvery = 20 * time.Second
	// A relay that could not be used is passed over for relayBackoff.
	relayBackoff = 10 * time.Second
	// dialTimeout bounds a dial, and reserveTimeout a reservation including its dial.
	dialTimeout    = 5 * time.Second
	reserveTimeout = 10 * time.Second

	// circuitTag protects the connection to a relay at which this peer has a reservation.
	circuitTag = "hedgerow-circuit"
)

var errNoRelay = errors.New("it is not a relay")

// A reservation lets others reach this peer through one relay. It ends with its connection.
type reservation struct {
	relayName string
	conn      network.Conn
	addrs     []ma.Multiaddr
	renewAt   time.Time
}

// reservations are those of a peer that cannot be dialled. They are for one goroutine.
type reservations struct {
	clock clock.Clock
	gate  *p2p.Gate
	log   *slog.Logger

	held map[peer.ID]*reservation
	// used are the latest relays that gave one. They are tried when no witness answers.
	used []peer.ID
	// refused has the relays that failed, and until when they are passed over.
	refused map[peer.ID]time.Time
}

func newReservations(c clock.Clock, g *p2p.Gate, log *slog.Logger) *reservations {
	return &reservations{clock: c, gate: g, log: log, held: map[peer.ID]*reservation{}, refused: map[peer.ID]time.Time{}}
}

// maintain renews the reservations that are due and replaces those that are lost. It
// chooses among the relays named, those used before and those that are connected.
func (r *reservations) maintain(ctx context.Context, named []peer.ID) {
	for id, held := range r.held {
		lost := held.conn.IsClosed() || r.gate.Member(id) == nil
		if lost || r.clock.Until(held.renewAt) <= 0 && r.reserve(ctx, id) != nil {
			r.release(id)
		}
	}
	h := r.gate.BareHost()
	if len(r.held) >= p2p.MaxCircuitRelays || !slices.Contains(h.Mux().Protocols(), circuitv2.ProtoIDv2Stop) {
		return
	}
	candidates := slices.Concat(named, r.used)
	for _, m := range r.gate.ConnectedMembers(isRelay, maxRelays) {
		candidates = append(candidates, m.Peer)
	}
	rand.Shuffle(len(candidates), func(i, j int) { candidates[i], candidates[j] = candidates[j], candidates[i] })
	maps.DeleteFunc(r.refused, func(_ peer.ID, until time.Time) bool { return time.Now().After(until) })
	for _, id := range candidates {
		if len(r.held) >= p2p.MaxCircuitRelays || id == h.ID() || r.held[id] != nil || !r.refused[id].IsZero() {
			continue
		}
		if err := r.reserve(ctx, id); err != nil {
			r.log.Debug("a relay gave no circuit", "relay", id, "error", err)
			r.refused[id] = time.Now().Add(relayBackoff)
		}
	}
}

// reserve makes or renews the reservation at one relay.
func (r *reservations) reserve(ctx context.Context, id peer.ID) error {
	h := r.gate.BareHost()
	if _, private := r.gate.AddrsOf(id); private {
		return p2p.ErrPrivate
	}
	ctx, cancel := context.WithTimeout(ctx, reserveTimeout)
	defer cancel()
	dialling, stop := context.WithTimeout(ctx, dialTimeout)
	defer stop()
	r.gate.Learn(id, nil)
	if err := p2p.DialDirect(dialling, h, peer.AddrInfo{ID: id}); err != nil {
		return err
	}
	if err := r.gate.Greet(ctx, id); err != nil {
		return err
	}
	member, conn := r.gate.Member(id), p2p.DirectConn(h, id)
	if member == nil || !member.Relay || conn == nil {
		return errNoRelay
	}
	if _, err := client.Reserve(ctx, promptHost{h}, peer.AddrInfo{ID: id}); err != nil {
		return err
	}
	if !slices.Contains(r.used, id) {
		r.used = append(r.used[max(0, len(r.used)+1-maxRelays):], id)
	}
	h.ConnManager().Protect(id, circuitTag)
	addrs, _ := r.gate.AddrsOf(id)
	r.held[id] = &reservation{
		relayName: member.Name,
		conn:      conn,
		addrs:     circuitAddrs(id, addrs),
		renewAt:   r.clock.Now().Add(renewEvery),
	}
	return nil
}

// release stops using the reservation at a relay, where it then expires.
func (r *reservations) release(id peer.ID) {
	delete(r.held, id)
	r.gate.BareHost().ConnManager().Unprotect(id, circuitTag)
}

func (r *reservations) releaseAll() {
	for id := range r.held {
		r.release(id)
	}
}

func (r *reservations) none() bool { return len(r.held) == 0 }

// list returns the addresses of all circuits to this peer, and the sorted names of their relays.
func (r *reservations) list() (addrs []ma.Multiaddr, relayNames []string) {
	for _, held := range r.held {
		addrs, relayNames = append(addrs, held.addrs...), append(relayNames, held.relayName)
	}
	slices.Sort(relayNames)
	return addrs, relayNames
}

// A promptHost resets a stream when the context that opened it ends. libp2p's
// circuit client would otherwise wait on it for a minute.
type promptHost struct{ host.Host }

func (h promptHost) NewStream(ctx context.Context, p peer.ID, ids ...protocol.ID) (network.Stream, error) {
	s, err := h.Host.NewStream(ctx, p, ids...)
	if err == nil {
		context.AfterFunc(ctx, func() { _ = s.Reset() })
	}
	return s, err
}

// circuitAddrs returns the addresses that lead to this peer through a relay, given
// those in the relay's contact. The ones in libp2p's reservation will not do, since
// it leaves out all that are not public.
func circuitAddrs(relay peer.ID, addrs []ma.Multiaddr) (circuits []ma.Multiaddr) {
	if remote := slices.DeleteFunc(slices.Clone(addrs), p2p.IsLoopback); len(remote) > 0 {
		addrs = remote
	}
	// Addresses that work only within some LAN come last.
	inLAN := func(addr ma.Multiaddr) bool { return ipOf(addr).IsPrivate() }
	addrs = slices.Concat(slices.DeleteFunc(slices.Clone(addrs), inLAN), ma.FilterAddrs(addrs, inLAN))
	for _, addr := range addrs[:min(len(addrs), maxRelayAddrs)] {
		circuits = append(circuits, slices.Concat(addr, ma.StringCast("/p2p/"+relay.String()+"/p2p-circuit")))
	}
	return circuits
}
