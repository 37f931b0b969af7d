package member

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/dissemination"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/overlay"
)

// Drain returns what the driver must do about all calls since the last Drain.
func (m *Member) Drain() Output {
	m.settle()
	out := m.out
	m.out = Output{}
	out.Write = m.storage.needsWriter()
	for _, p := range m.publishers {
		out.Heads = append(out.Heads, p.records...)
		p.records = nil
	}
	return out
}

// settle lets the overlay and the router answer each other until both are quiet.
func (m *Member) settle() {
	for {
		// The overlay goes first, because the router must know of a link before a
		// frame that this member sent to itself arrives on it.
		overlayActions := m.overlay.Drain()
		for _, action := range overlayActions {
			m.fromOverlay(action)
		}
		routerActions := m.router.Drain()
		for _, action := range routerActions {
			m.fromRouter(action)
		}
		if len(overlayActions)+len(routerActions) > 0 {
			continue
		}
		if len(m.loopback) == 0 {
			return
		}
		next := m.loopback[0]
		m.loopback = slices.Delete(m.loopback, 0, 1)
		m.route(m.self, next)
	}
}

func (m *Member) fromOverlay(action overlay.Action) {
	switch a := action.(type) {
	case overlay.Send:
		m.send(a.To, a.Contact, feed.Message{Frame: a.Frame})
	case overlay.Announce:
		m.out.Announces = append(m.out.Announces, a)
	case overlay.Silent:
		m.out.Silent = append(m.out.Silent, a.Peer)
		m.router.PeerDown(a.Peer)
	case overlay.Linked:
		m.router.AddLink(a.End, a.Seat, a.Type, a.Publisher)
	case overlay.Unlinked:
		m.router.RemoveLink(a.End)
	case overlay.Retire:
		m.router.Retire(a.End)
	case overlay.Ready:
		m.router.SetReady(a.Seat, a.Ready)
	case overlay.Left:
		m.seats.forget(a.Seat)
	}
}

func (m *Member) fromRouter(action dissemination.Action) {
	switch a := action.(type) {
	case dissemination.Send:
		m.send(a.To, a.Contact, a.Message)
	case dissemination.Derive:
		m.out.Derives = append(m.out.Derives, a)
	case dissemination.Store:
		m.storage.add(a)
	case dissemination.Fetch:
		m.out.Fetches = append(m.out.Fetches, a)
	case dissemination.List:
		m.out.Lists = append(m.out.Lists, a)
	case dissemination.Deliver:
		m.deliver(a)
	case dissemination.Gap:
		m.notify(a.Consumer, Notice{Feed: a.Feed, Gap: &a})
	case dissemination.Reached:
		if attached := m.seats.attachments[a.Consumer]; attached != nil && attached.subscription.options.Keep {
			m.storage.addCheckpoint(attached.subscription.space.Type.Name, a.Checkpoint)
		}
		m.notify(a.Consumer, Notice{Checkpoint: &a.Checkpoint})
	case dissemination.CaughtUp:
		if attached := m.seats.attachments[a.Consumer]; attached != nil {
			attached.reach(a)
			m.notifyMilestones(attached.subscription)
		}
	case dissemination.MissingKeys:
		m.requestKeys(a)
	case dissemination.Shun:
		m.out.Shun = append(m.out.Shun, a.Peer)
		m.PeerDown(a.Peer)
	case dissemination.ConsumerReady:
		if attached := m.seats.attachments[a.Consumer]; attached != nil {
			attached.ready = true
		}
	case dissemination.UplinkReady:
		m.overlay.Fed(a.End)
	case dissemination.UplinkDrained:
		m.overlay.Drop(a.End)
	case dissemination.Broken:
		m.overlay.Drop(a.End)
	}
}

func (m *Member) send(to peer.ID, contact []byte, message feed.Message) {
	if to == m.self {
		m.loopback = append(m.loopback, message)
		return
	}
	m.out.Sends = append(m.out.Sends, Send{To: to, Contact: contact, Message: message})
}

func (m *Member) deliver(d dissemination.Deliver) {
	events := make([]Sealed, 0, len(d.Events))
	for _, e := range d.Events {
		if a := m.seats.attachments[e.Consumer]; a != nil {
			events = append(events, Sealed{Event: e.Event, Body: e.Body, Via: a.credential, Late: d.Late, after: e.After})
		}
	}
	m.notify(d.Consumer, Notice{Feed: d.Feed, Events: events})
}

// notify puts a notice in the inbox of the subscription that it is for. A relay's
// seats have no subscriber to tell.
func (m *Member) notify(id dissemination.Consumer, notice Notice) {
	a := m.seats.attachments[id]
	if a == nil || a.subscription.options.Keep {
		return
	}
	notice.Subscription, notice.Via, notice.credit = a.subscription.ID, a.credential, Credit(id)
	a.subscription.receive(notice, m.now)
	m.out.Notices = append(m.out.Notices, notice)
}

// notifyMilestones tells a subscription of those that its last seat has now reached.
func (m *Member) notifyMilestones(s *Subscription) {
	for _, milestone := range []Milestone{CaughtUp, Finished} {
		behind := func(a *attachment) bool { return !slices.Contains(a.reached, milestone) }
		if len(s.attachments) > 0 && s.reached < milestone && !slices.ContainsFunc(s.attachments, behind) {
			s.reached = milestone
			m.notify(s.attachments[0].id, Notice{Milestone: milestone})
		}
	}
}

// requestKeys notes that a feed waits for the keys of its epoch. The router says so
// again for as long as it does. A relay needs no keys to forward or store.
func (m *Member) requestKeys(u dissemination.MissingKeys) {
	a := m.seats.attachments[u.Consumer]
	if a == nil || a.subscription.options.Keep {
		return
	}
	a.subscription.needed[u.Epoch] = true
	if request := (KeyRequest{a.subscription.ID, u.Epoch}); !slices.Contains(m.out.Keys, request) {
		m.out.Keys = append(m.out.Keys, request)
	}
}
