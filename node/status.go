package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/internal/member"
	"github.com/hedgerow-p2p/hedgerow/keyserver/client"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// Status returns the node's state and counters, as GET /v1/status gives them. For their
// fields, see [report.Status].
func (n *Node) Status() report.Status {
	snapshot, epoch, traffic := n.membership.Current(), n.membership.Epoch(), n.driver.Traffic()
	status := report.Status{
		Role:          "node",
		Name:          snapshot.Statement.Name,
		Network:       snapshot.Authority.Network().String(),
		Routing:       string(n.settings.Routing),
		Relay:         snapshot.Statement.Relay,
		Epoch:         epoch.Slot,
		Generation:    epoch.Generation,
		KeysUntil:     n.keysUntil(),
		Waiting:       n.tasks.Waiting(),
		Subscriptions: n.subscriptions.Status(),
		Durable:       n.asMember().durableStatus(),
		Views:         n.views.Status(),
		Audience:      n.audiences.Status(),
		Sent:          report.SentStatus{Frames: traffic.FramesSent, Bytes: traffic.BytesSent},
		Drops:         n.drops.Snapshot(),
	}
	status.SubscribeGrants, status.PublishGrants = snapshot.Grants()
	n.network.describe(&status)
	if what := n.driver.Directory.Waiting(); what != "" {
		status.Waiting = append(status.Waiting, what)
	}
	if sealed := n.store.Sealed(); sealed != nil {
		status.Sealed = report.SealStatus{TPM: sealed.Path, PCRs: sealed.Selection().String()}
	}
	n.describeCore(&status)
	return status
}

// describeCore fills in the part of a status that the core knows.
func (n *Node) describeCore(status *report.Status) {
	core := n.driver.Describe()
	status.Recovery = report.RecoveryStatus{Recovered: core.Recovered, Requests: core.Requests, Omitted: core.Omitted}
	if bytes := n.driver.Journal.Bytes(); bytes > 0 || status.Relay || len(core.Publishers) > 0 {
		status.Log = report.LogStatus{Bytes: bytes, Limit: n.settings.RetainBytes}
	}
	if core.LogFailure != nil {
		status.Log.Error = core.LogFailure.Error()
	}
	slices.SortFunc(core.Publishers, func(a, b member.PublisherInfo) int { return strings.Compare(a.Type, b.Type) })
	for _, p := range core.Publishers {
		if p.Feed != nil {
			status.Feeds = append(status.Feeds, report.FeedStatus{
				Type: p.Type, Feed: p.Feed.ID.String(), Published: p.Last, Patterns: p.Patterns,
				Roots: p.Roots, Stalled: n.driver.NamesOf(slices.Concat(p.Stalled, p.LeftBehind)),
			})
		}
	}
	for _, seat := range core.Seats {
		var parent string
		if id := seat.Parent.End.Peer; id != "" {
			parent = n.driver.NameOf(id)
		}
		status.Seats = append(status.Seats, report.SeatStatus{
			ID:         seat.ID.String(),
			Type:       seat.Space.Type.Name,
			Attribute:  seat.Space.DimensionName(seat.Credential.Dimension),
			Credential: seat.Label,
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
}

// Health returns when the first of the node's keys run out, unless they are renewed. It
// returns an error once they have, or Done is closed. GET /healthz gives the same.
func (n *Node) Health() (keysUntil time.Time, err error) {
	keysUntil = n.keysUntil()
	if err := n.Err(); err != nil {
		return keysUntil, err
	}
	if n.tasks.Clock.Now().After(keysUntil) {
		return keysUntil, fmt.Errorf("the keys ran out at %s; check that the key server is running",
			keysUntil.Format(time.RFC3339))
	}
	return keysUntil, nil
}

func (n *Node) keysUntil() time.Time {
	horizons := []credentials.Epoch{n.membership.Current().Statement.Epoch}
	if attributes := n.attributes.Horizon(); attributes != (credentials.Epoch{}) {
		horizons = append(horizons, attributes)
	}
	if n.subscriptions != nil {
		horizons = slices.Concat(horizons, n.subscriptions.Horizons(), n.publishers.Horizons())
	}
	var expiries []time.Time
	for _, epoch := range horizons {
		expiries = append(expiries, n.membership.Schedule().Expiry(epoch))
	}
	return slices.MinFunc(expiries, time.Time.Compare)
}

// Directory returns what the node's copy of the directory says of a type.
func (n *Node) Directory(typ string) report.Directory {
	d := report.Directory{Roots: n.driver.Census(typ).Roots}
	for _, record := range n.driver.Directory.Records() {
		if f := record.Feed; f != nil && f.Type == typ {
			attributes := map[string][]string{}
			for name, values := range f.Attributes {
				attributes[name] = slices.Clone(values)
			}
			d.Feeds = append(d.Feeds, report.FeedRecord{
				Publisher: f.PublisherName, Attributes: attributes, Live: f.Live(n.tasks.Clock.Now()), Heard: f.Heard,
				OldList: f.ListVersion < n.membership.Bulletin().Lists[typ],
			})
		}
	}
	return d
}

// KeyServers calls all the key servers at once, and says how each answered before ctx ended.
func (n *Node) KeyServers(ctx context.Context) (servers []report.KeyServer) {
	for _, p := range n.membership.KeyServer.Probe(ctx) {
		servers = append(servers, report.KeyServer{
			Addr: p.Addr, Listed: p.Listed, Answered: p.Err == nil || errors.Is(p.Err, client.ErrClock),
			Err: p.Err, Took: p.Took, Ahead: p.Ahead,
		})
	}
	return servers
}

// Relays calls all the network's relays at once, and says which answered before ctx ended.
func (n *Node) Relays(ctx context.Context) []report.Relay { return n.driver.CallRelays(ctx) }

// Renew asks a key server once for the member's statement, grants and schema. The node
// does that by itself in each epoch. If the member has been revoked, Renew gives ErrDenied
// and Done is closed.
func (n *Node) Renew(ctx context.Context) error {
	if n.tasks.Open().Err() != nil {
		return ErrClosed
	}
	return n.membership.Refresh(ctx)
}
