package recovery

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/catalog"
	"github.com/hedgerow-p2p/hedgerow/internal/link"
)

// LackLife is how long a peer is believed when it says that it lacks something. It may be recovering that itself.
const LackLife = 3 * time.Second

// choose returns the peers to ask in a round: all of them in the final phase, and else a few. It returns none if nobody
// is left to ask.
func (p *Puller) choose(seat SeatConfig, a *Attempt, all bool) []link.RecoveryPeer {
	known, now := a.feed.log.Feed, p.clock.Now
	useless := func(to link.RecoveryPeer) bool {
		r := a.repliesOf(to)
		lacks := r.lacksUntil > a.progress && now.Sub(r.saidLacking) < LackLife
		// A keeper that refuses connections may be starting, so it is waited for until it counts as away. Only a seat
		// does not hold up its whole subtree for a publisher that has left.
		keeper := p.catalog.IsRelay(to.Peer) || (to.Peer == known.Publisher && a.Reader != nil)
		left := !keeper && p.peers.gone(to.Peer) && (known.Closed || known.Abandoned(now))
		return lacks || left || p.peers.away(to.Peer)
	}
	if a.Reader != nil && a.rounds == 0 {
		// A keeper that has listed the feed, or brought its last part, is likely to have the next.
		for _, to := range p.fallbacks(seat, known) {
			if to.Peer == cmp.Or(a.supplier, known.ListedBy) && !useless(to) {
				return []link.RecoveryPeer{to}
			}
		}
	}
	near := slices.DeleteFunc(p.nearby(seat, known), useless)
	if all {
		return append(near, slices.DeleteFunc(p.fallbacks(seat, known), useless)...)
	}
	// Once the peers nearby have had their turns, every other round goes to the fallback that was asked least.
	if len(near) == 0 || (a.rounds >= max(nearRounds, len(near)) && a.rounds%2 == 0) {
		if far := slices.DeleteFunc(p.fallbacks(seat, known), useless); len(far) > 0 {
			byTurns := func(x, y link.RecoveryPeer) int { return a.repliesOf(x).asked - a.repliesOf(y).asked }
			// Those that have long been silent are all asked, so that they soon count as away.
			next := slices.MinFunc(far, byTurns)
			return slices.DeleteFunc(far, func(to link.RecoveryPeer) bool {
				return keyOf(to) != keyOf(next) && !p.peers.longSilent(to.Peer)
			})
		}
	}
	// Each empty answer divides a peer's weight by 256, so that the others are asked before it is asked again.
	return p.draw(near, p.settings.FanIn, func(to link.RecoveryPeer) float64 {
		return 1 / float64(uint64(1)<<min(8*a.repliesOf(to).empty, 32))
	})
}

// nearby returns the links that may have a feed, and the seats around that contain this one.
func (p *Puller) nearby(seat SeatConfig, f *catalog.Feed) (peers []link.RecoveryPeer) {
	for end, publisher := range seat.Forwarding.Uplinks() {
		if !publisher || end.Peer == f.Publisher {
			peers = append(peers, link.RecoveryPeer{Peer: end.Peer, Link: end.ID, Above: 1})
		}
	}
	return append(peers, p.neighbourhood.RecoveryPeers(seat.ID)...)
}

// fallbacks returns the seat's root and the feed's keepers, except a publisher that is among the seat's links.
func (p *Puller) fallbacks(seat SeatConfig, f *catalog.Feed) []link.RecoveryPeer {
	peers := append(p.neighbourhood.Fallbacks(seat.ID), p.keepers(f.Publisher, f.Type)...)
	for end, publisher := range seat.Forwarding.Uplinks() {
		if publisher && end.Peer == f.Publisher {
			return slices.DeleteFunc(peers, func(to link.RecoveryPeer) bool { return to.Peer == f.Publisher })
		}
	}
	return peers
}

// keepers returns all who may have a publisher's events on disk, whether or not they are running.
func (p *Puller) keepers(publisher peer.ID, typ string) []link.RecoveryPeer {
	keepers := p.catalog.Relays()
	if !p.catalog.IsRelay(publisher) {
		keepers = append(keepers, link.RecoveryPeer{Peer: publisher, Contact: p.catalog.Contact(publisher, typ)})
	}
	return slices.DeleteFunc(keepers, func(keeper link.RecoveryPeer) bool { return p.catalog.Revoked(keeper.Peer) })
}

// drawNearby picks up to count of the seats around a seat.
func (p *Puller) drawNearby(seat link.Seat, count int) []link.RecoveryPeer {
	return p.draw(p.neighbourhood.RecoveryPeers(seat), count, func(link.RecoveryPeer) float64 { return 1 })
}

// draw picks up to count peers without replacement, each in proportion to its weight times a factor.
func (p *Puller) draw(
	peers []link.RecoveryPeer, count int, factor func(link.RecoveryPeer) float64,
) (drawn []link.RecoveryPeer) {
	weights := make([]float64, len(peers))
	for i, to := range peers {
		chance := func() float64 { return p.peers.use(to.Peer).chance(p.clock.Now) }
		weights[i] = factor(to) * p.settings.Weigh(to.Above, chance)
	}
	for range min(count, len(peers)) {
		// Each peer draws a waiting time with its weight as the rate, and the shortest wins.
		best, earliest := -1, math.Inf(1)
		for i, weight := range weights {
			if arrival := p.random.ExpFloat64() / weight; weight > 0 && arrival < earliest {
				best, earliest = i, arrival
			}
		}
		if best < 0 {
			break
		}
		drawn = append(drawn, peers[best])
		weights[best] = 0
	}
	return drawn
}

// weighByLink favours the peers that are nearer to the publisher, and those whose links deliver.
func weighByLink(above int, chance func() float64) float64 {
	// Seats forward in order, so one that is nearer to the publisher is likely to have the event already.
	nearness := 0.25
	if above > 0 {
		nearness = 2 - 1/float64(above)
	}
	// The power is high because a pull crosses the link twice, and a loss costs a whole timeout.
	return math.Pow(chance(), 8) * nearness
}
