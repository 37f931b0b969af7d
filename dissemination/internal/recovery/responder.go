package recovery

import (
	"bytes"
	"math/rand/v2"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/time/rate"

	"github.com/hedgerow-p2p/hedgerow/dissemination/coding"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/catalog"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/eventlog"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/selection"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/timing"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	// One peer may send pullsPerSecond pulls, and PullBurst at once. Each pairing that it causes counts as another
	// pull, and so do every two pieces.
	pullsPerSecond = 512
	PullBurst      = 1024
	// An answer stops once it has sent answerBytes, or has looked at scanBytes.
	answerBytes = 256 << 10
	scanBytes   = 1 << 20
)

// A Responder answers other peers' pulls.
type Responder struct {
	self    peer.ID
	relay   bool
	fanOut  int
	clock   *timing.Clock
	random  *rand.Rand
	peers   *Peers
	memory  *eventlog.Memory
	deriver *selection.Deriver
	out     Output
	drops   *drops.Counter

	lastFetch uint64
	// fetching and listing hold the requests that wait for the disk.
	fetching map[uint64]*Request
	listing  map[uint64]listAsker
	loaded   bodyCache
}

// A Request is a Pull from another peer, while it is being answered.
type Request struct {
	*wire.Pull
	From peer.ID
	// Seat is the one that was asked, and Feed the one asked about. Either is nil if this peer does not know it.
	Seat *Seat
	Feed *catalog.Feed
	// ReadsFeed is set if the asker is a child that gets the feed on its link. LinkSelection is then what it gets
	// there.
	ReadsFeed     bool
	LinkSelection *selection.Selection

	selection *selection.Selection
	scope     selection.Scope
}

// inMemory returns the seat's state for the feed, or nil. That may change while the request waits.
func (q *Request) inMemory() *Feed { return q.Seat.byFeed[q.Feed.ID] }

// after returns the start of the first range asked for.
func (q *Request) after() eventlog.Position { return q.GetRanges()[0].GetAfter() }

// Admit charges a pull to its sender, and reports whether it is within the limits. If not, it gets no answer.
func (r *Responder) Admit(from peer.ID, pull *wire.Pull) bool {
	if !r.charge(from, 1) {
		return false
	}
	if pull.GetId() == 0 || len(pull.GetRanges()) > maxRanges || !r.deriver.Affordable(from, pull, pull.GetInterest()) {
		r.drops.Add(drops.OverLimit)
		return false
	}
	return true
}

// charge takes a cost from a peer's allowance, and reports whether that was enough.
func (r *Responder) charge(from peer.ID, cost int) bool {
	p := r.peers.use(from)
	if p.allowance == nil {
		p.allowance = rate.NewLimiter(pullsPerSecond, PullBurst)
	}
	if !p.allowance.AllowN(r.clock.Now, cost) {
		r.drops.Add(drops.RateLimited)
		return false
	}
	return true
}

// Answer answers a request that has been admitted, at once or when the pairings or the disk are done.
func (r *Responder) Answer(q *Request) {
	switch {
	case q.Seat == nil || q.Feed == nil || q.Feed.Type != q.GetType() || q.Seat.config.Type != q.GetType():
		r.finish(q, &wire.Answer{Lacking: true})
	case len(q.GetBody()) > 0:
		r.answerPieces(q)
	default:
		r.selectAndAnswer(q)
	}
}

// AnswerEmpty says that this peer has nothing to send now. The asker may try again, which it would not after hearing
// that the peer lacks what it asked for.
func (r *Responder) AnswerEmpty(q *Request) { r.finish(q, &wire.Answer{}) }

// selectAndAnswer makes the selection for a request's interest, and answers once that is usable.
func (r *Responder) selectAndAnswer(q *Request) {
	credential, epoch, interest := q.Seat.config.Credential, q.Feed.Epoch, q.GetInterest()
	var own *selection.Selection
	if f := q.inMemory(); f != nil {
		own = f.copy.Own()
	} else if !r.keeps(q.Feed) {
		r.finish(q, &wire.Answer{Lacking: true})
		return
	}
	switch {
	case !selection.Unspecified(interest):
	case own != nil:
		interest = own.Interest
	case credential.Holds(epoch):
		interest = credential.Interest(epoch)
	default:
		r.finish(q, &wire.Answer{Lacking: true})
		return
	}
	asker := r.peers.use(q.From)
	earlier := asker.selection
	if q.ReadsFeed {
		earlier = q.LinkSelection
	}
	if earlier != nil && earlier.Feed != q.Feed.Feed {
		earlier = nil
	}
	if !r.charge(q.From, min(len(earlier.Lacks(interest)), len(own.Lacks(interest)))) {
		return
	}
	q.scope = credential.ScopeOf(epoch, q.GetInterest())
	q.selection = r.deriver.Select(selection.Request{
		Feed: q.Feed.Feed, Interest: interest, Asker: q.From, Reuse: []*selection.Selection{earlier, own},
		Done: func(*selection.Selection) { r.answerRanges(q) },
	})
	asker.selection = q.selection
	if q.selection.Usable() {
		r.answerRanges(q)
	}
}

func (r *Responder) answerRanges(q *Request) {
	f := q.inMemory()
	switch {
	case q.GetFollow() != wire.Follow_FOLLOW_NOTHING:
		r.addFollower(q)
	case len(q.GetRanges()) == 0:
		r.drops.Add(drops.Malformed)
	case f != nil && f.log.Covering(q.after(), q.scope) != nil:
		r.answerFromLog(q, f.log)
	case len(q.GetDigest()) == 0 && r.keeps(q.Feed) && !r.yetToCome(q, f):
		r.fetch(q)
	default:
		if f != nil {
			r.proveLength(q, f.log.Head)
		}
		r.finish(q, r.explainMissing(q, eventlog.Finished))
	}
}

// yetToCome reports whether a request starts at or past the point to which the seat has followed a running feed.
func (r *Responder) yetToCome(q *Request, f *Feed) bool {
	return f != nil && f.log.Live && q.after() >= f.log.Reached && !q.Feed.Stopped(r.clock.Now)
}

func (r *Responder) answerFromLog(q *Request, log *eventlog.Log) {
	// All ranges share one excerpt, and so the limits on its size.
	x := eventlog.Excerpt{Selection: q.selection}
	for _, asked := range q.GetRanges() {
		within := eventlog.Range{After: asked.GetAfter(), Through: asked.GetThrough()}
		x.At, x.Batches, x.Tail = within.After, nil, nil
		readLog(log, &x, within.Through, q.scope)
		whole := x.At >= within.Through
		if len(q.GetDigest()) > 0 && (!whole || bytes.Equal(q.GetDigest(), digestOf(x.Batches, within))) {
			r.AnswerEmpty(q)
			return
		}
		if batches := x.WithTail(); len(batches) > 0 {
			r.sendData(q, within.After, batches)
		}
		if !whole {
			r.AnswerEmpty(q)
			return
		}
	}
}

// readLog extends an excerpt up to a position, as far as the log has no hole and the limits of one answer allow.
func readLog(log *eventlog.Log, x *eventlog.Excerpt, until eventlog.Position, scope selection.Scope) {
	for x.At < until && x.Size < answerBytes && x.Scanned < scanBytes {
		if e := log.Covering(x.At, scope); e == nil || !x.Take(e.Batch) {
			return
		}
	}
}

// proveLength answers a peer that asks how a feed ended, and cannot be given the next events, with a signed watermark
// that shows at least that there were more.
func (r *Responder) proveLength(q *Request, b *feed.Batch) {
	if q.GetRanges()[0].GetThrough() == eventlog.Finished && b != nil && b.Last() > q.after() {
		r.sendWatermark(q, b)
	}
}

// explainMissing returns the answer to a request whose start this peer does not have. The answer is empty if that may
// still come. Otherwise it says so, and from where this peer has more. onDisk is from where the disk has more.
func (r *Responder) explainMissing(q *Request, onDisk eventlog.Position) *wire.Answer {
	resumes := onDisk
	if f := q.inMemory(); f != nil {
		coming := r.yetToCome(q, f) && !f.copy.Declined()
		storing := onDisk == eventlog.Finished && q.after() < q.Feed.Last &&
			q.Seat.config.Forwarding.Storing(q.Feed.ID, q.after())
		if coming || storing {
			return &wire.Answer{}
		}
		resumes = min(resumes, f.log.HoleEnd(q.after(), q.scope))
		if f.log.Live && f.log.Reached > q.after() {
			resumes = min(resumes, f.log.Reached)
		}
	}
	if resumes == eventlog.Finished {
		resumes = 0
	}
	return &wire.Answer{Lacking: true, Resumes: resumes}
}

// answerPieces prefers a whole body on disk to part of one in memory, which this peer may itself be reading back.
func (r *Responder) answerPieces(q *Request) {
	if b := r.memory.Body(q.GetBody()); b != nil && b.Complete() {
		r.sendPieces(q, b.Body)
		return
	}
	loaded := r.loaded.get(q.GetBody(), r.clock.Now)
	switch {
	case loaded != nil:
		r.sendPieces(q, loaded)
	case !r.keeps(q.Feed):
		r.sendPieces(q, r.inMemoryBody(q))
	case r.charge(q.From, maxPulledPieces):
		r.fetch(q)
	}
}

// inMemoryBody returns what has come of the body that a request asks for, or nil if no more will.
func (r *Responder) inMemoryBody(q *Request) *coding.Body {
	if b := r.memory.Body(q.GetBody()); b != nil && (b.Complete() || !b.Failed) {
		return b.Body
	}
	return nil
}

// sendPieces answers a request from a body, which is nil if this peer has none.
func (r *Responder) sendPieces(q *Request, b *coding.Body) {
	if b == nil || !bytes.Equal(b.Manifest().ID[:], q.GetBody()) {
		f := q.inMemory()
		r.finish(q, &wire.Answer{Lacking: f == nil || !f.log.Live || f.log.Reached >= q.GetSeq()})
		return
	}
	room := uint32(maxPulledPieces)
	for _, asked := range q.GetShortages()[:min(len(q.GetShortages()), maxPulledPieces)] {
		count := min(asked.GetPieces(), room)
		room -= count
		if !r.charge(q.From, int(count+1)/2) {
			return
		}
		granted := &wire.Shortage{
			Generation: asked.GetGeneration(), Pieces: count, Held: asked.GetHeld(), Signed: asked.GetSigned(),
		}
		for _, piece := range b.Answer(granted, true, r.random) {
			piece.Pull = q.GetId()
			r.out.Send(q.From, nil, eventlog.PieceMessage(piece))
		}
	}
	r.AnswerEmpty(q)
}

func (r *Responder) sendData(q *Request, after eventlog.Position, batches []*feed.Batch) {
	r.out.Send(q.From, nil, eventlog.DataMessage(q.Feed.Feed, &wire.Data{After: after, Pull: q.GetId()}, batches))
}

// sendWatermark shows that the feed has come to the end of a batch, and claims nothing about the events before that.
func (r *Responder) sendWatermark(q *Request, b *feed.Batch) {
	r.sendData(q, b.Last(), []*feed.Batch{b.Head()})
}

// finish sends the frame that ends an answer.
func (r *Responder) finish(q *Request, answer *wire.Answer) {
	answer.Pull = q.GetId()
	r.out.Send(q.From, nil, feed.Message{Frame: &wire.Frame{Body: &wire.Frame_Answer{Answer: answer}}})
}
