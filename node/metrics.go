package node

import (
	"net/http"

	"github.com/hedgerow-p2p/hedgerow/internal/metrics"
	"github.com/hedgerow-p2p/hedgerow/node/internal/driver"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// Metrics returns the handler of GET /metrics, for a program that serves HTTP
// itself. It checks no token.
func (n *Node) Metrics() http.Handler { return metrics.Handler(n.measure) }

// A typeReading is the state of one event type at a scrape.
type typeReading struct {
	events                                 report.EventCounts
	traffic                                driver.EventTraffic
	published                              uint64
	seats, unready, roots, depth, children int
	subscriptions, publishers              int
	fed, stalled                           int
}

// readTypes returns a reading for each type of the schema.
func (n *Node) readTypes(status report.Status, core driver.Description, traffic driver.Traffic) map[string]*typeReading {
	readings, counts := map[string]*typeReading{}, n.subscriptions.Counts()
	for typ := range n.membership.Current().Spaces {
		readings[typ] = &typeReading{events: counts[typ], traffic: traffic.Events[typ], publishers: n.driver.Census(typ).Publishers}
	}
	for _, s := range status.Subscriptions {
		readings[s.Type].subscriptions++
	}
	for _, p := range core.Publishers {
		t := readings[p.Type]
		t.published, t.fed, t.stalled = p.Published, p.Roots, len(p.Stalled)
	}
	for _, seat := range core.Seats {
		t := readings[seat.Space.Type.Name]
		t.seats, t.children, t.depth = t.seats+1, t.children+len(seat.Children), max(t.depth, len(seat.Path))
		if seat.Root {
			t.roots++
		}
		if !seat.Ready {
			t.unready++
		}
	}
	return readings
}

func (n *Node) measure(m metrics.Scrape) {
	status, core, traffic, work := n.Status(), n.driver.Describe(), n.driver.Traffic(), &n.driver.Secrets.Work
	_, unhealthy := n.Health()
	m.Member(status.Role, status.Name, status.Network, status.Generation, len(n.network.host.Network().Peers()), &n.drops)
	m.Flag("healthy", "1 while the process can do its work.", unhealthy == nil)
	m.Time("keys_expiry", "When the first of the node's keys run out, unless renewed.", status.KeysUntil)
	m.Gauge("waits", "Things that the node has waited for over a second; its status names them.",
		float64(len(status.Waiting)))
	for _, state := range []string{"public", "private", "unknown"} {
		m.Flag("reachability", "1 for the state that says whether other members can dial the node.",
			status.Reachability == state, "state", state)
	}
	m.Gauge("circuits", "Relays through which the node is reached.", float64(len(status.Circuits)))

	m.Counter("rejoins", "Times that a seat lost or left its parent, and sought another.", core.Rejoins)
	m.Counter("link_sent_frames", "Frames sent on links.", status.Sent.Frames)
	m.Counter("link_sent_bytes", "Bytes sent on links.", status.Sent.Bytes)
	m.Counter("link_received_frames", "Frames received on links.", traffic.FramesReceived)
	m.Counter("link_received_bytes", "Bytes received on links.", traffic.BytesReceived)

	m.Counter("recovered_events", "Events that came by gossip.", status.Recovery.Recovered)
	m.Counter("recovery_requests", "Pulls for missing events or pieces.", status.Recovery.Requests)
	m.Counter("omitted_events", "Events that a parent left out and a digest found.", status.Recovery.Omitted)

	m.Counter("locks_made", "Locks made, each for the events that fall under the same grants.", work.LocksMade.Load())
	m.Counter("locks_opened", "Locks opened.", work.LocksOpened.Load())
	m.Counter("tag_pairings", "Pairings for the tag secret of a credential in a feed.", work.TagSecrets.Load())
	m.Counter("lock_pairings", "Pairings for the secret of a reader identity in a feed.", work.ReaderSecrets.Load())

	m.Gauge("log_bytes", "Size of the log of events.", float64(status.Log.Bytes), "place", "disk")
	m.Gauge("log_bytes", "Size of the log of events.", float64(core.LogBytes), "place", "memory")
	m.Gauge("log_limit_bytes", "Size at which the log on disk drops its oldest events.", float64(n.settings.RetainBytes))
	m.Flag("log_failing", "1 if the last write to the log on disk failed.", status.Log.Error != "")

	for typ, t := range n.readTypes(status, core, traffic) {
		t.measure(m, "type", typ)
	}
	for _, d := range status.Durable {
		measureDurable(m, d, "name", d.Name, "type", d.Type)
	}
	m.Gauge("views", "Views of latest values.", float64(len(status.Views)))
	m.Gauge("idempotency_keys", "Idempotency keys that the node remembers.", float64(n.keys.Count()))
}

func measureDurable(m metrics.Scrape, d report.DurableStatus, labels ...string) {
	m.Gauge("durable_behind_seconds", "Age of the oldest event that the name may not have finished with.", d.BehindSeconds, labels...)
	m.Gauge("durable_retain_seconds", "Age at which the name's events are no longer kept.", d.RetainSeconds, labels...)
	m.Flag("durable_in_use", "1 while a subscription or a worker has the name.", d.InUse, labels...)
	m.Gauge("durable_workers", "Workers that share the name.", float64(d.Workers), labels...)
	m.Gauge("durable_unacknowledged", "Events that the node has read for the name, and that are not finished.",
		float64(d.Unacknowledged), labels...)
	m.Gauge("durable_dead_letters", "Events that have used up their tries.", float64(d.Dead), labels...)
}

func (t *typeReading) measure(m metrics.Scrape, label ...string) {
	m.Gauge("seats", "The node's seats.", float64(t.seats), label...)
	m.Gauge("seats_unready", "Seats without a complete path to the publishers.", float64(t.unready), label...)
	m.Gauge("root_seats", "Seats that are roots.", float64(t.roots), label...)
	m.Gauge("tree_depth", "Depth of the deepest seat; 1 is a root.", float64(t.depth), label...)
	m.Gauge("children", "Children of all the seats.", float64(t.children), label...)
	m.Gauge("subscriptions", "Running subscriptions.", float64(t.subscriptions), label...)
	m.Gauge("open_feeds", "Open feeds in the whole network: one for each running publisher.", float64(t.publishers),
		label...)
	m.Gauge("fed_roots", "Roots that this node feeds as a publisher.", float64(t.fed), label...)
	m.Gauge("stalled_roots", "Roots that this publisher no longer waits for.", float64(t.stalled), label...)

	m.Counter("events_published", "Events that this node published.", t.published, label...)
	m.Counter("link_sent_events", "Copies of events sent on links.", t.traffic.Sent, label...)
	m.Counter("link_received_events", "Copies of events received on links.", t.traffic.Received, label...)
	m.Counter("events_received", "Sealed events that reached subscriptions.", t.events.Received, label...)
	m.Counter("events_opened", "Events that subscriptions decrypted.", t.events.Opened, label...)
	m.Counter("events_filtered_out", "Opened events that failed the exact filter.", t.events.FilteredOut, label...)
	m.Counter("events_withheld", "Events that were meant for other readers.", t.events.Withheld, label...)
	m.Counter("events_delivered", "Events handed to subscribers.", t.events.Delivered, label...)
	m.Counter("events_late", "Delivered events that came after later ones, as from an open gap.", t.events.Late, label...)
	m.Counter("gaps", "Gaps reported to subscribers.", t.events.Gaps, label...)
}
