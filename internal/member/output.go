package member

import (
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination"
	"github.com/hedgerow-p2p/hedgerow/dissemination/coding"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/dissemination/progress"
	"github.com/hedgerow-p2p/hedgerow/overlay"
)

// Output is what a member needs its driver to do. The driver must deal with Silent
// and Shun before Sends, which may open a new connection to the same peer.
type Output struct {
	// Silent lists peers whose connections should be dropped, and Shun those that
	// should also be refused for a while.
	Silent, Shun []peer.ID
	Sends        []Send
	// Announces are root records to put in the directory. Answer each with Announced.
	Announces []overlay.Announce
	// Heads are to be put in the directory in this order.
	Heads []Head
	// Derives ask for pairings, which are too slow for a step. Answer each with Derived.
	Derives []dissemination.Derive
	// Write says that there is work for the disk and nobody is doing it. See Storage.
	Write bool
	// Fetches are reads from the disk. Answer each with Fetched.
	Fetches []dissemination.Fetch
	// Lists are reads too. Answer each with Listed.
	Lists []dissemination.List
	// Keys say which subscriptions lack the keys of a past epoch. Call NeededEpochs for each.
	Keys []KeyRequest
	// Notices are what has been added to the subscriptions' inboxes.
	Notices []Notice
}

// A Send is a message for another peer. If it cannot go, call PeerDown.
type Send struct {
	To      peer.ID
	Contact []byte
	Message feed.Message
}

// A KeyRequest names an epoch of which a subscription has events to read, and no keys.
type KeyRequest struct {
	Subscription SubscriptionID
	Epoch        credentials.Epoch
}

// A Notice is some events, a gap, a checkpoint or a milestone for one subscription.
type Notice struct {
	Subscription SubscriptionID
	// Via is the credential of the seat that the notice comes from. In an ordered
	// subscription its events may have come by other seats too.
	Via  credentials.Credential
	Feed *feed.Feed
	// Events are in ascending order.
	Events     []Sealed
	Gap        *dissemination.Gap
	Checkpoint *progress.Checkpoint
	Milestone  Milestone

	credit Credit
}

// A Milestone is a point in a subscription that all its seats have reached.
type Milestone int

// The milestones. The zero value is none.
const (
	// CaughtUp follows the backlog of a subscription that starts in the past.
	CaughtUp Milestone = iota + 1
	// Finished follows all that was published by Options.Until, and is the last thing in an inbox.
	Finished
)

// A Credit stands for a notice's events in the router's flow control. A seat sends
// a subscription only so much before some credit comes back through Consumed.
type Credit dissemination.Consumer

// Sealed is an event that is still encrypted.
type Sealed struct {
	*feed.Event
	// Body is set if the event is large.
	Body *coding.Body
	// Via is the credential of the seat that the event came by.
	Via credentials.Credential
	// Late is set if the event turned up after later ones had been delivered.
	Late bool

	// after is where the event's move of a cursor begins.
	after progress.Point
}
