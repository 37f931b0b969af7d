package overlay

import (
	"encoding/binary"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/time/rate"
	"google.golang.org/protobuf/proto"

	"github.com/hedgerow-p2p/hedgerow/credentials/join"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/link"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// These limit the requests that one peer may make. The burst lets it place all its seats at
// once, and lets a parent pass on its share of a burst of joins.
const (
	requestsPerSecond = 256
	requestBurst      = 4096
)

// These limit the refusals of requests that no seat has opened. A refusal is sent to the
// addresses in the request, and any member can have a request passed up with addresses of its
// choosing, so without a limit it could make this peer dial anyone. A newcomer that gets no
// refusal loses only a second.
const (
	unopenedRefusalsPerSecond = 1
	unopenedRefusalBurst      = 64
)

// maxRequestBytes bounds a request that seats pass on. Without it one member could fill the
// queues between honest peers.
const maxRequestBytes = 32 << 10

// allow counts one request against a peer's rate limit, and reports whether it is within it.
func (o *Overlay) allow(from peer.ID) bool {
	limiter := o.limiters[from]
	if limiter == nil {
		limiter = rate.NewLimiter(requestsPerSecond, requestBurst)
		o.limiters[from] = limiter
	}
	if !limiter.AllowN(o.now, 1) {
		o.Drops.Add(drops.RateLimited)
		return false
	}
	return true
}

// onProbe handles a connection request. If it came straight from its author, it is for the
// seat s that the frame names. If it came over a link, it is for the seat at this end of that
// link.
func (o *Overlay) onProbe(end link.End, s *seat, probe *wire.Probe) {
	if !o.allow(end.Peer) {
		return
	}
	request := probe.GetRequest()
	if proto.Size(request) > maxRequestBytes {
		o.Drops.Add(drops.Oversized)
		return
	}
	direct := end.ID == 0
	if len(request.GetPeer()) == 0 || (direct && peer.ID(request.GetPeer()) != end.Peer) {
		o.Drops.Add(drops.Malformed)
		return
	}
	up, down := o.uplinks[end], o.children[end]
	switch {
	case direct:
	case up != nil && up == up.seat.parent:
		s = up.seat
	case down != nil:
		s = down.seat
	case up != nil && !up.publisher:
		s = nil
	default:
		// The request came over no link of ours, so nothing shows that its author is real, and
		// an answer could go to any address.
		o.Drops.Add(drops.Stray)
		return
	}
	// The parent sent the request before it heard that this seat is leaving. It now has room
	// in this seat's place, so the request goes back to it.
	if up != nil && s != nil && s.leaving() && probe.GetHops() < maxHops {
		o.pass(up.end, probe, probe.GetBranches())
		return
	}
	refuse := o.refuse
	if down != nil {
		refuse = o.refuseUnopened
	}
	if s == nil || !s.placed() || probe.GetHops() >= maxHops || slices.Contains(s.path, request.GetSeat()) {
		refuse(probe)
		return
	}
	switch r, ok := s.open(request); {
	case ok:
		o.place(s, r, probe)
	case up != nil:
		o.proposeSwap(s, probe)
	case s.parent != nil:
		o.pass(s.parent.end, probe, probe.GetBranches())
	default:
		refuse(probe)
	}
}

// place offers the newcomer a place, or passes its request down.
func (o *Overlay) place(s *seat, r opened, probe *wire.Probe) {
	request := probe.GetRequest()
	if s.hasChild(request.GetSeat()) {
		o.Drops.Add(drops.Replayed)
		o.refuse(probe)
		return
	}
	if replaced := o.replaceable(s, probe.GetReplaces()); replaced != nil {
		replaced.successor = o.offer(s, r, request)
		return
	}
	if o.hasRoom(s, r, request) {
		o.offer(s, r, request).unsolicited = probe.GetEntry() == 0
		return
	}
	candidates := slices.DeleteFunc(slices.Clone(s.children), func(c *child) bool {
		return c.leaf || !o.stays(c) || (c.unsolicited && !c.attached)
	})
	switch next := bestReachableChild(candidates, r); {
	case next != nil && o.displaces(r, request, next):
		next.successor = o.offer(s, r, request)
		next.successor.unsolicited = probe.GetEntry() == 0
	case next != nil:
		next.load++
		o.pass(next.end, probe, probe.GetBranches())
	case len(candidates) == 0 || o.Relay:
		o.refuse(probe)
	case probe.GetBranches() == 0:
		for _, c := range candidates {
			o.pass(c.end, probe, uint32(len(candidates)))
		}
	default:
		// A request is copied to several children only once on its way, or it could reach
		// every seat of a subtree.
		next = lightest(candidates)
		next.load++
		o.pass(next.end, probe, probe.GetBranches())
	}
}

// bestChild picks a child that is sure to contain the newcomer, if one is.
func bestChild(children []*child, r opened) *child {
	var same, own []*child
	for _, c := range children {
		if c.sameAs(r) {
			same = append(same, c)
		} else if c.equal {
			own = append(own, c)
		}
	}
	switch {
	case len(same) > 0:
		return lightest(same)
	case len(own) == 0:
		return nil
	case r.finer():
		// Newcomers with the same credential are sent the same way, so that they meet in one
		// subtree.
		return own[binary.BigEndian.Uint64(r.class[:])%uint64(len(own))]
	default:
		return lightest(own)
	}
}

func lightest(children []*child) *child {
	return slices.MinFunc(children, func(a, b *child) int { return a.load - b.load })
}

// hasRoom reports whether a seat can take a newcomer as its child. It takes Degree children
// that are sent all that the seat itself gets, and one child for each finer credential. A
// child that hides its credential is sent everything, so it counts toward Degree.
func (o *Overlay) hasRoom(s *seat, r opened, request *wire.Request) bool {
	if len(s.path) >= maxPath || (request.GetApart() && o.hasChildOf(s.tree, peer.ID(request.GetPeer()))) {
		return false
	}
	// The count below leaves out children that say that they are leaving or that change their
	// credential, so the total needs a limit of its own.
	if len(s.children) >= 2*o.childLimit()+o.Degree {
		return false
	}
	rivals := 0
	for _, c := range s.children {
		if o.stays(c) && !c.leaf && (c.sameAs(r) || (!r.finer() && !c.finer())) {
			rivals++
		}
	}
	switch {
	case request.GetLeaf():
		return len(o.children) < o.childLimit()
	case r.finer():
		return rivals == 0 && len(o.children) < o.childLimit()
	default:
		return rivals < o.Degree
	}
}

func (o *Overlay) childLimit() int {
	if o.Relay {
		return maxRelayChildren
	}
	return maxChildren
}

func (o *Overlay) hasChildOf(tree Tree, id peer.ID) bool {
	for end, c := range o.children {
		if end.Peer == id && c.seat.tree == tree && o.stays(c) {
			return true
		}
	}
	return false
}

// replaceable returns the child that a swap would move below the newcomer.
func (o *Overlay) replaceable(s *seat, id uint64) *child {
	for _, c := range s.children {
		if id != 0 && c.id == id && o.stays(c) && len(o.children) < 2*o.childLimit() {
			return c
		}
	}
	return nil
}

func (o *Overlay) offer(s *seat, r opened, request *wire.Request) *child {
	c := &child{
		seat:    s,
		id:      request.GetSeat(),
		end:     link.End{Peer: peer.ID(request.GetPeer()), ID: o.newID()},
		opened:  r,
		leaf:    request.GetLeaf(),
		load:    1,
		offered: o.now,
	}
	s.children = append(s.children, c)
	o.children[c.end] = c
	frame := &wire.Frame{Seat: c.id, Body: &wire.Frame_Offer{Offer: &wire.Offer{
		Type:    s.tree.Type,
		Request: request.GetId(),
		Proof:   join.Prove(r.secret, o.Self, c.end.ID),
		Path:    s.path,
	}}}
	c.offer = Send{To: c.end.Peer, Contact: request.GetContact(), Frame: c.end.Address(frame)}
	o.emit(c.offer)
	return c
}

func (o *Overlay) pass(end link.End, probe *wire.Probe, branches uint32) {
	o.sendOn(end, probeFrame(&wire.Probe{
		Request:  probe.GetRequest(),
		Hops:     probe.GetHops() + 1,
		Entry:    probe.GetEntry(),
		Branches: branches,
	}))
}

// proposeSwap sends a seat's own request to a newcomer whose request it could not open. If the
// newcomer can open it, the newcomer takes the seat's place and adopts it.
func (o *Overlay) proposeSwap(s *seat, probe *wire.Probe) {
	o.sendToAuthor(probe.GetRequest(), &wire.Frame{Body: &wire.Frame_Swap{Swap: &wire.Swap{
		Refusal:       refusalOf(probe),
		Request:       o.newRequest(s).request,
		ParentPeer:    []byte(s.parent.end.Peer),
		ParentSeat:    s.path[len(s.path)-2],
		ParentContact: o.ContactOf(s.parent.end.Peer),
	}}})
}

func (o *Overlay) refuse(probe *wire.Probe) {
	if probe.GetEntry() != 0 {
		o.sendToAuthor(probe.GetRequest(), &wire.Frame{Body: &wire.Frame_Refusal{Refusal: refusalOf(probe)}})
	}
}

// refuseUnopened refuses a request that came up from a child and that no seat has opened.
func (o *Overlay) refuseUnopened(probe *wire.Probe) {
	if probe.GetEntry() != 0 && !o.unopenedRefusals.AllowN(o.now, 1) {
		o.Drops.Add(drops.RateLimited)
		return
	}
	o.refuse(probe)
}

func refusalOf(probe *wire.Probe) *wire.Refusal {
	return &wire.Refusal{Request: probe.GetRequest().GetId(), Entry: probe.GetEntry(), Branches: probe.GetBranches()}
}
