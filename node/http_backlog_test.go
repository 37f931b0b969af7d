package node

import (
	"testing"
	"testing/synctest"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
)

func TestBacklogOfAStalledClientIsBounded(t *testing.T) {
	for size, want := range map[int]int{10: backlogEnvelopes, backlogBytes / 4: 4, 16 << 20: 1} {
		synctest.Test(t, func(t *testing.T) {
			b, p := newBacklog(), parcel{Envelope: api.Envelope{DataBase64: make([]byte, size)}}
			go func() {
				for t.Context().Err() == nil {
					b.add(t.Context(), p)
				}
			}()
			for range 2 {
				synctest.Wait()
				if len(b.parcels) != want {
					t.Errorf("it holds %d events of %d bytes, want %d", len(b.parcels), size, want)
				}
				b.written(<-b.parcels)
			}
		})
	}
}
