package main

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/hedgerow-p2p/hedgerow/cmd/hedgerow/internal/stdio"
	"github.com/hedgerow-p2p/hedgerow/internal/api"
)

const (
	// receiptInterval lets a burst of events share one acknowledgement.
	receiptInterval = 10 * time.Millisecond
	receiptTimeout  = 5 * time.Second
)

// receipts tell the node which of a durable run's events are safe, so that its
// cursor passes nothing that only reached a buffer. They go out beside the printing.
type receipts struct {
	stdio.Tracker
	client *api.Client
	name   string
	log    *slog.Logger

	closing chan struct{}
	sender  sync.WaitGroup
	sent    uint64
	// failed is why the output cannot be made safe, if it cannot.
	failed error
}

// startReceipts calls stop if the output fails.
func startReceipts(out *stdio.Output, client *api.Client, name string, log *slog.Logger, stop func()) *receipts {
	r := &receipts{Tracker: stdio.NewTracker(out), client: client, name: name, log: log, closing: make(chan struct{})}
	r.sender.Go(func() {
		for ticks := time.Tick(receiptInterval); r.failed == nil; {
			select {
			case <-ticks:
				_ = r.send() // The next tick tries again.
			case <-r.closing:
				return
			}
		}
		stop()
	})
	return r
}

// send acknowledges what has become safe.
func (r *receipts) send() error {
	ack, err := r.Safe()
	if err != nil {
		// A second sync may succeed although the first has lost the data.
		r.failed = fmt.Errorf("the output may not be on the disk, so the next run repeats its end: %w", err)
	}
	if ack <= r.sent {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), receiptTimeout)
	defer cancel()
	if err := r.client.Acknowledge(ctx, r.name, ack); err != nil {
		return err
	}
	r.sent = ack
	return nil
}

// close follows the last event, and returns once the node knows of all that is safe.
func (r *receipts) close() error {
	if unread := r.Finish(); unread > 0 {
		r.log.Warn("the next run repeats " + plural(unread, "event") + " that may not have been read")
	}
	close(r.closing)
	r.sender.Wait()
	if r.failed != nil {
		return r.failed
	}
	if err := r.send(); err != nil {
		r.log.Warn("the next run may repeat the last events, since the node was not told of them", "error", err)
	}
	return r.failed
}
