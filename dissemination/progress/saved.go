package progress

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
)

// Saved is a Checkpoint as it is stored, in JSON. Whatever holds it must have a version. The first release wrote only
// Time and Feeds.
type Saved struct {
	Time       time.Time     `json:"time"`
	Synced     time.Time     `json:"synced,omitzero"`
	Unsurveyed time.Time     `json:"unsurveyed,omitzero"`
	Distrusted time.Time     `json:"distrusted,omitzero"`
	Streams    []savedStream `json:"publishers,omitempty"`
	Feeds      []savedFeed   `json:"feeds,omitempty"`
}

type savedStream struct {
	Peer    []byte      `json:"peer"`
	Name    string      `json:"name"`
	Newest  int64       `json:"newest"`
	Number  uint64      `json:"number,omitempty"`
	Passed  int64       `json:"passed,omitempty"`
	Reached savedPoint  `json:"reached,omitzero"`
	Unread  []savedSpan `json:"unread"`
	Open    []savedSpan `json:"open,omitempty"`
}

type savedSpan struct {
	After   savedPoint `json:"after"`
	Through savedPoint `json:"through"`
}

type savedPoint struct {
	Feed int64  `json:"feed"`
	Seq  uint64 `json:"seq"`
}

type savedFeed struct {
	ID      []byte `json:"id"`
	Through uint64 `json:"through"`
}

// Save returns the checkpoint's stored form.
func (c *Checkpoint) Save() Saved {
	saved := Saved{
		Time: c.Time.UTC(), Synced: c.Synced.UTC(), Unsurveyed: c.Unsurveyed.UTC(), Distrusted: c.Distrusted.UTC(),
	}
	for _, id := range slices.Sorted(maps.Keys(c.Streams)) {
		s := c.Streams[id]
		saved.Streams = append(saved.Streams, savedStream{
			Peer: []byte(id), Name: s.Name, Newest: s.Newest, Number: s.Number, Passed: s.Passed, Reached: savedPoint(s.Reached),
			Unread: save(s.Unread), Open: save(s.Open),
		})
	}
	for id, through := range c.Positions {
		saved.Feeds = append(saved.Feeds, savedFeed{id[:], through})
	}
	return saved
}

func save(set Set) (spans []savedSpan) {
	for _, s := range set {
		spans = append(spans, savedSpan{savedPoint(s.After), savedPoint(s.Through)})
	}
	return spans
}

func load(spans []savedSpan) (set Set) {
	for _, s := range spans {
		set.Add(Span{Point(s.After), Point(s.Through)})
	}
	return set
}

// Load returns the checkpoint that was saved.
func (saved Saved) Load() (Checkpoint, error) {
	c := Checkpoint{
		Time: saved.Time, Synced: saved.Synced, Unsurveyed: saved.Unsurveyed, Distrusted: saved.Distrusted,
		Streams: map[peer.ID]Stream{},
	}
	for _, s := range saved.Streams {
		unread := load(s.Unread)
		// Such a reader would pass over all that the publisher ever sends.
		if len(unread) == 0 || unread[len(unread)-1].Through != Future {
			return Checkpoint{}, fmt.Errorf("it leaves nothing to read of the publisher %q", s.Name)
		}
		c.Streams[peer.ID(s.Peer)] = Stream{
			Name: s.Name, Newest: s.Newest, Number: s.Number, Passed: s.Passed, Reached: Point(s.Reached),
			Unread: unread, Open: load(s.Open),
		}
	}
	for _, f := range saved.Feeds {
		id, ok := feed.IDFrom(f.ID)
		if !ok {
			return Checkpoint{}, fmt.Errorf("a feed's id has %d bytes", len(f.ID))
		}
		if c.Positions == nil {
			c.Positions = map[feed.ID]uint64{}
		}
		c.Positions[id] = f.Through
	}
	return c, nil
}
