package overlay

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/link"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	// maxRoots bounds the links of one publisher of one type.
	maxRoots = 16384
	// A root that cannot be reached is tried again, ever less often.
	firstRetry   = time.Second
	maxDoublings = 5
)

// A publication is this peer as a publisher of one type. It links to every root of that type.
type publication struct {
	typ    string
	roots  []*rootLink
	bySeat map[rootKey]*rootLink
	// perPeer counts each peer's roots, so that none can take all of maxRoots.
	perPeer map[peer.ID]int
}

type rootKey struct {
	peer peer.ID
	seat uint64
}

// A rootLink is a publisher's link to one root. It has been offered, is attached, or is
// waiting to be offered again.
type rootLink struct {
	publication *publication
	key         rootKey
	contact     []byte
	end         link.End
	attached    bool
	failures    int
	// deadline is when the present offer expires or, if there is none, when the next may be
	// made.
	deadline time.Time
}

func (o *Overlay) isOpen(root *rootLink) bool { return o.rootLinks[root.end] != nil }

func (o *Overlay) publication(typ string) *publication {
	if i := slices.IndexFunc(o.publications, func(pub *publication) bool { return pub.typ == typ }); i >= 0 {
		return o.publications[i]
	}
	return nil
}

// Publish starts to feed the roots of a type, present and future.
func (o *Overlay) Publish(typ string) {
	if o.publication(typ) == nil {
		pub := &publication{typ: typ, bySeat: map[rootKey]*rootLink{}, perPeer: map[peer.ID]int{}}
		o.publications = append(o.publications, pub)
		o.tickPublication(pub)
	}
}

// Linking reports whether some root of the type has neither accepted a link nor failed to.
func (o *Overlay) Linking(typ string) bool {
	pub := o.publication(typ)
	return pub != nil &&
		slices.ContainsFunc(pub.roots, func(root *rootLink) bool { return !root.attached && root.failures == 0 })
}

func (o *Overlay) linkToAnnounced(pub *publication, root *Root) *rootLink {
	return o.linkToRoot(pub, rootKey{peer: root.Peer, seat: root.Request.GetSeat()}, root.Request.GetContact())
}

// linkToRoot returns the link to a root, and offers one if there is none.
func (o *Overlay) linkToRoot(pub *publication, key rootKey, contact []byte) *rootLink {
	root := pub.bySeat[key]
	if root == nil {
		if len(pub.roots) >= maxRoots || pub.perPeer[key.peer] >= MaxRootSlots {
			o.Drops.Add(drops.OverLimit)
			return nil
		}
		root = &rootLink{publication: pub, key: key}
		pub.roots = append(pub.roots, root)
		pub.bySeat[key] = root
		pub.perPeer[key.peer]++
	}
	if contact != nil {
		root.contact = contact
	}
	if !o.isOpen(root) && o.due(root.deadline) {
		o.offerToRoot(root)
	}
	return root
}

func (o *Overlay) offerToRoot(root *rootLink) {
	root.end, root.deadline = link.End{Peer: root.key.peer, ID: o.newID()}, o.after(answerTimeout)
	o.rootLinks[root.end] = root
	o.sendOffer(root)
}

func (o *Overlay) sendOffer(root *rootLink) {
	offer := &wire.Offer{Type: root.publication.typ, Publisher: true}
	frame := root.end.Address(&wire.Frame{Seat: root.key.seat, Body: &wire.Frame_Offer{Offer: offer}})
	o.emit(Send{To: root.key.peer, Contact: root.contact, Frame: frame})
}

func (o *Overlay) onSolicit(from peer.ID, solicit *wire.Solicit) {
	if !o.allow(from) {
		return
	}
	pub := o.publication(solicit.GetType())
	if pub == nil {
		o.emit(Send{To: from, Frame: &wire.Frame{Seat: solicit.GetRoot(), Body: &wire.Frame_Refusal{Refusal: &wire.Refusal{}}}})
		return
	}
	if root := o.linkToRoot(pub, rootKey{peer: from, seat: solicit.GetRoot()}, nil); root != nil && !o.isOpen(root) {
		root.failures = 0
		o.offerToRoot(root)
	}
}

func (o *Overlay) loseRoot(root *rootLink) {
	delete(o.rootLinks, root.end)
	if !root.attached {
		root.deadline = o.after(firstRetry << min(root.failures, maxDoublings))
		root.failures++
		return
	}
	// A lost link does not show that the root is gone, so it is offered a new one at once.
	// Only the failure of that offer counts against it.
	root.attached = false
	o.unlinked(root.end)
	o.offerToRoot(root)
}

// offerIsOverdue reports whether an offer has stood long enough to be sent again.
func (o *Overlay) offerIsOverdue(root *rootLink) bool {
	return !root.attached && o.isOpen(root) && o.due(root.deadline.Add(beatInterval/2-answerTimeout))
}

// repeatFirstOffers repeats, between heartbeats, the offers that a publisher's first event is
// waiting for. At the pace of heartbeats, a few losses in a row would use up that wait.
func (o *Overlay) repeatFirstOffers(pub *publication) {
	for _, root := range pub.roots {
		if root.failures == 0 && o.offerIsOverdue(root) {
			o.sendOffer(root)
		}
	}
}

func (o *Overlay) tickPublication(pub *publication) {
	listed := map[*rootLink]bool{}
	for root := range o.Directory.RootsOfType(pub.typ) {
		listed[o.linkToAnnounced(pub, root)] = true
	}
	pub.roots = slices.DeleteFunc(pub.roots, func(root *rootLink) bool {
		switch {
		case root.attached:
			o.sendOn(root.end, heartbeatFrame(&wire.Heartbeat{}))
		case o.isOpen(root) && o.due(root.deadline):
			o.detach(root.end)
		case o.offerIsOverdue(root):
			o.sendOffer(root)
		case !o.isOpen(root) && !listed[root]:
			delete(pub.bySeat, root.key)
			pub.perPeer[root.key.peer]--
			if pub.perPeer[root.key.peer] == 0 {
				delete(pub.perPeer, root.key.peer)
			}
			return true
		}
		return false
	})
}
