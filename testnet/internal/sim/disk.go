package sim

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/dissemination"
	"github.com/hedgerow-p2p/hedgerow/dissemination/coding"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
)

const (
	diskDelay  = 2 * time.Millisecond
	fetchBytes = 1 << 20
	// pageFeeds is far below what a page may hold, so that short stories need several.
	pageFeeds = 3
)

// A disk stands in for a keeper's journal. It has no limit on its size.
type disk map[feed.ID]feedLog

// A feedLog is one feed's batches, in order.
type feedLog []storedBatch

type storedBatch struct {
	*feed.Batch
	body *coding.Body
	at   time.Duration
}

// end counts a feed's close as one more number.
func (b storedBatch) end() uint64 {
	if b.Final {
		return b.Last() + 1
	}
	return b.Last()
}

var errDiskFull = errors.New("the disk is full")

// write carries out a member's writes, one after another.
func (n *network) write(m *host) {
	w := m.Storage().BeginWrite()
	n.later(diskDelay, func() {
		more := false
		n.step(m, func() {
			var err error
			held := make([]dissemination.Range, len(w.Stores))
			for i, s := range w.Stores {
				if m.diskFull {
					err = errDiskFull
				} else {
					n.store(m, s)
				}
				held[i] = m.disk[s.Feed.ID].held()
			}
			if point, made := w.Checkpoints[typeName]; made && !m.diskFull {
				m.stored = point
			}
			more = m.Storage().EndWrite(w, held, err)
		})
		if more {
			n.write(m)
		}
	})
}

func (n *network) store(m *host, s dissemination.Store) {
	if m.disk == nil {
		m.disk = disk{}
	}
	batches, bodies := m.disk[s.Feed.ID], s.Bodies
	for _, b := range s.Batches {
		next := storedBatch{Batch: b, at: n.clock}
		if len(b.Events) != b.Count {
			n.ledger.fault("member %d stores %d of a batch's %d events", m.index, len(b.Events), b.Count)
		} else if b.Count == 1 && b.Events[0].Manifest != nil {
			next.body, bodies = bodies[0], bodies[1:]
		}
		if i, held := slices.BinarySearchFunc(batches, b.After, func(b storedBatch, after uint64) int { return cmp.Compare(b.After, after) }); !held {
			batches = slices.Insert(batches, i, next)
		}
	}
	m.disk[s.Feed.ID] = batches
}

// held returns the last unbroken range.
func (s feedLog) held() (r dissemination.Range) {
	for i, b := range s {
		if i == 0 || b.After != r.Through {
			r.After = b.After
		}
		r.Through = b.end()
	}
	return r
}

func (d disk) fetch(f dissemination.Fetch) (fetched dissemination.Fetched) {
	size := 0
	for _, b := range d[f.Feed.ID] {
		switch taken := len(fetched.Batches); {
		case f.Seq != 0:
			if b.body != nil && b.Last() == f.Seq {
				fetched.Body = b.body
			}
		case !f.Since.IsZero() && b.Count > 0 && b.Events[b.Count-1].Time < f.Since.UnixNano():
			fetched.Older = b.Last()
		case b.end() <= f.After:
		case size >= fetchBytes || (taken > 0 && fetched.Batches[taken-1].Last() != b.After):
			return fetched
		default:
			fetched.Batches, size = append(fetched.Batches, b.Batch), size+b.Size()
		}
	}
	return fetched
}

// list returns a page of the feeds on a disk.
func (n *network) list(d disk, q feed.Query) *feed.Page {
	var all []feed.Listed
	for id, batches := range d {
		if f := n.ledger.streams[id].feed; len(batches) > 0 && (f.Publisher == q.Publisher) != q.Newest && f.Publisher >= q.Publisher {
			all = append(all, feed.Listed{Feed: f, Head: batches[len(batches)-1].Head()})
		}
	}
	slices.SortFunc(all, func(a, b feed.Listed) int {
		return cmp.Or(cmp.Compare(a.Publisher, b.Publisher), a.Started.Compare(b.Started))
	})
	page := &feed.Page{}
	for i, listed := range all {
		superseded := i+1 < len(all) && all[i+1].Publisher == listed.Publisher && (q.Newest || !all[i+1].Started.After(q.From))
		switch {
		case superseded:
		case len(page.Feeds) == pageFeeds:
			page.More = true
		default:
			page.Feeds = append(page.Feeds, listed)
		}
	}
	return page
}
