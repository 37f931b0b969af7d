package nat

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/hedgerow-p2p/hedgerow/internal/clock"
	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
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

// A detector learns from witnesses how this peer looks from outside. It is for one goroutine.
type detector struct {
	clock clock.Clock
	gate  *p2p.Gate
	// announced is set if the user has said at which addresses the peer is reached.
	announced bool

	verdict Reachability
	// checked are the host's addresses at the last check.
	checked []ma.Multiaddr
	// observed is where a witness sees the peer's connections come from, and reached
	// is where one got through to it.
	observed, reached ma.Multiaddr
	// relays are those that the witnesses last named.
	relays            []peer.ID
	checkAt, searchAt time.Time
	recheck           time.Duration
}

func newDetector(c clock.Clock, g *p2p.Gate, announced bool) *detector {
	return &detector{clock: c, gate: g, announced: announced, verdict: Unknown, recheck: firstRecheck}
}

// checkDue reports whether the verdict is old, or was about other addresses than these.
func (d *detector) checkDue(addrs []ma.Multiaddr) bool {
	return d.clock.Until(d.checkAt) <= 0 || !p2p.SameAddrs(addrs, d.checked)
}

// searchDue reports whether it is time to ask for relays again.
func (d *detector) searchDue() bool { return d.clock.Until(d.searchAt) <= 0 }

// beginCheck is the quick half of a check, which finishCheck completes. It reports
// whether it has already concluded that the peer is private: behind a NAT the
// dial-back is likely to time out, and a starting node should not wait for that.
func (d *detector) beginCheck(ctx context.Context, addrs []ma.Multiaddr) (concluded bool) {
	d.checked = addrs
	d.observe(ctx)
	if d.verdict != Unknown || d.announced || !d.translated(d.observed) {
		return false
	}
	d.verdict = Private
	return true
}

// finishCheck has the witnesses dial back. One that fails outweighs those that get
// through, since they may be on this side of the NAT.
func (d *detector) finishCheck(ctx context.Context) {
	dialBack := &wire.DialBack{Announced: d.announced}
	for _, addr := range d.checked {
		if p2p.IsTCPOrQUIC(addr) && len(dialBack.Addrs) < p2p.MaxContactAddrs {
			dialBack.Addrs = append(dialBack.Addrs, addr.Bytes())
		}
	}
	verdict := Unknown
	for _, reply := range d.askWitnesses(ctx, &wire.ReachRequest{Ask: &wire.ReachRequest_DialBack{DialBack: dialBack}}) {
		reached, err := ma.NewMultiaddrBytes(reply.GetReached())
		if reply.GetUnreachable() {
			verdict = Private
		} else if err == nil && p2p.IsTCPOrQUIC(reached) && verdict != Private {
			verdict, d.reached = Public, reached
		}
	}
	if verdict != d.verdict {
		d.recheck = firstRecheck
	}
	if verdict != Unknown {
		d.verdict = verdict
	}
	d.checkAt = d.clock.Now().Add(d.recheck)
	d.recheck = min(2*d.recheck, lastRecheck)
}

// observe asks the witnesses where the peer's connections come from, and for relays.
func (d *detector) observe(ctx context.Context) {
	d.searchAt = d.clock.Now().Add(relaySearch)
	var relays []peer.ID
	var observed ma.Multiaddr
	for _, reply := range d.askWitnesses(ctx, &wire.ReachRequest{}) {
		seen, err := ma.NewMultiaddrBytes(reply.GetObserved())
		// A witness in the same LAN sees no NAT, so one that does see a NAT knows better.
		if err == nil && ipOf(seen).IsValid() && (observed == nil || d.translated(seen)) {
			observed = seen
		}
		for _, relay := range reply.GetRelays()[:min(len(reply.GetRelays()), maxRelays)] {
			d.gate.Learn(peer.ID(relay.GetPeer()), relay.GetSigned())
			relays = append(relays, peer.ID(relay.GetPeer()))
		}
	}
	if observed != nil {
		d.observed, d.relays = observed, relays
	}
}

// translated reports whether a witness sees an IP address that is none of the peer's own.
func (d *detector) translated(seen ma.Multiaddr) bool {
	if seen == nil || p2p.IsLoopback(seen) {
		return false
	}
	return !slices.ContainsFunc(d.checked, func(own ma.Multiaddr) bool { return ipOf(own) == ipOf(seen) })
}

// askWitnesses returns the replies of those that answer.
func (d *detector) askWitnesses(ctx context.Context, request *wire.ReachRequest) []*wire.ReachReply {
	witnesses := slices.Concat(
		d.gate.ConnectedMembers(isKeyServer, p2p.MaxWitnesses/2),
		d.gate.ConnectedMembers(isRelay, p2p.MaxWitnesses/2))
	replies := make([]*wire.ReachReply, len(witnesses))
	var asking sync.WaitGroup
	for i, w := range witnesses {
		asking.Go(func() {
			if reply, err := d.gate.AskReach(ctx, w.Peer, request); err == nil {
				replies[i] = reply
			}
		})
	}
	asking.Wait()
	return slices.DeleteFunc(replies, func(reply *wire.ReachReply) bool { return reply == nil })
}
