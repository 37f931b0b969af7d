package recovery

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/catalog"
)

// An Inquiry asks the relays whether one of them has a range of a feed on its disk.
type Inquiry struct {
	puller         *Puller
	query          feed.Query
	feed           feed.ID
	after, through uint64
	paces          map[peer.ID]*listPace
	stored         bool
}

// NewInquiry returns an inquiry that has asked nobody yet. The query's page must begin with the feed.
func (p *Puller) NewInquiry(query feed.Query, id feed.ID, after, through uint64) *Inquiry {
	return &Inquiry{puller: p, query: query, feed: id, after: after, through: through, paces: map[peer.ID]*listPace{}}
}

// Pursue reports whether a relay has said yes. If none has, it asks those again that it has not asked lately.
func (q *Inquiry) Pursue() (stored bool) {
	for _, relay := range q.puller.catalog.Relays() {
		if q.paces[relay.Peer] == nil {
			q.paces[relay.Peer] = &listPace{}
		}
		if !q.stored && q.paces[relay.Peer].due(q.puller.clock.Now) {
			q.puller.sendList(relay, q.query, q.take)
		}
	}
	return q.stored
}

func (q *Inquiry) take(page *feed.Page, _ []*catalog.Feed) {
	q.stored = q.stored || slices.ContainsFunc(page.Feeds, func(listed feed.Listed) bool {
		return listed.ID == q.feed && listed.StoredAfter <= q.after && q.through <= listed.StoredThrough
	})
}
