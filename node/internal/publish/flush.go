package publish

import (
	"context"
	"fmt"

	"github.com/hedgerow-p2p/hedgerow/internal/directory/service"
	"github.com/hedgerow-p2p/hedgerow/internal/member"
	"github.com/hedgerow-p2p/hedgerow/node/internal/errkind"
)

// Mark signs what is queued, and returns how far the publisher has come.
func (p *Publisher) Mark() (mark member.Mark, err error) {
	p.batches.sign()
	if !p.driver.Step(func(*member.Member) { mark = p.core.StartFlush() }) {
		return mark, errkind.ErrClosed
	}
	return mark, nil
}

// Flush returns once all that was published before the call is in the node's log, and
// each root has acknowledged it or stalled.
func (p *Publisher) Flush(ctx context.Context) (mark member.Mark, result member.Flushed, err error) {
	if mark, err = p.Mark(); err != nil {
		return mark, result, err
	}
	lost := 0
	p.driver.Inspect(func(*member.Member) { lost = p.core.TakeLost() })
	if lost > 0 {
		return mark, result, fmt.Errorf("%d events of %s did not go out before their feed lapsed; "+
			"check the clock, and publish them again", lost, p.typ)
	}

	what := "the roots of " + p.typ + " to acknowledge"
	w := p.tasks.StartWait(nil)
	defer w.End()
	w.Set(what)
	err = p.driver.Await(ctx, func(*member.Member) (over bool) {
		result, over = p.core.EndFlush(mark)
		return over
	})
	if err != nil {
		return mark, result, fmt.Errorf("waiting for %s: %w", what, err)
	}
	for _, root := range result.NewlyStalled {
		p.tasks.Log.Warn("a root has stalled, and is left to catch up", "type", p.typ, "root", p.driver.NameOf(root))
	}
	if p.driver.LogBlocked() {
		err = p.driver.SyncLog(ctx)
	}
	return mark, result, err
}

// ConfirmAll is Confirm for all up to a mark that no earlier call has answered for.
func (p *Publisher) ConfirmAll(ctx context.Context, to member.Mark) error {
	p.confirmedMu.Lock()
	from := p.confirmed
	p.confirmedMu.Unlock()
	answered, err := p.confirm(ctx, from, to)
	if answered {
		p.confirmedMu.Lock()
		defer p.confirmedMu.Unlock()
		p.confirmed = to
	}
	return err
}

// Confirm waits until a relay has stored what was published between two marks, and the
// directory has the last number.
func (p *Publisher) Confirm(ctx context.Context, from, to member.Mark) error {
	_, err := p.confirm(ctx, from, to)
	return err
}

// confirm sets answered unless it may be worth waiting longer.
func (p *Publisher) confirm(ctx context.Context, from, to member.Mark) (answered bool, err error) {
	w := p.tasks.StartWait(nil)
	defer w.End()
	what := "a relay to store the events of " + p.typ + p.relayHint()
	w.Set(what)
	var confirmation member.Confirmation
	err = p.driver.Await(ctx, func(*member.Member) bool {
		confirmation = p.core.Confirmation(from, to)
		return confirmation != member.Unconfirmed
	})
	if err != nil {
		return false, fmt.Errorf("waiting for %s: %w", what, err)
	}
	if confirmation == member.TooLate {
		return true, fmt.Errorf("no relay confirmed some events of %s before their epoch was over; "+
			"keep a relay running, and publish them again", p.typ)
	}

	what = "a bootstrap peer to put the last event of " + p.typ + " on record"
	w.Set(what)
	var put *service.Put
	// Waiting for a change of feed puts this record behind that of the last feed's end.
	err = p.whileChanging(ctx, func(context.Context) error {
		put = p.record()
		return nil
	})
	if put != nil {
		_, err = put.Wait(ctx)
	}
	if err != nil {
		return false, fmt.Errorf("waiting for %s: %w", what, err)
	}
	return true, nil
}

// relayHint says what to do if no relay answers.
func (p *Publisher) relayHint() string {
	if p.driver.Census(p.typ).RelayRoots > 0 {
		return " (see that the relay runs, and that its disk and --retain-bytes have room)"
	}
	return " (none runs: invite one with `hedgerow keyserver invite NAME --relay`, and start it with `hedgerow node`)"
}
