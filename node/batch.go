package node

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hedgerow-p2p/hedgerow/dissemination/coding"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
)

// Sealed events must be signed before more come once they have this size, or
// their locks or wraps have. With one more event, that is within feed.MaxBatchBytes.
const (
	batchBytes     = 128 << 10
	batchLockBytes = 360 << 10
	batchWrapBytes = 256 << 10
)

// A signature costs as much as several events, so in a rush they wait for up to
// linger to fill a batch. A rush starts once a feed is rushStart ahead of one event
// per rushGap, and ends within rushEnd of its slowing down.
const (
	rushGap   = 50 * time.Microsecond
	rushStart = time.Millisecond
	rushEnd   = 20 * time.Millisecond
	linger    = 4 * time.Millisecond
	// After idleGap without a batch, Publish signs the next itself and wakes nobody.
	idleGap = 500 * time.Microsecond
)

// A queue holds the events that are sealed but not yet signed. Short of a rush
// they gather only while the previous batch is being signed, so an idle feed has
// batches of one.
type queue struct {
	filled chan struct{}
	// congested is set while the roots are too far behind to take more.
	congested atomic.Bool

	mu sync.Mutex
	unsigned
	// taken is when the last batch was made, and lead how far ahead the feed then was.
	taken time.Time
	lead  time.Duration
	// lost counts events whose feed lapsed before they could go out.
	lost int
}

// unsigned is what a queue has gathered for the next batch.
type unsigned struct {
	events                      []*feed.Event
	wraps                       feed.Wraps
	bytes, lockBytes, wrapBytes int
}

// fits reports whether there is room for an event with so many bytes of content.
func (u *unsigned) fits(size int) bool {
	return len(u.events) == 0 ||
		(len(u.events) < feed.MaxBatchEvents && u.bytes+size <= batchBytes && u.lockBytes <= batchLockBytes && u.wrapBytes <= batchWrapBytes)
}

func (u *unsigned) add(e *feed.Event) {
	if len(u.events) == 0 || u.events[len(u.events)-1].Lock != e.Lock {
		u.lockBytes += len(e.Lock.Bytes)
	}
	u.events, u.bytes, u.wrapBytes = append(u.events, e), u.bytes+len(e.Ciphertext)+len(e.Tags), u.wrapBytes+u.wraps.Add(e)
}

// maySeal reports whether the feed and the audiences that an event was prepared
// for still hold. It may have waited long for room.
func (p *publisher) maySeal(out *outFeed, lists *allowLists, now time.Time) bool {
	return p.current.Load() == out && p.inForce(out, now) && p.node.audiences.lists.Load() == lists
}

// seal adds an event to a feed, and reports false if it must be prepared again.
func (p *publisher) seal(ctx context.Context, out *outFeed, lists *allowLists, prepared *feed.Prepared, attributes, payload []byte) (bool, error) {
	if feed.IsLarge(attributes, payload) {
		return p.sealLarge(ctx, out, lists, prepared, attributes, payload)
	}
	q, size := &p.queue, len(attributes)+len(payload)
	for {
		if err := p.awaitRoom(ctx); err != nil {
			return false, err
		}
		q.mu.Lock()
		now := p.node.env.Clock.Now()
		if !p.maySeal(out, lists, now) {
			q.mu.Unlock()
			return false, nil
		}
		if q.fits(size) {
			q.add(out.Seal(prepared, attributes, payload, now))
			first := len(q.events) == 1
			idle := first && q.lead < rushStart && time.Since(q.taken) > idleGap
			q.mu.Unlock()
			if idle {
				p.sign()
			} else if first {
				signal(q.filled)
			}
			return true, nil
		}
		q.mu.Unlock()
		p.sign()
	}
}

// sealLarge sends what is queued, and then a large event in a batch of its own.
// Small events may queue behind it while it is encrypted and coded.
func (p *publisher) sealLarge(ctx context.Context, out *outFeed, lists *allowLists, prepared *feed.Prepared, attributes, payload []byte) (bool, error) {
	q := &p.queue
	for {
		if err := p.awaitRoom(ctx); err != nil {
			return false, err
		}
		p.signing.Lock()
		if !q.congested.Load() {
			break
		}
		// Another large event has taken the room.
		p.signing.Unlock()
	}
	defer p.signing.Unlock()
	if !p.maySeal(out, lists, p.node.env.Clock.Now()) {
		return false, nil
	}
	q.mu.Lock()
	earlier, reserved := q.events, out.Reserve(prepared, p.node.env.Clock.Now())
	q.unsigned = unsigned{}
	q.mu.Unlock()

	if len(earlier) > 0 {
		p.send(out, earlier, nil, false)
	}
	e, body := reserved.Seal(attributes, payload, p.node.coding)
	p.send(out, []*feed.Event{e}, body, false)
	return true, nil
}

func (p *publisher) awaitRoom(ctx context.Context) error {
	if !p.queue.congested.Load() {
		return ctx.Err()
	}
	n, typ := p.node, p.typ
	ctx, cancel := n.whileOpen(ctx)
	defer cancel()
	err := n.await(ctx, func() bool {
		p.queue.congested.Store(n.core.Router.Congested(typ))
		return !p.queue.congested.Load()
	})
	if err != nil {
		return fmt.Errorf("waiting for the subscribers of %s to catch up: %w", typ, err)
	}
	return nil
}

func (p *publisher) signBatches() {
	for {
		select {
		case <-p.queue.filled:
		case <-p.node.open.Done():
			return
		}
		for pause := p.queue.patience(); pause > 0; pause = p.queue.patience() {
			time.Sleep(pause)
		}
		p.sign()
	}
}

// patience returns how much longer the queue should fill.
func (q *queue) patience() time.Duration {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.lead < rushStart || len(q.events) == 0 {
		return 0
	}
	return linger - time.Since(q.taken)
}

// sign makes a batch of the queue and hands it to the router.
func (p *publisher) sign() {
	p.signing.Lock()
	defer p.signing.Unlock()
	out := p.current.Load()
	if events := p.take(out); len(events) > 0 {
		p.send(out, events, nil, false)
	}
}

// switchTo closes the current feed, if there is one, and returns it. Later
// events go to next, which may be nil.
func (p *publisher) switchTo(next *outFeed) *outFeed {
	p.signing.Lock()
	defer p.signing.Unlock()
	last := p.current.Load()
	if events := p.take(next); last != nil {
		p.send(last, events, nil, true)
	}
	if next != nil {
		p.node.step(func() { p.node.core.Router.OpenFeed(next.Feed()) })
	}
	return last
}

// take empties the queue, which from then on fills for next.
func (p *publisher) take(next *outFeed) []*feed.Event {
	q := &p.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	events := q.events
	if q.unsigned = (unsigned{}); len(events) > 0 {
		now := time.Now()
		q.taken, q.lead = now, min(max(0, q.lead-now.Sub(q.taken))+time.Duration(len(events))*rushGap, rushEnd)
	}
	p.current.Store(next)
	return events
}

func (p *publisher) send(out *outFeed, events []*feed.Event, body *coding.Body, final bool) {
	n, taken := p.node, false
	batch := out.Sign(out.signed.Load(), events, final)
	out.signed.Store(batch.Last())
	n.step(func() {
		taken = n.core.Router.Publish(out.Feed(), batch, body)
		if taken {
			n.meters.of(p.typ).published += uint64(len(events))
		}
		p.queue.congested.Store(n.core.Router.Congested(p.typ))
	})
	if !taken {
		p.queue.mu.Lock()
		defer p.queue.mu.Unlock()
		p.queue.lost += len(events)
	}
}

// takeLoss reports, once, the events that were accepted and could not go out.
func (p *publisher) takeLoss() error {
	q := &p.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	lost := q.lost
	if q.lost = 0; lost > 0 {
		return fmt.Errorf("%d events of %s did not go out before their feed lapsed; check the clock, and publish them again", lost, p.typ)
	}
	return nil
}
