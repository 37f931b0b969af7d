package requests

import (
	"errors"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/hedgerow-p2p/hedgerow/internal/metrics"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
)

// Meters count and time requests, for Prometheus.
type Meters struct {
	requests *prometheus.CounterVec
	seconds  *prometheus.HistogramVec
}

// NewMeters returns meters that have counted nothing.
func NewMeters() Meters {
	return Meters{
		requests: prometheus.NewCounterVec(prometheus.CounterOpts{
			Namespace: metrics.Namespace, Name: "key_requests_total",
			Help: "Requests from members, by what they asked for and got.",
		}, []string{"kind", "outcome"}),
		seconds: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Namespace: metrics.Namespace, Name: "key_request_seconds",
			Help:    "Time to answer a request, with its wait for a worker.",
			Buckets: prometheus.ExponentialBuckets(0.002, 4, 8),
		}, []string{"kind"}),
	}
}

// Collectors returns the meters, to be registered.
func (m Meters) Collectors() []prometheus.Collector {
	return []prometheus.Collector{m.requests, m.seconds}
}

func (m Meters) count(req *wire.KeyRequest, err error, took time.Duration) {
	kind, outcome, message := "unknown", "ok", req.ProtoReflect()
	if ask := message.WhichOneof(message.Descriptor().Oneofs().ByName("ask")); ask != nil {
		kind = string(ask.Name())
	}
	if refused, ok := errors.AsType[*fault.Refusal](err); ok {
		outcome = strings.ToLower(refused.Cause.String())
	} else if err != nil {
		outcome = "failed"
	}
	m.requests.WithLabelValues(kind, outcome).Inc()
	m.seconds.WithLabelValues(kind).Observe(took.Seconds())
}
