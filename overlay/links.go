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

// retireTimeout is how long an old link may go on after the link that replaces it is ready.
const retireTimeout = 4 * time.Second

// unfedTimeout is how long a new parent may take to get a complete path to the publishers
// before its child leaves it. It allows for a burst of joins and a dial that fails.
const unfedTimeout = 20 * time.Second

// maxParents bounds a seat's links to its parent and its former parents.
const maxParents = 8

// An uplink is a link by which a seat gets events, from a parent or from a publisher.
type uplink struct {
	seat      *seat
	end       link.End
	publisher bool
	// fed is set once the other end has a complete path to the publishers.
	fed   bool
	since time.Time
	// retireBy is when the link ends. It is zero until a newer link replaces this one.
	retireBy time.Time
}

// A child is a seat below one of this peer's. It exists from the moment that it is offered the
// place, and is attached once it accepts.
type child struct {
	opened
	seat *seat
	id   uint64
	end  link.End
	leaf bool
	// load is the size of its subtree as it last reported it, plus the requests that have been
	// passed to it since.
	load     int
	attached bool
	offered  time.Time
	// offer is sent again until it is answered.
	offer Send
	// beats counts the heartbeats sent to it since the seat's path last changed.
	beats int
	// unsolicited is set if the offer answers a root's record in the directory. A record can
	// outlive its seat, so there may be nobody to accept.
	unsolicited bool
	// successor is the newcomer that has been offered this child's place in a swap.
	successor *child
	// goneBy is in the future while the child says that it is about to move or leave.
	goneBy time.Time
}

// sameAs reports whether a request is known to have the child's credential.
func (c *child) sameAs(r opened) bool {
	return (c.equal && r.equal) || (r.finer() && c.epoch == r.epoch && c.class == r.class)
}

// stays reports whether a child is expected to keep its place.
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

// wantsParent reports whether an offer answers one of the seat's requests, proves that its
// sender opened that request, and leads to a place that the seat can take.
func (o *Overlay) wantsParent(s *seat, end link.End, offer *wire.Offer) bool {
	a, path := s.requestByID(offer.GetRequest()), offer.GetPath()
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
	s.recoveryPeers = slices.DeleteFunc(s.recoveryPeers, func(p recoveryPeer) bool { return p.seat == path[len(path)-1] })
	// With its requests forgotten, the seat declines every later offer.
	s.outstanding, s.search, s.swap = nil, nil, nil
	parents := slices.DeleteFunc(slices.Clone(s.uplinks), func(up *uplink) bool { return up.publisher })
	s.parent = o.addUplink(s, end, false)
	if len(parents) >= maxParents {
		// Former parents pile up only while the newer ones deliver nothing, so the latest of
		// them is the one to give up.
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
		// A publisher offers a lost link again at once, and each new link costs it a FeedOpen
		// for every feed. The rate limit keeps a root from repeating that at will.
		if !o.allow(end.Peer) {
			return
		}
		root.attached, root.failures = true, 0
		o.linked(Linked{End: end, Type: root.publication.typ})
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
	o.checkReady(up.seat)
}

// checkReady makes a seat ready once its parent has a complete path to the publishers or, if
// it is a root, once every publisher has linked to it. Only then does it retire its earlier
// uplinks, so that no event is missed in between.
func (o *Overlay) checkReady(s *seat) {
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

// Drop ends a link that is no longer needed or is broken. It does nothing if the link has
// already ended.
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

// lose forgets a link or an offer, and repairs the tree where it depended on that link.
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

// move gives up a seat's parent and looks for another. If the link to the parent still works,
// it goes on delivering events until a new link replaces it.
func (o *Overlay) move(s *seat) {
	o.Rejoins++
	s.addRecoveryPeers([]recoveryPeer{o.parentOf(s)})
	s.parent = nil
	o.setPath(s, nil)
	if s.root != nil && s.root.recorded {
		s.root.own = o.newRequest(s)
		o.announce(s, false)
		o.checkReady(s)
		return
	}
	o.withdraw(s)
	o.startSearch(s, orphanBackoff)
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
