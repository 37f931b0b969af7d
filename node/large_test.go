package node_test

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/dissemination/coding"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/node"
)

func TestTheLargestEventCrossesTwoHopsAmongSmallOnes(t *testing.T) {
	t.Parallel()
	attrs := map[string]any{"level": 5}
	payload := make([]byte, 16<<20-len(`{"level":5}`))
	_, _ = rand.NewChaCha8([32]byte{}).Read(payload)

	for name, c := range map[string]struct {
		redundancy float64
		permute    bool
		// The event has 16 full generations, and one of a single piece.
		pieces int
	}{
		"plain":    {pieces: 16*33 + 1},
		"p-coding": {redundancy: 0.25, permute: true, pieces: 16*40 + 2},
	} {
		t.Run(name, func(t *testing.T) {
			s, ctx := realSite(t, smallSchema), limited(t)
			// Equal subscriptions at degree 1 form a chain.
			var chain []*node.Subscription
			for depth, name := range []string{"root", "child"} {
				config := s.invite(name, mayRead)
				config.Degree = 1
				n := s.open(config)
				subscription, err := n.Subscribe(ctx, readings, "level >= 4")
				check(t, err)
				if got := n.Status().Seats[0].Depth; got != depth+1 {
					t.Fatalf("%s is at depth %d", name, got)
				}
				chain = append(chain, subscription)
			}
			config := s.invite("camera", mayWrite)
			config.Redundancy, config.PCoding = c.redundancy, c.permute
			var manifest atomic.Pointer[coding.Manifest]
			camera := s.open(filtered(config, func(_ peer.ID, m feed.Message) bool {
				for _, b := range m.Batches {
					if len(b.Events) > 0 {
						manifest.CompareAndSwap(nil, b.Events[0].Manifest)
					}
				}
				return false
			}))
			sensor := s.join("sensor", mayWrite)

			sent := map[string][][]byte{"camera": {[]byte("before"), payload, []byte("after")}}
			for i := range 100 {
				sent["sensor"] = append(sent["sensor"], fmt.Append(nil, i))
			}
			var readers sync.WaitGroup
			defer readers.Wait()
			for _, subscription := range chain {
				readers.Go(func() { wantPayloads(t, subscription, sent) })
			}
			for i, small := range sent["sensor"] {
				check(t, sensor.Publish(ctx, readings, node.Event{Attrs: attrs, Payload: small}))
				if i == 50 {
					for _, p := range sent["camera"] {
						check(t, camera.Publish(ctx, readings, node.Event{Attrs: attrs, Payload: p}))
					}
				}
			}
			check(t, camera.Flush(ctx))
			readers.Wait()
			if m := manifest.Load(); m == nil {
				t.Error("no manifest was sent")
			} else if pieces := coding.NewBody(m).Pieces(); pieces != c.pieces || m.Permuted != c.permute {
				t.Errorf("%d pieces, permuted %t; want %d, %t", pieces, m.Permuted, c.pieces, c.permute)
			}
		})
	}
}

// wantPayloads reads until each publisher's payloads have come, in their order.
func wantPayloads(t *testing.T, subscription *node.Subscription, sent map[string][][]byte) {
	left, next := 0, map[string]int{}
	for _, payloads := range sent {
		left += len(payloads)
	}
	for event, err := range subscription.Events(limited(t)) {
		i, want := next[event.Publisher], sent[event.Publisher]
		if err != nil || i == len(want) || !bytes.Equal(event.Payload, want[i]) {
			t.Errorf("delivery %d from %q is event %d, with %d bytes; error %v",
				i+1, event.Publisher, event.Seq, len(event.Payload), err)
			return
		}
		next[event.Publisher]++
		left--
		if left == 0 {
			return
		}
	}
	t.Errorf("%d events did not come; these did: %v", left, next)
}

func TestLargeAndSmallEventsFromManyGoroutinesShareAFeed(t *testing.T) {
	t.Parallel()
	s, ctx := realSite(t, smallSchema), limited(t)
	subscription, err := s.join("alice", mayRead).Subscribe(ctx, readings, "")
	check(t, err)
	bob := s.join("bob", mayWrite)

	const each = 12
	sizes := []int{1, 100 << 10, 200 << 10, 300 << 10}
	var writers sync.WaitGroup
	defer writers.Wait()
	for _, size := range sizes {
		writers.Go(func() {
			for i := range each {
				event := node.Event{Attrs: map[string]any{"level": 5}, Payload: bytes.Repeat([]byte{byte(i)}, size)}
				if err := bob.Publish(ctx, readings, event); err != nil {
					t.Error(err)
				}
			}
		})
	}
	seq, next := 0, map[int]byte{}
	for event, err := range subscription.Events(ctx) {
		check(t, err)
		size := len(event.Payload)
		seq++
		if event.Seq != uint64(seq) || bytes.Count(event.Payload, []byte{next[size]}) != size {
			t.Fatalf("delivery %d is event %d, with %d bytes of %d", seq, event.Seq, size, event.Payload[0])
		}
		next[size]++
		if seq == each*len(sizes) {
			return
		}
	}
	t.Fatalf("only %d events came", seq)
}

func TestALargeEventGoesInAndOutOverHTTP(t *testing.T) {
	f := newHTTPFixture(t)
	next := f.subscribe("")
	next(api.KindReady)
	event := `{"mag":5,"trace":"` + strings.Repeat("0123456789", 200_000) + `"}`
	if status, _ := f.open("POST", "/v1/publish/quakes", event); status != http.StatusOK {
		t.Fatalf("status %d", status)
	}
	if got := next(api.KindEvent).Data; string(got) != event {
		t.Errorf("got %d bytes that are not the %d sent", len(got), len(event))
	}
}

func TestRedundancyIsAShare(t *testing.T) {
	for _, redundancy := range []float64{1.5, math.NaN()} {
		_, err := node.Open(t.Context(), node.Config{Dir: t.TempDir(), Redundancy: redundancy})
		wantError(t, err, node.ErrInvalid, "redundancy")
	}
}
