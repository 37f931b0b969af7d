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
	// A peer is away once it has been asked for GapPatience without a word from it. That holds for all that is asked of
	// it, so that holes share one deadline. After a pause in the asking it is tried again for recheckTime, and after a
	// pause of forgetAway it has the whole time again.
	recheckTime = 2 * time.Second
	forgetAway  = 30 * time.Second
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

	// unanswered is set if the peer has been asked for something since it was last heard from. The first time was
	// firstAsked and the last lastAsked, and there has been no pause since askedAgain. All are by Clock.Awake.
	unanswered                        bool
	firstAsked, askedAgain, lastAsked time.Duration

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

// NoteAlive takes a sign that a peer can be reached. It reports whether the peer had been failing to answer.
func (ps *Peers) NoteAlive(id peer.ID) (returned bool) {
	p := ps.byID[id]
	if p == nil {
		return false
	}
	returned = p.unanswered && ps.clock.Awake-p.firstAsked >= recheckTime
	p.failures, p.unanswered = 0, false
	return returned
}

func (ps *Peers) noteAsked(id peer.ID) {
	p, now := ps.use(id), ps.clock.Awake
	if !p.unanswered || now-p.lastAsked > forgetAway {
		p.firstAsked = now
	}
	if !p.unanswered || now-p.lastAsked > recheckTime {
		p.askedAgain = now
	}
	p.unanswered, p.lastAsked = true, now
}

func (ps *Peers) longSilent(id peer.ID) bool {
	p := ps.byID[id]
	return p != nil && p.unanswered && p.lastAsked-p.firstAsked >= GapPatience-maxRoundPause
}

func (ps *Peers) away(id peer.ID) bool {
	p := ps.byID[id]
	return ps.longSilent(id) && p.lastAsked-p.askedAgain >= recheckTime && ps.clock.Awake-p.lastAsked <= recheckTime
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
