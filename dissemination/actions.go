package dissemination

import (
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination/coding"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/dissemination/progress"
	"github.com/hedgerow-p2p/hedgerow/internal/link"
)

// An Action is something that the caller must do or pass on.
type Action interface{ action() }

// Send is a message for a peer, which may be this one. If it is a Pull, Message.Feed is set, and the caller must make
// that feed known to its decoders before the answer comes.
type Send struct {
	To peer.ID
	// Contact is the peer's signed addresses, if it may have to be dialled.
	Contact []byte
	Message feed.Message
}

// Derive asks for a feed's tag secret for each token. Answer with Derived.
type Derive struct {
	ID     uint64
	Feed   *feed.Feed
	Tokens []string
}

// Deliver hands over events, in ascending order. Pass Consumer to Consumed once they
// are dealt with.
type Deliver struct {
	Consumer Consumer
	Feed     *feed.Feed
	Events   []Delivered
	// Late is set if later ones may have been delivered before: they fill an open gap, a digest found them, or
	// they are the last of a feed whose publisher crashed.
	Late bool
}

// Delivered is an event, and the consumer that it came by.
type Delivered struct {
	*feed.Event
	Consumer Consumer
	// After is the point from which the consumer is done with all of the publisher's, once it has dealt with this event.
	After progress.Point
	// Body is complete, and set if the event is large.
	Body *coding.Body
}

// Gap tells a consumer that it lacks the numbers from First to Last. Some of them may have been events that it did not
// want.
type Gap struct {
	Consumer Consumer
	// Feed is nil if whole feeds may have gone unseen. Publisher then names
	// theirs, if it is known.
	Feed      *feed.Feed
	Publisher string
	// Possible says that nobody knows whether there were such numbers, or how
	// many. Last is then zero.
	Possible    bool
	First, Last uint64
	// From and Until bound the times of what is missing, if Feed is nil. Either is zero if it is not
	// known. Feeds is how many whole feeds are missing, or zero if that is not known.
	From, Until time.Time
	Feeds       uint64
	// Unlisted is set in a possible gap whose events were not locked to the consumer's keys, because their publisher's list
	// of patterns lacked one that those need. Other events with later numbers may still come.
	Unlisted bool
	// Open is set while a keeper may still have the events. Any that turn up are delivered late.
	Open bool
	// Move takes a checkpoint past the gap. It is empty if the gap has no place among one publisher's events.
	Move progress.Move
}

// Reached says where a durable or storing consumer stands, once it has dealt with all earlier actions.
type Reached struct {
	Consumer Consumer
	progress.Checkpoint
}

// CaughtUp says that a consumer has been given, or told that it lacks, all that was published before it started. If
// Until is set, that is so up to Start.Until, and nothing follows.
type CaughtUp struct {
	Consumer Consumer
	Until    bool
}

// MissingKeys says that a consumer has events to read of an epoch that its interests lack.
type MissingKeys struct {
	Consumer Consumer
	Epoch    credentials.Epoch
}

// ConsumerReady says that each later event will reach a consumer, or be in a Gap.
type ConsumerReady struct{ Consumer Consumer }

// UplinkReady says that an upward link has a complete path to the publishers.
type UplinkReady struct{ End link.End }

// UplinkDrained says that a retiring link has nothing left to give.
type UplinkDrained struct{ End link.End }

// Broken names a link whose other end broke the protocol. End the link.
type Broken struct{ End link.End }

// Shun names a peer that sent a corrupt piece. End all links with it.
type Shun struct{ Peer peer.ID }

// Store asks for whole batches to be written to disk. Answer with Stored.
type Store struct {
	Consumer Consumer
	Feed     *feed.Feed
	Batches  []*feed.Batch
	// Bodies has one for each large event in the batches.
	Bodies []*coding.Body
}

// Fetch asks the disk for a feed's batches past After or, if Seq is not zero, for the body of that large event. Events
// from before Since are not wanted. Answer with Fetched.
type Fetch struct {
	ID    uint64
	Feed  *feed.Feed
	After uint64
	Since time.Time
	Seq   uint64
}

// Fetched is what the disk has for a Fetch.
type Fetched struct {
	// Batches are whole, and follow each other without a hole. The first is the earliest on disk that ends past both
	// After and Older.
	Batches []*feed.Batch
	// Older is a number up to which all events are from before Since.
	Older uint64
	Body  *coding.Body
	// Failed is set if the disk could not be read.
	Failed bool
}

// List asks the disk for a page of its feeds. Answer with Listed.
type List struct {
	ID uint64
	feed.Query
}

func (CaughtUp) action()      {}
func (List) action()          {}
func (Send) action()          {}
func (Derive) action()        {}
func (Deliver) action()       {}
func (Gap) action()           {}
func (Reached) action()       {}
func (MissingKeys) action()   {}
func (ConsumerReady) action() {}
func (UplinkReady) action()   {}
func (UplinkDrained) action() {}
func (Broken) action()        {}
func (Shun) action()          {}
func (Store) action()         {}
func (Fetch) action()         {}
