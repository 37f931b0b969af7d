package dissemination

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/gossip"
	"github.com/hedgerow-p2p/hedgerow/internal/link"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	// gapPatience is how long partners are asked in vain before a range is given up.
	gapPatience = 20 * time.Second
	// In its last part all are asked, again and again: the one that has it may
	// have had few turns, and a burst of losses ends only as frames go by.
	lastCall      = 4 * time.Second
	lastCallPause = 150 * time.Millisecond
	// nearRounds go to the partners nearby, before roots and keepers are troubled.
	nearRounds = 4
	// Rounds in vain are spaced out, by this much more each, up to a limit.
	roundPause    = 50 * time.Millisecond
	maxRoundPause = time.Second
	// A peer is gone once so many dials in a row have failed, the last lately.
	goneFailures = 3
	goneFor      = 5 * time.Second
	// lackLife is how long a partner is believed to lack something. It may have
	// been looking for it too.
	lackLife = 3 * time.Second
	// probeTime is how long after a loss a seat keeps measuring its partners.
	probeTime = 30 * time.Second
)

// A need is one attempt to get something by gossip, round after round.
type need struct {
	track    *track
	scope    scope
	interest *wire.Interest
	// tapped is the cursor that it is for, if it is for one.
	tapped *cursor
	// unfed is set if no link has said that it sent what is missing.
	unfed bool

	// at is how far it has come, and moved when that was.
	at    mark
	moved time.Duration
	// rounds counts those since, and next is when another may start.
	rounds  int
	next    time.Time
	pending []*pull
	said    map[partnerKey]*testimony
}

type partnerKey struct {
	peer peer.ID
	link uint64
	seat link.Seat
}

// A testimony is what one partner has had to say about a need.
type testimony struct {
	// Since the need last moved, it has been asked so often, and had nothing yet.
	asked, unready int
	// lacksUntil is where the range that it does not expect ends, as of lacked.
	lacksUntil mark
	lacked     time.Time
}

func (r *Router) newNeed(t *track, s scope, interest *wire.Interest) *need {
	t.hub.probeUntil = r.awake + probeTime
	return &need{track: t, scope: s, interest: interest, moved: r.awake, said: map[partnerKey]*testimony{}}
}

func (n *need) testimonyOf(p link.Partner) *testimony {
	key := partnerKey{p.Peer, p.Link, p.Seat}
	if n.said[key] == nil {
		n.said[key] = &testimony{}
	}
	return n.said[key]
}

// resumes returns the first position past the need's from which a partner has more.
func (n *need) resumes() mark {
	next := finished
	for _, said := range n.said {
		if said.lacksUntil > n.at {
			next = min(next, said.lacksUntil)
		}
	}
	return next
}

// pursue starts a round if one is due, and reports whether to give up instead.
// fill completes the Pull for one partner.
func (r *Router) pursue(n *need, at mark, fill func(*wire.Pull, *acquaintance)) (hopeless bool) {
	n.track.hub.busy = true
	if at != n.at {
		n.at, n.moved, n.rounds, n.next = at, r.awake, 0, time.Time{}
		for _, said := range n.said {
			said.asked, said.unready = 0, 0
		}
	}
	n.pending = slices.DeleteFunc(n.pending, func(p *pull) bool { return p.closed || r.overdue(p) || (p.until > 0 && at >= p.until) })
	if r.Form == Off || r.awake-n.moved > gapPatience {
		return true
	}
	urgent := r.awake-n.moved > gapPatience-lastCall
	if (len(n.pending) > 0 && !urgent) || r.now.Before(n.next) {
		return false
	}
	partners := r.choose(n, urgent)
	if len(partners) == 0 {
		// A seat that is between parents will have other partners soon, and so
		// may one that has just joined.
		open := n.at >= n.track.feed.last && !n.track.feed.lapsed(r.now) && n.tapped != nil
		return n.track.hub.ready && !open && (n.rounds == 0 || r.awake-n.moved >= newsLag)
	}
	n.rounds++
	r.stats.Rounds++
	if slow := n.rounds - nearRounds; urgent {
		n.next = r.now.Add(lastCallPause)
	} else if slow > 0 {
		n.next = r.now.Add(min(time.Duration(slow)*roundPause, maxRoundPause))
	}
	for _, partner := range partners {
		n.testimonyOf(partner).asked++
		r.stats.Requests++
		request := &wire.Pull{Interest: n.interest}
		if n.tapped != nil && !n.tapped.reader.tap.notBefore.IsZero() {
			request.SinceNs = n.tapped.reader.tap.notBefore.UnixNano()
		}
		fill(request, r.meet(partner.Peer))
		n.pending = append(n.pending, r.sendPull(&pull{hub: n.track.hub, track: n.track, partner: partner, scope: n.scope, need: n}, request))
	}
	return false
}

// choose returns the partners for a round, or none if none is left to ask.
func (r *Router) choose(n *need, all bool) []link.Partner {
	k := n.track.feed
	useless := func(p link.Partner) bool {
		a := r.acquaintance[p.Peer]
		gone := a != nil && a.failures >= goneFailures && r.now.Sub(a.failed) < goneFor
		said := n.testimonyOf(p)
		return (said.lacksUntil > n.at && r.now.Sub(said.lacked) < lackLife) || (gone && (k.closed || k.abandoned(r.now)))
	}
	near := slices.DeleteFunc(r.partnersOf(n.track), useless)
	if all {
		return append(near, slices.DeleteFunc(r.resortsOf(n.track), useless)...)
	}
	if len(near) == 0 || (n.rounds >= max(nearRounds, len(near)) && n.rounds%2 == 0) {
		far := slices.DeleteFunc(r.resortsOf(n.track), useless)
		if len(far) > 0 {
			return []link.Partner{slices.MinFunc(far, func(a, b link.Partner) int { return n.testimonyOf(a).asked - n.testimonyOf(b).asked })}
		}
	}
	// One that had nothing yet is asked again only after the others.
	return r.draw(near, r.FanIn, func(p link.Partner) float64 { return 1 / float64(uint64(1)<<min(8*n.testimonyOf(p).unready, 32)) })
}

// partnersOf returns the links that offer a feed, and the seats nearby.
func (r *Router) partnersOf(t *track) (partners []link.Partner) {
	for _, up := range t.hub.uplinks {
		if !up.publisher || up.end.Peer == t.feed.Publisher {
			partners = append(partners, link.Partner{Peer: up.end.Peer, Link: up.end.ID, Above: 1})
		}
	}
	return append(partners, r.Neighbourhood.Partners(t.hub.seat)...)
}

// resortsOf returns the seat's root, the relays and, last, the publisher.
func (r *Router) resortsOf(t *track) []link.Partner {
	publisher := t.feed.Publisher
	resorts := r.Neighbourhood.Resorts(t.hub.seat)
	if slices.ContainsFunc(t.hub.uplinks, func(up *uplink) bool { return up.publisher && up.end.Peer == publisher }) {
		return resorts
	}
	return append(resorts, link.Partner{Peer: publisher, Contact: r.catalog.publishers[publisher].contact})
}

// draw picks partners by their links and their nearness to the publisher.
func (r *Router) draw(partners []link.Partner, count int, factor func(link.Partner) float64) (drawn []link.Partner) {
	weights := make([]float64, len(partners))
	for i, p := range partners {
		if weights[i] = factor(p); !r.Uniform {
			weights[i] *= gossip.Weight(r.meet(p.Peer).Good(r.now), p.Above)
		}
	}
	for _, i := range gossip.Draw(r.random, weights, count) {
		drawn = append(drawn, partners[i])
	}
	return drawn
}
