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
	// A dead root delays the next round by roundPace, and the end of a search by
	// roundTimeout. An offer that comes later still is taken all the same.
	roundPace    = 300 * time.Millisecond
	roundTimeout = time.Second
	// A root with more than manyChildren has some with finer credentials, so it
	// is likelier than others to contain a newcomer.
	manyChildren  = 4
	maxBusyRoots  = 128
	maxOtherRoots = 8
	maxEqualRoots = 8
)

// A seat whose claims to be a root keep being contested takes it that many are
// searching, and waits for others to become roots first.
type damping struct {
	quickClaims int
	longestWait time.Duration
}

// Orphans wait less than newcomers: they are fewer, and are missing events.
var (
	newcomerDamping = damping{quickClaims: 4, longestWait: 3 * time.Second}
	orphanDamping   = damping{quickClaims: 2, longestWait: time.Second}
)

// A search is a seat's attempt to find a parent among the announced roots.
type search struct {
	damping
	ask *ask
	// rounds are the roots still to ask, those of one round together.
	rounds  [][]*Root
	asked   map[uint64]bool
	pending []*probing
	// paced is when the next round starts even if the last has not failed.
	paced time.Time
	// partial is set if the last look stopped at an equal root.
	partial bool
	// equals and guesses count the roots asked as equals, and at random.
	equals, guesses int
	// contests counts the claims to be a root that met another's.
	contests int
	// resume is set while the seat sits out a burst.
	resume time.Time
}

// probing is a request that one root has yet to answer.
type probing struct {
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

func (o *Overlay) startSearch(s *seat, d damping) {
	s.search = &search{damping: d, asked: map[uint64]bool{}}
	o.look(s)
}

// look reads the directory and asks the roots that may contain the seat.
func (o *Overlay) look(s *seat) {
	search := s.search
	search.rounds, search.resume = o.candidates(s), time.Time{}
	if len(search.rounds) > 0 && (search.ask == nil || credentials.EpochFrom(search.ask.request.GetEpoch()) != s.epoch) {
		search.ask = o.newAsk(s)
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
			// An equal would not be a root if another contained it, so the rest can
			// wait, and there is no use in guessing among them.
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
	if len(search.pending) > 0 && (len(search.rounds) == 0 || !o.due(search.paced)) {
		return
	}
	if len(search.rounds) == 0 && search.partial {
		o.look(s)
		return
	}
	if len(search.rounds) == 0 {
		o.claimRoot(s, search.contests < search.quickClaims)
		return
	}
	for _, root := range search.rounds[0] {
		entry := root.Request.GetSeat()
		search.asked[entry] = true
		search.pending = append(search.pending, &probing{entry: entry, peer: root.Peer, deadline: o.after(roundTimeout)})
		o.sendToAuthor(root.Request, probeFrame(&wire.Probe{Request: search.ask.request, Entry: entry}))
	}
	search.rounds, search.paced = search.rounds[1:], o.after(roundPace)
}

// contested goes back to searching after a claim that another root beat.
func (o *Overlay) contested(s *seat) {
	s.search.contests++
	if s.search.contests < s.search.quickClaims {
		o.look(s)
		return
	}
	// The cube root makes early claims rare: few roots appear, and most seats find one.
	s.search.resume = o.after(time.Duration(math.Cbrt(o.random.Float64()) * float64(s.search.longestWait)))
}

func (o *Overlay) tickSearch(s *seat) {
	switch {
	case s.search == nil:
	case s.search.resume.IsZero():
		o.endProbes(s, func(p *probing) bool { return o.due(p.deadline) })
	case o.due(s.search.resume):
		o.look(s)
	}
}

// endProbes stops waiting for some of the roots that were asked.
func (o *Overlay) endProbes(s *seat, on func(*probing) bool) {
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
	case s.askByID(refusal.GetRequest()) != nil:
		o.endProbes(s, func(p *probing) bool {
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
	own, theirs := s.askByID(swap.GetRefusal().GetRequest()), swap.GetRequest()
	if own == nil || peer.ID(theirs.GetPeer()) != from {
		o.Drops.Add(drops.Stray)
		return
	}
	if r, ok := s.open(theirs); ok && s.parent == nil && s.swap == nil && o.hasRoom(s, r, theirs) {
		s.swap = &pendingSwap{request: theirs, expires: o.after(answerTimeout)}
		parent, entry := peer.ID(swap.GetParentPeer()), o.newID()
		if s.search != nil {
			s.search.pending = append(s.search.pending, &probing{entry: entry, peer: parent, deadline: o.after(roundTimeout)})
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
