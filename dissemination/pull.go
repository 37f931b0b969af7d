package dissemination

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/time/rate"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/gossip"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/link"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	// pullLife is how long a late answer is still taken.
	pullLife = followLease + time.Second
	// acquaintanceLife is how long a peer's link estimate outlasts its use.
	acquaintanceLife = 10 * time.Minute
)

// An acquaintance is a peer that this one asks, or is asked by.
type acquaintance struct {
	gossip.Link
	used time.Time
	// failures counts the connections that have failed since it was last heard.
	failures int
	failed   time.Time

	allowance *rate.Limiter
	// selection is that of its last Pull, which the next is likely to share.
	selection *selection
	fetching  int
}

func (r *Router) meet(id peer.ID) *acquaintance {
	a := r.acquaintance[id]
	if a == nil {
		a = &acquaintance{}
		r.acquaintance[id] = a
	}
	a.used = r.now
	return a
}

func (r *Router) forgetStrangers() {
	maps.DeleteFunc(r.acquaintance, func(_ peer.ID, a *acquaintance) bool { return r.now.Sub(a.used) > acquaintanceLife })
}

// A pull is a question that a partner may still answer.
type pull struct {
	id      uint64
	hub     *hub
	partner link.Partner
	// track is nil in a probe.
	track *track
	scope scope
	// until is the end of the last range asked for, if any was.
	until mark
	// One of these is set, unless it is a probe or a request to follow.
	need   *need
	digest *digest

	sent, deadline time.Time
	// sampled is set once the link's estimate has had this pull, and answered
	// once anything has come for it.
	sampled, answered, useful, closed bool
}

func (r *Router) sendPull(p *pull, request *wire.Pull) *pull {
	to, h := p.partner, p.hub
	p.id, p.sent, p.deadline = r.random.Uint64()|1, r.now, r.now.Add(r.meet(to.Peer).Timeout())
	request.Id, request.Type = p.id, h.typ
	if n := len(request.GetRanges()); n > 0 {
		p.until = request.GetRanges()[n-1].GetThrough()
	}
	if r.Mode == Flood && (to.Link == 0 || !r.uplinks[link.End{Peer: to.Peer, ID: to.Link, Up: true}].publisher) {
		request.Interest = nil
	}
	if to.Seat != 0 {
		request.Request = r.Neighbourhood.Request(h.seat)
	}
	m := feed.Message{Frame: &wire.Frame{Seat: uint64(to.Seat), Link: to.Link, Upward: to.Link != 0, Body: &wire.Frame_Pull{Pull: request}}}
	if p.track != nil {
		request.Feed, m.Feed = p.track.feed.ID[:], p.track.feed.Feed
	}
	r.pulls = append(r.pulls, p)
	r.emit(Send{To: to.Peer, Contact: to.Contact, Message: m})
	return p
}

// overdue reports whether a pull's answer counts as lost.
func (r *Router) overdue(p *pull) bool {
	if r.now.Before(p.deadline) {
		return false
	}
	if !p.sampled {
		p.sampled = true
		r.meet(p.partner.Peer).Observe(false, r.now)
	}
	return true
}

func (r *Router) expirePulls() {
	r.pulls = slices.DeleteFunc(r.pulls, func(p *pull) bool {
		return (p.closed && p.need != nil) || (r.overdue(p) && r.now.Sub(p.sent) > pullLife && r.now.Sub(p.deadline) > newsLag)
	})
}

// PeerDown says that a connection has failed, with whatever was on its way.
func (r *Router) PeerDown(id peer.ID) {
	a := r.acquaintance[id]
	if a == nil {
		return
	}
	if r.now.Sub(a.failed) >= goneFor*2 {
		a.failures = 0
	}
	a.failures, a.failed = a.failures+1, r.now
	for _, p := range r.pulls {
		if p.partner.Peer == id && r.now.Before(p.deadline) {
			p.deadline = r.now
		}
	}
}

// answered returns the pull that a frame answers, if it still matters.
func (r *Router) answered(from peer.ID, id uint64) *pull {
	// Answers come mostly for the latest pulls.
	for _, p := range slices.Backward(r.pulls) {
		if p.id != id || p.partner.Peer != from {
			continue
		}
		a := r.meet(from)
		// If the answer to a follower was lost, the first push would pass for it.
		if following := p.track != nil && p.need == nil && p.digest == nil; !p.answered && !following {
			a.Measure(r.now.Sub(p.sent))
		}
		if !p.sampled {
			a.Observe(true, r.now)
		}
		// An answer that is under way gets more time, but cannot keep others from being asked.
		if p.sampled, p.answered = true, true; r.now.Sub(p.sent) < lagPatience {
			p.deadline = r.now.Add(a.Timeout())
		}
		if p.track == nil || p.hub.byFeed[p.track.feed.ID] != p.track {
			return nil
		}
		r.markDirty(p.hub)
		return p
	}
	r.Drops.Add(drops.Stray)
	return nil
}

func (r *Router) onPulledData(from peer.ID, m feed.Message) {
	data := m.Frame.GetData()
	p := r.answered(from, data.GetPull())
	switch {
	case p == nil:
	case p.track.feed.ID != m.Feed.ID || data.GetAfter() > m.Batches[0].Last():
		r.Drops.Add(drops.Malformed)
	case p.digest != nil:
		r.amend(p, m.Batches)
	default:
		fresh := r.accept(p.track, p.scope, m, arrival{pulled: true, relayed: p.partner.Relay})
		r.stats.Recovered += uint64(fresh)
		if p.useful = true; p.need == nil {
			r.hearRumour(p.track, data.GetThrough())
		} else if data.GetThrough() >= p.until {
			p.close()
		}
	}
}

// close ends a pull and, if it brought something, its round.
func (p *pull) close() {
	if p.closed = true; p.useful {
		p.need.pending = nil
	}
}

func (r *Router) onAnswer(from peer.ID, answer *wire.Answer) {
	p := r.answered(from, answer.GetPull())
	if p == nil || p.need == nil || p.closed {
		return
	}
	p.close()
	said := p.need.testimonyOf(p.partner)
	switch {
	case !answer.GetLacking() && !p.useful:
		said.unready++
	case !answer.GetLacking():
	case p.until == finished && answer.GetResumes() > p.track.feed.last:
		// The watermark that bears this out was lost.
		said.unready++
	default:
		said.lacksUntil, said.lacked = cmp.Or(answer.GetResumes(), finished), r.now
	}
	if c := p.need.tapped; c != nil && c.need == p.need {
		r.passOver(c, answer.GetOlder())
	}
}
