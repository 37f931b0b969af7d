package node

import (
	"context"
	"errors"
	"iter"
	"sync"
	"time"

	"github.com/hedgerow-p2p/hedgerow/node/internal/errkind"
	"github.com/hedgerow-p2p/hedgerow/node/internal/subscribe"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

var (
	errUnsubscribed = errkind.With(ErrClosed, errors.New("the subscription is closed"))
	errNameTaken    = errkind.With(ErrClosed,
		errors.New("the subscription was idle, and another has taken its durable name"))
)

// A Subscription receives the events that match one filter. Most programs read it with
// Events. One that passes events on, and learns only later that they have arrived, uses
// Next and Acknowledge. A durable subscription that has been read in one of these ways gives
// ErrInvalid for the other.
type Subscription struct {
	typ    string
	source *subscribe.Subscription
	// endBacklog closes caughtUp and calls the program's OnCaughtUp, the first time that it is called.
	endBacklog func()
	caughtUp   chan struct{}
}

func newSubscription(typ string, source *subscribe.Subscription, onCaughtUp func()) *Subscription {
	s := &Subscription{typ: typ, source: source, caughtUp: make(chan struct{}), endBacklog: func() {}}
	if !source.StartsInThePast() {
		close(s.caughtUp)
		return s
	}
	s.endBacklog = sync.OnceFunc(func() {
		close(s.caughtUp)
		if onCaughtUp != nil {
			onCaughtUp()
		}
	})
	return s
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
		err := s.source.Loop(ctx, func(d subscribe.Delivery) bool {
			if d.CaughtUp {
				s.endBacklog()
				return true
			}
			d.Ticket = 0 // The loop itself finishes with each event.
			return yield(s.convert(d))
		})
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
	if err != nil {
		return Event{}, err
	}
	return s.convert(d)
}

func (s *Subscription) convert(d subscribe.Delivery) (Event, error) {
	if d.Gap == nil {
		return receivedEvent(d), nil
	}
	gap := &GapError{
		Type: s.typ, Publisher: d.Gap.Publisher, First: d.Gap.First, Last: d.Gap.Last,
		From: d.Gap.From, Until: d.Gap.Until, Feeds: d.Gap.Feeds,
		Possible: d.Gap.Possible, Unlisted: d.Gap.Unlisted, Open: d.Gap.Open, Late: d.Late, Ticket: d.Ticket,
	}
	if f := d.Gap.Feed; f != nil {
		gap.Publisher, gap.Feed = f.PublisherName, f.ID.String()
	}
	return Event{}, gap
}

// CaughtUp returns a channel that is closed once Events or Next has yielded all of the backlog:
// each event from before the subscription was ready, or a gap in its place. So it is closed only
// while the subscription is being read. A subscription has a backlog if it starts in the past, by
// Since, SinceAll or a durable name that was used before. For any other, the channel is closed
// from the start.
func (s *Subscription) CaughtUp() <-chan struct{} { return s.caughtUp }

// ReadableFrom returns the time from which the member's grants let it read, if Since, SinceAll
// or a durable cursor reaches further back. Otherwise it returns the zero time. Earlier events
// that the grants do not cover are left out, and are no gap. An administrator can open them with
// `hedgerow keyserver grant --since`. Those from before any grant had the member's condition
// take a grant that was in use then, and for a durable cursor they are an Unlisted gap.
func (s *Subscription) ReadableFrom() time.Time { return s.source.ReadableFrom() }

// Acknowledge lets a durable subscription's cursor pass a ticket from Next, and all before
// it. It gives ErrInvalid for a ticket that the subscription has not given out, and
// ErrClosed once that has ended; the option Acknowledged can then still use the ticket.
func (s *Subscription) Acknowledge(ticket uint64) error { return s.source.Acknowledge(ticket) }

// AwaitsAcknowledgement reports whether Next is held up until something is acknowledged.
func (s *Subscription) AwaitsAcknowledgement() bool {
	return s.source.Claim != nil && s.source.Claim.Cursor.Full()
}

// StartTicket returns the ticket that comes before a durable subscription's first; they count up
// by one from there. continues reports whether the option Acknowledged took effect. If the
// subscription is not durable, the ticket is 0.
func (s *Subscription) StartTicket() (ticket uint64, continues bool) {
	if claim := s.source.Claim; claim != nil {
		return claim.StartTicket, claim.Continues
	}
	return 0, false
}

// SetIdle says whether a durable subscription is only being kept for a reader that may come
// back. While it is, another subscription or Forget can take its name, and it then ends
// with ErrClosed. SetIdle returns false if that has happened.
func (s *Subscription) SetIdle(idle bool) bool {
	switch claim := s.source.Claim; {
	case claim == nil:
		return true
	case idle:
		return claim.SetIdle(func() { s.source.End(errNameTaken) })
	default:
		return claim.SetIdle(nil)
	}
}

// NarrowedTo returns what is left of a filter that reaches outside the member's
// grants, in the filter language. It is empty if the grants cover the filter.
func (s *Subscription) NarrowedTo() string { return s.source.NarrowedTo() }

// Status returns the subscription's state and counters, as Node.Status lists them.
func (s *Subscription) Status() report.SubscriptionStatus { return s.source.Status() }

// Close ends the subscription. Its seats hand their children over in the
// background. It fails only if a durable cursor cannot be saved.
func (s *Subscription) Close() error { return s.source.Close(errUnsubscribed) }
