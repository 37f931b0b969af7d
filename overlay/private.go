package overlay

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// SetPrivate tells whether this peer cannot be dialled. If so, its seats move below those of
// peers that have the same credential and can be dialled, and they are given children only
// when no such seat can take them.
func (o *Overlay) SetPrivate(private bool) {
	if private == o.private {
		return
	}
	o.private = private
	for _, s := range o.seats {
		o.resendRequest(s)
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

// bestReachableChild is like bestChild, but picks a child that cannot be dialled only if no
// other will do.
func bestReachableChild(children []*child, r opened) *child {
	best := bestChild(children, r)
	if best != nil && best.private {
		reachable := slices.DeleteFunc(slices.Clone(children), func(c *child) bool { return c.private })
		if other := bestChild(reachable, r); other != nil {
			return other
		}
	}
	return best
}

// displaces reports whether a newcomer should take a child's place instead of going below it,
// because the newcomer can be dialled and the child cannot. The child is then told to move,
// and its search finds the newcomer.
func (o *Overlay) displaces(r opened, request *wire.Request, c *child) bool {
	return c.private && !r.private && c.sameAs(r) && !request.GetLeaf() && !request.GetApart() &&
		o.replaceable(c.seat, c.id) != nil
}
