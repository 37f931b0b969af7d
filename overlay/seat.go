package overlay

import (
	"io"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/join"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/link"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// handOverTimeout is how long a leaving seat feeds children that have not moved.
const handOverTimeout = 5 * time.Second

// renewalRepeats is how often a renewal is sent again, as nothing confirms it.
const renewalRepeats = 8

// Keys are a seat's join keys, for at least one epoch.
type Keys map[credentials.Epoch]JoinKeys

// JoinKeys are *join.Keys, or a large simulation's stand-in for them.
type JoinKeys interface {
	CanOpen() bool
	Finest() bool
	Class() join.Class
	Encrypt(request *wire.Request, showClass bool, random io.Reader) join.Secret
	Open(request *wire.Request) (join.Secret, join.Class, bool)
}

// A seat is one credential's place in one tree. At any time it has a parent, is a root, or is
// searching for a parent. A root that finds a parent stays in the directory until that parent
// has a complete path to the publishers.
type seat struct {
	id   link.Seat
	tree Tree
	keys Keys
	// epoch is the one whose keys encrypt the seat's requests.
	epoch credentials.Epoch

	parent *uplink
	root   *rootClaim
	search *search
	// uplinks are all links that bring the seat events: from its parent, from publishers and
	// from former parents.
	uplinks  []*uplink
	children []*child
	// path lists the seats from the root to this one.
	path []uint64

	// request is the latest that the seat has made.
	request       *wire.Request
	recoveryPeers []recoveryPeer
	// renewals is how many more heartbeats are to carry that request to the parent.
	renewals int

	// outstanding are the seat's requests that an offer may still answer.
	outstanding []*ownRequest
	swap        *pendingSwap
	ready       bool
	outgrown    bool
	// leaveBy is set once the seat is leaving.
	leaveBy time.Time
}

// An ownRequest is a connection request that this peer made, with the secret by which an offer
// proves that its sender could open it.
type ownRequest struct {
	request *wire.Request
	secret  join.Secret
	expires time.Time
}

func (s *seat) leaving() bool { return !s.leaveBy.IsZero() }

// evictsChildren reports whether the seat's children should find another parent.
func (s *seat) evictsChildren() bool { return s.outgrown || s.leaving() }

// leaf reports whether the seat's present keys forbid it to forward. It may have had others, and children with them.
func (s *seat) leaf() bool { return !s.keys[s.epoch].CanOpen() }

// placed reports whether the seat is part of a tree and takes children.
func (s *seat) placed() bool { return !s.evictsChildren() && (s.parent != nil || s.root != nil) }

func (s *seat) hasChild(id uint64) bool {
	return slices.ContainsFunc(s.children, func(c *child) bool { return c.id == id })
}

func (s *seat) requestByID(id []byte) *ownRequest {
	for _, a := range s.outstanding {
		if string(a.request.GetId()) == string(id) {
			return a
		}
	}
	return nil
}

// An opened request came from a seat whose credential this one contains.
type opened struct {
	secret join.Secret
	class  join.Class
	epoch  credentials.Epoch
	// equal is set if the two credentials are known to be the same.
	equal bool
	// private is set if the seat's peer cannot be dialled.
	private bool
}

// finer reports whether the request's credential is known to be the smaller.
func (r opened) finer() bool { return !r.equal && r.class != join.Class{} }

func (s *seat) open(request *wire.Request) (opened, bool) {
	epoch := credentials.EpochFrom(request.GetEpoch())
	keys := s.keys[epoch]
	if keys == nil || !keys.CanOpen() || request.GetType() != s.tree.Type || int(request.GetDimension()) != s.tree.Dimension {
		return opened{}, false
	}
	secret, class, ok := keys.Open(request)
	return opened{
		secret:  secret,
		class:   class,
		epoch:   epoch,
		equal:   ok && class == keys.Class(),
		private: request.GetPrivate(),
	}, ok
}

// epochAt returns the latest of the seat's epochs that has begun, or else the
// first that will.
func (s *seat) epochAt(current credentials.Epoch) credentials.Epoch {
	begun := func(e credentials.Epoch) bool { return e.Slot <= current.Slot && e.Generation <= current.Generation }
	best := s.epoch
	_, held := s.keys[best]
	for epoch := range s.keys {
		if !held || (begun(epoch) && (!begun(best) || best.Before(epoch))) || (!begun(best) && epoch.Before(best)) {
			best, held = epoch, true
		}
	}
	return best
}

// Join takes a new seat and starts to look for its place.
func (o *Overlay) Join(tree Tree, keys Keys) link.Seat {
	id := o.newID()
	s := &seat{id: link.Seat(id), tree: tree, keys: keys, path: []uint64{id}}
	s.epoch = s.epochAt(o.epoch)
	o.seats = append(o.seats, s)
	o.seatByID[s.id] = s
	o.startSearch(s, newcomerBackoff)
	return s.id
}

// SetKeys replaces a seat's keys. outgrown says that the seat will have no keys for the coming
// epoch. It then tells its children to move while it can still serve them.
func (o *Overlay) SetKeys(id link.Seat, keys Keys, outgrown bool) {
	if s := o.seatByID[id]; s != nil {
		s.keys, s.outgrown = keys, outgrown
		o.renew(s)
	}
}

// SetEpoch tells the epoch that is now in force.
func (o *Overlay) SetEpoch(epoch credentials.Epoch) {
	if epoch == o.epoch {
		return
	}
	o.epoch = epoch
	for _, s := range o.seats {
		o.renew(s)
	}
}

// renew makes a new request if the seat has moved on to another epoch's keys. Its parent needs
// that, since requests of different epochs cannot be compared.
func (o *Overlay) renew(s *seat) {
	if epoch := s.epochAt(o.epoch); epoch != s.epoch {
		s.epoch = epoch
		o.resendRequest(s)
	}
}

// resendRequest makes a fresh request and gives it to whoever holds the seat's last one: its
// parent, or the directory.
func (o *Overlay) resendRequest(s *seat) {
	s.renewals = renewalRepeats
	switch {
	case s.parent != nil:
		o.newRequest(s)
		o.sendRenewal(s)
	case s.root != nil:
		s.root.own = o.newRequest(s)
		o.announce(s, false)
	}
}

func (o *Overlay) sendRenewal(s *seat) {
	o.sendOn(s.parent.end, &wire.Frame{Body: &wire.Frame_Renewal{Renewal: o.Request(s.id)}})
}

func (o *Overlay) onRenewal(end link.End, request *wire.Request) {
	c := o.children[end]
	if c == nil || !o.allow(end.Peer) {
		return
	}
	if peer.ID(request.GetPeer()) != end.Peer {
		o.Drops.Add(drops.Forged)
		return
	}
	if request.GetSeat() != c.id {
		return
	}
	// This holds even if the request cannot be opened, as when this seat has yet to get the new keys.
	c.leaf = request.GetLeaf()
	if r, ok := c.seat.open(request); ok {
		c.opened = r
	}
}

// newRequest makes and encrypts a fresh connection request.
func (o *Overlay) newRequest(s *seat) *ownRequest {
	keys := s.keys[s.epoch]
	request := &wire.Request{
		Type:      s.tree.Type,
		Dimension: uint32(s.tree.Dimension),
		Epoch:     s.epoch.Wire(),
		Peer:      []byte(o.Self),
		Seat:      uint64(s.id),
		Leaf:      !keys.CanOpen(),
		Apart:     o.Apart,
		Private:   o.private,
		Contact:   o.ContactOf(o.Self),
	}
	a := &ownRequest{request: request, secret: keys.Encrypt(request, !o.Flood, o.entropy), expires: o.after(2 * answerTimeout)}
	s.outstanding, s.request = append(s.outstanding, a), request
	return a
}

func (o *Overlay) expireRequests(s *seat) {
	if s.root != nil {
		s.root.own.expires = o.after(answerTimeout)
	}
	if s.search != nil && s.search.own != nil {
		s.search.own.expires = o.after(answerTimeout)
	}
	s.outstanding = slices.DeleteFunc(s.outstanding, func(a *ownRequest) bool { return o.due(a.expires) })
	if s.swap != nil && o.due(s.swap.expires) {
		s.swap = nil
	}
}

// Leave gives up a seat. It goes on feeding its children until they have moved.
func (o *Overlay) Leave(id link.Seat) {
	s := o.seatByID[id]
	if s == nil || s.leaving() {
		return
	}
	s.leaveBy, s.search, s.outstanding = o.after(handOverTimeout), nil, nil
	o.beat(s)
	o.finishLeaving(s)
}

func (o *Overlay) finishLeaving(s *seat) {
	feeds := len(s.children) > 0 && (s.root != nil || len(s.uplinks) > 0)
	if !s.leaving() || o.seatByID[s.id] == nil || (feeds && !o.due(s.leaveBy)) {
		return
	}
	delete(o.seatByID, s.id)
	o.seats = slices.DeleteFunc(o.seats, func(other *seat) bool { return other == s })
	o.withdraw(s)
	for len(s.children) > 0 {
		o.detach(s.children[0].end)
	}
	for len(s.uplinks) > 0 {
		o.detach(s.uplinks[0].end)
	}
	o.emit(Left{Seat: s.id})
}

func (o *Overlay) setReady(s *seat, ready bool) {
	if s.ready != ready {
		s.ready = ready
		o.emit(Ready{Seat: s.id, Ready: ready})
	}
}
