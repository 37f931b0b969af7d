package node

import (
	"slices"

	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// Status is what a node is doing, as GET /v1/status gives it.
type Status = report.Status

// Status returns the node's state and counters.
func (n *Node) Status() Status {
	m := n.membership.Load()
	status := Status{
		Role:            "node",
		Name:            m.member.Name,
		Peer:            n.host.ID().String(),
		Network:         m.authority.Network().String(),
		Addrs:           p2p.Addrs(n.host),
		Routing:         string(n.routing),
		Relay:           m.member.Relay,
		Epoch:           m.calendar.Slot(n.env.Clock.Now()),
		Generation:      n.generation(),
		KeysUntil:       n.keysUntil(),
		SubscribeGrants: slices.Clone(m.raw.GetSubscribeGrants()),
		PublishGrants:   slices.Clone(m.raw.GetPublishGrants()),
		Waiting:         n.waits.current(),
		Durable:         n.durableStatus(),
		Audience:        n.audienceStatus(),
		Sealed:          n.sealStatus(),
		Drops:           n.drops.Snapshot(),
	}
	if what := n.directory.Waiting(); what != "" {
		status.Waiting = append(status.Waiting, what)
	}
	status.Reachability, status.Circuits = n.reachStatus()
	status.Sent.Frames, status.Sent.Bytes = n.links.Sent()
	logBytes := n.keeper.Bytes()
	n.mu.Lock()
	defer n.mu.Unlock()
	stats := n.core.Router.Stats()
	status.Recovery = report.RecoveryStatus{Recovered: stats.Recovered, Requests: stats.Requests, Omitted: stats.Omitted}
	if logBytes > 0 || m.member.Relay || len(n.publishers) > 0 {
		status.Log = report.LogStatus{Bytes: logBytes, Limit: n.keeper.limit}
	}
	if n.keeper.failure != nil {
		status.Log.Error = n.keeper.failure.Error()
	}
	for _, s := range sortedValues(n.subscriptions) {
		if s.relay || s.trial != nil {
			continue
		}
		status.Subscriptions = append(status.Subscriptions, report.SubscriptionStatus{
			Type:        s.typ,
			Filter:      s.source,
			Publishers:  s.publishers,
			NarrowedTo:  s.NarrowedTo(),
			Ready:       n.core.Ready(s.id),
			Received:    s.received.Load(),
			Opened:      s.opened.Load(),
			FilteredOut: s.filteredOut.Load(),
			Delivered:   s.delivered.Load(),
			Withheld:    s.withheld.Load(),
			Gaps:        s.gaps.Load(),
		})
	}
	for _, p := range sortedValues(n.publishers) {
		if out, typ := p.current.Load(), p.typ; out != nil {
			status.Feeds = append(status.Feeds, report.FeedStatus{
				Type:      typ,
				Feed:      out.Feed().ID.String(),
				Published: out.signed.Load(),
				Roots:     n.core.Router.Roots(typ),
				Stalled:   n.namesOf(append(n.core.Router.Stalled(typ), p.stalled...)),
			})
		}
	}
	for _, seat := range n.core.Seats() {
		var parent string
		if id := seat.Parent.End.Peer; id != "" {
			parent = n.nameOf(id)
		}
		status.Seats = append(status.Seats, report.SeatStatus{
			ID:         seat.ID.String(),
			Type:       seat.Space.Type.Name,
			Attribute:  seat.Space.DimensionName(seat.Credential.Dimension),
			Credential: seat.Space.Label(seat.Credential),
			Ready:      seat.Ready,
			Leaving:    seat.Leaving,
			Parent:     parent,
			Depth:      len(seat.Path),
			Children:   len(seat.Children),
			Received:   seat.Received,
			Outside:    seat.Outside,
			Spill:      seat.Spill,
			Forwarded:  seat.Forwarded,
		})
	}
	return status
}
