package publish

import (
	"context"
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/dissemination"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/node/internal/store"
)

// SealLogged is Seal for several events, which reach the node's log before anybody else can get them. It first tells
// announce which numbers they are to have, and seals none if that fails. If it returns true they are published, and an
// error then says that the log does not have them yet.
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
	batches := b.sealAll(events, now)
	logged := dissemination.Store{Feed: f.header}
	for _, s := range batches {
		if logged.Batches = append(logged.Batches, s.batch); s.body != nil {
			logged.Bodies = append(logged.Bodies, s.body)
		}
	}
	// Their numbers are used up, so they go out even if this fails. The core then writes them as it does any others.
	err := b.cfg.Driver.WriteAhead(logged)
	for _, s := range batches {
		b.hand(s)
	}
	return true, err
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
