package dissemination

import (
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	// newsLag is how long after a feed's record its FeedOpen may still be on the way.
	newsLag = time.Second
	// maxRewind is how far back a seat asks again when its scope widens. A reader
	// that needs more pulls it.
	maxRewind = 10 * time.Second
	// maxLossSamples bounds what one skip in a link's numbers says about it.
	maxLossSamples = 16
)

// An uplink is a link that feeds a seat.
type uplink struct {
	channel
	hub       *hub
	publisher bool
	ready     bool
	retiring  bool

	// frames is the highest number received, and released the last acknowledged.
	frames, released uint64
	unreleased       int
	polled           bool
	// news are the cursors for the next Ack.
	news []*wire.Cursor
}

// A supply is one uplink's offer of one feed.
type supply struct {
	up *uplink
	// opened is how far the other end had come when it offered the feed.
	opened mark
	// asked is the track's version at the last Want, and version that Want's own.
	asked, version uint32
	heard          mark
	reported       report
}

func (t *track) supplyOf(up *uplink) *supply {
	if i := slices.IndexFunc(t.supply, func(s *supply) bool { return s.up == up }); i >= 0 {
		return t.supply[i]
	}
	return nil
}

func (r *Router) fromAbove(up *uplink, m feed.Message) {
	switch body := m.Frame.GetBody().(type) {
	case *wire.Frame_FeedOpen:
		if r.inTurn(&up.channel, m.Frame) {
			r.onFeedOpen(up, m)
		}
	case *wire.Frame_Ready:
		if r.inTurn(&up.channel, m.Frame) {
			up.ready = true
			r.emit(Fed{End: up.end})
		}
	case *wire.Frame_Confirm:
		r.onConfirm(&up.channel, body.Confirm)
	case *wire.Frame_Data:
		if r.count(up, m.Frame, payloadSize(m.Batches)) {
			r.onData(up, m)
		}
	case *wire.Frame_Piece:
		if r.count(up, m.Frame, len(body.Piece.GetSymbols())) {
			r.onPushedPiece(up, body.Piece)
		}
	case *wire.Frame_Poll:
		up.polled = r.count(up, m.Frame, 0)
	default:
		r.Drops.Add(drops.Stray)
	}
}

// count charges a frame to the link's window, and reports whether it may be
// read. Its number shows how many before it were lost.
func (r *Router) count(up *uplink, frame *wire.Frame, size int) bool {
	switch {
	case frame.GetNumber() <= up.frames:
		r.Drops.Add(drops.Replayed)
		return false
	case up.unreleased >= 2*window:
		r.breakLink(up.end, drops.Malformed)
		return false
	}
	a := r.meet(up.end.Peer)
	for range min(frame.GetNumber()-up.frames-1, maxLossSamples) {
		a.Observe(false, r.now)
	}
	a.Observe(true, r.now)
	up.frames, up.unreleased = frame.GetNumber(), up.unreleased+size
	r.markDirty(up.hub)
	return true
}

func (r *Router) onFeedOpen(up *uplink, m feed.Message) {
	h := up.hub
	if m.Feed.Type != h.typ || (up.publisher && m.Feed.Publisher != up.end.Peer) {
		r.breakLink(up.end, drops.NotPermitted)
		return
	}
	var k *known
	if !m.Feed.Expired(r.now) {
		k = r.learn(m.Feed, time.Time{})
	}
	if k == nil || k.lapsed(r.now) {
		r.Drops.Add(drops.Expired)
		r.want(up, &wire.Want{Feed: m.Feed.ID[:], After: finished})
		return
	}
	var head *feed.Batch
	if len(m.Batches) > 0 {
		head = m.Batches[0]
	}
	t := r.trackOf(h, k)
	if t.supplyOf(up) != nil {
		r.Drops.Add(drops.Replayed)
		return
	}
	r.noteHead(t, head)
	t.supply = append(t.supply, &supply{up: up, opened: endOf(head)})
	if !t.live {
		start := t.present()
		// A feed that is news to a ready seat is likely to be wanted whole.
		if h.ready && (up.ready || up.publisher) && (!k.closed || r.now.Sub(k.heard) < lagPatience) {
			start = 0
		}
		r.goLive(t, start)
		// Other seats may have no link that will offer it.
		r.tellTaps(k)
	}
	if up.publisher && t.scope != nil {
		t.rescope(nil)
	}
	r.touch(h)
}

func (r *Router) want(up *uplink, want *wire.Want) {
	r.sendSurely(up.hub, &up.channel, feed.Message{Frame: &wire.Frame{Body: &wire.Frame_Want{Want: want}}})
}

// request asks each supply of a feed for what the readers need.
func (r *Router) request(t *track) {
	if !t.live || t.hub.source {
		return
	}
	if (t.own == nil && t.unkeyed()) || t.spurned() {
		r.decline(t)
		return
	}
	if t.declined {
		t.resume()
	}
	r.plan(t)
	closed := t.closedAt(t.reached)
	if !closed && !r.selectOwn(t) {
		return
	}
	for _, s := range t.supply {
		if s.asked == t.version {
			continue
		}
		s.asked, s.version, s.heard = t.version, s.version+1, t.reached
		s.reported = report{through: t.reached, heard: t.reached}
		want := &wire.Want{Feed: t.feed.ID[:], After: t.reached, Version: s.version, Prompt: t.prompt}
		// A publisher has no credential to flood, so a root always tells its token.
		if !closed && (r.Mode != Flood || s.up.publisher) {
			want.Interest = t.interest()
		}
		r.want(s.up, want)
	}
}

// interest returns what the seat asks for. Its own selection must be there.
func (t *track) interest() *wire.Interest {
	own := t.own.interest
	return &wire.Interest{Token: own.GetToken(), Dimension: own.GetDimension(), Clauses: t.scope.clauses()}
}

// plan widens the track's scope if a reader needs more than it will bring.
func (r *Router) plan(t *track) {
	from, wider, prompt := t.reached, false, false
	for _, c := range t.cursors {
		prompt = prompt || c.prompt
		if !c.counts() {
			continue
		}
		if r.selects(c); !t.scope.contains(c.scope) && !t.closedAt(c.read) {
			from, wider = min(from, c.read), true
		}
	}
	if wider {
		t.reached = max(from, r.rewindLimit(t))
	}
	if wider || t.version == 0 {
		var s scope
		s, t.merged = r.demand(t)
		t.rescope(s)
	}
	if prompt != t.prompt && !t.closedAt(t.reached) {
		t.prompt = prompt
		t.version++
	}
}

func (r *Router) rewindLimit(t *track) mark {
	limit := t.reached
	for _, u := range t.runs {
		for i := len(u.entries) - 1; i >= 0 && !u.history && r.now.Sub(u.entries[i].logged) <= maxRewind; i-- {
			limit = min(limit, u.entries[i].after)
		}
	}
	return limit
}

func (t *track) rescope(s scope) {
	t.scope, t.promised, t.rumour, t.need = s, 0, rumour{}, nil
	t.version++
	t.advance()
}

// selectOwn reports whether the seat can tell which of a feed's events are in
// its credential, and starts on that once the epoch's token is here.
func (r *Router) selectOwn(t *track) bool {
	if t.own == nil {
		if token, held := t.hub.token(t.feed.Epoch); held {
			t.own = r.newSelection(t, &wire.Interest{Token: token, Dimension: uint32(t.hub.dimension)}, nil)
		}
	}
	return t.own.usable()
}

func (r *Router) onData(up *uplink, m feed.Message) {
	data := m.Frame.GetData()
	if data.GetAfter() > m.Batches[0].Last() {
		r.breakLink(up.end, drops.Malformed)
		return
	}
	t := up.hub.byFeed[m.Feed.ID]
	var s *supply
	if t != nil {
		s = t.supplyOf(up)
	}
	if s != nil && t.declined {
		if head := m.Batches[len(m.Batches)-1]; !r.tooLate(t, head) {
			r.noteHead(t, head)
			r.touch(t.hub)
		}
		return
	}
	if s == nil || s.asked != t.version || s.version != data.GetVersion() || !t.own.usable() {
		r.Drops.Add(drops.Stray)
		return
	}
	r.accept(t, t.scope, m, arrival{})
	s.heard = max(s.heard, endOf(m.Batches[len(m.Batches)-1]))
	t.promised = max(t.promised, min(s.heard, t.feed.last))
}

// An arrival says how events came.
type arrival struct {
	// pulled is set unless by a link, and relayed if from a relay.
	pulled, relayed bool
}

// accept logs a frame that is complete for a scope, and returns how many of its
// events were new.
func (r *Router) accept(t *track, s scope, m feed.Message, how arrival) (fresh int) {
	after := m.Frame.GetData().GetAfter()
	for _, b := range m.Batches {
		// What a relay has, it took in time.
		if !how.relayed && r.tooLate(t, b) {
			break
		}
		followed := t.live && endOf(b) > t.reached
		e := r.log(t, s, after, b)
		if after = endOf(b); e == nil {
			continue
		}
		fresh += len(b.Events)
		t.tally(b)
		if large := largeEvent(b); large != nil && followed && t.own.usable() && t.own.matches(large) {
			r.assemble(t, e, how.pulled)
		}
	}
	return fresh
}

// tooLate reports, and counts, a batch that would add to a feed whose keys have lapsed.
func (r *Router) tooLate(t *track, b *feed.Batch) bool {
	late := b.Last() > t.feed.last && t.feed.lapsed(r.now)
	if late {
		r.Drops.Add(drops.Expired)
	}
	return late
}

func (t *track) tally(b *feed.Batch) {
	for _, e := range b.Events {
		t.hub.traffic.Received++
		if t.own.usable() && !t.own.matches(e) {
			t.hub.traffic.Outside++
		} else if t.spills(e) {
			t.hub.traffic.Spill++
		}
	}
}

// payloadSize is what a frame takes of a window. A bare watermark takes nothing.
func payloadSize(batches []*feed.Batch) (size int) {
	var wraps feed.Wraps
	for _, b := range batches {
		if len(b.Events) > 0 {
			size += b.Size() + wraps.Add(b.Events...)
		}
	}
	return size
}
