package keyserver

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	// maxUnwritten issues wait for the disk. More are only counted.
	maxUnwritten = 16384
	// maxAuditedFilter bytes of a member's filter are kept.
	maxAuditedFilter = 256
)

// An issueLog gathers what has been issued, so that requests which come together share one write to the disk.
type issueLog struct {
	// flushes takes a channel from each request that waits for its entry. The channel is closed after the next write.
	flushes chan chan struct{}

	mu      sync.Mutex
	entries []AuditEntry
	lost    int
}

// flush waits until the entries so far have been written, or that has failed.
func (l *issueLog) flush(ctx context.Context) {
	written := make(chan struct{})
	select {
	case l.flushes <- written:
		<-written
	case <-ctx.Done():
	}
}

// waiting returns the channels of all the requests that wait for a write.
func (l *issueLog) waiting() (waiting []chan struct{}) {
	for {
		select {
		case written := <-l.flushes:
			waiting = append(waiting, written)
		default:
			return waiting
		}
	}
}

func (l *issueLog) add(lost int, entries ...AuditEntry) {
	l.mu.Lock()
	defer l.mu.Unlock()
	room := min(len(entries), maxUnwritten-len(l.entries))
	l.entries = append(l.entries, entries[:room]...)
	l.lost += lost + len(entries) - room
}

func (l *issueLog) take() (entries []AuditEntry, lost int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	entries, lost = l.entries, l.lost
	l.entries, l.lost = nil, 0
	return entries, lost
}

// noteIssue audits the reading or writing keys in a response, if it has any.
func (s *Server) noteIssue(m *asker, req *wire.KeyRequest, resp *wire.KeyResponse) {
	var epochs []credentials.Epoch
	for _, keys := range resp.GetReaders() {
		epochs = append(epochs, credentials.EpochFrom(keys.GetEpoch()))
	}
	for _, keys := range resp.GetWriters() {
		epochs = append(epochs, credentials.EpochFrom(keys.GetEpoch()))
	}
	if len(epochs) == 0 {
		return
	}
	what := "subscribe " + req.GetReader().GetType()
	switch filter := req.GetReader().GetFilter(); {
	case req.GetWriter() != nil:
		what = "publish " + req.GetWriter().GetType()
	case req.GetReader().GetRelay():
		what = "relay " + req.GetReader().GetType()
	case len(filter) > maxAuditedFilter:
		what += ": " + strings.ToValidUTF8(filter[:maxAuditedFilter], "") + "…"
	case filter != "":
		what += ": " + filter
	}
	s.issues.add(0, AuditEntry{Time: s.now().UTC(), Action: "issue", Member: m.Name, Peer: m.Peer,
		Detail: what + "; " + s.describeEpochs(epochs)})
}

// describeEpochs joins those that follow each other. They are in order.
func (s *Server) describeEpochs(epochs []credentials.Epoch) string {
	var spans []string
	first := epochs[0]
	for i, epoch := range epochs {
		if i+1 < len(epochs) && epochs[i+1] == (credentials.Epoch{Slot: epoch.Slot + 1, Generation: epoch.Generation}) {
			continue
		}
		spans = append(spans, fmt.Sprintf("generation %d from %s to %s", epoch.Generation,
			s.calendar.Start(first.Slot).UTC().Format(time.RFC3339), s.calendar.End(epoch.Slot).UTC().Format(time.RFC3339)))
		first = epochs[min(i+1, len(epochs)-1)]
	}
	return strings.Join(spans, ", ")
}

// keepWritingIssues writes when a request waits for that, and otherwise now and then. A failure does not hold the
// request up, since a full disk must not stop the network.
func (s *Server) keepWritingIssues() {
	ticker := time.NewTicker(upkeepInterval)
	defer ticker.Stop()
	for {
		var waiting []chan struct{}
		select {
		case first := <-s.issues.flushes:
			waiting = append(s.issues.waiting(), first)
		case <-ticker.C:
		case <-s.running.Done():
			return
		}
		began := time.Now()
		if err := s.writeIssues(); err != nil {
			s.logFailure(err)
		}
		for _, written := range waiting {
			close(written)
		}
		// Resting as long as the write took leaves the file free for admin commands during a rush for keys.
		s.env.Clock.Sleep(s.running, time.Since(began))
	}
}

// writeIssues moves the gathered entries to the store, or keeps them for next time.
func (s *Server) writeIssues() error {
	entries, lost := s.issues.take()
	if len(entries) == 0 || s.Err() != nil {
		return nil
	}
	err := s.state.store.updateLocal(func(t transaction) error {
		for _, entry := range entries {
			if err := t.appendAudit(issuesBucket, entry, maxAudited); err != nil {
				return err
			}
		}
		if lost == 0 {
			return nil
		}
		return t.audit(s.now(), AuditEntry{Action: "overflow", Detail: fmt.Sprint(lost, " issues were not recorded")})
	})
	if err != nil {
		s.issues.add(lost, entries...)
	}
	return err
}
