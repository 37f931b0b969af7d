package group

import (
	"context"
	"errors"
	"time"

	"github.com/hedgerow-p2p/hedgerow/node/internal/subscribe"
)

// errExtended ends a group's subscription that has come to its Until, when a worker wants to read further.
var errExtended = errors.New("the group reads on")

// A reader fills a group's queue from the network.
type reader struct {
	*group
	subscriptions *subscribe.Subscriptions
}

// run reads until the group ends. Workers that are started one after another with "until now" have different ends, so it
// takes a new subscription for each, on the same cursor.
func (r reader) run() {
	for r.fill(r.source.Load()) {
		until, wanted := r.awaitLaterEnd()
		if !wanted {
			return
		}
		if err := r.extend(until); err != nil {
			_ = r.end(err) // The claim warns of a failed save.
			return
		}
	}
}

// follow makes a subscription the group's, and has the group end with it.
func (g *group) follow(source *subscribe.Subscription) {
	g.source.Store(source)
	context.AfterFunc(g.live, func() { source.End(context.Cause(g.live)) })
	context.AfterFunc(source.Live(), func() {
		if cause := context.Cause(source.Live()); !errors.Is(cause, errExtended) {
			_ = g.end(cause) // The claim warns of a failed save.
		}
	})
}

// fill reports whether the subscription has come to its Until. Otherwise the group is ending.
func (r reader) fill(source *subscribe.Subscription) (exhausted bool) {
	for r.await(func(q *queue) bool { return q.wantsMore(r.limits) }) {
		d, err := source.Next(r.live)
		if err != nil {
			exhausted = errors.Is(err, subscribe.ErrFinished)
			r.change(func(*queue, time.Time) { r.exhausted = exhausted })
			return exhausted
		}
		r.change(func(q *queue, _ time.Time) {
			if !d.CaughtUp {
				q.add(d.Message)
				r.claim.Cursor.Finish(d.Ticket, d.Ticket)
			} else {
				r.backlogRead, r.backlogEnd = true, q.lastID
			}
		})
	}
	return false
}

// awaitLaterEnd returns the earliest Until of the workers that are left once the others have finished.
func (r reader) awaitLaterEnd() (until time.Time, wanted bool) {
	r.await(func(q *queue) bool {
		for _, w := range r.workers {
			if q.isIdle() && !w.finished && (!wanted || endsBefore(w.until, until)) {
				until, wanted = w.until, true
			}
		}
		if wanted {
			r.exhausted, r.backlogRead, r.until = false, false, until
		}
		return wanted
	})
	return until, wanted
}

func (r reader) extend(until time.Time) error {
	r.source.Load().End(errExtended)
	request := r.request
	request.Until, request.Claim, request.OnWait = until, r.claim, nil
	source, err := r.subscriptions.Start(r.live, request)
	if err == nil {
		r.follow(source)
	}
	return err
}

// await reports whether a condition has come to hold before the group ended. It is tested under the group's lock.
func (r reader) await(condition func(*queue) bool) bool {
	for {
		r.mu.Lock()
		holds := condition(&r.queue)
		r.mu.Unlock()
		if holds {
			return true
		}
		if !await(r.live, r.room) {
			return false
		}
	}
}
