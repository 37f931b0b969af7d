package journal

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"sort"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/libp2p/go-libp2p/core/peer"
	bolt "go.etcd.io/bbolt"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	// maxCachedFeeds bounds the indexes of sealed segments that are kept in memory.
	maxCachedFeeds = 1 << 16
	// uncountedFeeds is how many feeds of each publisher in a segment do not count toward that. Every write to a long
	// feed looks at all its segments, so their indexes must fit however many there are.
	uncountedFeeds = 2
)

// A feedKey has all that a feed is found by. Times here are in Unix nanoseconds.
type feedKey struct {
	typ       string
	publisher peer.ID
	started   int64
	id        feed.ID
}

func keyOfFeed(f *feed.Feed) feedKey { return feedKey{f.Type, f.Publisher, f.Started.UnixNano(), f.ID} }

// A summary says which numbers of a feed one segment holds, or which were evicted. It is not changed once it is shared.
type summary struct {
	feedKey
	// latest is the latest time that an event of the feed can have.
	latest int64
	spans  []span
}

func (s *summary) newest() (newest int64) {
	for _, span := range s.spans {
		newest = max(newest, min(span.Newest, s.latest))
	}
	return newest
}

// putSummary stores a feed's spans and header in a segment.
func putSummary(tx *bolt.Tx, s *summary, header *wire.Signed) error {
	var e encoder
	e.spans(s.spans)
	return put(tx.Bucket(feedsBucket), s.id[:], e, wire.Marshal(header))
}

// eachSummary reads what putSummary stored. It checks no signature, which would cost far more than all the rest. A
// header is verified when it leaves the journal, by storedFeed.
func eachSummary(tx *bolt.Tx, visit func(*summary)) error {
	return each(tx.Bucket(feedsBucket), func(key, value []byte) error {
		var (
			d             = decoder{rest: value}
			spans         = d.spans()
			signed        wire.Signed
			header        wire.FeedHeader
			advertisement wire.Advertisement
		)
		err := errors.Join(d.err, wire.Unmarshal(d.rest, &signed), wire.Unmarshal(signed.GetBody(), &header),
			wire.Unmarshal(header.GetAdvertisement().GetBody(), &advertisement))
		id, ok := feed.IDFrom(key)
		if err != nil || !ok || len(spans) == 0 {
			return errors.Join(errors.New("a feed's summary is malformed"), err)
		}
		visit(&summary{
			feedKey: feedKey{advertisement.GetType(), peer.ID(advertisement.GetPeer()), header.GetStartedNs(), id},
			latest:  time.UnixMilli(advertisement.GetEnds()).Add(credentials.Grace).UnixNano(),
			spans:   spans,
		})
		return nil
	})
}

// storedFeed reads a feed's header from a segment that has it, and verifies it.
func storedFeed(verifier *feed.Verifier, tx *bolt.Tx, key feedKey) (*feed.Feed, error) {
	value, err := get(tx.Bucket(feedsBucket), key.id[:])
	if err != nil {
		return nil, err
	}
	d := decoder{rest: value}
	d.spans()
	f, err := verifyHeader(verifier, d.rest)
	if err == nil && keyOfFeed(f) != key {
		return nil, fmt.Errorf("feed %s has the header of another", key.id)
	}
	return f, err
}

func verifyHeader(verifier *feed.Verifier, stored []byte) (*feed.Feed, error) {
	var header wire.Signed
	if err := wire.Unmarshal(bytes.Clone(stored), &header); err != nil {
		return nil, err
	}
	return verifier.Feed(&header, time.Time{})
}

// An index has the summaries of one segment: for each publisher, in the order in which its feeds started.
type index map[peer.ID][]*summary

func readIndex(tx *bolt.Tx) (index, error) {
	x := index{}
	err := eachSummary(tx, func(s *summary) { x[s.publisher] = append(x[s.publisher], s) })
	for _, summaries := range x {
		slices.SortFunc(summaries, func(a, b *summary) int { return cmp.Compare(a.started, b.started) })
	}
	return x, err
}

// search returns the positions between which a publisher's feeds that started at a time are, or would be.
func (x index) search(publisher peer.ID, started int64) (from, to int) {
	all := x[publisher]
	from = sort.Search(len(all), func(i int) bool { return all[i].started >= started })
	to = sort.Search(len(all), func(i int) bool { return all[i].started > started })
	return from, to
}

// find returns the position of a feed among its publisher's, or else where it belongs.
func (x index) find(key feedKey) (at int, found bool) {
	from, to := x.search(key.publisher, key.started)
	if i := slices.IndexFunc(x[key.publisher][from:to], func(s *summary) bool { return s.id == key.id }); i >= 0 {
		return from + i, true
	}
	return to, false
}

// draft returns a copy of a feed's summary, or an empty one, for the caller to extend and put.
func (x index) draft(f *feed.Feed) *summary {
	s := &summary{feedKey: keyOfFeed(f), latest: latestEventTime(f).UnixNano()}
	if at, found := x.find(s.feedKey); found {
		s.spans = slices.Clone(x[s.publisher][at].spans)
	}
	return s
}

func (x index) put(s *summary) {
	if at, found := x.find(s.feedKey); found {
		x[s.publisher][at] = s
	} else {
		x[s.publisher] = slices.Insert(x[s.publisher], at, s)
	}
}

// weight returns what the index counts toward maxCachedFeeds.
func (x index) weight() (feeds int) {
	for _, summaries := range x {
		feeds += max(0, len(summaries)-uncountedFeeds)
	}
	return feeds
}

// An indexCache keeps the indexes of the sealed segments that were used last.
type indexCache struct {
	mu            sync.Mutex
	recent        *simplelru.LRU[*segment, index]
	weight, limit int
}

func newIndexCache() *indexCache {
	c := &indexCache{limit: maxCachedFeeds}
	// This fails only for a size that is not positive.
	c.recent, _ = simplelru.NewLRU(math.MaxInt, func(_ *segment, x index) { c.weight -= x.weight() })
	return c
}

func (c *indexCache) get(s *segment) (index, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.recent.Get(s)
}

func (c *indexCache) add(s *segment, x index) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.recent.Remove(s)
	c.recent.Add(s, x)
	c.weight += x.weight()
	for c.weight > c.limit && c.recent.Len() > 1 {
		c.recent.RemoveOldest()
	}
}

func (c *indexCache) remove(s *segment) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.recent.Remove(s)
}
