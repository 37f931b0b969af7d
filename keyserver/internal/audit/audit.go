// Package audit writes the routine entries of the audit log, such as issues of keys. Requests that come together share
// one write to the disk. A change to the state is not audited here, but in the transaction that makes it.
package audit

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/clock"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
)

const (
	// maxUnwritten entries may wait for the disk. Further ones are only counted.
	maxUnwritten = 16384
	// writeInterval is how often entries are written when no request waits for that.
	writeInterval = 2 * time.Second
)

// A Writer gathers entries and writes them in batches. It is safe for concurrent use.
type Writer struct {
	db      *store.DB
	monitor *fault.Monitor
	clock   clock.Clock
	// flushes takes a channel from each caller of Flush. Run closes that channel after the next write.
	flushes chan chan struct{}

	mu      sync.Mutex
	entries []store.AuditEntry
	lost    int
}

// NewWriter returns a Writer, which writes only in Run and Write.
func NewWriter(db *store.DB, monitor *fault.Monitor, clock clock.Clock) *Writer {
	return &Writer{db: db, monitor: monitor, clock: clock, flushes: make(chan chan struct{})}
}

// Record adds an entry about what a member has done, dated now.
func (w *Writer) Record(action string, m *policy.Member, detail string) {
	w.add(0, store.AuditEntry{Time: w.clock.Now().UTC(), Actor: m.Name, Action: action, Member: m.Name, Peer: m.Peer, Detail: detail})
}

// Flush waits until Run has written the entries so far, or has failed to. A failure does not hold the caller up,
// since a full disk must not stop the network.
func (w *Writer) Flush(ctx context.Context) {
	written := make(chan struct{})
	select {
	case w.flushes <- written:
		<-written
	case <-ctx.Done():
	}
}

// Run writes whenever a Flush waits, and otherwise at each writeInterval, until ctx ends.
func (w *Writer) Run(ctx context.Context) {
	ticker := time.NewTicker(writeInterval)
	defer ticker.Stop()
	for {
		var waiting []chan struct{}
		select {
		case first := <-w.flushes:
			waiting = append(w.takeFlushes(), first)
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		began := time.Now()
		if err := w.Write(); err != nil {
			w.monitor.Report(err)
		}
		for _, written := range waiting {
			close(written)
		}
		// Resting as long as the write took leaves the database free for other transactions during a rush for keys.
		w.clock.Sleep(ctx, time.Since(began))
	}
}

// takeFlushes returns the channels of all the calls of Flush that are waiting.
func (w *Writer) takeFlushes() (waiting []chan struct{}) {
	for {
		select {
		case written := <-w.flushes:
			waiting = append(waiting, written)
		default:
			return waiting
		}
	}
}

// Write moves the gathered entries to the database. If that fails, they wait for the next time.
func (w *Writer) Write() error {
	entries, lost := w.take()
	if len(entries) == 0 || w.monitor.Damage() != nil {
		return nil
	}
	err := w.db.UpdateLocal(func(t store.Tx) error {
		if err := t.AuditIssue(entries...); err != nil || lost == 0 {
			return err
		}
		return t.AuditIssue(store.AuditEntry{
			Time: w.clock.Now().UTC(), Actor: store.ServerActor, Action: "overflow", Detail: fmt.Sprint(lost, " issues were not recorded"),
		})
	})
	if err != nil {
		w.add(lost, entries...)
	}
	return err
}

// add keeps the entries for which there is room. It counts the others, along with some that were lost earlier.
func (w *Writer) add(lost int, entries ...store.AuditEntry) {
	w.mu.Lock()
	defer w.mu.Unlock()
	room := min(len(entries), maxUnwritten-len(w.entries))
	w.entries = append(w.entries, entries[:room]...)
	w.lost += lost + len(entries) - room
}

func (w *Writer) take() (entries []store.AuditEntry, lost int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	entries, lost = w.entries, w.lost
	w.entries, w.lost = nil, 0
	return entries, lost
}
