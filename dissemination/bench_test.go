package dissemination

import (
	"fmt"
	"slices"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
)

// BenchmarkPublishForwardDeliver measures the routers alone: one event goes from its publisher through a root to four
// subscribers. Sealing, signing, encoding and verifying are left out.
func BenchmarkPublishForwardDeliver(b *testing.B) {
	w := newWorld(b, Multicredential)
	root := w.seat("root", w.publisher, nil)
	for i := range 4 {
		w.seat(fmt.Sprint("child", i), root, w.wantingY())
	}
	batches := make([]*feed.Batch, b.N)
	for i := range batches {
		batches[i] = w.writer.Sign(uint64(i), []*feed.Event{w.seal(0, 0, 100)}, false)
	}
	delivered := 0
	b.ReportAllocs()
	b.ResetTimer()
	for _, batch := range batches {
		w.publisher.Publish(w.writer.Feed(), batch, nil)
		for _, m := range w.members {
			for _, action := range m.Drain() {
				switch a := action.(type) {
				case Send:
					to := slices.IndexFunc(w.members, func(to *member) bool { return to.id == a.To })
					w.members[to].Receive(m.id, a.Message)
				case Deliver:
					delivered += len(a.Events)
					m.Consumed(a.Consumer)
				}
			}
		}
	}
	if delivered != 4*b.N {
		b.Fatalf("%d deliveries of %d events", delivered, b.N)
	}
}
