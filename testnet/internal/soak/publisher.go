package soak

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/clock"
	"github.com/hedgerow-p2p/hedgerow/keyserver"
	"github.com/hedgerow-p2p/hedgerow/testnet/internal/cluster"
	"github.com/hedgerow-p2p/hedgerow/testnet/internal/judge"
)

const publishInterval = time.Second / 6

// A publisher sends events one at a time, so their order is that of their numbers.
type publisher struct {
	*run
	role
	node atomic.Pointer[cluster.Node]
}

func (p *publisher) enrol(ctx context.Context) error {
	n, err := p.add(ctx, p.role, keyserver.Grants{Publish: []string{eventType}})
	p.node.Store(&n)
	return err
}

func (p *publisher) play(ctx, during context.Context) error {
	id, crash := 0, p.first
	err := p.repeat(during, 0, publishInterval, func() error {
		id++
		line := makeEvent(id)
		event, err := judge.ParseEvent(line)
		if err != nil {
			return err
		}
		p.history.Publishing(p.name, event, time.Now())
		if err := p.send(ctx, line, false); err != nil || p.fate != restarted || time.Since(p.start) < crash {
			return err
		}
		// The event is accepted, and may be neither sent nor on disk yet.
		crash += p.period
		return p.restart(ctx)
	})
	if err != nil {
		return err
	}
	return p.send(ctx, nil, true)
}

func (p *publisher) restart(ctx context.Context) error {
	p.history.Crashed(p.name)
	n, err := p.cluster.Restart(ctx, p.node.Load().Peer)
	if err != nil {
		return err
	}
	p.node.Store(&n)
	p.note(func(report *report) { report.kills++ })
	return p.send(ctx, nil, false)
}

// send publishes a line. With none, it only links up with the roots, or flushes.
func (p *publisher) send(ctx context.Context, line []byte, flush bool) error {
	result, err := p.node.Load().Publish(ctx, eventType, line, flush)
	switch {
	case err != nil:
		return fmt.Errorf("publishing through %s: %w", p.name, err)
	case len(result.Rejected) > 0:
		return fmt.Errorf("%s rejected an event: %s", p.name, result.Rejected[0].Error)
	}
	return nil
}

// awaitGeneration returns when the publisher has heard of a rotation, or ctx ends.
func (p *publisher) awaitGeneration(ctx context.Context, generation uint32) {
	for {
		status, err := p.node.Load().Status(ctx)
		if (err == nil && status.Generation >= generation) || !clock.System().Sleep(ctx, pollInterval) {
			return
		}
	}
}
