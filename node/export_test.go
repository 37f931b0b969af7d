package node

import (
	"context"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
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

// Readers returns all that a subscription could open events with.
func (s *Subscription) Readers() (readers map[credentials.Epoch]*feed.Reader, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	readers = map[credentials.Epoch]*feed.Reader{}
	for epoch, keys := range s.keys {
		if readers[epoch], err = keys.reader(); err != nil {
			return nil, err
		}
	}
	return readers, nil
}

// Routes returns the patterns of the HTTP API.
func (n *Node) Routes() []string { return n.http.routes.Patterns() }

func (n *Node) LocksMade() uint64 { return n.secrets.Work.LocksMade.Load() }

// PublishUnchecked publishes a JSON event as a member with other software may,
// whatever its depth.
func (n *Node) PublishUnchecked(ctx context.Context, typ string, payload []byte) error {
	p, err := n.publisher(typ)
	if err != nil {
		return err
	}
	out, err := p.currentFeed(ctx)
	if err != nil {
		return err
	}
	values, err := out.space.Type.ReadEvent(payload)
	if err != nil {
		return err
	}
	_, err = p.seal(ctx, out, n.audiences.lists.Load(), out.Prepare(values), nil, payload)
	return err
}

// WaitingStreams counts the HTTP streams that wait for a client to come back.
func (n *Node) WaitingStreams() int {
	n.http.streams.mu.Lock()
	defer n.http.streams.mu.Unlock()
	return len(n.http.streams.waiting)
}
