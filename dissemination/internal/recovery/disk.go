package recovery

import (
	"bytes"
	"cmp"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/dissemination/coding"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/catalog"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/eventlog"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	// maxFetching bounds the reads from disk that are under way for one peer.
	maxFetching = 64
	// A large event takes many pulls, so the last maxCachedBodies that were read from disk stay in memory until they
	// have not been used for cachedBodyLife.
	maxCachedBodies = 2
	cachedBodyLife  = 10 * time.Second
)

// keeps reports whether the disk may have a feed.
func (r *Responder) keeps(f *catalog.Feed) bool { return r.relay || f.Publisher == r.self }

// startRead returns the id of a new read from disk for a peer, or false if too many of its reads are under way.
func (r *Responder) startRead(from peer.ID) (id uint64, allowed bool) {
	asker := r.peers.use(from)
	if asker.fetching >= maxFetching {
		r.drops.Add(drops.RateLimited)
		return 0, false
	}
	asker.fetching++
	r.lastFetch++
	return r.lastFetch, true
}

// fetch has the disk read what a request asks for.
func (r *Responder) fetch(q *Request) {
	id, allowed := r.startRead(q.From)
	if !allowed {
		return
	}
	r.fetching[id] = q
	if len(q.GetBody()) > 0 {
		r.out.FetchBody(id, q.Feed.Feed, max(q.GetSeq(), 1))
		return
	}
	var since time.Time
	if q.GetSinceNs() != 0 {
		since = time.Unix(0, q.GetSinceNs())
	}
	r.out.FetchBatches(id, q.Feed.Feed, q.after(), since)
}

// FetchFailed answers a request for which the disk could not be read. The events may be there all the same, so the
// asker is not told that they are lacking.
func (r *Responder) FetchFailed(id uint64) { r.AnswerEmpty(r.endFetch(id)) }

func (r *Responder) endFetch(id uint64) *Request {
	q := r.fetching[id]
	delete(r.fetching, id)
	r.peers.use(q.From).fetching--
	return q
}

// Fetched answers the request that waited for a read from disk. The arguments are those of dissemination.Fetched.
func (r *Responder) Fetched(id uint64, batches []*feed.Batch, older uint64, body *coding.Body) {
	q := r.endFetch(id)
	if len(q.GetBody()) == 0 {
		r.answerFromDisk(q, batches, older)
		return
	}
	if body != nil {
		r.loaded.add(body, r.clock.Now)
	} else {
		body = r.inMemoryBody(q)
	}
	r.sendPieces(q, body)
}

func (r *Responder) answerFromDisk(q *Request, stored []*feed.Batch, older uint64) {
	after := max(q.after(), older)
	x := eventlog.Excerpt{Selection: q.selection, At: after}
	for _, b := range stored {
		if b.After > x.At || x.At >= q.GetRanges()[0].GetThrough() || x.Size >= answerBytes || !x.Take(b) {
			break
		}
	}
	answer := &wire.Answer{}
	switch batches := x.WithTail(); {
	case after > q.after():
		// The first events asked for are too old. The asker must skip them, and ask again, before it can use any
		// others.
		if len(batches) > 0 {
			r.proveLength(q, batches[0])
		}
	case len(batches) > 0:
		r.sendData(q, after, batches)
	case len(stored) > 0:
		r.proveLength(q, stored[0])
		answer = r.explainMissing(q, cmp.Or(stored[0].After, eventlog.Finished))
	default:
		if f := q.inMemory(); f != nil {
			r.proveLength(q, f.log.Head)
		}
		answer = r.explainMissing(q, eventlog.Finished)
	}
	answer.Older = older
	r.finish(q, answer)
}

// Expire frees the bodies that were read from disk and are no longer asked for.
func (r *Responder) Expire() {
	r.loaded = slices.DeleteFunc(r.loaded, func(b cachedBody) bool { return r.clock.Now.Sub(b.used) > cachedBodyLife })
}

// A bodyCache holds the bodies that were last read from disk, oldest first.
type bodyCache []cachedBody

type cachedBody struct {
	*coding.Body
	used time.Time
}

func (c bodyCache) get(id []byte, now time.Time) *coding.Body {
	for i, b := range c {
		if bytes.Equal(b.Manifest().ID[:], id) {
			c[i].used = now
			return b.Body
		}
	}
	return nil
}

func (c *bodyCache) add(b *coding.Body, now time.Time) {
	if c.get(b.Manifest().ID[:], now) == nil {
		excess := max(0, len(*c)+1-maxCachedBodies)
		*c = append(slices.Delete(*c, 0, excess), cachedBody{b, now})
	}
}
