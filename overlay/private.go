package overlay

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// SetPrivate tells whether this peer cannot be dialled. Its seats then sink below
// the equal seats of peers that can, and get children only where none of those
// will do.
func (o *Overlay) SetPrivate(private bool) {
	if private == o.private {
		return
	}
	o.private = private
	for _, s := range o.seats {
		o.restate(s)
		if s.parent == nil && s.root != nil && s.root.recorded {
			o.adoptRoots(s)
		}
	}
}

// PublisherAnnounced handles a new or refreshed record of a live feed. A root
// that cannot be dialled has to call the publisher.
func (o *Overlay) PublisherAnnounced(typ string, publisher peer.ID, contact []byte) {
	if !o.private {
		return
	}
	for _, s := range o.seats {
		linked := slices.ContainsFunc(s.uplinks, func(up *uplink) bool { return up.publisher && up.end.Peer == publisher })
		if s.tree.Type == typ && s.root != nil && s.root.recorded && s.parent == nil && !linked {
			o.solicit(s, publisher, contact)
		}
	}
}

// bestReachableChild is bestChild, but picks a private one only for want of another.
func bestReachableChild(children []*child, r opened) *child {
	best := bestChild(children, r)
	if best != nil && best.private {
		if other := bestChild(slices.DeleteFunc(slices.Clone(children), func(c *child) bool { return c.private }), r); other != nil {
			return other
		}
	}
	return best
}

// displaces reports whether a newcomer should take a child's place instead of
// going below it. The child is then told to move, and finds the newcomer.
func (o *Overlay) displaces(r opened, request *wire.Request, c *child) bool {
	return c.private && !r.private && c.sameAs(r) && !request.GetLeaf() && !request.GetApart() && o.replaceable(c.seat, c.id) != nil
}
