// Package dissemination moves sealed events along the overlay's links.
//
// Every seat keeps a log of each feed, and every child and local subscription
// reads that log at its own pace. A Router does no I/O, reads no clock and does
// no curve work: verified frames and ticks go in, and Drain returns what must
// be done about them. It is not safe for concurrent use.
package dissemination

import (
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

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
	// backlogLimit is how far a reader may fall behind before it slows the feed.
	backlogLimit = 2 << 20
	// stallLimit is how long a reader that takes nothing may hold up the others.
	stallLimit = 10 * time.Second
	// logBytes and logAge bound what a peer keeps for readers that come late.
	logBytes = 64 << 20
	logAge   = 2 * time.Minute

	sweepInterval = time.Second
	// maxTick caps the time that one tick accounts for, so that a process that
	// stood still does not take its readers for stalled.
	maxTick = 500 * time.Millisecond
)

// A Mode is what a seat tells its parent about the events that it wants.
type Mode string

// The routing modes.
const (
	// Multicredential tells the seat's token, and gets what is in its credential.
	Multicredential Mode = "multicredential"
	// Flood tells nothing, and gets all that is in the parent's credential.
	Flood Mode = "flood"
	// Aggregate tells the clauses of the seat's whole subtree, and gets what
	// someone in it wants.
	Aggregate Mode = "aggregate"
)

// Check returns an error unless m is one of the modes.
func (m Mode) Check() error {
	if m != Multicredential && m != Flood && m != Aggregate {
		return fmt.Errorf("unknown routing mode %q; choose aggregate, multicredential or flood", m)
	}
	return nil
}

// A Router is one peer's logs and the readers of them.
type Router struct {
	mode  Mode
	drops *drops.Counter

	now, lastTick, lastSweep time.Time

	hubs     []*hub
	seats    map[link.Seat]*hub
	sources  map[string]*hub
	uplinks  map[link.End]*uplink
	children map[link.End]*reader
	taps     map[Tap]*reader
	catalog  catalog
	logged   int

	deriving   map[uint64]*selection
	lastDerive uint64
	// owed counts the tokens being derived, by the peer that asked.
	owed map[peer.ID]int

	// dirty lists the hubs that Drain must look at.
	dirty   []*hub
	actions []Action
}

// NewRouter returns a router with no seats.
func NewRouter(mode Mode, counter *drops.Counter, now time.Time) *Router {
	return &Router{
		mode:      mode,
		drops:     counter,
		now:       now,
		lastTick:  now,
		lastSweep: now,
		seats:     map[link.Seat]*hub{},
		sources:   map[string]*hub{},
		uplinks:   map[link.End]*uplink{},
		children:  map[link.End]*reader{},
		taps:      map[Tap]*reader{},
		catalog:   catalog{byID: map[feed.ID]*known{}, publishers: map[peer.ID]*publisherFeeds{}},
		deriving:  map[uint64]*selection{},
		owed:      map[peer.ID]int{},
	}
}

// SetTime tells the time at which the next calls happen.
func (r *Router) SetTime(now time.Time) { r.now = now }

// Receive handles a frame that a feed.Decoder has verified.
func (r *Router) Receive(from peer.ID, m feed.Message) {
	end := link.Of(from, m.Frame)
	up, child := r.uplinks[end], r.children[end]
	switch frame := m.Frame; {
	case up != nil && frame.GetFeedOpen() != nil:
		r.onFeedOpen(up, m)
	case up != nil && frame.GetData() != nil:
		r.onData(up, m)
	case up != nil && frame.GetReady() != nil:
		up.ready = true
		r.emit(Fed{End: end})
	case child != nil && frame.GetWant() != nil:
		r.onWant(child, frame.GetWant())
	case child != nil && frame.GetAck() != nil:
		r.onAck(child, frame.GetAck())
	default:
		r.drops.Add(drops.Stray)
	}
}

// Drain moves what can be moved, and returns the actions since the last call
// in the order to take them.
func (r *Router) Drain() []Action {
	for _, h := range r.dirty {
		for _, t := range h.tracks {
			r.request(t)
		}
		for _, reader := range h.readers {
			if h.changed || reader.changed {
				r.serve(reader)
			}
			reader.changed = false
		}
		r.acknowledge(h)
		r.releaseSpent(h)
		h.dirty, h.changed, h.prompt = false, false, false
	}
	r.dirty = r.dirty[:0]
	r.evictBySize()
	actions := r.actions
	r.actions = nil
	return actions
}

// Tick sends the watermarks and acknowledgements that found no data to ride on,
// and acts on deadlines.
func (r *Router) Tick() {
	elapsed := min(r.now.Sub(r.lastTick), maxTick)
	r.lastTick = r.now
	for _, h := range r.hubs {
		if !h.busy {
			continue
		}
		r.touch(h)
		h.prompt, h.busy = true, slices.ContainsFunc(h.uplinks, (*uplink).isRetiring)
		for _, reader := range h.readers {
			if reader.backlog() <= backlogLimit {
				reader.stalled = 0
			} else {
				reader.stalled, h.busy = reader.stalled+elapsed, true
			}
		}
	}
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
	}
	r.forgetExpired()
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

func (r *Router) send(end link.End, m feed.Message) {
	end.Address(m.Frame)
	r.emit(Send{To: end.Peer, Message: m})
}

func (r *Router) sendFrame(end link.End, frame *wire.Frame) { r.send(end, feed.Message{Frame: frame}) }

// breakLink counts a frame that no honest peer sends, and gives up its link.
func (r *Router) breakLink(end link.End, reason drops.Reason) {
	r.drops.Add(reason)
	r.emit(Broken{End: end})
}

func remove[T comparable](list []T, item T) []T {
	return slices.DeleteFunc(list, func(other T) bool { return other == item })
}
