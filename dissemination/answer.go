package dissemination

import (
	"bytes"
	"cmp"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/time/rate"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/link"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	// What one peer may pull. A pairing counts as a pull, and so do two pieces.
	pullsPerSecond = 512
	pullBurst      = 1024
	// An answer stops once it has sent, or looked at, this much.
	answerBytes = 256 << 10
	scanBytes   = 1 << 20
)

// A question is a partner's Pull, while it waits for pairings or for the disk.
type question struct {
	*wire.Pull
	from peer.ID
	hub  *hub
	feed *known
	// selection and scope are what it asks for.
	selection *selection
	scope     scope
}

// track returns the log in memory, which may be gone.
func (q *question) track() *track { return q.hub.byFeed[q.feed.ID] }

func (r *Router) allow(from peer.ID, cost int) bool {
	a := r.meet(from)
	if a.allowance == nil {
		a.allowance = rate.NewLimiter(pullsPerSecond, pullBurst)
	}
	if !a.allowance.AllowN(r.now, cost) {
		r.Drops.Add(drops.RateLimited)
		return false
	}
	return true
}

func (r *Router) onPull(from peer.ID, child *reader, frame *wire.Frame) {
	q := &question{Pull: frame.GetPull(), from: from}
	if !r.allow(from, 1) {
		return
	}
	if q.GetId() == 0 || len(q.GetRanges()) > maxRanges || !r.affordable(from, q.Pull, q.GetInterest()) {
		r.Drops.Add(drops.OverLimit)
		return
	}
	id, _ := feed.IDFrom(q.GetFeed())
	q.feed = r.catalog.byID[id]
	seat := link.Seat(frame.GetSeat())
	switch {
	case frame.GetLink() != 0 && child == nil:
		// The Attach may be on its way. "Lacking" would have the asker give up.
		r.answer(q, &wire.Answer{})
		return
	case frame.GetLink() != 0:
		q.hub = child.hub
	case seat != 0:
		q.hub = r.seats[seat]
	case q.feed != nil:
		q.hub = r.keeperOf(q.feed)
	}
	switch {
	case len(q.GetFeed()) == 0 || (q.hub != nil && seat != 0 && child == nil && !r.Neighbourhood.Admits(seat, from, q.GetRequest())):
		r.answer(q, &wire.Answer{})
	case q.hub == nil || q.feed == nil || q.feed.Type != q.GetType() || q.hub.typ != q.GetType():
		r.answer(q, &wire.Answer{Lacking: true})
	case len(q.GetBody()) > 0:
		r.answerPieces(q)
	default:
		r.selectFor(q, child)
	}
}

// keeperOf returns the hub that answers for this peer as a feed's publisher, or
// as a relay.
func (r *Router) keeperOf(k *known) *hub {
	source := r.sources[k.Type]
	if source != nil && source.byFeed[k.ID] != nil {
		return source
	}
	for _, h := range r.hubs {
		if h.keeper != nil && !h.source && h.typ == k.Type {
			return h
		}
	}
	if source == nil && k.Publisher == r.Self {
		return r.source(k.Type)
	}
	return source
}

// selectFor goes on with a question once it can tell which events that asks for.
func (r *Router) selectFor(q *question, child *reader) {
	t, interest, a := q.track(), q.GetInterest(), r.meet(q.from)
	if t == nil {
		if !r.keeps(q) {
			r.answer(q, &wire.Answer{Lacking: true})
			return
		}
		t = &track{hub: q.hub, feed: q.feed}
	}
	if isBare(interest) {
		token, held := q.hub.token(q.feed.Epoch)
		if !held && t.own == nil {
			r.answer(q, &wire.Answer{Lacking: true})
			return
		}
		if interest = (&wire.Interest{Token: token, Dimension: uint32(q.hub.dimension)}); t.own != nil {
			interest = t.own.interest
		}
	}
	earlier := a.selection
	if child != nil {
		if c := child.cursorOf(q.feed.ID); c != nil {
			earlier = c.selection
		}
	}
	if earlier != nil && earlier.track.feed != q.feed {
		earlier = nil
	}
	if !r.allow(q.from, min(len(earlier.lacks(interest)), len(t.own.lacks(interest)))) {
		return
	}
	q.scope, q.selection = r.scopeOf(t, q.GetInterest()), r.newSelection(t, interest, earlier)
	if a.selection = q.selection; q.selection.usable() {
		r.answerRanges(q)
		return
	}
	r.charge(q.selection, q.from)
	q.selection.then = func() { r.answerRanges(q) }
}

func (r *Router) answer(q *question, answer *wire.Answer) {
	answer.Pull = q.GetId()
	r.emit(Send{To: q.from, Message: feed.Message{Frame: &wire.Frame{Body: &wire.Frame_Answer{Answer: answer}}}})
}

func (r *Router) answerData(q *question, after mark, batches []*feed.Batch) {
	r.emit(Send{To: q.from, Message: dataMessage(q.feed.Feed, &wire.Data{After: after, Pull: q.GetId()}, batches)})
}

func (r *Router) answerRanges(q *question) {
	t := q.track()
	switch {
	case q.GetFollow() != wire.Follow_FOLLOW_NOTHING:
		r.addFollower(q)
	case len(q.GetRanges()) == 0:
		r.Drops.Add(drops.Malformed)
	case t != nil && t.covering(q.after(), q.scope) != nil:
		r.answerFromLog(q, t)
	case len(q.GetDigest()) == 0 && r.keeps(q) && (t == nil || !t.live || q.after() < t.reached || r.stopped(q.feed)):
		r.fetch(q)
	default:
		if t != nil {
			r.showHead(q, t.head)
		}
		r.answer(q, r.excuse(q, finished))
	}
}

// showHead proves that a feed went further, to one who asks how it ended and
// cannot be given what comes next.
func (r *Router) showHead(q *question, b *feed.Batch) {
	if q.GetRanges()[0].GetThrough() == finished && b != nil && b.Last() > q.after() {
		r.answerData(q, b.Last(), []*feed.Batch{b.Head()})
	}
}

func (q *question) after() mark { return q.GetRanges()[0].GetAfter() }

// stopped reports whether nothing more will come of a feed, closed or not.
func (r *Router) stopped(k *known) bool { return k.lapsed(r.now) || k.abandoned(r.now) }

// excuse says whether what a question asks for may yet come here. resumes is
// where the disk has more.
func (r *Router) excuse(q *question, resumes mark) *wire.Answer {
	if t := q.track(); t != nil {
		following := t.live && !t.declined && q.after() >= t.reached && !r.stopped(q.feed)
		storing := false
		if keeper := q.hub.keeper; keeper != nil {
			c := keeper.cursorOf(q.feed.ID)
			storing = q.after() < q.feed.last && (len(keeper.inFlight) > 0 || (c != nil && c.read <= q.after())) && resumes == finished
		}
		if following || storing {
			return &wire.Answer{}
		}
		if resumes = min(resumes, t.resumes(q.after(), q.scope)); t.live && t.reached > q.after() {
			resumes = min(resumes, t.reached)
		}
	}
	if resumes == finished {
		resumes = 0
	}
	return &wire.Answer{Lacking: true, Resumes: resumes}
}

// gather reads the log through a range, as far as it can within the limits.
func (t *track) gather(f *framer, until mark, s scope) {
	for f.at < until && f.size < answerBytes && f.scanned < scanBytes {
		if e := t.covering(f.at, s); e == nil || !f.take(e.batch) {
			return
		}
	}
}

func (r *Router) answerFromLog(q *question, t *track) {
	f := framer{selection: q.selection}
	for _, asked := range q.GetRanges() {
		f.at, f.batches, f.tail = asked.GetAfter(), nil, nil
		t.gather(&f, asked.GetThrough(), q.scope)
		if len(q.GetDigest()) > 0 && (f.at < asked.GetThrough() || bytes.Equal(q.GetDigest(), digestOf(f.batches, rangeFrom(asked)))) {
			r.answer(q, &wire.Answer{})
			return
		}
		if batches := f.whole(); len(batches) > 0 {
			r.answerData(q, asked.GetAfter(), batches)
		}
		if f.at < asked.GetThrough() {
			r.answer(q, &wire.Answer{})
			return
		}
	}
}

func (r *Router) answerFromDisk(q *question, fetched Fetched) {
	after := max(q.after(), fetched.Older)
	f := framer{selection: q.selection, at: after}
	for _, b := range fetched.Batches {
		if b.After > f.at || f.at >= q.GetRanges()[0].GetThrough() || f.size >= answerBytes || !f.take(b) {
			break
		}
	}
	answer := &wire.Answer{}
	switch batches := f.whole(); {
	case len(batches) > 0 && after > q.after():
		// The asker must pass over the older events before it can use these.
		r.showHead(q, batches[0])
	case len(batches) > 0:
		r.answerData(q, after, batches)
	case after == q.after():
		resumes := finished
		if len(fetched.Batches) > 0 {
			resumes = cmp.Or(fetched.Batches[0].After, finished)
			r.showHead(q, fetched.Batches[0])
		} else if t := q.track(); t != nil {
			r.showHead(q, t.head)
		}
		answer = r.excuse(q, resumes)
	}
	answer.Older = fetched.Older
	r.answer(q, answer)
}
