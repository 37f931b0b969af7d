package report

import "time"

// A KeyServer is how one server answered a call.
type KeyServer struct {
	Addr string
	// Listed is set if the network names it as a key server. The others come from the
	// invite, or are bootstrap peers.
	Listed bool
	// Answered is set if it showed itself a key server of this network.
	Answered bool
	// Err says why it did not answer, or that its clock and this one are too far apart.
	Err error
	// Took is how long it took to answer, and Ahead by how much this machine's clock
	// leads its own.
	Took, Ahead time.Duration
}

// A Relay is one that the key server lists.
type Relay struct {
	// Name is its peer id, if the node has not come across its name.
	Name string
	// Answered is set if it answered a call.
	Answered bool
}

// A Directory is what a node's copy of the directory says of one event type.
type Directory struct {
	// Roots counts the seats that publishers feed directly.
	Roots int
	Feeds []FeedRecord
}

// A FeedRecord is the latest word on one publisher's feed.
type FeedRecord struct {
	Publisher string
	// Attributes are the publisher's, as the key server has certified them.
	Attributes map[string][]string
	// Live is set while the feed is open and its publisher renews the record.
	Live bool
	// OldList is set if the feed's list of patterns is not the latest, so that its events are not locked to the newest
	// grants.
	OldList bool
	// Heard is when the publisher wrote the record.
	Heard time.Time
}
