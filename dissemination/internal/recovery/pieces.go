package recovery

import (
	"math"
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/dissemination/coding"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/eventlog"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	// PiecePatience is how long the links may bring no piece before the rest are pulled.
	PiecePatience = 600 * time.Millisecond
	// maxPulledPieces bounds the pieces in one answer.
	maxPulledPieces = 32
)

// An assembly is a seat's wait for the pieces of one large event.
type assembly struct {
	feed *Feed
	seq  uint64
	body *eventlog.Body
	// pushed is set while a link is expected to bring more of the pieces.
	pushed  bool
	attempt *Attempt
}

// Assemble starts to collect the pieces of an entry's large event, unless that has begun. pushed says whether a link
// is going to bring them.
func (s *Seat) Assemble(f *Feed, e *eventlog.Entry, pushed bool) {
	if e.Body != nil {
		return
	}
	event := eventlog.LargeEvent(e.Batch)
	s.memory.Attach(e, coding.NewBody(event.Manifest))
	if e.Body.Complete() {
		return
	}
	// Another seat may have given up on the same body, but this one has other peers to ask.
	e.Body.Failed = false
	s.assemblies = append(s.assemblies, &assembly{feed: f, seq: event.Seq, body: e.Body, pushed: pushed})
	s.config.Alarm.WantTick()
	if pushed {
		s.lastPiece = s.clock.Awake
	}
}

// Assembling reports whether the seat waits for the pieces of any large event.
func (s *Seat) Assembling() bool { return len(s.assemblies) > 0 }

// Awaits reports whether the seat waits for the pieces of a body.
func (s *Seat) Awaits(b *eventlog.Body) bool { return s.indexOf(b) >= 0 }

func (s *Seat) indexOf(b *eventlog.Body) int {
	return slices.IndexFunc(s.assemblies, func(a *assembly) bool { return a.body == b })
}

// CompleteThrough returns how far the seat has a feed with the bodies of all its large events.
func (s *Seat) CompleteThrough(f *Feed) eventlog.Position {
	through := f.log.Reached
	for _, a := range s.assemblies {
		if a.feed == f {
			through = min(through, a.seq-1)
		}
	}
	return through
}

// NotePushedPiece tells that a link has brought a useful piece of a body.
func (s *Seat) NotePushedPiece(b *eventlog.Body) {
	// A flooded seat also gets pieces that it is not waiting for. Those must not delay its pulls.
	i := s.indexOf(b)
	if i < 0 {
		return
	}
	s.lastPiece = s.clock.Awake
	// A link sends bodies in order, so it will bring no more of the earlier ones.
	for _, a := range s.assemblies[:i] {
		a.pushed = false
	}
}

// PullPieces pulls the pieces that the links have not brought, for one large event at a time.
func (s *Seat) PullPieces() {
	s.assemblies = slices.DeleteFunc(s.assemblies, func(a *assembly) bool { return a.body.Settled() })
	for _, a := range s.assemblies {
		s.config.Alarm.WantTick()
		if a.pushed && s.clock.Awake-s.lastPiece < PiecePatience {
			continue
		}
		if a.attempt == nil {
			a.attempt = s.NewAttempt(a.feed, Goal{})
		}
		ask := func(request *wire.Pull, to *peerState) { s.askForPieces(a, request, to.loss()) }
		if s.pursue(a.attempt, a.body.Received, ask) {
			// Readers at other seats may be waiting for the same body.
			a.body.Failed = true
			s.config.Alarm.WakeEverySeat()
		}
		return
	}
}

func (s *Seat) askForPieces(a *assembly, request *wire.Pull, loss float64) {
	request.Seq, request.Body = a.seq, a.body.Manifest().ID[:]
	room := uint32(maxPulledPieces)
	for _, shortage := range a.body.Shortages() {
		s.puller.settings.SizeRequest(shortage, loss)
		shortage.Pieces = min(shortage.Pieces, room)
		request.Shortages = append(request.Shortages, shortage)
		room -= shortage.Pieces
		if room == 0 {
			return
		}
	}
}

// addSpares asks for more recoded pieces than are missing, to make up for those that the link will lose. Any recoded
// piece is as good as another, so that often saves a round.
func addSpares(shortage *wire.Shortage, loss float64) {
	if !shortage.Signed {
		shortage.Pieces += uint32(math.Round(float64(shortage.Pieces)*loss/(1-loss) + 4*loss))
	}
}
