package overlay

import (
	"cmp"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/internal/link"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// A rootClaim is a seat's announcement of itself as a root. It exists from when it is sent to
// the directory, and is recorded once the directory has accepted it.
type rootClaim struct {
	slot uint32
	own  *ownRequest
	// children is the count last announced.
	children int
	recorded bool
	// awaited are the publishers that must feed the seat before it is ready.
	awaited  map[peer.ID]bool
	deadline time.Time
	// retryAt is when to make offers to the other roots once more, and pause is the wait
	// before the attempt after that.
	retryAt time.Time
	pause   time.Duration
}

// As long as the directory lists a root whose credential this root's contains, this root goes
// on offering it a place, so that the two trees merge once a partition heals. The pause
// between offers doubles from the first of these to the last.
const (
	firstPause = time.Second
	lastPause  = 16 * time.Second
)

func (o *Overlay) claimRoot(s *seat, tentative bool) {
	var slot uint32
	for o.rootSlots[slot] {
		slot++
	}
	o.rootSlots[slot] = true
	s.root = &rootClaim{slot: slot, own: o.newRequest(s), pause: firstPause}
	// A publisher makes no new offer while it has a link to this seat, so the links from an
	// earlier time as a root must end.
	for _, up := range slices.Clone(s.uplinks) {
		if up.publisher {
			o.detach(up.end)
		}
	}
	o.announce(s, tentative)
}

func (o *Overlay) announce(s *seat, tentative bool) {
	s.root.children = len(s.children)
	record := &wire.RootRecord{Slot: s.root.slot, Request: s.root.own.request, Children: uint32(s.root.children)}
	o.emit(Announce{Record: record, Tentative: tentative})
}

func (o *Overlay) withdraw(s *seat) {
	if s.root != nil {
		o.emit(Announce{Record: &wire.RootRecord{Slot: s.root.slot}})
		o.dropClaim(s)
	}
}

func (o *Overlay) dropClaim(s *seat) {
	delete(o.rootSlots, s.root.slot)
	s.root = nil
}

// Announced reports the directory's answer to an Announce. The Directory must already list
// every record that came with that answer. A publisher announces itself in the same way, so if
// a root and a publisher appear at the same time, at least one of them sees the other.
func (o *Overlay) Announced(record *wire.RootRecord, contested bool) {
	s := o.seatByID[link.Seat(record.GetRequest().GetSeat())]
	if s == nil || s.root == nil || s.root.recorded || s.root.own.request != record.GetRequest() {
		return
	}
	if contested {
		o.dropClaim(s)
		if s.search != nil {
			o.contested(s)
		}
		return
	}
	s.search = nil
	s.root.recorded, s.root.awaited, s.root.deadline = true, map[peer.ID]bool{}, o.after(answerTimeout)
	for publisher, contact := range o.Directory.Publishers(s.tree.Type, o.now) {
		i := slices.IndexFunc(s.uplinks, func(up *uplink) bool { return up.publisher && up.end.Peer == publisher })
		if i < 0 {
			o.solicit(s, publisher, contact)
		}
		if i < 0 || !s.uplinks[i].fed {
			s.root.awaited[publisher] = true
		}
	}
	o.checkReady(s)
	o.adoptRoots(s)
}

func (o *Overlay) solicit(s *seat, publisher peer.ID, contact []byte) {
	solicit := &wire.Solicit{Type: s.tree.Type, Root: uint64(s.id)}
	o.emit(Send{To: publisher, Contact: contact, Frame: &wire.Frame{Body: &wire.Frame_Solicit{Solicit: solicit}}})
}

func (o *Overlay) stopAwaiting(s *seat, publisher peer.ID) {
	if s.root != nil && s.root.awaited[publisher] {
		delete(s.root.awaited, publisher)
		o.checkReady(s)
	}
}

func (o *Overlay) tickRoot(s *seat) {
	if s.root == nil || !s.root.recorded || s.parent != nil {
		return
	}
	if len(s.root.awaited) > 0 && o.due(s.root.deadline) {
		clear(s.root.awaited)
		o.checkReady(s)
	}
	if claim := s.root; !claim.retryAt.IsZero() && o.due(claim.retryAt) {
		claim.retryAt, claim.pause = time.Time{}, min(2*claim.pause, lastPause)
		o.adoptRoots(s)
		if claim.retryAt.IsZero() {
			claim.pause = firstPause
		}
	}
	// The root announces itself again only when its children have doubled, so that a growing
	// root does not flood the directory.
	if n := len(s.children); n > manyChildren && (s.root.children <= manyChildren || n >= 2*s.root.children) {
		o.announce(s, false)
	}
}

// RootAnnounced handles a new or refreshed record of a live root.
func (o *Overlay) RootAnnounced(root *Root) {
	for _, s := range o.seats {
		if s.root != nil && s.root.recorded && s.parent == nil {
			o.adopt(s, root)
		}
	}
	if pub := o.publication(root.Request.GetType()); pub != nil {
		o.linkToAnnounced(pub, root)
	}
}

// adoptRoots offers a place to each announced root whose credential a seat's contains.
func (o *Overlay) adoptRoots(s *seat) {
	for root := range o.Directory.Roots(s.tree) {
		o.adopt(s, root)
	}
}

// adopt treats a root's record as its request. Of two equal roots only the one
// that ranks first answers, or each would move below the other.
func (o *Overlay) adopt(s *seat, root *Root) {
	id := root.Request.GetSeat()
	if !s.placed() || slices.Contains(s.path, id) {
		return
	}
	r, ok := s.open(root.Request)
	if !ok || (r.equal && (s.parent != nil || !o.outranks(s, root))) {
		return
	}
	if s.parent == nil && s.root.retryAt.IsZero() {
		s.root.retryAt = o.after(s.root.pause)
	}
	if !s.hasChild(id) {
		o.place(s, r, &wire.Probe{Request: root.Request})
	}
}

// yieldsTo reports whether a root may move into the tree of another root. Under flood routing
// a root cannot tell an equal credential from a finer one, so two equal roots each make the
// other an offer. The one that ranks first declines here.
func (o *Overlay) yieldsTo(s *seat, other uint64) bool {
	for root := range o.Directory.Roots(s.tree) {
		if root.Request.GetSeat() == other {
			_, equal := s.open(root.Request)
			return !equal || !o.outranks(s, root)
		}
	}
	return true
}

func (o *Overlay) outranks(s *seat, other *Root) bool {
	return byRank(&Root{Peer: o.Self, Relay: o.Relay, Request: s.root.own.request}, other) < 0
}

// byRank orders equal roots: relays first, then those that can be dialled, then by peer.
func byRank(a, b *Root) int {
	if a.Relay != b.Relay {
		if a.Relay {
			return -1
		}
		return 1
	}
	if a.Request.GetPrivate() != b.Request.GetPrivate() {
		if b.Request.GetPrivate() {
			return -1
		}
		return 1
	}
	return cmp.Or(cmp.Compare(a.Peer, b.Peer), cmp.Compare(a.Request.GetSeat(), b.Request.GetSeat()))
}
