package publish

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/dissemination"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/node/internal/store"
)

// errStuck keeps a feed from being ended. If the node stops meanwhile, the feed is left as after a crash.
var errStuck = errors.New("some events with an idempotency key are not in the log, which cannot be written; " +
	"free some space, and publish them again with the same key")

// SealLogged is Seal for several events, which reach the node's log before anybody else can get them. It first tells
// announce which numbers they are to have, and seals none if that fails. If the log cannot be written, they are held
// back until it can, and the feed takes nothing else meanwhile.
func (p *Publisher) SealLogged(
	ctx context.Context, f *Feed, events []Event, options Options, announce func(store.Span) error,
) (sealed bool, err error) {
	all := make([]unsealed, len(events))
	for i, event := range events {
		if all[i], err = p.prepare(ctx, f, event, options); err != nil {
			return false, err
		}
	}
	return p.batches.addLogged(ctx, all, announce)
}

// addLogged keeps the type's other events waiting while it writes, since they would take the numbers that it has announced.
func (b *batcher) addLogged(ctx context.Context, events []unsealed, announce func(store.Span) error) (bool, error) {
	if err := b.awaitRoom(ctx); err != nil {
		return false, err
	}
	b.signing.Lock()
	defer b.signing.Unlock()
	b.mu.Lock()
	defer b.mu.Unlock()
	f := events[0].feed
	if len(b.queue.events) > 0 {
		b.send(b.feed(), b.queue.events, nil, false)
		b.queue = queue{}
	}
	// The log must not have these events while it lacks earlier ones, or a flush would take those for written.
	if err := b.cfg.Driver.SyncLog(ctx); err != nil {
		return false, err
	}
	now := b.cfg.Tasks.Clock.Now()
	if slices.ContainsFunc(events, func(e unsealed) bool { return !b.maySeal(&e, now) }) {
		return false, nil
	}
	span := store.Span{Feed: f.header.ID[:], Started: f.header.Started, After: b.signed, Through: b.signed + uint64(len(events))}
	if err := announce(span); err != nil {
		return false, err
	}
	b.heldBack = b.sealAll(events, now)
	err := b.writeHeldBack()
	return err == nil, err
}

// writeHeldBack puts the batches that are held back in the log, and only then hands them to the core. Otherwise subscribers
// could have events of which the node knows nothing after a crash. It runs under both locks.
func (b *batcher) writeHeldBack() error {
	if len(b.heldBack) == 0 {
		return nil
	}
	logged := dissemination.Store{Feed: b.feed().header}
	for _, s := range b.heldBack {
		if logged.Batches = append(logged.Batches, s.batch); s.body != nil {
			logged.Bodies = append(logged.Bodies, s.body)
		}
	}
	err := b.cfg.Driver.WriteAhead(logged)
	if b.stuck.Store(err != nil); err != nil {
		return err
	}
	for _, s := range b.heldBack {
		b.hand(s)
	}
	b.heldBack = nil
	return nil
}

// unstick tries again to write what is held back. No later event can go out before that, nor can the feed be ended.
func (b *batcher) unstick() error {
	if !b.stuck.Load() {
		return nil
	}
	b.signing.Lock()
	defer b.signing.Unlock()
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.writeHeldBack()
}

// sealAll seals and signs events of one feed, in as many batches as they need. It runs under both locks.
func (b *batcher) sealAll(events []unsealed, now time.Time) (batches []signedBatch) {
	f := events[0].feed
	var q queue
	cut := func() {
		if len(q.events) > 0 {
			batches, q = append(batches, b.signNext(f, q.events, nil, false)), queue{}
		}
	}
	for _, e := range events {
		large := feed.IsLarge(e.Attributes, e.Payload)
		if large || !q.fits(len(e.Attributes)+len(e.Payload)) {
			cut()
		}
		if large {
			sealed, body := f.writer.Reserve(e.prepared, now).Seal(e.Attributes, e.Payload, b.cfg.Coding)
			batches = append(batches, b.signNext(f, []*feed.Event{sealed}, body, false))
		} else {
			q.add(f.writer.Seal(e.prepared, e.Attributes, e.Payload, now))
		}
	}
	cut()
	return batches
}
