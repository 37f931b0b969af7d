package dissemination

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
)

// maxFeeds bounds the feeds of one publisher that a peer keeps track of.
const maxFeeds = 512

// The catalog has every feed heard of, from a link or from the directory, for
// as long as its events could be replayed.
type catalog struct {
	list       []*known
	byID       map[feed.ID]*known
	publishers map[peer.ID]*publisherFeeds
}

type known struct {
	*feed.Feed
	// last is the highest number that the publisher is known to have signed.
	last  uint64
	heard time.Time
}

type publisherFeeds struct {
	count int
	// horizon is the start of the latest feed forgotten at the limit. One that
	// is no younger may have been delivered already, so it is refused.
	horizon time.Time
}

// lapsed reports whether it is too late for the feed to grow.
func (k *known) lapsed(now time.Time) bool { return now.After(k.Ends.Add(credentials.Grace)) }

// NoteFeed records what the directory says of a feed.
func (r *Router) NoteFeed(f *feed.Feed, last uint64) {
	if k := r.learn(f); k != nil && !k.lapsed(r.now) {
		k.last = max(k.last, last)
	}
}

// learn returns a feed's entry, or nil if the feed is too old to get one.
func (r *Router) learn(f *feed.Feed) *known {
	c := &r.catalog
	if k := c.byID[f.ID]; k != nil {
		return k
	}
	k, publisher := &known{Feed: f, heard: r.now}, c.publishers[f.Publisher]
	if k.lapsed(r.now) || (publisher != nil && !f.Started.After(publisher.horizon)) {
		return nil
	}
	if publisher == nil {
		publisher = &publisherFeeds{}
		c.publishers[f.Publisher] = publisher
	}
	if publisher.count >= maxFeeds {
		oldest := c.list[slices.IndexFunc(c.list, func(k *known) bool { return k.Publisher == f.Publisher })]
		if oldest.Started.After(publisher.horizon) {
			publisher.horizon = oldest.Started
		}
		r.drops.Add(drops.OverLimit)
		r.forget(oldest)
	}
	publisher.count++
	i, _ := slices.BinarySearchFunc(c.list, f.Started, func(k *known, started time.Time) int { return k.Started.Compare(started) })
	c.list, c.byID[f.ID] = slices.Insert(c.list, i, k), k
	return k
}

func (r *Router) forgetExpired() {
	for _, k := range slices.Clone(r.catalog.list) {
		if k.lapsed(r.now.Add(-logAge)) {
			r.forget(k)
		}
	}
}

func (r *Router) forget(k *known) {
	for _, h := range r.hubs {
		if t := h.byFeed[k.ID]; t != nil {
			r.removeTrack(t)
		}
		for _, reader := range h.readers {
			if reader.tap == nil || h.typ != k.Type {
				continue
			}
			if reader.ready {
				r.giveUp(reader, k)
			}
			delete(reader.tap.positions, k.ID)
		}
	}
	c := &r.catalog
	c.list = remove(c.list, k)
	delete(c.byID, k.ID)
	publisher := c.publishers[k.Publisher]
	if publisher.count--; publisher.count == 0 {
		delete(c.publishers, k.Publisher)
	}
}
