package group

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hedgerow-p2p/hedgerow/node/internal/durable"
	"github.com/hedgerow-p2p/hedgerow/node/internal/store"
	"github.com/hedgerow-p2p/hedgerow/node/internal/subscribe"
	"github.com/hedgerow-p2p/hedgerow/node/internal/task"
)

const (
	// saveInterval is the least time between two saves, and so about how much work a crash may repeat.
	saveInterval = 100 * time.Millisecond
	// tickInterval is how exactly waits and pauses are timed.
	tickInterval = 20 * time.Millisecond
)

// A group runs one durable subscription for its workers.
//
// The cursor passes each message as soon as the queue has it, and is saved in one transaction with the queue's unfinished
// messages. So the disk knows exactly which events are done, and one that is slow or dead does not hold the cursor back.
type group struct {
	name    string
	request subscribe.Request
	limits  Limits
	// claim and source are set before started is closed, and stay nil if the start has failed. gone is closed once the
	// name is free.
	claim         *durable.Claim
	source        atomic.Pointer[subscribe.Subscription]
	started, gone chan struct{}
	// live ends with the group. release saves it and frees its name, the first time that it is called.
	live    context.Context
	stop    context.CancelCauseFunc
	release func() error
	// room wakes the goroutine that reads, unsaved the one that saves, and busy the one that keeps time.
	room, unsaved, busy task.Signal

	mu      sync.Mutex
	queue   queue
	workers []*Worker
	// waiting has the calls of Next that have nothing yet, the longest waiting first.
	waiting []*call
	// backlogEnd is the id of the backlog's last job, once backlogRead is set.
	backlogRead bool
	backlogEnd  uint64
	// until is the source's, and exhausted is set once it has come to that.
	until     time.Time
	exhausted bool
	// ended is why the group takes no more workers, or nil.
	ended error
}

// A call is a worker that waits for an answer.
type call struct {
	worker *Worker
	answer chan answer
}

type answer struct {
	subscribe.Delivery
	err error
}

func newGroup(name string, request subscribe.Request, limits Limits) *group {
	g := &group{
		name: name, request: request, limits: limits, until: request.Until, started: make(chan struct{}), gone: make(chan struct{}),
		room: task.NewSignal(), unsaved: task.NewSignal(), busy: task.NewSignal(),
	}
	g.live, g.stop = context.WithCancelCause(context.Background())
	return g
}

// load takes over what the name's last group has left.
func (g *group) load(source *subscribe.Subscription, held store.HeldMessages) error {
	summary, err := held.Summary()
	if err != nil {
		return durable.Unreadable(g.name, err)
	}
	q := newQueue(source.Claim.StartTicket)
	q.lastID, q.dead, q.deadBytes = summary.LastID, summary.Dead, summary.DeadBytes
	now := time.Now()
	for message, err := range held.Unfinished() {
		if err != nil {
			return durable.Unreadable(g.name, err)
		}
		q.restore(message, now)
	}
	// The group keeps the name between one subscription and the next.
	if !source.Claim.Enter() {
		return context.Cause(source.Live())
	}
	g.claim, g.queue = source.Claim, q
	g.claim.SetHolder(g)
	return nil
}

// end stops the group, unless it has stopped before, and returns once it is saved.
func (g *group) end(cause error) error {
	g.change(func(*queue, time.Time) { g.ended = cmp.Or(g.ended, cause) })
	g.stop(cause)
	return g.release()
}

// change runs f on the queue, and then acts on whatever that has made possible.
func (g *group) change(f func(q *queue, now time.Time)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	now := time.Now()
	f(&g.queue, now)
	if g.exhausted && g.queue.isIdle() {
		for _, w := range g.workers {
			w.finished = w.finished || !endsBefore(g.until, w.until)
		}
		g.room.Send()
	}
	g.dispatch(now)
	if len(g.queue.fresh) <= readAhead/2 && g.queue.wantsMore(g.limits) {
		g.room.Send()
	}
	if len(g.queue.changed) > 0 {
		g.unsaved.Send()
	}
	if !g.queue.isIdle() {
		g.busy.Send()
	}
}

// dispatch answers the calls that can be answered. Each job goes to the worker that has the fewest.
func (g *group) dispatch(now time.Time) {
	for len(g.waiting) > 0 {
		chosen := -1
		for i, c := range g.waiting {
			if (chosen < 0 || len(c.worker.assignee.jobs) < len(g.waiting[chosen].worker.assignee.jobs)) && g.canAnswer(c.worker, now) {
				chosen = i
			}
		}
		if chosen < 0 {
			return
		}
		c := g.waiting[chosen]
		g.waiting = slices.Delete(g.waiting, chosen, chosen+1)
		c.answer <- g.answer(c.worker, now)
	}
}

func (g *group) canAnswer(w *Worker, now time.Time) bool {
	return w.left != nil || g.ended != nil || g.owesCaughtUp(w) || w.finished || g.queue.next(w.assignee, now) != nil
}

func (g *group) answer(w *Worker, now time.Time) answer {
	switch {
	case w.left != nil:
		return answer{err: w.left}
	case g.owesCaughtUp(w):
		w.catchingUp = false
		return answer{Delivery: subscribe.Delivery{CaughtUp: true}}
	case w.finished:
		return answer{err: subscribe.ErrFinished}
	case g.ended != nil:
		return answer{err: g.ended}
	}
	j := g.queue.next(w.assignee, now)
	ticket := g.queue.give(j, w.assignee, now)
	return answer{Delivery: subscribe.Delivery{Message: j.Message, Ticket: ticket, Try: j.Tries}}
}

// hasCaughtUp reports whether a worker's backlog has been given out. The group's subscription covers only a part of that
// if it stops at another worker's earlier Until.
func (g *group) hasCaughtUp(w *Worker) bool {
	stopsShort := endsBefore(g.until, w.until) && g.until.Before(w.joined)
	return w.finished || g.backlogRead && !stopsShort && g.queue.hasGivenUpTo(g.backlogEnd)
}

func (g *group) owesCaughtUp(w *Worker) bool { return w.catchingUp && g.hasCaughtUp(w) }

// keepTime ends tries that run out of time, and gives out retries as they fall due. It sleeps while there are no jobs.
func (g *group) keepTime() {
	for await(g.live, g.busy) && await(g.live, time.After(tickInterval)) {
		g.change((*queue).expire)
	}
}

// keepSaving saves a change at once, unless it has just saved another. The claim warns of failures, and tries again.
func (g *group) keepSaving() {
	for await(g.live, g.unsaved) {
		_ = g.claim.Save()
		await(g.live, time.After(saveInterval))
	}
}

// TakeChanges implements durable.Holder.
func (g *group) TakeChanges(snapshot func()) (store.HeldChanges, func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	snapshot()
	changes, jobs := g.queue.takeChanges()
	return changes, func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		for _, j := range jobs {
			g.queue.changed[j] = true
		}
	}
}

// await reports whether something came on a channel before ctx ended.
func await[T any](ctx context.Context, c <-chan T) bool {
	select {
	case <-c:
		return true
	case <-ctx.Done():
		return false
	}
}
