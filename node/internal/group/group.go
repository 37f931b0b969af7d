package group

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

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
	// source is set before started is closed, and stays nil if the start has failed. gone is closed once the name is free.
	source        *subscribe.Subscription
	started, gone chan struct{}
	// room wakes the goroutine that reads, unsaved the one that saves, and busy the one that keeps time.
	room, unsaved, busy task.Signal

	mu    sync.Mutex
	queue queue
	// waiting has the calls of Next that have nothing yet, the longest waiting first.
	waiting []*call
	// backlogEnd is the id of the backlog's last job, once backlogRead is set.
	backlogRead bool
	backlogEnd  uint64
	// exhausted is set once the source has come to its Until.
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
	return &group{
		name: name, request: request, limits: limits, started: make(chan struct{}), gone: make(chan struct{}),
		room: task.NewSignal(), unsaved: task.NewSignal(), busy: task.NewSignal(),
	}
}

// load takes over what the name's last group has left.
func (g *group) load(source *subscribe.Subscription, held store.HeldMessages) error {
	summary, err := held.Summary()
	if err != nil {
		return err
	}
	q := newQueue(source.Claim.StartTicket)
	q.lastID, q.dead, q.deadBytes = summary.LastID, summary.Dead, summary.DeadBytes
	now := time.Now()
	for message, err := range held.Unfinished() {
		if err != nil {
			return err
		}
		q.restore(message, now)
	}
	g.source, g.queue = source, q
	source.Claim.SetHolder(g)
	return nil
}

// change runs f on the queue, and then acts on whatever that has made possible.
func (g *group) change(f func(q *queue, now time.Time)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	now := time.Now()
	f(&g.queue, now)
	g.dispatch(now)
	if len(g.queue.fresh) <= readAhead/2 && g.queue.wantsMore(g.limits) {
		g.room.Send()
	}
	if len(g.queue.changed) > 0 {
		g.unsaved.Send()
	}
	if g.queue.unfinished > 0 {
		g.busy.Send()
	}
}

// dispatch answers the calls that can be answered. Each job goes to the worker that has the fewest.
func (g *group) dispatch(now time.Time) {
	for len(g.waiting) > 0 {
		chosen := -1
		for i, c := range g.waiting {
			if (chosen < 0 || len(c.worker.member.jobs) < len(g.waiting[chosen].worker.member.jobs)) && g.canAnswer(c.worker, now) {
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
	return w.left != nil || g.ended != nil || g.owesCaughtUp(w) || g.isFinished() || g.queue.next(w.member, now) != nil
}

func (g *group) answer(w *Worker, now time.Time) answer {
	switch {
	case w.left != nil:
		return answer{err: w.left}
	case g.owesCaughtUp(w):
		w.catchingUp = false
		return answer{Delivery: subscribe.Delivery{CaughtUp: true}}
	case g.isFinished():
		return answer{err: subscribe.ErrFinished}
	case g.ended != nil:
		return answer{err: g.ended}
	}
	j := g.queue.next(w.member, now)
	ticket := g.queue.give(j, w.member, now)
	return answer{Delivery: subscribe.Delivery{Message: j.Message, Ticket: ticket, Try: j.Tries}}
}

func (g *group) isCaughtUp() bool { return g.backlogRead && g.queue.hasGivenUpTo(g.backlogEnd) }

func (g *group) owesCaughtUp(w *Worker) bool { return w.catchingUp && g.isCaughtUp() }

func (g *group) isFinished() bool { return g.exhausted && g.queue.unfinished == 0 }

// read fills the queue until the source ends.
func (g *group) read() {
	live := g.source.Live()
	for g.awaitRoom(live) {
		d, err := g.source.Next(live)
		if err != nil {
			if errors.Is(err, subscribe.ErrFinished) {
				g.change(func(*queue, time.Time) { g.exhausted = true })
			}
			return
		}
		g.change(func(q *queue, _ time.Time) {
			if d.CaughtUp {
				g.backlogRead, g.backlogEnd = true, q.lastID
				return
			}
			q.add(d.Message)
			g.source.Claim.Cursor.Finish(d.Ticket, d.Ticket)
		})
	}
}

func (g *group) awaitRoom(live context.Context) bool {
	for {
		g.mu.Lock()
		wanted := g.queue.wantsMore(g.limits)
		g.mu.Unlock()
		if wanted {
			return true
		}
		if !await(live, g.room) {
			return false
		}
	}
}

// keepTime ends tries that run out of time, and gives out retries as they fall due. It sleeps while there are no jobs.
func (g *group) keepTime() {
	live := g.source.Live()
	for await(live, g.busy) && await(live, time.After(tickInterval)) {
		g.change((*queue).expire)
	}
}

// keepSaving saves a change at once, unless it has just saved another. The claim warns of failures, and tries again.
func (g *group) keepSaving() {
	live := g.source.Live()
	for await(live, g.unsaved) {
		_ = g.source.Claim.Save()
		await(live, time.After(saveInterval))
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
