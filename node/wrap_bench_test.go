package node_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/testnet"
)

// BenchmarkWrapped compares warm events of 1 KiB with and without second secrets,
// between two nodes. The settings take turns, so that all meet the same machine.
// Publishing lasts until the subscriber's node has acknowledged a round, and
// opening is the loop over its Events.
func BenchmarkWrapped(b *testing.B) {
	const audience, round = 100, 500
	must := func(err error) {
		if err != nil {
			b.Fatal(err)
		}
	}
	ctx, net := b.Context(), testnet.New(b, smallSchema)
	pub, reader := net.Node("pub", mayWrite), net.Node("member0", mayRead, aDoctor)
	for i := range audience {
		member := reader
		if i > 0 {
			member = net.Node(fmt.Sprint("member", i), mayRead)
		}
		_, err := pub.AddToAudience(ctx, readings, member.Name(), "")
		must(err)
		if i > 0 {
			must(member.Close())
		}
	}
	sub, err := reader.Subscribe(ctx, readings, "level >= 2")
	must(err)
	event := node.Event{Payload: fmt.Appendf(nil, `%-1023s}`, `{"level":3,"zone":"east"`)}
	type setting struct {
		name          string
		options       []node.PublishOption
		publish, open []time.Duration
	}
	settings := []*setting{
		{name: "plain"},
		{name: "readers", options: []node.PublishOption{forDoctors}},
		{name: "audience", options: []node.PublishOption{node.Audience()}},
	}
	run := func(s *setting) (publish, open time.Duration) {
		start := time.Now()
		for range round {
			must(pub.Publish(ctx, readings, event, s.options...))
		}
		must(pub.Flush(ctx))
		flushed, left := time.Now(), round
		for _, err := range sub.Events(ctx) {
			must(err)
			left--
			if left == 0 {
				break
			}
		}
		return flushed.Sub(start), time.Since(flushed)
	}
	for _, s := range settings {
		run(s)
	}
	for b.Loop() {
		for _, s := range settings {
			publish, open := run(s)
			s.publish, s.open = append(s.publish, publish), append(s.open, open)
		}
	}
	median := func(all []time.Duration) float64 {
		return float64(slices.Sorted(slices.Values(all))[len(all)/2]) / round
	}
	plain := settings[0]
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(plain.publish), "ns/publish-plain")
	b.ReportMetric(median(plain.open), "ns/open-plain")
	for _, s := range settings[1:] {
		b.ReportMetric(median(s.publish)/median(plain.publish), "x-publish-"+s.name)
		b.ReportMetric(median(s.open)/median(plain.open), "x-open-"+s.name)
	}
}
