package node

import (
	"github.com/hedgerow-p2p/hedgerow/dissemination"
	"github.com/hedgerow-p2p/hedgerow/internal/directory"
)

// RouterStats returns the counters of the node's router.
func (n *Node) RouterStats() (stats dissemination.Stats) {
	n.step(func() { stats = n.core.Router.Stats() })
	return stats
}

// FeedRecords returns the feeds in the node's copy of the directory.
func (n *Node) FeedRecords() (feeds []*directory.Feed) {
	for _, r := range n.directory.Records() {
		if r.Feed != nil {
			feeds = append(feeds, r.Feed)
		}
	}
	return feeds
}
