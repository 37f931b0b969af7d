package node

import (
	"net/http"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/metrics"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// meters hold the counts that must outlast seats, feeds and subscriptions. The
// node's lock guards them.
type meters struct {
	framesReceived uint64
	// byType has an entry for each of the schema's types at most.
	byType map[string]*typeMeters
}

type typeMeters struct {
	published, sent, received uint64
	// ended sums the subscriptions that are over.
	ended report.EventCounts
}

func (m *meters) of(typ string) *typeMeters {
	if m.byType == nil {
		m.byType = map[string]*typeMeters{}
	}
	if m.byType[typ] == nil {
		m.byType[typ] = &typeMeters{}
	}
	return m.byType[typ]
}

func (m *meters) countSent(message feed.Message) {
	for _, batch := range message.Batches {
		m.of(message.Feed.Type).sent += uint64(len(batch.Events))
	}
}

func (m *meters) countReceived(message feed.Message) {
	m.framesReceived++
	for _, batch := range message.Batches {
		m.of(message.Feed.Type).received += uint64(len(batch.Events))
	}
}

func (m *meters) countEnded(s *Subscription) {
	if s != nil && s.trial == nil {
		m.of(s.typ).ended.Add(s.counts())
	}
}

func (s *Subscription) counts() report.EventCounts {
	return report.EventCounts{
		Received: s.received.Load(), Opened: s.opened.Load(), FilteredOut: s.filteredOut.Load(),
		Withheld: s.withheld.Load(), Delivered: s.delivered.Load(), Gaps: s.gaps.Load(),
	}
}

// Metrics returns the handler of GET /metrics, for a program that serves HTTP
// itself. It checks no token.
func (n *Node) Metrics() http.Handler { return metrics.Handler(n.measure) }

// A typeReading is the state of one event type at a scrape.
type typeReading struct {
	typeMeters
	events                                 report.EventCounts
	seats, unready, roots, depth, children int
	subscriptions, publishers              int
	fed, stalled                           int
}

type reading struct {
	types                   map[string]*typeReading
	framesReceived, rejoins uint64
	memoryLog               int
}

// read copies what the lock guards, so that a slow scrape does not hold it.
func (n *Node) read() reading {
	n.mu.Lock()
	defer n.mu.Unlock()
	r := reading{types: map[string]*typeReading{}, framesReceived: n.meters.framesReceived, rejoins: n.core.Overlay.Rejoins, memoryLog: n.core.Router.Stats().LogBytes}
	of := func(typ string) *typeReading {
		if r.types[typ] == nil {
			r.types[typ] = &typeReading{typeMeters: *n.meters.of(typ), events: n.meters.of(typ).ended}
		}
		return r.types[typ]
	}
	for typ := range n.membership.Load().spaces {
		t := of(typ)
		for range n.view.Publishers(typ, n.env.Clock.Now()) {
			t.publishers++
		}
	}
	for _, s := range n.subscriptions {
		if t := of(s.typ); !s.relay && s.trial == nil {
			t.subscriptions++
			t.events.Add(s.counts())
		}
	}
	for typ := range n.publishers {
		of(typ).fed, of(typ).stalled = n.core.Router.Roots(typ), len(n.core.Router.Stalled(typ))
	}
	for _, seat := range n.core.Seats() {
		t := of(seat.Space.Type.Name)
		t.seats, t.children, t.depth = t.seats+1, t.children+len(seat.Children), max(t.depth, len(seat.Path))
		if seat.Root {
			t.roots++
		}
		if !seat.Ready {
			t.unready++
		}
	}
	return r
}

func (n *Node) measure(m metrics.Scrape) {
	status, r, work := n.Status(), n.read(), &n.secrets.Work
	m.Member(status.Role, status.Name, status.Network, status.Generation, len(n.host.Network().Peers()), &n.drops)
	m.Flag("healthy", "1 while the process can do its work.", n.healthy() == nil)
	m.Time("keys_expiry", "When the first of the node's keys run out, unless renewed.", status.KeysUntil)
	m.Gauge("waits", "Things that the node has waited for over a second; its status names them.", float64(len(status.Waiting)))
	for _, state := range []string{"public", "private", "unknown"} {
		m.Flag("reachability", "1 for the state that says whether other members can dial the node.", status.Reachability == state, "state", state)
	}
	m.Gauge("circuits", "Relays through which the node is reached.", float64(len(status.Circuits)))

	m.Counter("rejoins", "Times that a seat lost or left its parent, and sought another.", r.rejoins)
	m.Counter("link_sent_frames", "Frames sent on links.", status.Sent.Frames)
	m.Counter("link_sent_bytes", "Bytes sent on links.", status.Sent.Bytes)
	m.Counter("link_received_frames", "Frames received on links.", r.framesReceived)
	m.Counter("link_received_bytes", "Bytes received on links.", n.links.Received())

	m.Counter("recovered_events", "Events that came by gossip.", status.Recovery.Recovered)
	m.Counter("recovery_requests", "Pulls for missing events or pieces.", status.Recovery.Requests)
	m.Counter("omitted_events", "Events that a parent left out and a digest found.", status.Recovery.Omitted)

	m.Counter("locks_made", "Locks made for cold cells.", work.LocksMade.Load())
	m.Counter("locks_opened", "Locks opened for cold cells, at three pairings each.", work.LocksOpened.Load())
	m.Counter("tag_pairings", "Pairings for the tag secret of a credential in a feed.", work.TagSecrets.Load())

	m.Gauge("log_bytes", "Size of the log of events.", float64(status.Log.Bytes), "place", "disk")
	m.Gauge("log_bytes", "Size of the log of events.", float64(r.memoryLog), "place", "memory")
	m.Gauge("log_limit_bytes", "Size at which the log on disk drops its oldest events.", float64(n.keeper.limit))
	m.Flag("log_failing", "1 if the last write to the log on disk failed.", status.Log.Error != "")

	for typ, t := range r.types {
		t.measure(m, "type", typ)
	}
}

func (t *typeReading) measure(m metrics.Scrape, label ...string) {
	m.Gauge("seats", "The node's seats.", float64(t.seats), label...)
	m.Gauge("seats_unready", "Seats without a complete path to the publishers.", float64(t.unready), label...)
	m.Gauge("root_seats", "Seats that are roots.", float64(t.roots), label...)
	m.Gauge("tree_depth", "Depth of the deepest seat; 1 is a root.", float64(t.depth), label...)
	m.Gauge("children", "Children of all the seats.", float64(t.children), label...)
	m.Gauge("subscriptions", "Running subscriptions.", float64(t.subscriptions), label...)
	m.Gauge("open_feeds", "Open feeds in the whole network: one for each running publisher.", float64(t.publishers), label...)
	m.Gauge("fed_roots", "Roots that this node feeds as a publisher.", float64(t.fed), label...)
	m.Gauge("stalled_roots", "Roots that this publisher no longer waits for.", float64(t.stalled), label...)

	m.Counter("events_published", "Events that this node published.", t.published, label...)
	m.Counter("link_sent_events", "Copies of events sent on links.", t.sent, label...)
	m.Counter("link_received_events", "Copies of events received on links.", t.received, label...)
	m.Counter("events_received", "Sealed events that reached subscriptions.", t.events.Received, label...)
	m.Counter("events_opened", "Events that subscriptions decrypted.", t.events.Opened, label...)
	m.Counter("events_filtered_out", "Opened events that failed the exact filter.", t.events.FilteredOut, label...)
	m.Counter("events_withheld", "Events that were meant for other readers.", t.events.Withheld, label...)
	m.Counter("events_delivered", "Events handed to subscribers.", t.events.Delivered, label...)
	m.Counter("gaps", "Gaps reported to subscribers.", t.events.Gaps, label...)
}
