package publish

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hedgerow-p2p/hedgerow/dissemination/coding"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/directory/service"
	"github.com/hedgerow-p2p/hedgerow/internal/member"
	"github.com/hedgerow-p2p/hedgerow/node/internal/audience"
	"github.com/hedgerow-p2p/hedgerow/node/internal/task"
)

// Sealed events must be signed before more come once they have this size, or their
// locks and wraps together have. With one more event, that is within feed.MaxBatchBytes.
const (
	batchBytes       = 128 << 10
	batchSharedBytes = 448 << 10
)

// A batcher seals events into the open feed, signs them in batches, and hands those to
// the core. Events gather while the previous batch is being signed, so an idle feed has
// batches of one.
type batcher struct {
	cfg  Config
	typ  string
	core *member.Publisher

	// open is the feed that events go to, or nil. It changes under both locks.
	open atomic.Pointer[Feed]
	// congested is set while the roots are too far behind to take more.
	congested atomic.Bool
	// filled wakes keepSigning.
	filled task.Signal

	// signing keeps batches in order, and is taken before mu. It guards signed, which is
	// the open feed's last number that is in a batch.
	signing sync.Mutex
	signed  uint64
	// heldBack is nil unless some batches are waiting for the log; see logged.go. stuck is set from when they cannot be
	// written until they have been, or their feed has ended.
	heldBack *heldBack
	stuck    atomic.Bool

	mu    sync.Mutex
	queue queue
	pace  pace
}

// unsealed is an event on its way to the batcher, with what it was prepared for.
type unsealed struct {
	Event
	prepared  *feed.Prepared
	feed      *Feed
	audiences *audience.State
}

// A queue holds the events that are sealed and not yet signed.
type queue struct {
	events             []*feed.Event
	wraps              feed.Wraps
	bytes, sharedBytes int
}

// fits reports whether there is room for an event with so many bytes of content.
func (q *queue) fits(size int) bool {
	return len(q.events) == 0 || (len(q.events) < feed.MaxBatchEvents &&
		q.bytes+size <= batchBytes && q.sharedBytes <= batchSharedBytes)
}

func (q *queue) add(e *feed.Event) {
	if len(q.events) == 0 || q.events[len(q.events)-1].Lock != e.Lock {
		q.sharedBytes += len(e.Lock.Bytes)
	}
	q.events = append(q.events, e)
	q.bytes += len(e.Ciphertext) + len(e.Tags)
	q.sharedBytes += q.wraps.Add(e)
}

func newBatcher(cfg Config, typ string, core *member.Publisher) *batcher {
	return &batcher{cfg: cfg, typ: typ, core: core, filled: task.NewSignal()}
}

func (b *batcher) feed() *Feed { return b.open.Load() }

// maySeal reports whether the feed and the audiences that an event was prepared for
// still hold. The event may have waited long for room.
func (b *batcher) maySeal(e *unsealed, now time.Time) bool {
	return b.feed() == e.feed && !b.stuck.Load() && b.cfg.Membership.Schedule().InForce(e.feed.header, now) &&
		b.cfg.Audiences.State() == e.audiences
}

// add seals an event, or returns false if it must be prepared again.
func (b *batcher) add(ctx context.Context, e unsealed) (bool, error) {
	if feed.IsLarge(e.Attributes, e.Payload) {
		return b.addLarge(ctx, &e)
	}
	for {
		if err := b.awaitRoom(ctx); err != nil {
			return false, err
		}
		b.mu.Lock()
		now := b.cfg.Tasks.Clock.Now()
		if !b.maySeal(&e, now) {
			b.mu.Unlock()
			return false, nil
		}
		if !b.queue.fits(len(e.Attributes) + len(e.Payload)) {
			b.mu.Unlock()
			b.sign()
			continue
		}
		b.queue.add(e.feed.writer.Seal(e.prepared, e.Attributes, e.Payload, now))
		first := len(b.queue.events) == 1
		idle := first && b.pace.idle()
		b.mu.Unlock()
		if idle {
			b.sign() // This is quicker than waking another goroutine to do it.
		} else if first {
			b.filled.Send()
		}
		return true, nil
	}
}

// addLarge sends what is queued, and then a large event in a batch of its own. Small
// events may queue behind it while it is encrypted and coded.
func (b *batcher) addLarge(ctx context.Context, e *unsealed) (bool, error) {
	for {
		if err := b.awaitRoom(ctx); err != nil {
			return false, err
		}
		b.signing.Lock()
		if !b.congested.Load() {
			break
		}
		b.signing.Unlock() // Another large event has taken the room.
	}
	defer b.signing.Unlock()
	if !b.maySeal(e, b.cfg.Tasks.Clock.Now()) {
		return false, nil
	}
	b.mu.Lock()
	earlier, reserved := b.queue.events, e.feed.writer.Reserve(e.prepared, b.cfg.Tasks.Clock.Now())
	b.queue = queue{}
	b.mu.Unlock()

	if len(earlier) > 0 {
		b.send(e.feed, earlier, nil, false)
	}
	sealed, body := reserved.Seal(e.Attributes, e.Payload, b.cfg.Coding)
	b.send(e.feed, []*feed.Event{sealed}, body, false)
	return true, nil
}

func (b *batcher) awaitRoom(ctx context.Context) error {
	if !b.congested.Load() {
		return ctx.Err()
	}
	ctx, cancel := b.cfg.Tasks.WhileActive(ctx)
	defer cancel()
	err := b.cfg.Driver.Await(ctx, func(*member.Member) bool {
		b.congested.Store(b.core.Congested())
		return !b.congested.Load()
	})
	if err != nil {
		return fmt.Errorf("waiting for the subscribers of %s to catch up: %w", b.typ, err)
	}
	return nil
}

// keepSigning signs what add leaves in the queue, until the node closes.
func (b *batcher) keepSigning() {
	for {
		select {
		case <-b.filled:
		case <-b.cfg.Tasks.Open().Done():
			return
		}
		for pause := b.timeToFill(); pause > 0; pause = b.timeToFill() {
			time.Sleep(pause)
		}
		b.sign()
	}
}

func (b *batcher) timeToFill() time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.queue.events) == 0 {
		return 0
	}
	return b.pace.timeToFill()
}

// sign makes a batch of the queue, and hands it to the core.
func (b *batcher) sign() {
	b.signing.Lock()
	defer b.signing.Unlock()
	open := b.feed()
	if events := b.take(open); len(events) > 0 {
		b.send(open, events, nil, false)
	}
}

// switchTo ends the open feed, if there is one, and starts the next, whose header says how that ended. It returns the
// put of the new head. After any error but errStuck, no feed is open.
func (b *batcher) switchTo(next *Feed) (*service.Put, error) {
	b.signing.Lock()
	defer b.signing.Unlock()
	if err := b.giveUpHeldBack(); err != nil {
		return nil, err
	}
	follows := b.sendFinal()
	var previous feed.Predecessor
	var at time.Time
	b.cfg.Driver.Inspect(func(*member.Member) { previous, at = b.core.NextHeader(b.cfg.Tasks.Clock.Now()) })
	if err := next.start(b.cfg, previous, at); err != nil {
		if follows {
			b.cfg.Driver.Step(func(*member.Member) { b.core.Close() })
		}
		return nil, err
	}
	b.take(next)
	return b.cfg.Driver.StepAndRecord(func(*member.Member) {
		b.core.Switch(next.header, b.cfg.Membership.Retention(b.typ), b.cfg.Tasks.Clock.Now())
	}), nil
}

// close ends the open feed, and starts no other. It returns the put of its head, and how it ended.
func (b *batcher) close() (put *service.Put, end feed.End, err error) {
	b.signing.Lock()
	defer b.signing.Unlock()
	if err := b.giveUpHeldBack(); err != nil {
		return nil, end, err
	}
	b.sendFinal()
	put = b.cfg.Driver.StepAndRecord(func(*member.Member) { end = b.core.Close() })
	return put, end, nil
}

// sendFinal gives the open feed its final batch, and reports whether there was one. It runs under b.signing.
func (b *batcher) sendFinal() bool {
	last := b.feed()
	if events := b.take(nil); last != nil {
		b.send(last, events, nil, true)
	}
	b.signed = 0
	b.stuck.Store(false)
	return last != nil
}

// take empties the queue, which from then on fills for next.
func (b *batcher) take(next *Feed) []*feed.Event {
	b.mu.Lock()
	defer b.mu.Unlock()
	events := b.queue.events
	b.queue = queue{}
	if len(events) > 0 {
		b.pace.noteBatch(len(events))
	}
	b.open.Store(next)
	return events
}

// send runs under b.signing.
func (b *batcher) send(f *Feed, events []*feed.Event, body *coding.Body, final bool) {
	b.hand(b.signNext(f, events, body, final))
}

// A signedBatch has a body if its event is large.
type signedBatch struct {
	batch *feed.Batch
	body  *coding.Body
}

func (b *batcher) signNext(f *Feed, events []*feed.Event, body *coding.Body, final bool) signedBatch {
	batch := f.writer.Sign(b.signed, events, final)
	b.signed = batch.Last()
	return signedBatch{batch, body}
}

// hand gives the core the next batch that was signed.
func (b *batcher) hand(s signedBatch) {
	b.cfg.Driver.Step(func(*member.Member) {
		b.core.Publish(s.batch, s.body)
		b.congested.Store(b.core.Congested())
	})
}
