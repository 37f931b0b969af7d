package subscribe

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/member"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/node/internal/membership"
	"github.com/hedgerow-p2p/hedgerow/node/internal/task"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// ErrFinished says that all up to Request.Until has been delivered or reported.
var ErrFinished = errors.New("the subscription has come to the time at which it was to end")

// A reader opens the events in a subscription's inbox, and applies the exact filter. That
// happens on the subscriber's goroutine, so a slow subscriber costs the node no CPU.
type reader struct {
	lifetime
	cfg     Config
	request *Request
	inbox   *member.Inbox
	// wake is signalled whenever next may be able to go on.
	wake task.Signal

	opened, filteredOut, withheld, delivered, late, gaps atomic.Uint64

	// reading is held by the one goroutine that reads. It guards the unwrapper and the filters.
	reading   task.Mutex
	unwrapper *unwrapper
	filters   filterCache
}

func newReader(cfg Config, request *Request, life lifetime) *reader {
	r := &reader{lifetime: life, cfg: cfg, request: request, wake: task.NewSignal(), reading: task.NewMutex()}
	r.unwrapper = newUnwrapper(cfg, request.OnWait, life, r.wake)
	return r
}

func (r *reader) newFeedReader(space *credentials.Space, keys *wire.ReaderKeys) (*feed.Reader, error) {
	feedReader, err := feed.NewReader(space, keys, r.cfg.Driver.Secrets)
	if err == nil {
		feedReader.Unwrap = r.unwrapper.unwrap
	}
	return feedReader, err
}

func (r *reader) counts() report.EventCounts {
	return report.EventCounts{
		Received: r.inbox.Received(), Opened: r.opened.Load(), FilteredOut: r.filteredOut.Load(),
		Withheld: r.withheld.Load(), Delivered: r.delivered.Load(), Late: r.late.Load(), Gaps: r.gaps.Load(),
	}
}

// next waits for the next delivery. Those in retry, which may be nil, come first.
func (r *reader) next(ctx context.Context, retry *loops) (Delivery, error) {
	if r.reading.Lock(ctx) != nil {
		return Delivery{}, ctx.Err()
	}
	defer r.reading.Unlock()
	for {
		switch {
		case r.live.Err() != nil:
			return Delivery{}, context.Cause(r.live)
		case ctx.Err() != nil:
			return Delivery{}, ctx.Err()
		}
		if retry != nil {
			if d, found := retry.takeInterrupted(); found {
				return d, nil
			}
		}
		item, found := r.inbox.Peek(r.returnCredit)
		if !found {
			r.wait(ctx)
			continue
		}
		switch item.Milestone {
		case member.Finished:
			return Delivery{}, ErrFinished
		case member.CaughtUp:
			r.inbox.Skip()
			return Delivery{CaughtUp: true}, nil
		}
		switch d, outcome := r.open(item); outcome {
		case deliver:
			return r.take(d), nil
		case skip:
			r.inbox.Skip()
		case notYet:
			r.wait(ctx)
		}
	}
}

func (r *reader) wait(ctx context.Context) {
	select {
	case <-r.wake:
	case <-r.live.Done():
	case <-ctx.Done():
	}
}

func (r *reader) returnCredit(credit member.Credit) {
	r.cfg.Driver.Step(func(core *member.Member) { core.Consumed(credit) })
}

func (r *reader) take(d Delivery) Delivery {
	if d.Gap != nil {
		r.gaps.Add(1)
	} else {
		r.delivered.Add(1)
		if d.Late {
			r.late.Add(1)
		}
	}
	d.Ticket = r.inbox.Take()
	return d
}

// An outcome is what to do with an item of the inbox.
type outcome int

const (
	deliver outcome = iota
	skip
	// notYet leaves it in the inbox, until its wrap has been opened or the subscription has ended.
	notYet
)

func (r *reader) open(item member.Item) (Delivery, outcome) {
	if item.Gap != nil {
		return gapDelivery(r.request.Type, item.Gap, false), deliver
	}
	feedReader, err := item.Keys.Reader()
	if err != nil {
		r.end(err)
		return Delivery{}, notYet
	}
	var opened *feed.Opened
	if item.Body != nil {
		opened, err = feedReader.OpenLarge(item.Feed, item.Event, item.Body, item.Via)
	} else {
		opened, err = feedReader.Open(item.Feed, item.Event, item.Via)
	}
	if err == nil {
		r.opened.Add(1)
	}
	switch {
	case errors.Is(err, errUnwrapping):
		return Delivery{}, notYet
	case errors.Is(err, membership.ErrNoKey), errors.Is(err, feed.ErrOtherLocks):
		return gapDelivery(r.request.Type, item.AsGap(), false), deliver
	case errors.Is(err, feed.ErrWithheld):
		r.withheld.Add(1)
	case err != nil && item.Feed.SchemaVersion != r.cfg.Membership.Current().Schema.VersionAt(item.Feed.Epoch.Generation):
		// The key server has been restored to a state that lacks the schema under which the event was published.
		return gapDelivery(r.request.Type, item.AsGap(), false), deliver
	case err != nil:
		r.cfg.Drops.AddError(err)
	case !r.filters.matches(r.request.Filter, item.Keys.Space.Type, opened.Values):
		r.filteredOut.Add(1)
	case item.Late && r.request.Ordered && !r.request.TakesLate:
		return gapDelivery(r.request.Type, item.AsGap(), true), deliver
	default:
		return eventDelivery(item, opened), deliver
	}
	return Delivery{}, skip
}
