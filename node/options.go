package node

import (
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/internal/clock"
)

// A SubscribeOption adjusts one subscription.
type SubscribeOption func(*subscribeOptions)

type subscribeOptions struct {
	onWait     func(what string)
	ordered    bool
	since      time.Time
	durable    *string
	publishers []string
	// acknowledged is a ticket of the durable name's previous subscription.
	acknowledged uint64
	trial        *trial
}

// OnWait has a subscription tell f, and not the log, what it is waiting for
// once that has taken a second: to be ready, or later for keys with which to
// catch up or to meet a publisher's requirement. f runs on another goroutine and
// must not block.
func OnWait(f func(what string)) SubscribeOption {
	return func(o *subscribeOptions) { o.onWait = f }
}

// Ordered yields each publisher's events in the order in which it published
// them, even if the filter takes several seats. An event then waits until every
// seat has passed it. One that turns up after later ones is reported as a gap.
func Ordered() SubscribeOption {
	return func(o *subscribeOptions) { o.ordered = true }
}

// Since also yields the events that were published from t on, by their
// publishers' clocks. What publishers and relays no longer keep is a gap.
// Epochs in which the member had no grant are passed over.
func Since(t time.Time) SubscribeOption {
	return func(o *subscribeOptions) { o.since = t }
}

// Durable keeps the subscription's cursor in the node's folder under a name.
// The next subscription with that name goes on from there, and ignores Since.
//
// The cursor passes an event or gap once the body of the loop over Events has
// returned for it. If the loop's context had ended by then, the body may have been
// cut short. The event then goes to another loop that is running, or else to the
// name's next subscription, unless the program first starts a new loop. The cursor
// is saved each second and by Close, so a crash may repeat events but loses none.
//
// A name belongs to one type, filter and choice of Publishers until Forget;
// another gives ErrInvalid. While one subscription has the name, a second gets
// ErrInUse. A node keeps up to 256 names.
func Durable(name string) SubscribeOption {
	return func(o *subscribeOptions) { o.durable = &name }
}

// acknowledging first moves a durable cursor past a ticket that the name's
// previous subscription gave out.
func acknowledging(ticket uint64) SubscribeOption {
	return func(o *subscribeOptions) { o.acknowledged = ticket }
}

// checkSince returns the time to start from, or zero for none.
func checkSince(since time.Time) (time.Time, error) {
	// Times travel as nanoseconds since 1970, of which 0 means none.
	now, first := clock.System().Now(), time.Unix(1, 0)
	switch {
	case since.IsZero():
	case since.After(now.Add(credentials.Skew)):
		return since, invalidf("cannot start from %s, which is in the future; check its time zone", since.Format(time.RFC3339))
	case since.After(now):
		return now, nil
	case since.Before(first):
		return first, nil
	}
	return since, nil
}
