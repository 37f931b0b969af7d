package overlay

import (
	"crypto/hmac"
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials/join"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/link"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// retireTimeout is how long a link outlives the start of its successor.
const retireTimeout = 4 * time.Second

// unfedTimeout is how long a parent may take to reach the publishers. It allows
// for a burst of joins and a dial that fails.
const unfedTimeout = 20 * time.Second

// maxParents bounds a seat's links to its parent and its former parents.
const maxParents = 8

// An uplink feeds a seat.
type uplink struct {
	seat      *seat
	end       link.End
	publisher bool
	// fed is set once the other end has a complete path to the publishers.
	fed   bool
	since time.Time
	// retireBy is set once the link has a successor.
	retireBy time.Time
}

// A child is a seat below this one, from the offer on.
type child struct {
	opened
	seat *seat
	id   uint64
	end  link.End
	leaf bool
	// load is the size of its subtree, with the requests passed to it since.
	load     int
	attached bool
	offered  time.Time
	// offer is sent again until it is answered.
	offer Send
	// beats counts the heartbeats since its partners last changed.
	beats int
	// unasked is set if the offer answers a root's record, which outlives its seat.
	unasked bool
	// successor has been offered its place, in a swap.
	successor *child
	// goneBy lies ahead while the child is expected to move or leave.
	goneBy time.Time
}

// sameAs reports whether a request is known to have the child's credential.
func (c *child) sameAs(r opened) bool {
	return (c.equal && r.equal) || (r.finer() && c.epoch == r.epoch && c.class == r.class)
}

func (o *Overlay) stays(c *child) bool { return o.due(c.goneBy) && !o.replaced(c) }

func (o *Overlay) replaced(c *child) bool {
	return c.successor != nil && o.children[c.successor.end] != nil
}

func (o *Overlay) onOffer(end link.End, s *seat, offer *wire.Offer) {
	if !end.Up || end.ID == 0 {
		o.Drops.Add(drops.Malformed)
		return
	}
	switch {
	case o.uplinks[end] != nil:
		o.sendOn(end, attachFrame())
		return
	case s == nil || offer.GetType() != s.tree.Type:
	case offer.GetPublisher() && s.root != nil:
		if o.allow(end.Peer) {
			o.acceptPublisher(s, end)
		}
		return
	case !offer.GetPublisher() && o.wantsParent(s, end, offer):
		o.acceptParent(s, end, offer.GetPath())
		return
	}
	o.sendOn(end, detachFrame())
}

func (o *Overlay) wantsParent(s *seat, end link.End, offer *wire.Offer) bool {
	a, path := s.askByID(offer.GetRequest()), offer.GetPath()
	switch {
	case a == nil:
		return false
	case !hmac.Equal(offer.GetProof(), join.Prove(a.secret, end.Peer, end.ID)):
		o.Drops.Add(drops.Forged)
		return false
	}
	shared := o.Apart && slices.ContainsFunc(o.seats, func(other *seat) bool {
		return other.tree == s.tree && other != s && other.parent != nil && other.parent.end.Peer == end.Peer
	})
	return !shared && usablePath(s, path) && (s.root == nil || s.parent != nil || o.yieldsTo(s, path[0]))
}

// usablePath reports whether a seat can hang below a path without a loop.
func usablePath(s *seat, path []uint64) bool {
	return len(path) > 0 && len(path) < maxPath && !slices.Contains(path, uint64(s.id))
}

func (o *Overlay) acceptParent(s *seat, end link.End, path []uint64) {
	swap := s.swap
	s.partners = slices.DeleteFunc(s.partners, func(p partner) bool { return p.seat == path[len(path)-1] })
	// With its requests forgotten, the seat declines every later offer.
	s.asks, s.search, s.swap = nil, nil, nil
	parents := slices.DeleteFunc(slices.Clone(s.uplinks), func(up *uplink) bool { return up.publisher })
	s.parent = o.addUplink(s, end, false)
	if len(parents) >= maxParents {
		// Links pile up only while the newer ones bring nothing.
		o.Drops.Add(drops.OverLimit)
		o.detach(parents[len(parents)-1].end)
	}
	o.setPath(s, path)
	if swap != nil {
		if r, ok := s.open(swap.request); ok && !slices.Contains(path, swap.request.GetSeat()) {
			o.place(s, r, &wire.Probe{Request: swap.request})
		}
	}
	if !s.keys[s.epoch].Finest() {
		o.adoptRoots(s)
	}
}

func (o *Overlay) acceptPublisher(s *seat, end link.End) {
	if i := slices.IndexFunc(s.uplinks, func(up *uplink) bool { return up.publisher && up.end.Peer == end.Peer }); i >= 0 {
		o.detach(s.uplinks[i].end)
	}
	o.addUplink(s, end, true)
}

func (o *Overlay) addUplink(s *seat, end link.End, publisher bool) *uplink {
	up := &uplink{seat: s, end: end, publisher: publisher, since: o.now}
	s.uplinks = append(s.uplinks, up)
	o.uplinks[end] = up
	o.sendOn(end, attachFrame())
	o.linked(Linked{End: end, Seat: s.id, Type: s.tree.Type, Publisher: publisher})
	return up
}

func (o *Overlay) onAttach(end link.End) {
	c, root := o.children[end], o.rootLinks[end]
	switch {
	case c != nil && !c.attached:
		c.attached, c.offer = true, Send{}
		o.linked(Linked{End: end, Seat: c.seat.id, Type: c.seat.tree.Type})
		// The path may have changed since the offer.
		o.beatDown(c)
	case root != nil && !root.attached:
		// A lost link is offered again at once, and each costs a FeedOpen per feed.
		if !o.allow(end.Peer) {
			return
		}
		root.attached, root.failures = true, 0
		o.linked(Linked{End: end, Type: root.source.typ})
	case c != nil || root != nil:
		o.Drops.Add(drops.Replayed)
	default:
		o.sendOn(end, detachFrame())
	}
}

// Fed says that an upward link has a complete path to the publishers.
func (o *Overlay) Fed(end link.End) {
	up := o.uplinks[end]
	if up == nil {
		return
	}
	up.fed = true
	if up.publisher {
		o.stopAwaiting(up.seat, end.Peer)
	}
	o.settle(up.seat)
}

// settle makes a seat ready once its parent, or as a root every publisher,
// feeds it. Only then does it let go of what fed it before.
func (o *Overlay) settle(s *seat) {
	isChild := s.parent != nil && s.parent.fed
	isRoot := s.parent == nil && s.root != nil && s.root.recorded && len(s.root.awaited) == 0
	if !isChild && !isRoot {
		return
	}
	if isChild {
		o.withdraw(s)
	}
	for _, up := range s.uplinks {
		if current := up == s.parent || (isRoot && up.publisher); !current && up.retireBy.IsZero() {
			up.retireBy = o.after(retireTimeout)
			o.emit(Retire{End: up.end})
		}
	}
	o.setReady(s, true)
}

// Drop ends a link that is spent or broken, if it still stands.
func (o *Overlay) Drop(end link.End) {
	if o.uplinks[end] != nil || o.children[end] != nil || o.rootLinks[end] != nil {
		o.detach(end)
	}
}

// detach ends a link and tells its other end.
func (o *Overlay) detach(end link.End) {
	o.sendOn(end, detachFrame())
	o.lose(end)
}

// lose forgets a link or an offer, and mends what hung on it.
func (o *Overlay) lose(end link.End) {
	if root := o.rootLinks[end]; root != nil {
		o.loseRoot(root)
	}
	if c := o.children[end]; c != nil {
		delete(o.children, end)
		c.seat.children = slices.DeleteFunc(c.seat.children, func(other *child) bool { return other == c })
		for _, sibling := range c.seat.children {
			if sibling.successor == c {
				sibling.successor = c.successor
			}
		}
		if c.attached {
			o.unlinked(end)
		}
		o.finishLeaving(c.seat)
	}
	if up := o.uplinks[end]; up != nil {
		o.loseUplink(up)
	}
}

func (o *Overlay) loseUplink(up *uplink) {
	s := up.seat
	delete(o.uplinks, up.end)
	s.uplinks = slices.DeleteFunc(s.uplinks, func(other *uplink) bool { return other == up })
	o.unlinked(up.end)
	if s.leaving() {
		if up == s.parent {
			s.parent = nil
		}
		o.finishLeaving(s)
		return
	}
	if up.publisher {
		o.stopAwaiting(s, up.end.Peer)
	}
	if up == s.parent {
		o.move(s)
	}
	if s.search != nil && len(s.uplinks) == 0 {
		o.setReady(s, false)
	}
}

// move gives up a seat's parent. The link, if it still stands, feeds the seat
// until it has a successor.
func (o *Overlay) move(s *seat) {
	o.Rejoins++
	s.meet([]partner{{peer: s.parent.end.Peer, seat: s.path[len(s.path)-2], contact: o.ContactOf(s.parent.end.Peer), depth: len(s.path) - 1}})
	s.parent = nil
	o.setPath(s, nil)
	if s.root != nil && s.root.recorded {
		s.root.ask = o.newAsk(s)
		o.announce(s, false)
		o.settle(s)
		return
	}
	o.withdraw(s)
	o.startSearch(s, orphanDamping)
}

// setPath puts a seat below a path, and tells its children at once.
func (o *Overlay) setPath(s *seat, above []uint64) {
	if slices.Equal(above, s.path[:len(s.path)-1]) {
		return
	}
	s.path = append(slices.Clip(above), uint64(s.id))
	for _, c := range s.children {
		c.beats = 0
		o.beatDown(c)
	}
}

func attachFrame() *wire.Frame { return &wire.Frame{Body: &wire.Frame_Attach{Attach: &wire.Attach{}}} }

func detachFrame() *wire.Frame { return &wire.Frame{Body: &wire.Frame_Detach{Detach: &wire.Detach{}}} }
