// Package metrics serves a node's or key server's figures to Prometheus. They
// are read at each scrape, so most cost nothing in between.
package metrics

import (
	"net/http"
	"regexp"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/hedgerow-p2p/hedgerow/internal/drops"
)

// Namespace starts the name of every metric but the Go runtime's.
const Namespace = "hedgerow"

// maxScrapes run at once. Further ones get a 503.
const maxScrapes = 4

// Handler serves what read reports, and the Go runtime, from a registry of its own.
func Handler(read func(Scrape), more ...prometheus.Collector) http.Handler {
	registry := prometheus.NewRegistry()
	// Unlike the default figures, the live heap leaves out garbage, so a leak shows in it.
	liveHeap := collectors.WithGoCollectorRuntimeMetrics(collectors.GoRuntimeMetricsRule{Matcher: regexp.MustCompile(`^/gc/heap/live:bytes$`)})
	registry.MustRegister(reader(read), collectors.NewGoCollector(liveHeap), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	registry.MustRegister(more...)
	// A compressor would take 800 KiB of heap, to shorten a few kilobytes.
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes, DisableCompression: true})
}

type reader func(Scrape)

func (reader) Describe(chan<- *prometheus.Desc)         {}
func (r reader) Collect(found chan<- prometheus.Metric) { r(Scrape{found}) }

// A Scrape takes one reading of each metric. Labels are names and values in
// turn, and their values must come from a small set.
type Scrape struct{ found chan<- prometheus.Metric }

// Counter reports a count that only rises. Its name gets the ending "_total".
func (s Scrape) Counter(name, help string, count uint64, labels ...string) {
	s.add(prometheus.CounterValue, name+"_total", help, float64(count), labels)
}

// Gauge reports a present value.
func (s Scrape) Gauge(name, help string, value float64, labels ...string) {
	s.add(prometheus.GaugeValue, name, help, value, labels)
}

// Flag reports a gauge that is 1 or 0.
func (s Scrape) Flag(name, help string, set bool, labels ...string) {
	value := 0.0
	if set {
		value = 1
	}
	s.Gauge(name, help, value, labels...)
}

// Time reports a moment, or 0 for none. Its name gets the ending "_timestamp_seconds".
func (s Scrape) Time(name, help string, t time.Time, labels ...string) {
	s.Gauge(name+"_timestamp_seconds", help, float64(max(0, t.Unix())), labels...)
}

// Member reports what nodes and key servers have in common. Every reason for a
// drop is there from the start, so that a rate sees the first.
func (s Scrape) Member(role, name, network string, generation uint32, peers int, dropped *drops.Counter) {
	s.Gauge("info", "Always 1; the labels say who this is.", 1, "role", role, "name", name, "network", network)
	s.Gauge("key_generation", "Rises each time that all keys are replaced early.", float64(generation))
	s.Gauge("connected_peers", "Peers with an open connection.", float64(peers))
	for reason, count := range dropped.All() {
		s.Counter("drops", "Messages discarded and requests refused.", count, "reason", reason)
	}
}

func (s Scrape) add(kind prometheus.ValueType, name, help string, value float64, pairs []string) {
	labels := prometheus.Labels{}
	for i := 0; i+1 < len(pairs); i += 2 {
		labels[pairs[i]] = pairs[i+1]
	}
	desc := prometheus.NewDesc(Namespace+"_"+name, help, nil, labels)
	metric, err := prometheus.NewConstMetric(desc, kind, value)
	if err != nil {
		metric = prometheus.NewInvalidMetric(desc, err)
	}
	s.found <- metric
}
