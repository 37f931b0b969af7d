package group

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hedgerow-p2p/hedgerow/node/internal/errkind"
	"github.com/hedgerow-p2p/hedgerow/node/internal/subscribe"
	"github.com/hedgerow-p2p/hedgerow/node/internal/task"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// carefulTries is how many of a group's first tries are on disk before a worker hears of them, as every retry is.
// An event that takes the whole process down at once then still uses up its tries.
const carefulTries = 16

// A Worker is safe for concurrent use.
type Worker struct {
	all     *Groups
	request subscribe.Request
	// inPast is set if the worker joined before its group had caught up.
	inPast bool
	// group changes only under rejoining, if the worker's Until is later than that of the group that has finished.
	group     atomic.Pointer[group]
	rejoining task.Mutex
	// closed ends when the worker leaves for good.
	closed context.Context
	close  context.CancelCauseFunc

	// The group's lock guards these. left is why the worker is no longer in the group, or nil.
	member     *member
	catchingUp bool
	left       error
}

// Next waits for the worker's next message.
func (w *Worker) Next(ctx context.Context) (subscribe.Delivery, error) {
	for {
		g := w.group.Load()
		d, err := w.take(ctx, g)
		if !errors.Is(err, subscribe.ErrFinished) || w.request.Until.Equal(g.request.Until) || endsBefore(w.request, g.request) {
			return d, err
		}
		if err := w.rejoin(ctx, g); err != nil {
			return d, err
		}
	}
}

func (w *Worker) take(ctx context.Context, g *group) (subscribe.Delivery, error) {
	if ctx.Err() != nil {
		return subscribe.Delivery{}, ctx.Err()
	}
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
	if a.Try > 1 || a.Try == 1 && a.Ticket-g.source.Claim.StartTicket <= carefulTries {
		_ = g.source.Claim.Save() // The claim warns of a disk that fails.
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

// rejoin moves on from a group that has finished to one that reads further.
func (w *Worker) rejoin(ctx context.Context, finished *group) error {
	if err := w.rejoining.Lock(ctx); err != nil {
		return err
	}
	defer w.rejoining.Unlock()
	if w.group.Load() != finished {
		return nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(w.closed, cancel)()
	finished.source.End(subscribe.ErrFinished)
	return w.all.enter(ctx, w)
}

// Loop calls body with each delivery until it returns false. Otherwise it returns why there are no more. A message is
// acknowledged when body returns, unless ctx has ended by then, or body has answered for it.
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
	done := false
	defer w.group.Load().change(func(q *queue, now time.Time) {
		if done {
			q.ack(d.Ticket, now)
		} else {
			q.nak(d.Ticket, now)
		}
	})
	more = body(d)
	done = ctx.Err() == nil
	return more
}

// Ack finishes one message. It takes the ticket of any worker of the group.
func (w *Worker) Ack(ticket uint64) error { return w.reply(ticket, (*queue).ack) }

// Nak hands one message back.
func (w *Worker) Nak(ticket uint64) error { return w.reply(ticket, (*queue).nak) }

func (w *Worker) reply(ticket uint64, apply func(*queue, uint64, time.Time)) (err error) {
	g := w.group.Load()
	g.change(func(q *queue, now time.Time) {
		switch {
		case !q.issued(ticket):
			err = errkind.Invalidf("the group %q has not given out the ticket %d", g.name, ticket)
		case g.source.Live().Err() != nil:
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
	w.close(cause)
	_ = w.rejoining.Lock(context.Background()) // Whoever holds it has just been told to stop.
	defer w.rejoining.Unlock()
	g, last := w.group.Load(), false
	g.change(func(q *queue, now time.Time) {
		if w.left == nil {
			w.left = cause
			q.remove(w.member, untried, now)
			if last = len(q.members) == 0; last && g.ended == nil {
				g.ended = cause
			}
		}
	})
	if !last {
		return nil
	}
	return g.source.Close(cause)
}

// Waiting says what the worker's group must have before it gets more, in words that follow "waiting for".
func (w *Worker) Waiting() string {
	g := w.group.Load()
	g.mu.Lock()
	defer g.mu.Unlock()
	if m := w.member; m.MaxUnacked > 0 && len(m.jobs) >= m.MaxUnacked {
		return WaitingForAck
	}
	return g.queue.atLimit(g.limits)
}

// StartsInThePast reports whether the worker gets a CaughtUp.
func (w *Worker) StartsInThePast() bool { return w.inPast }

// ReadableFrom is that of the group's subscription.
func (w *Worker) ReadableFrom() time.Time { return w.group.Load().source.ReadableFrom() }

// NarrowedTo is that of the group's subscription.
func (w *Worker) NarrowedTo() string { return w.group.Load().source.NarrowedTo() }

// Status is that of the group's subscription.
func (w *Worker) Status() report.SubscriptionStatus { return w.group.Load().source.Status() }

// endsBefore reports whether one request ends earlier than another. One without an Until never ends.
func endsBefore(a, b subscribe.Request) bool {
	return !a.Until.IsZero() && (b.Until.IsZero() || a.Until.Before(b.Until))
}
