package feed

import (
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

// A page of a listing ends with the feed that reaches either limit. The bytes are those of the headers.
const (
	MaxPageFeeds = 64
	MaxPageBytes = 512 << 10
)

// A Query asks a keeper for one page of the feeds of which it has events on disk.
type Query struct {
	Type string
	// Publisher says whose feeds to list, in the order in which they started. The page begins with the last that
	// started no later than From, if there is one.
	Publisher peer.ID
	From      time.Time
	// Newest asks instead for the newest feed of each publisher whose id sorts after Publisher, in that order.
	Newest bool
}

// A Page answers a Query.
type Page struct {
	Feeds []Listed
	// More is set if further feeds follow the last of these.
	More bool
}

// A Listed is one feed of a page.
type Listed struct {
	*Feed
	// Head is the furthest batch that the keeper has of it, without events.
	Head *Batch
}
