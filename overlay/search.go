package overlay

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	probesAtOnce = 8
	// A search asks roots in rounds. A root that does not answer delays the next round by
	// roundPace, and the end of the search by roundTimeout. An offer that comes later than
	// that is still accepted.
	roundPace    = 300 * time.Millisecond
	roundTimeout = time.Second
	// A root with more than manyChildren has some with finer credentials, so it
	// is likelier than others to contain a newcomer.
	manyChildren  = 4
	maxBusyRoots  = 128
	maxOtherRoots = 8
	maxEqualRoots = 8
)

// A backoff keeps a burst of joins from making many roots. After quickClaims of a seat's
// claims to be a root have been contested, the seat concludes that many others are searching
// too. It then waits for up to longestWait, so that it can join one of them.
type backoff struct {
	quickClaims int
	longestWait time.Duration
}

// Orphans wait less than newcomers: they are fewer, and are missing events.
var (
	newcomerBackoff = backoff{quickClaims: 4, longestWait: 3 * time.Second}
	orphanBackoff   = backoff{quickClaims: 2, longestWait: time.Second}
)

// A search is a seat's attempt to find a parent among the announced roots.
type search struct {
	backoff
	own *ownRequest
	// rounds are the roots still to ask, those of one round together.
	rounds  [][]*Root
	asked   map[uint64]bool
	pending []*pendingProbe
	// nextRound is when the next round starts even if the last has not failed yet.
	nextRound time.Time
	// partial is set if the last reading of the directory stopped at a root with an equal
	// credential, so that there may be more roots to ask.
	partial bool
	// equals and guesses count the roots asked as equals, and at random.
	equals, guesses int
	// contests counts the claims to be a root that met another's.
	contests int
	// resume is when the search goes on, if it is backing off.
	resume time.Time
}

// A pendingProbe is a request that one root has yet to answer.
type pendingProbe struct {
	entry    uint64
	peer     peer.ID
	refusals uint32
	deadline time.Time
}

// pendingSwap is the request of the seat whose place this one has asked for.
type pendingSwap struct {
	request *wire.Request
	expires time.Time
}

func (o *Overlay) startSearch(s *seat, d backoff) {
	s.search = &search{backoff: d, asked: map[uint64]bool{}}
	o.readRoots(s)
}

// readRoots reads the directory and asks the roots that may contain the seat.
func (o *Overlay) readRoots(s *seat) {
	search := s.search
	search.rounds, search.resume = o.candidates(s), time.Time{}
	if len(search.rounds) > 0 && (search.own == nil || credentials.EpochFrom(search.own.request.GetEpoch()) != s.epoch) {
		search.own = o.newRequest(s)
	}
	o.advance(s)
}

// candidates returns the roots to ask, likeliest first.
func (o *Overlay) candidates(s *seat) [][]*Root {
	search := s.search
	var relays, busy, others []*Root
	for root := range o.Directory.Roots(s.tree) {
		id := root.Request.GetSeat()
		if id == uint64(s.id) || search.asked[id] || root.Request.GetLeaf() || (o.Relay && !root.Relay) {
			continue
		}
		switch r, ok := s.open(root.Request); {
		case ok && r.finer():
		case ok && r.equal && r.private && !o.private && root.Relay == o.Relay:
			// This seat outranks it, and will adopt it.
		case ok && r.equal && search.equals < maxEqualRoots:
			// If another root contained this credential, the root with the equal one would
			// have moved below it. So that root is asked alone, and none is asked at random.
			search.equals++
			search.partial, search.guesses = true, maxOtherRoots
			return [][]*Root{{root}}
		case root.Relay:
			relays = append(relays, root)
		case ok || root.Children > manyChildren:
			busy = append(busy, root)
		default:
			others = append(others, root)
		}
	}
	search.partial = false
	slices.SortStableFunc(busy, func(a, b *Root) int { return cmp.Compare(b.Children, a.Children) })
	rounds := slices.Collect(slices.Chunk(relays[:min(len(relays), probesAtOnce)], 1))
	rounds = slices.AppendSeq(rounds, slices.Chunk(busy[:min(len(busy), maxBusyRoots)], probesAtOnce))
	var guesses []*Root
	for ; search.guesses < maxOtherRoots && len(others) > 0; search.guesses++ {
		i, last := o.random.IntN(len(others)), len(others)-1
		guesses = append(guesses, others[i])
		others[i], others = others[last], others[:last]
	}
	if len(guesses) > 0 {
		rounds = append(rounds, guesses)
	}
	return rounds
}

// advance starts the next round once the last has failed. After all of them
// the seat claims to be a root.
func (o *Overlay) advance(s *seat) {
	search := s.search
	if search == nil || s.root != nil || !search.resume.IsZero() {
		return
	}
	if len(search.pending) > 0 && (len(search.rounds) == 0 || !o.due(search.nextRound)) {
		return
	}
	if len(search.rounds) == 0 && search.partial {
		o.readRoots(s)
		return
	}
	if len(search.rounds) == 0 {
		o.claimRoot(s, search.contests < search.quickClaims)
		return
	}
	for _, root := range search.rounds[0] {
		entry := root.Request.GetSeat()
		search.asked[entry] = true
		search.pending = append(search.pending, &pendingProbe{entry: entry, peer: root.Peer, deadline: o.after(roundTimeout)})
		o.sendToAuthor(root.Request, probeFrame(&wire.Probe{Request: search.own.request, Entry: entry}))
	}
	search.rounds, search.nextRound = search.rounds[1:], o.after(roundPace)
}

// contested goes back to searching, after the directory has refused the seat's claim because
// another root appeared first.
func (o *Overlay) contested(s *seat) {
	s.search.contests++
	if s.search.contests < s.search.quickClaims {
		o.readRoots(s)
		return
	}
	// The cube root makes short waits rare. So only a few seats become roots, and the rest
	// find one of those when their own wait ends.
	s.search.resume = o.after(time.Duration(math.Cbrt(o.random.Float64()) * float64(s.search.longestWait)))
}

func (o *Overlay) tickSearch(s *seat) {
	switch {
	case s.search == nil:
	case s.search.resume.IsZero():
		o.endProbes(s, func(p *pendingProbe) bool { return o.due(p.deadline) })
	case o.due(s.search.resume):
		o.readRoots(s)
	}
}

// endProbes stops waiting for some of the roots that were asked.
func (o *Overlay) endProbes(s *seat, on func(*pendingProbe) bool) {
	if s.search != nil {
		s.search.pending = slices.DeleteFunc(s.search.pending, on)
		o.advance(s)
	}
}

func (o *Overlay) onRefusal(from peer.ID, s *seat, refusal *wire.Refusal) {
	switch {
	case s == nil:
	case len(refusal.GetRequest()) == 0:
		o.stopAwaiting(s, from)
	case s.requestByID(refusal.GetRequest()) != nil:
		o.endProbes(s, func(p *pendingProbe) bool {
			if p.entry != refusal.GetEntry() {
				return false
			}
			p.refusals++
			return p.refusals >= refusal.GetBranches()
		})
	}
}

// onSwap handles a seat that could not open this one's request. If this one
// can open that seat's, it asks for its place and will then adopt it.
func (o *Overlay) onSwap(from peer.ID, s *seat, swap *wire.Swap) {
	if s == nil || !o.allow(from) {
		return
	}
	own, theirs := s.requestByID(swap.GetRefusal().GetRequest()), swap.GetRequest()
	if own == nil || peer.ID(theirs.GetPeer()) != from {
		o.Drops.Add(drops.Stray)
		return
	}
	if r, ok := s.open(theirs); ok && s.parent == nil && s.swap == nil && o.hasRoom(s, r, theirs) {
		s.swap = &pendingSwap{request: theirs, expires: o.after(answerTimeout)}
		parent, entry := peer.ID(swap.GetParentPeer()), o.newID()
		if s.search != nil {
			s.search.pending = append(s.search.pending, &pendingProbe{
				entry:    entry,
				peer:     parent,
				deadline: o.after(roundTimeout),
			})
		}
		frame := probeFrame(&wire.Probe{Request: own.request, Entry: entry, Replaces: theirs.GetSeat()})
		frame.Seat = swap.GetParentSeat()
		o.emit(Send{To: parent, Contact: swap.GetParentContact(), Frame: frame})
	}
	o.onRefusal(from, s, swap.GetRefusal())
}

func probeFrame(probe *wire.Probe) *wire.Frame {
	return &wire.Frame{Body: &wire.Frame_Probe{Probe: probe}}
}
