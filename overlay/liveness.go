package overlay

import (
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/time/rate"

	"github.com/hedgerow-p2p/hedgerow/internal/link"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	// TickInterval is how often to call Tick.
	TickInterval = 200 * time.Millisecond

	beatInterval = 750 * time.Millisecond
	silenceLimit = 3 * time.Second
	// maxLoad keeps a child's claim about its subtree from overflowing a sum.
	maxLoad = 1 << 20
)

// A neighbour is a peer with which this one has links.
type neighbour struct {
	links   int
	silence time.Duration
}

func (o *Overlay) linked(l Linked) {
	n := o.neighbours[l.End.Peer]
	if n == nil {
		n = &neighbour{}
		o.neighbours[l.End.Peer] = n
	}
	n.links++
	o.emit(l)
}

func (o *Overlay) unlinked(end link.End) {
	n := o.neighbours[end.Peer]
	n.links--
	if n.links == 0 {
		delete(o.neighbours, end.Peer)
	}
	o.emit(Unlinked{End: end})
}

// Tick sends heartbeats and acts on deadlines.
func (o *Overlay) Tick() {
	o.dropSilent()
	beat := o.due(o.nextBeat)
	if beat {
		o.nextBeat = o.after(beatInterval)
		maps.DeleteFunc(o.limiters, func(_ peer.ID, l *rate.Limiter) bool { return l.TokensAt(o.now) >= requestBurst })
	}
	for _, s := range slices.Clone(o.seats) {
		if beat {
			o.beat(s)
			o.expireLinks(s)
			o.expireRequests(s)
			o.tickRoot(s)
		}
		o.tickSearch(s)
		o.finishLeaving(s)
	}
	for _, pub := range o.publications {
		if beat {
			o.tickPublication(pub)
		} else {
			o.repeatFirstOffers(pub)
		}
	}
}

func (o *Overlay) dropSilent() {
	// A late tick means that this process is short of CPU, and may not have read what its
	// neighbours sent. Little of that time is counted as their silence.
	elapsed := o.now.Sub(o.lastTick)
	if elapsed > 2*TickInterval {
		elapsed = TickInterval / 4
	}
	o.lastTick = o.now
	var silent []peer.ID
	for id, n := range o.neighbours {
		n.silence += elapsed
		if n.silence > silenceLimit && id != o.Self {
			silent = append(silent, id)
		}
	}
	slices.Sort(silent)
	for _, id := range silent {
		o.emit(Silent{Peer: id})
		o.PeerDown(id)
	}
}

// PeerDown ends all links with a peer, and all waits for it.
func (o *Overlay) PeerDown(id peer.ID) {
	var ends []link.End
	for _, s := range o.seats {
		for _, c := range s.children {
			ends = append(ends, c.end)
		}
		for _, up := range s.uplinks {
			ends = append(ends, up.end)
		}
		s.recoveryPeers = slices.DeleteFunc(s.recoveryPeers, func(p recoveryPeer) bool { return p.peer == id })
		o.stopAwaiting(s, id)
		o.endProbes(s, func(p *pendingProbe) bool { return p.peer == id })
	}
	for _, pub := range o.publications {
		for _, root := range pub.roots {
			ends = append(ends, root.end)
		}
	}
	for _, end := range ends {
		if end.Peer == id {
			o.lose(end)
		}
	}
}

// expireLinks repeats a seat's unanswered offers, and ends the links whose time is up.
func (o *Overlay) expireLinks(s *seat) {
	var ends []link.End
	for _, c := range s.children {
		switch {
		case c.attached:
		case o.due(c.offered.Add(answerTimeout)):
			ends = append(ends, c.end)
		case o.due(c.offered.Add(beatInterval / 2)):
			o.emit(c.offer)
		}
	}
	for _, up := range s.uplinks {
		unfed := up == s.parent && !up.fed && o.due(up.since.Add(unfedTimeout))
		if unfed || (!up.retireBy.IsZero() && o.due(up.retireBy)) {
			ends = append(ends, up.end)
		}
	}
	for _, end := range ends {
		o.detach(end)
	}
}

// beat sends a seat's heartbeats. Those to its parents go first, so that the parent of a
// leaving seat has made room by the time that the seat's children ask it for a place.
func (o *Overlay) beat(s *seat) {
	size := 1
	for _, c := range s.children {
		size += c.load
	}
	for _, up := range s.uplinks {
		o.sendOn(up.end, heartbeatFrame(&wire.Heartbeat{Size: uint32(size), Leaving: s.evictsChildren() || up != s.parent}))
	}
	if s.renewals > 0 && s.parent != nil {
		s.renewals--
		o.sendRenewal(s)
	}
	for _, c := range s.children {
		o.beatDown(c)
	}
}

func (o *Overlay) beatDown(c *child) {
	// A child that its successor failed to adopt has to find a place itself.
	displaced := o.replaced(c) && c.successor.attached && o.due(c.successor.offered.Add(roundTimeout))
	if c.attached {
		o.sendOn(c.end, heartbeatFrame(&wire.Heartbeat{
			Path:     c.seat.path,
			Leaving:  c.seat.evictsChildren() || c.seat.leaf() || displaced,
			Partners: o.introduce(c),
		}))
	}
}

func (o *Overlay) onHeartbeat(end link.End, beat *wire.Heartbeat) {
	up, c := o.uplinks[end], o.children[end]
	switch {
	case c != nil:
		c.load = int(min(beat.GetSize(), maxLoad))
		if beat.GetLeaving() {
			c.goneBy = o.after(silenceLimit)
		}
	case up == nil && o.rootLinks[end] == nil:
		o.sendOn(end, detachFrame())
	case up == nil || up != up.seat.parent:
	case !usablePath(up.seat, beat.GetPath()):
		o.detach(end)
	case beat.GetLeaving() && !up.seat.leaving():
		o.move(up.seat)
	case slices.Equal(beat.GetPath(), up.seat.path[:len(up.seat.path)-1]):
	case o.allow(end.Peer): // a new path costs a frame to every seat below
		o.setPath(up.seat, beat.GetPath())
	}
	if up != nil && up == up.seat.parent {
		o.onIntroduction(up.seat, beat.GetPartners())
	}
}

func heartbeatFrame(beat *wire.Heartbeat) *wire.Frame {
	return &wire.Frame{Body: &wire.Frame_Heartbeat{Heartbeat: beat}}
}
