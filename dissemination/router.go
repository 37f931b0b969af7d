// Package dissemination moves sealed events along the overlay's links, and
// recovers by gossip what they lose.
//
// Every seat keeps a log of each feed, and every child and local subscription
// reads that log at its own pace. Any frame may be lost. A Router does no I/O,
// reads no clock and does no curve work: verified frames and ticks go in, and
// Drain returns what must be done about them. It is not safe for concurrent use.
package dissemination

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/dissemination/coding"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/link"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	// frameBytes is the size at which a frame takes no further batch.
	frameBytes = 128 << 10
	// window is how much a link may carry that its child has not acknowledged.
	window = 1 << 20

	sweepInterval = time.Second
	// maxTick caps the time that one tick accounts for, so that a process that
	// stood still does not blame others for it.
	maxTick = 500 * time.Millisecond
)

// A Router is one peer's logs and the readers of them.
type Router struct {
	Config
	random *rand.Rand

	now, lastTick, lastSweep time.Time
	// awake is the time that ticks have accounted for.
	awake time.Duration
	// synced is when the directory was last read in full.
	synced time.Time

	hubs     []*hub
	seats    map[link.Seat]*hub
	sources  map[string]*hub
	uplinks  map[link.End]*uplink
	children map[link.End]*reader
	taps     map[Tap]*reader
	orders   map[Order]*order
	catalog  catalog
	bodies   map[coding.ID]*body
	// wraps counts the logged events that have each wrap.
	wraps map[*feed.Wrap]int
	// logged is the size of all logs and bodies, and trimmed what the last
	// eviction left.
	logged, trimmed int

	// lastID numbers the work that the caller reports back on.
	lastID   uint64
	deriving map[uint64]*selection
	// owed counts the tokens being derived, by the peer that asked.
	owed map[peer.ID]int

	pulls        []*pull
	acquaintance map[peer.ID]*acquaintance
	disk         disk
	stats        Stats

	// dirty lists the hubs that Drain must look at.
	dirty   []*hub
	actions []Action
}

// Stats counts a router's gossip.
type Stats struct {
	// Recovered counts the events that came by gossip, and not by a link.
	Recovered uint64
	// Requests counts the pulls for missing events or pieces, made in Rounds.
	Requests, Rounds uint64
	// Digests counts those sent, with probes and requests to follow.
	Digests uint64
	// Omitted counts the events that a digest showed a parent to have left out.
	Omitted uint64
	// LogBytes is the size of the logs in memory.
	LogBytes int
}

// NewRouter returns a router with no seats.
func NewRouter(config Config, now time.Time) *Router {
	config.Recovery = config.withDefaults()
	return &Router{
		Config:       config,
		random:       rand.New(rand.NewPCG(config.Seed, 0)),
		now:          now,
		lastTick:     now,
		lastSweep:    now,
		seats:        map[link.Seat]*hub{},
		sources:      map[string]*hub{},
		uplinks:      map[link.End]*uplink{},
		children:     map[link.End]*reader{},
		taps:         map[Tap]*reader{},
		orders:       map[Order]*order{},
		catalog:      catalog{byID: map[feed.ID]*known{}, publishers: map[peer.ID]*publisherFeeds{}, retain: map[string]time.Duration{}},
		bodies:       map[coding.ID]*body{},
		wraps:        map[*feed.Wrap]int{},
		deriving:     map[uint64]*selection{},
		owed:         map[peer.ID]int{},
		acquaintance: map[peer.ID]*acquaintance{},
	}
}

// SetTime tells the time at which the next calls happen.
func (r *Router) SetTime(now time.Time) { r.now = now }

// Stats returns the router's counts.
func (r *Router) Stats() Stats {
	r.stats.LogBytes = r.logged
	return r.stats
}

// Receive handles a frame that a feed.Decoder has verified.
func (r *Router) Receive(from peer.ID, m feed.Message) {
	frame, end := m.Frame, link.Of(from, m.Frame)
	up, child := r.uplinks[end], r.children[end]
	if a := r.acquaintance[from]; a != nil {
		a.failures = 0
	}
	switch {
	case frame.GetPull() != nil:
		r.onPull(from, child, frame)
	case frame.GetAnswer() != nil:
		r.onAnswer(from, frame.GetAnswer())
	case frame.GetData().GetPull() != 0:
		r.onPulledData(from, m)
	case frame.GetPiece().GetPull() != 0:
		r.onPulledPiece(from, frame.GetPiece())
	case up != nil:
		r.fromAbove(up, m)
	case child != nil:
		r.fromBelow(child, frame)
	default:
		r.Drops.Add(drops.Stray)
	}
}

// Drain moves what can be moved, and returns the actions since the last call
// in the order to take them.
func (r *Router) Drain() []Action {
	// Serving one hub may make others dirty, or the same again.
	for i := 0; i < len(r.dirty); i++ {
		h := r.dirty[i]
		changed, ticked := h.changed, h.ticked
		h.dirty, h.changed, h.ticked = false, false, false
		if !h.removed {
			r.drain(h, changed, ticked)
		}
	}
	clear(r.dirty)
	r.dirty = r.dirty[:0]
	r.evictBySize()
	actions := r.actions
	r.actions = nil
	return actions
}

func (r *Router) drain(h *hub, changed, ticked bool) {
	for _, t := range h.tracks {
		r.request(t)
	}
	for _, reader := range h.readers {
		if !changed && !reader.changed {
			continue
		}
		if reader.changed = false; reader.tap != nil {
			r.serveTap(reader)
		} else {
			r.serveChild(reader, ticked)
		}
	}
	for _, t := range h.tracks {
		r.push(t)
	}
	r.recover(h)
	r.acknowledge(h, ticked)
	r.releaseSpent(h)
}

// Tick sends the watermarks and acknowledgements that found no data to ride on,
// and acts on deadlines.
func (r *Router) Tick() {
	elapsed := min(r.now.Sub(r.lastTick), maxTick)
	r.lastTick, r.awake = r.now, r.awake+elapsed
	for _, h := range r.hubs {
		if h.busy {
			r.touch(h)
			// Whatever needs another tick sets busy again.
			h.ticked, h.busy = true, false
			h.timeStalls(elapsed)
		}
	}
	r.expirePulls()
	if r.now.Sub(r.lastSweep) >= sweepInterval {
		r.lastSweep = r.now
		r.sweep()
	}
}

func (r *Router) sweep() {
	for _, h := range r.hubs {
		for _, t := range slices.Clone(h.tracks) {
			r.narrow(t)
			r.evictByAge(t)
		}
		for _, reader := range h.readers {
			r.audit(reader)
		}
		r.recover(h)
		r.compare(h)
	}
	r.forgetExpired()
	r.forgetStrangers()
	r.disk.expire(r.now)
}

// touch has Drain look at a hub and all its readers.
func (r *Router) touch(h *hub) {
	h.changed = true
	r.markDirty(h)
}

// touchReader spares the other readers, of which a publisher has thousands.
func (r *Router) touchReader(reader *reader) {
	reader.changed = true
	r.markDirty(reader.hub)
}

func (r *Router) markDirty(h *hub) {
	h.busy = true
	if !h.dirty {
		h.dirty = true
		r.dirty = append(r.dirty, h)
	}
}

func (r *Router) emit(a Action) { r.actions = append(r.actions, a) }

func (r *Router) newID() uint64 {
	r.lastID++
	return r.lastID
}

func (r *Router) send(end link.End, m feed.Message) {
	end.Address(m.Frame)
	r.emit(Send{To: end.Peer, Message: m})
}

func (r *Router) sendFrame(end link.End, frame *wire.Frame) { r.send(end, feed.Message{Frame: frame}) }

// breakLink counts a frame that no honest peer sends, and gives up its link.
func (r *Router) breakLink(end link.End, reason drops.Reason) {
	r.Drops.Add(reason)
	r.emit(Broken{End: end})
}

func remove[T comparable](list []T, item T) []T {
	return slices.DeleteFunc(list, func(other T) bool { return other == item })
}
