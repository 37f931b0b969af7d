package node

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
)

func TestOnlyARushWaitsForABatchToFill(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var p publisher
		// next signs some events after a pause, and returns how long one more would wait.
		next := func(pause time.Duration, events int) time.Duration {
			time.Sleep(pause)
			p.queue.events = make([]*feed.Event, events)
			p.take(nil)
			p.queue.events = make([]*feed.Event, 1)
			return p.queue.patience()
		}
		for range 1000 {
			if wait := next(2*rushGap, 2); wait > 0 {
				t.Fatalf("a steady feed waits %s", wait)
			}
		}
		for range 100 {
			if wait := next(time.Millisecond, feed.MaxBatchEvents); wait != linger {
				t.Fatalf("a rush waits %s, not %s", wait, linger)
			}
		}
		if wait := next(rushEnd, 1); wait > 0 {
			t.Errorf("after the rush an event waits %s", wait)
		}
	})
}
