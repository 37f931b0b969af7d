package group

import (
	"context"
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/node/internal/errkind"
	"github.com/hedgerow-p2p/hedgerow/node/internal/subscribe"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// carefulTries is how many of a group's first tries are on disk before a worker hears of them, as every retry is.
// An event that takes the whole process down at once then still uses up its tries.
const carefulTries = 16

// A Worker is safe for concurrent use.
type Worker struct {
	group         *group
	joined, until time.Time
	// inPast is set if the worker joined before its group had caught up.
	inPast bool

	// The group's lock guards these. finished is set once all up to until is done. left is why the worker is no longer in
	// the group, or nil.
	assignee             *assignee
	catchingUp, finished bool
	left                 error
}

// Next waits for the worker's next message.
func (w *Worker) Next(ctx context.Context) (subscribe.Delivery, error) {
	if ctx.Err() != nil {
		return subscribe.Delivery{}, ctx.Err()
	}
	g := w.group
	var a answer
	var c *call
	g.change(func(_ *queue, now time.Time) {
		if g.canAnswer(w, now) {
			a = g.answer(w, now)
		} else {
			c = &call{w, make(chan answer, 1)}
			g.waiting = append(g.waiting, c)
		}
	})
	if c != nil {
		a = c.await(ctx, g)
	}
	if a.Try > 1 || a.Try == 1 && a.Ticket-g.claim.StartTicket <= carefulTries {
		_ = g.claim.Save() // The claim warns of a disk that fails.
	}
	a.Message = a.Clone()
	return a.Delivery, a.err
}

// await returns an answer that has been given even if ctx has ended too, since that has used a try.
func (c *call) await(ctx context.Context, g *group) answer {
	select {
	case a := <-c.answer:
		return a
	case <-ctx.Done():
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if at := slices.Index(g.waiting, c); at >= 0 {
		g.waiting = slices.Delete(g.waiting, at, at+1)
		return answer{err: ctx.Err()}
	}
	return <-c.answer
}

// Loop calls body with each delivery until it returns false. Otherwise it returns why there are no more. A message is
// acknowledged when body returns, unless body has answered for it or parked it. If ctx has ended by then, the body may have
// been cut short, and the message gets its try back.
func (w *Worker) Loop(ctx context.Context, body func(subscribe.Delivery) bool) error {
	for {
		d, err := w.Next(ctx)
		if err != nil {
			return err
		}
		if !w.run(ctx, d, body) {
			return nil
		}
	}
}

func (w *Worker) run(ctx context.Context, d subscribe.Delivery, body func(subscribe.Delivery) bool) (more bool) {
	outcome := (*queue).nak // This stays if body panics.
	defer w.group.change(func(q *queue, now time.Time) {
		if !q.isParked(d.Ticket) {
			outcome(q, d.Ticket, now)
		}
	})
	more = body(d)
	if outcome = (*queue).ack; ctx.Err() != nil {
		outcome = (*queue).giveBack
	}
	return more
}

// Ack finishes one message. It takes the ticket of any worker of the group, as do Nak and Park.
func (w *Worker) Ack(ticket uint64) error { return w.reply(ticket, (*queue).ack) }

// Nak hands one message back.
func (w *Worker) Nak(ticket uint64) error { return w.reply(ticket, (*queue).nak) }

// Park leaves a message with its worker for as long as that is in the group.
func (w *Worker) Park(ticket uint64) error { return w.reply(ticket, (*queue).park) }

func (w *Worker) reply(ticket uint64, apply func(*queue, uint64, time.Time)) (err error) {
	g := w.group
	g.change(func(q *queue, now time.Time) {
		switch {
		case !q.issued(ticket):
			err = errkind.Invalidf("the group %q has not given out the ticket %d", g.name, ticket)
		case g.ended != nil:
			err = errkind.ErrClosed
		default:
			apply(q, ticket, now)
		}
	})
	return err
}

// Close takes the worker out of its group, and its messages go to others. It fails only if the worker was the last, and
// the group cannot be saved.
func (w *Worker) Close(cause error) error { return w.leave(cause, false) }

// Leave is Close for a worker that has begun none of the messages that it holds. They get their try back.
func (w *Worker) Leave(cause error) error { return w.leave(cause, true) }

func (w *Worker) leave(cause error, untried bool) error {
	g, last := w.group, false
	g.change(func(q *queue, now time.Time) {
		if w.left == nil {
			w.left, g.workers = cause, slices.DeleteFunc(g.workers, func(other *Worker) bool { return other == w })
			q.remove(w.assignee, untried, now)
		}
		if last = len(g.workers) == 0; last && g.ended == nil {
			g.ended = cause
		}
	})
	if !last {
		return nil
	}
	return g.end(cause)
}

// Waiting says what the worker's group must have before it gets more, in words that follow "waiting for".
func (w *Worker) Waiting() string {
	g := w.group
	g.mu.Lock()
	defer g.mu.Unlock()
	if w.assignee.isFull() {
		return WaitingForAck
	}
	return g.queue.atLimit(g.limits)
}

// StartsInThePast reports whether the worker gets a CaughtUp.
func (w *Worker) StartsInThePast() bool { return w.inPast }

// ReadableFrom is that of the group's subscription.
func (w *Worker) ReadableFrom() time.Time { return w.group.source.Load().ReadableFrom() }

// NarrowedTo is that of the group's subscription.
func (w *Worker) NarrowedTo() string { return w.group.source.Load().NarrowedTo() }

// Status is that of the group's subscription.
func (w *Worker) Status() report.SubscriptionStatus { return w.group.source.Load().Status() }

// endsBefore reports whether one Until is earlier than another. The zero time stands for never.
func endsBefore(a, b time.Time) bool { return !a.IsZero() && (b.IsZero() || a.Before(b)) }
