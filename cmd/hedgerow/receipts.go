package main

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/hedgerow-p2p/hedgerow/cmd/hedgerow/internal/stdio"
	"github.com/hedgerow-p2p/hedgerow/internal/api"
)

const (
	// receiptInterval lets a burst of events share one acknowledgement.
	receiptInterval = 10 * time.Millisecond
	receiptTimeout  = 5 * time.Second
	// maxAcks is how many a worker puts in one URL.
	maxAcks = 256
)

// receipts tell the node which of a durable run's events are safe, so that its
// cursor passes nothing that only reached a buffer. They go out beside the printing.
type receipts struct {
	tracker stdio.Tracker
	client  *api.Client
	name    string
	log     *slog.Logger

	// A worker answers for each event, so unanswered has the acks of all that it has written. mu guards that.
	isWorker   bool
	mu         sync.Mutex
	unanswered []uint64

	closing chan struct{}
	sender  sync.WaitGroup
	sent    uint64
	// failed is why the output cannot be made safe, if it cannot.
	failed error
}

// startReceipts stops the command if the output fails.
func startReceipts(streams *stdio.Streams, client *api.Client, name string, isWorker bool, log *slog.Logger) *receipts {
	r := &receipts{tracker: stdio.NewTracker(streams.Out), client: client, name: name, isWorker: isWorker, log: log, closing: make(chan struct{})}
	if isWorker {
		r.tracker = stdio.NewWorkerTracker(streams.Out)
	}
	r.sender.Go(func() {
		for ticks := time.Tick(receiptInterval); r.failed == nil; {
			select {
			case <-ticks:
				_ = r.send() // The next tick tries again.
			case <-r.closing:
				return
			}
		}
		streams.Stop()
	})
	return r
}

// write is stdio.Tracker.Write, with the envelope's ack as the mark.
func (r *receipts) write(line []byte, ack uint64, last bool) error {
	if r.isWorker && ack != 0 {
		r.mu.Lock()
		r.unanswered = append(r.unanswered, ack)
		r.mu.Unlock()
	}
	return r.tracker.Write(line, ack, last)
}

// send acknowledges what has become safe.
func (r *receipts) send() error {
	ack, err := r.tracker.Safe()
	if err != nil {
		// A second sync may succeed although the first has lost the data.
		r.failed = fmt.Errorf("the output may not be on the disk, so the next run repeats its end: %w", err)
	}
	if ack <= r.sent {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), receiptTimeout)
	defer cancel()
	for acks := range slices.Chunk(r.acksUpTo(ack), maxAcks) {
		if err := r.client.Acknowledge(ctx, r.name, acks...); err != nil {
			return err
		}
		r.sent = acks[len(acks)-1]
	}
	return nil
}

// acksUpTo returns what to send so that all up to an ack is acknowledged.
func (r *receipts) acksUpTo(ack uint64) []uint64 {
	if !r.isWorker {
		return []uint64{ack}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.unanswered = slices.DeleteFunc(r.unanswered, func(written uint64) bool { return written <= r.sent })
	count, _ := slices.BinarySearch(r.unanswered, ack+1)
	return slices.Clone(r.unanswered[:count])
}

// close follows the last event, and returns once the node knows of all that is safe.
func (r *receipts) close() error {
	if unread := r.tracker.Finish(); unread > 0 {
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
