package runner

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/testnet/internal/cluster"
	"github.com/hedgerow-p2p/hedgerow/testnet/internal/judge"
	"github.com/hedgerow-p2p/hedgerow/testnet/internal/workload"
)

const readyTimeout = time.Minute

// A member is a node of a run, and the reader of its subscription.
type member struct {
	cluster.Node
	filter string
	log    *slog.Logger
	// ledger is nil unless the run is a check, for it grows with every event.
	ledger *judge.Ledger
	// bytes counts the JSON of the events delivered.
	bytes atomic.Uint64
	// left is set when churn takes the member.
	left atomic.Bool

	mu sync.Mutex
	// gaps are kept only beside a ledger.
	gaps []api.Envelope

	ready, ended chan struct{}
	// err is why the subscription ended, once ended is closed.
	err error
}

func newMember(n cluster.Node, plan workload.Member, judged bool, log *slog.Logger) *member {
	m := &member{
		Node:   n,
		filter: plan.Filter.String(),
		log:    log.With("node", n.Name),
		ready:  make(chan struct{}),
		ended:  make(chan struct{}),
	}
	if judged {
		m.ledger = judge.NewLedger(judge.Both(plan.Filter, plan.MayRead))
	}
	return m
}

// read subscribes, and takes the deliveries until ctx ends or the node does.
func (m *member) read(ctx context.Context, typ string) {
	defer close(m.ended)
	for envelope, err := range m.Subscribe(ctx, typ, m.filter) {
		if err == nil {
			err = m.take(envelope)
		}
		if err != nil {
			m.err = fmt.Errorf("the subscription of %s to %#q ended: %w", m.Name, m.filter, err)
			return
		}
	}
}

func (m *member) take(envelope api.Envelope) error {
	m.bytes.Add(uint64(len(envelope.Data)))
	switch {
	case envelope.Kind == api.KindReady:
		close(m.ready)
	case envelope.Kind == api.KindGap:
		m.log.Warn("gap", "publisher", envelope.Publisher, "first", envelope.First, "last", envelope.Last)
		if m.ledger != nil {
			m.mu.Lock()
			defer m.mu.Unlock()
			m.gaps = append(m.gaps, envelope)
		}
	case envelope.Kind == api.KindEvent && m.ledger != nil:
		event, err := judge.ParseEvent(envelope.Data)
		if err != nil {
			return err
		}
		m.ledger.Delivered(envelope.Publisher, event)
	}
	return nil
}

func (m *member) reportedGaps() []api.Envelope {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.gaps)
}

func (m *member) awaitReady(ctx context.Context) error {
	select {
	case <-m.ready:
		return nil
	case <-m.ended:
		return m.err
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(readyTimeout):
		return fmt.Errorf("the subscription of %s to %#q is not ready after %v", m.Name, m.filter, readyTimeout)
	}
}

// publish sends JSON Lines and, with flush, returns when the roots have them.
func (m *member) publish(ctx context.Context, typ string, lines []byte, flush bool) error {
	result, err := m.Publish(ctx, typ, lines, flush)
	switch {
	case err != nil:
		return fmt.Errorf("publishing through %s: %w", m.Name, err)
	case len(result.Rejected) > 0:
		return fmt.Errorf("%s rejected %d of its events, the first because: %s", m.Name, len(result.Rejected), result.Rejected[0].Error)
	}
	return nil
}
