package node

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"sync"
	"time"

	"github.com/hedgerow-p2p/hedgerow/node/internal/errkind"
	"github.com/hedgerow-p2p/hedgerow/node/internal/group"
	"github.com/hedgerow-p2p/hedgerow/node/internal/subscribe"
	"github.com/hedgerow-p2p/hedgerow/node/internal/token"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

var errUnsubscribed = errkind.With(ErrClosed, errors.New("the subscription is closed"))

// A Subscription receives the events that match one filter. Most programs read it with
// Events. One that passes events on, and learns only later that they have arrived, uses
// Next, and then Event.Ack or Acknowledge. Outside a group, a durable subscription that has
// been read in one of these ways gives ErrInvalid for the other.
type Subscription struct {
	source source
	// The source is also in durable or in worker, if it is that kind.
	durable *subscribe.Subscription
	worker  *group.Worker

	token *token.Token
	// narrowedTo is what the token's grants leave of the filter, if not all. untie keeps its end from closing the source.
	narrowedTo string
	untie      func() bool

	// endBacklog closes caughtUp and calls the program's OnCaughtUp, the first time that it is called.
	endBacklog func()
	caughtUp   chan struct{}
}

// A source is a plain subscription, a worker of a group or a client of a view.
type source interface {
	Next(context.Context) (subscribe.Delivery, error)
	Loop(context.Context, func(subscribe.Delivery) bool) error
	StartsInThePast() bool
	ReadableFrom() time.Time
	NarrowedTo() string
	Status() report.SubscriptionStatus
	Close(cause error) error
}

func (s *Subscription) start(ctx context.Context, n *Node, o *subscribeOptions) (err error) {
	switch {
	case o.ForGroup:
		s.worker, err = n.groups.Join(ctx, o.Request, o.worker)
		s.source = s.worker
	case o.latest != nil:
		s.source, err = n.views.Subscribe(ctx, o.Request, *o.latest, s.token.Scope())
	case o.Durable != nil:
		s.durable, err = n.subscriptions.Start(ctx, o.Request)
		s.source = s.durable
	default:
		s.source, err = n.subscriptions.Start(ctx, o.Request)
	}
	if err != nil {
		return err
	}
	s.untie = context.AfterFunc(s.token.Valid(), func() { _ = s.leave(s.token.Err()) })
	s.caughtUp, s.endBacklog = make(chan struct{}), func() {}
	if !s.source.StartsInThePast() {
		close(s.caughtUp)
		return nil
	}
	s.endBacklog = sync.OnceFunc(func() {
		close(s.caughtUp)
		if o.onCaughtUp != nil {
			o.onCaughtUp()
		}
	})
	return nil
}

// Events yields the subscription's events, in order for each publisher within
// a seat; see Ordered for more. A *GapError reports events that are missing,
// and iteration goes on. Any other error is the last: ctx's, ErrClosed if the node
// was closed, or ErrDenied. After Close, and at Until, iteration just ends.
//
// A slow loop holds up no other subscriber. It catches up from the logs of
// other members, and what they no longer have becomes a gap. A loop that is
// left can be taken up again without loss; loops that run at once share the
// events.
func (s *Subscription) Events(ctx context.Context) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		// A withdrawn token gets nothing more, although its source closes only a moment later. The cursor must not
		// pass what it did not get, and so the loop's context ends first.
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		err := s.source.Loop(ctx, func(d subscribe.Delivery) bool {
			switch {
			case s.token.Err() != nil:
				cancel()
				return true
			case d.CaughtUp:
				s.endBacklog()
				return true
			case s.worker == nil:
				d.Ticket = 0 // The loop itself finishes with each event.
			}
			return yield(s.convert(&d))
		})
		if err != nil {
			err = cmp.Or(s.token.Err(), err)
		}
		if err != nil && !errors.Is(err, errUnsubscribed) && !errors.Is(err, ErrFinished) {
			yield(Event{}, err)
		}
	}
}

// Next waits for the next event. Its errors are those of Events. After Close it gives
// ErrClosed, and at Until ErrFinished; tickets can then still be acknowledged, until Close.
//
// In a durable subscription each event and gap has a Ticket, and the cursor passes it only
// once that is acknowledged. While 4,096 are unacknowledged, Next waits.
func (s *Subscription) Next(ctx context.Context) (Event, error) {
	d, err := s.source.Next(ctx)
	for err == nil && d.CaughtUp {
		s.endBacklog()
		d, err = s.source.Next(ctx)
	}
	if err = cmp.Or(s.token.Err(), err); err != nil {
		return Event{}, err
	}
	return s.convert(&d)
}

func (s *Subscription) convert(d *subscribe.Delivery) (Event, error) {
	from := s
	if d.Ticket == 0 {
		from = nil // There is nothing to answer for, so a program that keeps the event need not keep the subscription.
	}
	if d.Gap != nil {
		gap := gapOf(&d.Message)
		gap.Ticket, gap.Try, gap.from = d.Ticket, d.Try, from
		return Event{}, gap
	}
	event := eventOf(&d.Message)
	event.Ticket, event.Try, event.from = d.Ticket, d.Try, from
	return event, nil
}

// CaughtUp returns a channel that is closed once Events or Next has yielded all of the backlog:
// each event from before the subscription was ready, or a gap in its place. So it is closed only
// while the subscription is being read. A subscription has a backlog if it starts in the past, by
// Since, SinceAll, Latest or a durable name that was used before. For any other, and for a worker
// whose group had caught up before it came, the channel is closed from the start.
func (s *Subscription) CaughtUp() <-chan struct{} { return s.caughtUp }

// ReadableFrom returns the time from which the member's grants let it read, if Since, SinceAll
// or a durable cursor reaches further back. Otherwise it returns the zero time. Earlier events
// that the grants do not cover are left out, and are no gap. An administrator can open them with
// `hedgerow keyserver grant --since`. Those from before any grant had the member's condition
// take a grant that was in use then, and for a durable cursor they are an Unlisted gap.
func (s *Subscription) ReadableFrom() time.Time { return s.source.ReadableFrom() }

// NarrowedTo returns what is left of a filter that reaches outside the grants of the member
// or of the token, in the filter language. It is empty if the grants cover the filter.
func (s *Subscription) NarrowedTo() string { return cmp.Or(s.source.NarrowedTo(), s.narrowedTo) }

// Status returns the subscription's state and counters, as Node.Status lists them. Those of
// a worker are its whole group's.
func (s *Subscription) Status() report.SubscriptionStatus { return s.source.Status() }

// Close ends the subscription. Its seats hand their children over in the
// background. It fails only if a durable cursor cannot be saved.
func (s *Subscription) Close() error {
	s.untie()
	return s.source.Close(errUnsubscribed)
}

// Leave is Close for a worker that has begun none of the events that it has yet to answer for.
// Those go to other workers as they would after Close, but have not used a try.
func (s *Subscription) Leave() error {
	s.untie()
	return s.leave(errUnsubscribed)
}

func (s *Subscription) leave(cause error) error {
	if s.worker != nil {
		return s.worker.Leave(cause)
	}
	return s.source.Close(cause)
}
