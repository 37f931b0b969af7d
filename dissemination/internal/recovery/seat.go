package recovery

import (
	"iter"
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/eventlog"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/selection"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/timing"
	"github.com/hedgerow-p2p/hedgerow/internal/link"
)

// Forwarding is what recovery needs to know about the forwarding at a seat.
type Forwarding interface {
	// Uplinks yields the links that feed the seat, and for each whether a publisher is at its other end.
	Uplinks() iter.Seq2[link.End, bool]
	// Ready reports whether the seat has a complete path to the publishers.
	Ready() bool
	// Congested reports whether the seat is holding its links back.
	Congested() bool
	// Storing reports whether what follows a position in a feed may be on its way to this peer's disk.
	Storing(id feed.ID, after eventlog.Position) bool
	// DeliverLate hands over events that a parent left out, to the readers that have passed them.
	DeliverLate(log *eventlog.Log, events []*feed.Event)
}

// A Copy is what recovery needs to know about the forwarding of one feed at a seat.
type Copy interface {
	// Own returns the selection of the seat's whole credential. It is nil until the seat has the epoch's token.
	Own() *selection.Selection
	// Declined reports whether the seat has told its links not to send the feed.
	Declined() bool
	// Coming reports whether the publisher is busy sending the feed, or an earlier one that must come first.
	Coming() bool
	// Checkable returns a selection and a scope of which the seat should have every event. The selection may be nil.
	Checkable() (*selection.Selection, selection.Scope)
	// AcceptPulled logs a frame that is complete for a scope, and returns how many of its events were new.
	AcceptPulled(scope selection.Scope, m feed.Message, fromRelay bool) int
}

// A SeatConfig describes a seat or, if ID is zero, this peer as the publisher of a type. A publisher only answers.
type SeatConfig struct {
	ID         link.Seat
	Type       string
	Credential *selection.Credential
	Alarm      *timing.Alarm
	Forwarding Forwarding
}

// A Seat is the state of recovery at one seat.
type Seat struct {
	config SeatConfig
	clock  *timing.Clock
	memory *eventlog.Memory
	puller *Puller

	// feeds is in the order in which they were added.
	feeds  []*Feed
	byFeed map[feed.ID]*Feed
	// assemblies is in the order in which the large events came.
	assemblies []*assembly

	// lastPiece is when a link last brought a piece that was waited for, nextDigest is when digests are due, and
	// probeUntil is when the seat stops measuring its links to other peers. All are by Clock.Awake.
	lastPiece, nextDigest, probeUntil time.Duration
}

// NewSeat returns a seat without feeds.
func NewSeat(config SeatConfig, memory *eventlog.Memory, puller *Puller) *Seat {
	return &Seat{config: config, clock: puller.clock, memory: memory, puller: puller, byFeed: map[feed.ID]*Feed{}}
}

// Enabled reports whether the seat asks others for what it lacks.
func (s *Seat) Enabled() bool { return !s.puller.settings.Disabled }

// A Feed is the state of recovery for one feed at one seat.
type Feed struct {
	log  *eventlog.Log
	copy Copy

	// promised is how far the seat's links, or a peer that it follows, say that it should have come. If the log has not
	// reached that, there is a hole.
	promised eventlog.Position
	attempt  *Attempt
	// replacesLinks is set if the attempt goes beyond promised, because the links have stopped bringing the feed.
	replacesLinks bool
	stall         timing.StallTimer
	// disowned is the last range that the seat gave up because every keeper lacked it.
	disowned eventlog.Range

	// compared is how far digests have covered the feed. settled is where the seat stood one DigestInterval ago, which
	// other seats should have reached by now.
	compared, settled eventlog.Position

	// followUntil is when the seat must ask its peers again to push to it.
	followUntil time.Time
	hint        hint
	// followers are the peers that this seat pushes to, and pushed is how far it has done so.
	followers []follower
	pushed    eventlog.Position
}

// Add starts recovery for one of the seat's logs.
func (s *Seat) Add(log *eventlog.Log, c Copy) *Feed {
	f := &Feed{log: log, copy: c}
	s.feeds = append(s.feeds, f)
	s.byFeed[log.Feed.ID] = f
	return f
}

// Remove ends recovery for a feed. Answers that still come for it are ignored.
func (s *Seat) Remove(f *Feed) {
	s.assemblies = slices.DeleteFunc(s.assemblies, func(a *assembly) bool { return a.feed == f })
	s.feeds = slices.DeleteFunc(s.feeds, func(other *Feed) bool { return other == f })
	delete(s.byFeed, f.log.Feed.ID)
}

// GoLive tells where the seat starts to follow the feed. Nothing before that is compared or pushed.
func (f *Feed) GoLive(from eventlog.Position) { f.pushed, f.compared, f.settled = from, from, from }

// Promise tells that a link claims to have sent everything up to a position.
func (f *Feed) Promise(at eventlog.Position) { f.promised = max(f.promised, at) }

// HasHole reports whether the log is short of what was promised.
func (f *Feed) HasHole() bool { return f.promised > f.log.Reached }

// MayTurnUp reports whether a keeper may have what follows a position, which the seat has given up.
func (f *Feed) MayTurnUp(at eventlog.Position) bool {
	return at < f.disowned.After || at >= f.disowned.Through
}

// Reset forgets what was promised and what was being pulled. Call it when the seat asks its links anew.
func (f *Feed) Reset() { f.promised, f.hint, f.attempt = 0, hint{}, nil }
