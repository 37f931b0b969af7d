package keyserver

import (
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/hedgerow-p2p/hedgerow/internal/metrics"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// meters count the requests for keys.
type meters struct {
	requests *prometheus.CounterVec
	seconds  *prometheus.HistogramVec
}

func newMeters() meters {
	return meters{
		requests: prometheus.NewCounterVec(prometheus.CounterOpts{
			Namespace: metrics.Namespace, Name: "key_requests_total", Help: "Requests from members, by what they asked for and got.",
		}, []string{"kind", "outcome"}),
		seconds: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Namespace: metrics.Namespace, Name: "key_request_seconds", Help: "Time to answer a request, with its wait for a worker.",
			Buckets: prometheus.ExponentialBuckets(0.002, 4, 8),
		}, []string{"kind"}),
	}
}

func (m meters) count(req *wire.KeyRequest, err error, began time.Time) {
	kind, outcome, message := "unknown", "ok", req.ProtoReflect()
	if ask := message.WhichOneof(message.Descriptor().Oneofs().ByName("ask")); ask != nil {
		kind = string(ask.Name())
	}
	if refused, ok := errors.AsType[*refusal](err); ok {
		outcome = strings.ToLower(refused.cause.String())
	} else if err != nil {
		outcome = "failed"
	}
	m.requests.WithLabelValues(kind, outcome).Inc()
	m.seconds.WithLabelValues(kind).Observe(time.Since(began).Seconds())
}

func (s *Server) metrics() http.Handler {
	return metrics.Handler(s.measure, s.meters.requests, s.meters.seconds)
}

func (s *Server) measure(m metrics.Scrape) {
	m.Member("keyserver", serverName, s.state.settings.Network.String(), s.policy.Load().Rotations.Generation(), len(s.host.Network().Peers()), &s.drops)
	m.Flag("healthy", "1 while the process can do its work.", s.Err() == nil && s.unfit() == nil)
	m.Gauge("members", "Members that have joined and not been revoked.", float64(s.joined()))

	var roots, feeds float64
	for _, record := range s.records.Records() {
		switch {
		case record.Root != nil && record.Root.Request != nil:
			roots++
		case record.Feed != nil && record.Feed.Live(s.now()):
			feeds++
		}
	}
	m.Gauge("directory_roots", "Roots on record, of all types.", roots)
	m.Gauge("directory_feeds", "Open feeds on record, of all types.", feeds)

	self, replicas := s.replication()
	if self != nil {
		m.Time("primary_heard", "When this replica last heard from the primary.", self.Heard)
		m.Time("issues_until", "When this replica stops issuing, unless it hears from the primary.", self.IssuesUntil)
	}
	for _, replica := range replicas {
		m.Time("replica_heard", "When the primary last heard from a replica, in this run.", replica.Heard, "replica", replica.Name)
	}
}
