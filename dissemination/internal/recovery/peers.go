package recovery

import (
	"maps"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/time/rate"

	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/selection"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/timing"
)

const (
	// peerLife is how long a peer's state outlasts its last use.
	peerLife = 10 * time.Minute
	// A peer counts as gone once goneFailures connections in a row have failed, the last of them within goneFor.
	goneFailures = 3
	goneFor      = 5 * time.Second
	// maxLossSamples bounds the losses that one jump in a link's frame numbers adds to its estimate.
	maxLossSamples = 16
)

// Peers holds what this peer knows about each peer that it gossips with or gets frames from.
type Peers struct {
	clock *timing.Clock
	byID  map[peer.ID]*peerState
}

type peerState struct {
	linkEstimate
	used time.Time
	// failures counts the connections that have failed since the peer was last heard from.
	failures    int
	lastFailure time.Time

	// allowance limits the peer's pulls, and fetching counts the reads from disk that are under way for it.
	allowance *rate.Limiter
	fetching  int
	// selection is that of its last pull. The next is likely to have the same tokens.
	selection *selection.Selection
}

// use returns a peer's state, which it creates if need be, and postpones its expiry.
func (ps *Peers) use(id peer.ID) *peerState {
	p := ps.byID[id]
	if p == nil {
		p = &peerState{}
		ps.byID[id] = p
	}
	p.used = ps.clock.Now
	return p
}

// NoteFrame adds to a link's estimate a frame that came on it, after a number of frames that did not.
func (ps *Peers) NoteFrame(from peer.ID, lostBefore uint64) {
	p := ps.use(from)
	for range min(lostBefore, maxLossSamples) {
		p.observe(false, ps.clock.Now)
	}
	p.observe(true, ps.clock.Now)
}

// NoteAlive forgets a peer's failed connections, after a sign that it can be reached.
func (ps *Peers) NoteAlive(id peer.ID) {
	if p := ps.byID[id]; p != nil {
		p.failures = 0
	}
}

// noteFailure counts a failed connection, and reports whether the peer is known at all.
func (ps *Peers) noteFailure(id peer.ID) bool {
	p := ps.byID[id]
	if p == nil {
		return false
	}
	if ps.clock.Now.Sub(p.lastFailure) >= 2*goneFor {
		p.failures = 0
	}
	p.failures++
	p.lastFailure = ps.clock.Now
	return true
}

func (ps *Peers) gone(id peer.ID) bool {
	p := ps.byID[id]
	return p != nil && p.failures >= goneFailures && ps.clock.Now.Sub(p.lastFailure) < goneFor
}

// Expire forgets the peers that have not been used for a while.
func (ps *Peers) Expire() {
	maps.DeleteFunc(ps.byID, func(_ peer.ID, p *peerState) bool { return ps.clock.Now.Sub(p.used) > peerLife })
}
