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

// A source is this peer as a publisher of one type. It feeds every root.
type source struct {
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

// A rootLink is offered, attached, or waiting to be offered again.
type rootLink struct {
	source   *source
	key      rootKey
	contact  []byte
	end      link.End
	attached bool
	failures int
	// deadline ends an offer, or the wait for the next.
	deadline time.Time
}

func (o *Overlay) standing(root *rootLink) bool { return o.rootLinks[root.end] != nil }

func (o *Overlay) source(typ string) *source {
	if i := slices.IndexFunc(o.sources, func(src *source) bool { return src.typ == typ }); i >= 0 {
		return o.sources[i]
	}
	return nil
}

// Publish starts to feed the roots of a type, present and future.
func (o *Overlay) Publish(typ string) {
	if o.source(typ) == nil {
		src := &source{typ: typ, bySeat: map[rootKey]*rootLink{}, perPeer: map[peer.ID]int{}}
		o.sources = append(o.sources, src)
		o.tickSource(src)
	}
}

// Linking reports whether a root of the type is neither fed nor known to be
// out of reach.
func (o *Overlay) Linking(typ string) bool {
	src := o.source(typ)
	return src != nil && slices.ContainsFunc(src.roots, func(root *rootLink) bool { return !root.attached && root.failures == 0 })
}

func (o *Overlay) feedRoot(src *source, root *Root) *rootLink {
	return o.feed(src, rootKey{peer: root.Peer, seat: root.Request.GetSeat()}, root.Request.GetContact())
}

// feed returns the link to a root, and offers one if there is none.
func (o *Overlay) feed(src *source, key rootKey, contact []byte) *rootLink {
	root := src.bySeat[key]
	if root == nil {
		if len(src.roots) >= maxRoots || src.perPeer[key.peer] >= MaxRootSlots {
			o.Drops.Add(drops.OverLimit)
			return nil
		}
		root = &rootLink{source: src, key: key}
		src.roots = append(src.roots, root)
		src.bySeat[key] = root
		src.perPeer[key.peer]++
	}
	if contact != nil {
		root.contact = contact
	}
	if !o.standing(root) && o.due(root.deadline) {
		o.offerFeeds(root)
	}
	return root
}

func (o *Overlay) offerFeeds(root *rootLink) {
	root.end, root.deadline = link.End{Peer: root.key.peer, ID: o.newID()}, o.after(answerTimeout)
	o.rootLinks[root.end] = root
	o.sendOffer(root)
}

func (o *Overlay) sendOffer(root *rootLink) {
	offer := &wire.Offer{Type: root.source.typ, Publisher: true}
	frame := root.end.Address(&wire.Frame{Seat: root.key.seat, Body: &wire.Frame_Offer{Offer: offer}})
	o.emit(Send{To: root.key.peer, Contact: root.contact, Frame: frame})
}

func (o *Overlay) onSolicit(from peer.ID, solicit *wire.Solicit) {
	if !o.allow(from) {
		return
	}
	src := o.source(solicit.GetType())
	if src == nil {
		o.emit(Send{To: from, Frame: &wire.Frame{Seat: solicit.GetRoot(), Body: &wire.Frame_Refusal{Refusal: &wire.Refusal{}}}})
		return
	}
	if root := o.feed(src, rootKey{peer: from, seat: solicit.GetRoot()}, nil); root != nil && !o.standing(root) {
		root.failures = 0
		o.offerFeeds(root)
	}
}

func (o *Overlay) loseRoot(root *rootLink) {
	delete(o.rootLinks, root.end)
	if !root.attached {
		root.deadline = o.after(firstRetry << min(root.failures, maxDoublings))
		root.failures++
		return
	}
	// Only a failed offer shows that the root is gone, and not just the link.
	root.attached = false
	o.unlinked(root.end)
	o.offerFeeds(root)
}

// unanswered reports whether an offer has stood long enough to be sent again.
func (o *Overlay) unanswered(root *rootLink) bool {
	return !root.attached && o.standing(root) && o.due(root.deadline.Add(beatInterval/2-answerTimeout))
}

// hurrySource repeats between beats the offers that a first Publish waits for.
// Nothing else is sent on such a link, so a run of losses would use up the wait.
func (o *Overlay) hurrySource(src *source) {
	for _, root := range src.roots {
		if root.failures == 0 && o.unanswered(root) {
			o.sendOffer(root)
		}
	}
}

func (o *Overlay) tickSource(src *source) {
	listed := map[*rootLink]bool{}
	for root := range o.Directory.RootsOfType(src.typ) {
		listed[o.feedRoot(src, root)] = true
	}
	src.roots = slices.DeleteFunc(src.roots, func(root *rootLink) bool {
		switch {
		case root.attached:
			o.sendOn(root.end, heartbeatFrame(&wire.Heartbeat{}))
		case o.standing(root) && o.due(root.deadline):
			o.detach(root.end)
		case o.unanswered(root):
			o.sendOffer(root)
		case !o.standing(root) && !listed[root]:
			delete(src.bySeat, root.key)
			src.perPeer[root.key.peer]--
			if src.perPeer[root.key.peer] == 0 {
				delete(src.perPeer, root.key.peer)
			}
			return true
		}
		return false
	})
}
