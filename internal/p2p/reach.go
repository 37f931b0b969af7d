package p2p

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/protocol/holepunch"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// A Reachability says whether other members can dial a peer.
type Reachability string

// A peer's reachability is Unknown until a witness has dialled back.
const (
	Unknown Reachability = "unknown"
	Public  Reachability = "public"
	Private Reachability = "private"
)

const (
	// The pause between checks doubles for as long as their outcome stays the same.
	firstRecheck = 10 * time.Second
	lastRecheck  = 5 * time.Minute
	// relaySearch is how often a private peer asks for relays while it has none.
	relaySearch = 3 * time.Second
)

// ReachConfig is what a Reach needs.
type ReachConfig struct {
	// Announced says that the host's addresses are the user's word.
	Announced bool
	// Changed is called, one call at a time, after the contact has changed.
	Changed func(private bool)
	Log     *slog.Logger
}

// A Reach finds out whether its peer can be dialled, holds circuits at relays if
// not, and keeps the peer's contact true to both. It stops with its gate.
type Reach struct {
	gate    *Gate
	config  ReachConfig
	settled chan struct{}
	settle  func()
	state   atomic.Pointer[reachState]

	// Only the goroutine of run touches these.
	verdict           Reachability
	checked           []ma.Multiaddr // the host's addresses at the last check
	observed, reached ma.Multiaddr
	checkAt, searchAt time.Time
	recheck           time.Duration
	relays, used      []peer.ID // those that witnesses named, and the last to give a circuit
	circuits          map[peer.ID]*circuit
	carriers          map[peer.ID]bool
	refused           map[peer.ID]time.Time
	puncher           *holepunch.Service
}

// A reachState is immutable.
type reachState struct {
	verdict Reachability
	relays  []string
	// punch is where the peer's QUIC ports are likely to be, seen from outside.
	punch []ma.Multiaddr
}

// StartReach begins to ask the key servers and relays that g is connected to.
func StartReach(g *Gate, config ReachConfig) *Reach {
	r := &Reach{
		gate: g, config: config, settled: make(chan struct{}), verdict: Unknown, recheck: firstRecheck,
		circuits: map[peer.ID]*circuit{}, refused: map[peer.ID]time.Time{},
	}
	r.settle = sync.OnceFunc(func() { close(r.settled) })
	r.state.Store(&reachState{verdict: Unknown})
	g.takeCircuits()
	g.workers.Go(r.run)
	return r
}

// Settled is closed once the contact is as good as a first attempt can make it.
func (r *Reach) Settled() <-chan struct{} { return r.settled }

// Status returns the latest verdict, and the names of the relays that carry the peer.
func (r *Reach) Status() (Reachability, []string) {
	state := r.state.Load()
	return state.verdict, slices.Clone(state.relays)
}

func (r *Reach) run() {
	ctx := r.gate.ctx
	defer r.release()
	for running := true; running; running = r.gate.env.Clock.Sleep(ctx, reviewEvery) {
		addrs := r.gate.host.Addrs()
		if r.gate.env.Clock.Until(r.checkAt) <= 0 || !SameAddrs(addrs, r.checked) {
			r.check(ctx, addrs)
		} else if r.verdict == Private && len(r.circuits) == 0 && r.gate.env.Clock.Until(r.searchAt) <= 0 {
			r.look(ctx)
		}
		r.keepCircuits(ctx)
		r.publish()
		r.settle()
		r.gate.leaveCircuits()
		r.protectCarriers()
	}
}

// look asks the witnesses where the peer's connections come from, and for relays.
func (r *Reach) look(ctx context.Context) {
	r.searchAt = r.gate.env.Clock.Now().Add(relaySearch)
	var relays []peer.ID
	var observed ma.Multiaddr
	for _, reply := range r.askWitnesses(ctx, &wire.ReachRequest{}) {
		seen, err := ma.NewMultiaddrBytes(reply.GetObserved())
		// A witness in the same LAN sees no NAT, so one that does knows better.
		if err == nil && ipOf(seen).IsValid() && (observed == nil || r.translated(seen)) {
			observed = seen
		}
		for _, relay := range reply.GetRelays()[:min(len(reply.GetRelays()), maxRelays)] {
			r.gate.Learn(peer.ID(relay.GetPeer()), relay.GetSigned())
			relays = append(relays, peer.ID(relay.GetPeer()))
		}
	}
	if observed != nil {
		r.observed, r.relays = observed, relays
	}
}

// translated reports whether a witness sees an IP address that the peer does not list.
func (r *Reach) translated(seen ma.Multiaddr) bool {
	return seen != nil && !IsLoopback(seen) && !slices.ContainsFunc(r.checked, func(own ma.Multiaddr) bool { return ipOf(own) == ipOf(seen) })
}

// check has the witnesses dial back. One that fails outweighs those that get
// through, which may be on this side of a NAT.
func (r *Reach) check(ctx context.Context, addrs []ma.Multiaddr) {
	r.checked = addrs
	r.look(ctx)
	if r.verdict == Unknown && !r.config.Announced && r.translated(r.observed) {
		// The dial-back is likely to time out, and a start should not wait for that.
		r.verdict = Private
		r.keepCircuits(ctx)
		r.publish()
		r.settle()
	}
	ask := &wire.DialBack{Announced: r.config.Announced}
	for _, addr := range addrs {
		if hostPort(addr) != "" && len(ask.Addrs) < maxContactAddrs {
			ask.Addrs = append(ask.Addrs, addr.Bytes())
		}
	}
	verdict, before := Unknown, r.verdict
	for _, reply := range r.askWitnesses(ctx, &wire.ReachRequest{Ask: &wire.ReachRequest_DialBack{DialBack: ask}}) {
		reached, err := ma.NewMultiaddrBytes(reply.GetReached())
		if reply.GetUnreachable() {
			verdict = Private
		} else if err == nil && hostPort(reached) != "" && verdict != Private {
			verdict, r.reached = Public, reached
		}
	}
	if verdict != Unknown {
		r.verdict = verdict
	}
	if verdict != before {
		r.recheck = firstRecheck
	}
	r.checkAt, r.recheck = r.gate.env.Clock.Now().Add(r.recheck), min(2*r.recheck, lastRecheck)
}

// askWitnesses returns the replies of those that answer.
func (r *Reach) askWitnesses(ctx context.Context, request *wire.ReachRequest) []*wire.ReachReply {
	witnesses := slices.Concat(
		r.gate.connectedMembers(func(m *cert.Member) bool { return m.KeyServer }, maxWitnesses/2),
		r.gate.connectedMembers(func(m *cert.Member) bool { return m.Relay }, maxWitnesses/2))
	replies := make([]*wire.ReachReply, len(witnesses))
	var asks sync.WaitGroup
	for i, w := range witnesses {
		asks.Go(func() {
			if reply, err := r.gate.ask(ctx, w.Peer, request); err == nil {
				replies[i] = reply
			}
		})
	}
	asks.Wait()
	return slices.DeleteFunc(replies, func(reply *wire.ReachReply) bool { return reply == nil })
}

// publish brings the contact and the status up to date.
func (r *Reach) publish() {
	state := &reachState{verdict: r.verdict, punch: r.punchAddrs()}
	var extra []ma.Multiaddr
	switch {
	case r.verdict == Private:
		extra = append(extra, privateMark)
	case r.verdict == Public && !r.config.Announced:
		extra = append(extra, r.reached) // behind a forwarded port, the host does not know it
	}
	for _, c := range r.circuits {
		extra, state.relays = append(extra, c.addrs...), append(state.relays, c.name)
	}
	slices.Sort(state.relays)
	changed := r.gate.contacts.setExtra(extra)
	last := r.state.Swap(state)
	if last.verdict != state.verdict || !slices.Equal(last.relays, state.relays) {
		r.config.Log.Debug("reachability changed", "reachability", state.verdict, "circuits", state.relays)
	}
	if r.verdict == Private {
		r.startPunching()
	}
	if changed {
		r.config.Changed(r.verdict == Private)
	}
}
