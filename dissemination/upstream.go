package dissemination

import (
	"math"
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/link"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// newsLag is how long after a feed's record its FeedOpen may still be on the way.
const newsLag = time.Second

// An uplink is a link that feeds a seat.
type uplink struct {
	hub       *hub
	end       link.End
	publisher bool
	ready     bool
	retiring  bool

	// frames counts those received, and released those acknowledged.
	frames, released uint64
	unreleased       int
	// advanced lists the tracks whose position a publisher has yet to hear.
	advanced []*track
}

func (up *uplink) isRetiring() bool { return up.retiring }

// A supply is one uplink's offer of one feed.
type supply struct {
	up *uplink
	// opened is how far the other end had come when it offered the feed.
	opened mark
	// asked is the run that the last Want was for, and version that Want's.
	asked   *run
	version uint32
	// short is set if the answer had a hole that another supply may fill.
	short bool
}

func (t *track) supplyOf(up *uplink) *supply {
	if i := slices.IndexFunc(t.supply, func(s *supply) bool { return s.up == up }); i >= 0 {
		return t.supply[i]
	}
	return nil
}

func (r *Router) onFeedOpen(up *uplink, m feed.Message) {
	h := up.hub
	if m.Feed.Type != h.typ || (up.publisher && m.Feed.Publisher != up.end.Peer) {
		r.breakLink(up.end, drops.NotPermitted)
		return
	}
	k := r.learn(m.Feed)
	if k == nil {
		r.drops.Add(drops.Expired)
		return
	}
	var head *feed.Batch
	if len(m.Batches) > 0 {
		head = m.Batches[0]
	}
	t := h.byFeed[k.ID]
	if t == nil {
		start := endOf(head)
		// A feed that is news to a ready seat is likely to be wanted whole.
		if h.ready && (up.ready || up.publisher) && (head == nil || !head.Final) {
			start = 0
		}
		t = r.addTrack(h, k, head, start)
	}
	if t.supplyOf(up) != nil {
		r.drops.Add(drops.Replayed)
		return
	}
	t.noteHead(head)
	t.supply = append(t.supply, &supply{up: up, opened: endOf(head)})
	if u := t.current(); up.publisher && u != nil && u.scope != nil {
		t.runs = append(t.runs, &run{from: u.reached, reached: u.reached})
	}
	r.touch(h)
}

// request asks each supply of a feed for what the readers need.
func (r *Router) request(t *track) {
	if len(t.supply) == 0 {
		return
	}
	u := r.plan(t)
	closed := t.closedAt(u.reached)
	if !closed && !r.selectOwn(t) {
		r.decline(t)
		return
	}
	for _, s := range t.supply {
		if s.asked == u {
			continue
		}
		s.asked, s.short = u, false
		s.version++
		want := &wire.Want{Feed: t.feed.ID[:], After: u.reached, Version: s.version}
		// A publisher has no credential to flood, so a root always tells its token.
		if !closed && (r.mode != Flood || s.up.publisher) {
			own := t.own.interest
			want.Interest = &wire.Interest{Token: own.GetToken(), Dimension: own.GetDimension(), Clauses: u.scope.clauses()}
		}
		r.sendFrame(s.up.end, &wire.Frame{Body: &wire.Frame_Want{Want: want}})
	}
}

// unkeyed reports whether the seat will get no token for the feed's epoch, as
// happens when its member's grants change.
func (t *track) unkeyed() bool {
	_, held := t.hub.tokens[t.feed.Epoch]
	tapped := slices.ContainsFunc(t.hub.readers, func(reader *reader) bool { return reader.tap != nil })
	return !held && tapped && !slices.ContainsFunc(t.hub.readers, func(reader *reader) bool {
		return reader.tap != nil && !reader.tap.ignores(t.feed)
	})
}

// decline tells the supplies not to wait for a seat that cannot take the feed.
func (r *Router) decline(t *track) {
	for _, s := range t.supply {
		if s.version == 0 && t.unkeyed() {
			s.version++
			want := &wire.Want{Feed: t.feed.ID[:], After: math.MaxUint64, Version: s.version}
			r.sendFrame(s.up.end, &wire.Frame{Body: &wire.Frame_Want{Want: want}})
		}
	}
}

// plan returns the run that is to grow. It starts a new one if a reader needs
// an earlier part of the feed, or a wider scope, than the last will bring.
func (r *Router) plan(t *track) *run {
	u, from := t.current(), t.start
	if u != nil {
		from = u.reached
	}
	restart := u == nil
	for _, c := range t.cursors {
		if !c.counts() {
			continue
		}
		r.selects(c)
		if reach := c.reach(); !t.closedAt(reach) {
			from = min(from, reach)
			restart = restart || reach < u.from || !u.scope.contains(c.scope)
		}
	}
	if restart {
		u = &run{from: from, reached: from}
		u.scope, u.merged = r.demand(t)
		t.runs = append(t.runs, u)
	}
	return u
}

// selectOwn reports whether the seat can tell which of a feed's events are in
// its credential, and starts on that once the epoch's token is here.
func (r *Router) selectOwn(t *track) bool {
	if token, held := t.hub.tokens[t.feed.Epoch]; held && t.own == nil {
		t.own = r.newSelection(t, &wire.Interest{Token: token, Dimension: uint32(t.hub.dimension)}, nil)
	}
	return t.own.usable()
}

func (r *Router) onData(up *uplink, m feed.Message) {
	data := m.Frame.GetData()
	if up.unreleased >= 2*window || data.GetAfter() > m.Batches[0].Last() {
		r.breakLink(up.end, drops.Malformed)
		return
	}
	up.frames++
	up.unreleased += sizeOf(m.Batches)
	r.touch(up.hub)

	t := up.hub.byFeed[m.Feed.ID]
	var s *supply
	if t != nil {
		s = t.supplyOf(up)
	}
	if s == nil || s.asked == nil || s.asked != t.current() || s.version != data.GetVersion() || s.short || !t.own.usable() {
		r.drops.Add(drops.Stray)
		return
	}
	after := data.GetAfter()
	if after > s.asked.reached && slices.ContainsFunc(t.supply, func(other *supply) bool { return other != s && !other.short }) {
		s.short = true
		return
	}
	for _, b := range m.Batches {
		r.accept(t, after, b)
	}
	if up.publisher && !slices.Contains(up.advanced, t) {
		up.advanced = append(up.advanced, t)
	}
}

func (r *Router) accept(t *track, after mark, b *feed.Batch) {
	switch {
	case endOf(b) <= t.current().reached:
		// Two links overlap while a seat moves; one link never repeats itself.
		if len(t.supply) == 1 {
			r.drops.Add(drops.Replayed)
		}
		return
	case b.Last() > t.feed.last && t.feed.lapsed(r.now):
		r.drops.Add(drops.Expired)
		return
	}
	for _, e := range b.Events {
		t.hub.traffic.Received++
		if !t.own.matches(e) {
			t.hub.traffic.Outside++
		} else if t.spills(e) {
			t.hub.traffic.Spill++
		}
	}
	r.log(t, after, b)
}

// acknowledge tells publishers how far their feeds have come, and gives every
// uplink its window back unless a reader here is far behind.
func (r *Router) acknowledge(h *hub) {
	for _, up := range h.uplinks {
		release := up.frames > up.released && (h.prompt || up.unreleased >= window/4) && !h.congested()
		if !release && len(up.advanced) == 0 {
			continue
		}
		if release {
			up.released, up.unreleased = up.frames, 0
		}
		ack := &wire.Ack{Frames: up.released}
		for _, t := range up.advanced {
			ack.Cursors = append(ack.Cursors, &wire.Cursor{Feed: t.feed.ID[:], Through: t.current().reached})
		}
		up.advanced = nil
		r.sendFrame(up.end, &wire.Frame{Body: &wire.Frame_Ack{Ack: ack}})
	}
}

// Retire says that an upward link has a successor.
func (r *Router) Retire(end link.End) {
	if up := r.uplinks[end]; up != nil {
		up.retiring = true
		r.touch(up.hub)
	}
}

func (r *Router) releaseSpent(h *hub) {
	for _, up := range h.uplinks {
		if up.retiring && !r.needs(up) {
			r.emit(Spent{End: up.end})
		}
	}
}

// needs reports whether a retiring link has, or may be about to offer, events
// that the seat's other links cannot give.
func (r *Router) needs(up *uplink) bool {
	return slices.ContainsFunc(r.catalog.list, func(k *known) bool {
		t := up.hub.byFeed[k.ID]
		if t == nil {
			return k.Type == up.hub.typ && k.last > 0 && r.now.Sub(k.heard) < newsLag
		}
		u := t.current()
		if t.supplyOf(up) == nil || t.closedAt(u.reached) {
			return false
		}
		return !slices.ContainsFunc(t.supply, func(s *supply) bool { return !s.up.retiring && !s.short && s.opened <= u.reached })
	})
}

func (r *Router) removeUplink(up *uplink) {
	h := up.hub
	h.uplinks = remove(h.uplinks, up)
	for _, t := range h.tracks {
		t.supply = remove(t.supply, t.supplyOf(up))
		for _, s := range t.supply {
			if s.short {
				s.asked = nil
			}
		}
	}
	r.touch(h)
}

func sizeOf(batches []*feed.Batch) (size int) {
	for _, b := range batches {
		size += b.Size()
	}
	return size
}
