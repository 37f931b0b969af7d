package recovery

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/catalog"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/eventlog"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/selection"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/timing"
	"github.com/hedgerow-p2p/hedgerow/internal/link"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	// GapPatience is how long an attempt goes on without progress before it gives up.
	GapPatience = 20 * time.Second
	// RetryPatience takes its place when an open hole is tried again. Nothing waits for that, so it is short.
	RetryPatience = 3 * time.Second
	// During the last finalPhase of GapPatience, every peer is asked every finalPause. The one peer that has the events may
	// have had few turns so far, and a burst of losses on a link ends only as frames go over it.
	finalPhase = 4 * time.Second
	finalPause = 150 * time.Millisecond
	// The first nearRounds go only to seats nearby, to spare roots and keepers.
	nearRounds = 4
	// After those, each round without progress waits roundPause longer than the one before, up to maxRoundPause.
	roundPause    = 50 * time.Millisecond
	maxRoundPause = time.Second
	// probeTime is how long after a loss a seat goes on measuring its links to other peers.
	probeTime = 30 * time.Second
)

// A Goal says which events an attempt asks for.
type Goal struct {
	Scope    selection.Scope
	Interest *wire.Interest
	// Reader is set if the attempt is for one reader in this process, and not for the seat as a whole.
	Reader Reader
	// Retry is set if the events are those of an open hole.
	Retry bool
}

// A Reader is one that pulls what lies before its seat's position in a feed.
type Reader interface {
	// NotBefore returns the time of the earliest event that it wants, or zero.
	NotBefore() time.Time
	// SkipOlder passes on a keeper's word, given during an attempt, that all events through a number are older.
	SkipOlder(a *Attempt, through uint64)
}

// An Attempt asks peers for something, round after round, until it has come or nobody is left to ask.
type Attempt struct {
	Goal
	feed *Feed

	// progress is a position in the feed, or a count of pieces. It last changed at progressed, by Clock.Awake.
	progress   uint64
	progressed time.Duration
	// rounds counts the rounds since then, and nextRound is the earliest time for another.
	rounds    int
	nextRound time.Time
	// pending holds the pulls that the current round still waits for.
	pending []*pull
	replies map[peerKey]*replies
	// supplier is the peer that last brought something.
	supplier peer.ID
}

// A peerKey tells apart the roles in which one peer may be asked.
type peerKey struct {
	peer peer.ID
	link uint64
	seat link.Seat
}

func keyOf(p link.RecoveryPeer) peerKey { return peerKey{p.Peer, p.Link, p.Seat} }

// replies sums up what one peer has answered during an attempt.
type replies struct {
	// Since the last progress, the peer has been asked so many times, and has answered so often that it has nothing
	// yet.
	asked, empty int
	// At saidLacking, the peer said that it lacks everything up to lacksUntil and does not expect to get it.
	lacksUntil  eventlog.Position
	saidLacking time.Time
}

// NewAttempt returns an attempt that has asked nobody yet.
func (s *Seat) NewAttempt(f *Feed, goal Goal) *Attempt {
	s.probeUntil = s.clock.Awake + probeTime
	return &Attempt{Goal: goal, feed: f, progressed: s.clock.Awake, replies: map[peerKey]*replies{}}
}

// Postpone restarts the time after which the attempt gives up. What peers have answered is remembered.
func (a *Attempt) Postpone(clock *timing.Clock) { a.progressed = clock.Awake }

func (a *Attempt) repliesOf(p link.RecoveryPeer) *replies {
	key := keyOf(p)
	if a.replies[key] == nil {
		a.replies[key] = &replies{}
	}
	return a.replies[key]
}

// nextAvailable returns the first position past the attempt's from which some peer has said that it has more.
func (a *Attempt) nextAvailable() eventlog.Position {
	next := eventlog.Finished
	for _, r := range a.replies {
		if r.lacksUntil > a.progress {
			next = min(next, r.lacksUntil)
		}
	}
	return next
}

func (a *Attempt) noteProgress(progress uint64, clock *timing.Clock) {
	if progress == a.progress {
		return
	}
	a.progress, a.progressed = progress, clock.Awake
	a.rounds, a.nextRound = 0, time.Time{}
	for _, r := range a.replies {
		r.asked, r.empty = 0, 0
	}
}

// countRound notes that a round starts, and sets the earliest time for the next.
func (a *Attempt) countRound(final bool, now time.Time) {
	a.rounds++
	switch {
	case final:
		a.nextRound = now.Add(finalPause)
	case a.rounds > nearRounds:
		a.nextRound = now.Add(min(time.Duration(a.rounds-nearRounds)*roundPause, maxRoundPause))
	}
}

// pursue starts a round of an attempt if one is due, and reports whether to give up instead. For each peer that is
// asked, fill adds to the Pull what is wanted.
func (s *Seat) pursue(a *Attempt, progress uint64, fill func(*wire.Pull, *peerState)) (giveUp bool) {
	s.config.Alarm.WantTick()
	a.noteProgress(progress, s.clock)
	a.pending = slices.DeleteFunc(a.pending, func(p *pull) bool {
		return p.closed || s.puller.checkOverdue(p) || (p.until > 0 && progress >= p.until)
	})
	waited := s.clock.Awake - a.progressed
	if s.puller.settings.Disabled || waited > GapPatience || (a.Retry && waited > RetryPatience) {
		return true
	}
	final := waited > GapPatience-finalPhase
	if (len(a.pending) > 0 && !final) || s.clock.Now.Before(a.nextRound) {
		return false
	}
	peers := s.puller.choose(s.config, a, final)
	if len(peers) == 0 {
		return !s.mayFindPeers(a, waited)
	}
	a.countRound(final, s.clock.Now)
	s.puller.stats.Rounds++
	for _, to := range peers {
		a.repliesOf(to).asked++
		s.puller.stats.Requests++
		request := &wire.Pull{Interest: a.Interest}
		if a.Reader != nil && !a.Reader.NotBefore().IsZero() {
			request.SinceNs = a.Reader.NotBefore().UnixNano()
		}
		fill(request, s.puller.peers.use(to.Peer))
		p := &pull{seat: s, feed: a.feed, to: to, scope: a.Scope, attempt: a}
		s.puller.send(p, request)
		a.pending = append(a.pending, p)
	}
	return false
}

// mayFindPeers reports whether an attempt that has nobody left to ask should wait all the same. A seat that is between
// parents will have other peers soon, and so may one that has just joined. A reader that asks how a feed ended waits
// for as long as its publisher might say, or a link might bring more.
func (s *Seat) mayFindPeers(a *Attempt, waited time.Duration) bool {
	known := a.feed.log.Feed
	mayGrow := !known.Left() || (a.feed.log.Live && !known.Lapsed(s.clock.Now))
	asksForEnd := a.Reader != nil && a.progress >= known.Last && mayGrow && !a.Retry
	// No link will offer a feed that a keeper has listed and now disowns, unless it does so already.
	mayBeOffered := a.rounds > 0 && waited < catalog.OfferLag && known.ListedBy == ""
	return !s.config.Forwarding.Ready() || asksForEnd || mayBeOffered
}

// MayTurnUp reports whether what an attempt has given up may still be with a keeper, because one has not said that it
// lacks it.
func (s *Seat) MayTurnUp(a *Attempt) bool {
	known := a.feed.log.Feed
	keepers := s.puller.keepers(known.Publisher, known.Type)
	for key, r := range a.replies {
		if r.lacksUntil > a.progress {
			keepers = slices.DeleteFunc(keepers, func(keeper link.RecoveryPeer) bool { return keeper.Peer == key.peer })
		}
	}
	return len(keepers) > 0 && !s.puller.settings.Disabled
}

// Stuck reports whether the attempt has gone so long without progress that it is not about to bring much.
func (a *Attempt) Stuck(clock *timing.Clock) bool { return clock.Awake-a.progressed > catalog.OfferLag }
