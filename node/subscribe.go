package node

import (
	"context"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
	"github.com/hedgerow-p2p/hedgerow/credentials/requirement"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/node/internal/errkind"
	"github.com/hedgerow-p2p/hedgerow/node/internal/subscribe"
)

// Subscribe starts to receive the events of a type that match a filter; the
// empty filter matches all. It returns once the subscription is ready: each
// event published after that arrives once, or is reported as a gap. ctx limits
// only that wait.
//
// A filter partly outside the member's grants is narrowed; see NarrowedTo. One
// wholly outside gives ErrDenied, and one that cannot be parsed ErrInvalid.
func (n *Node) Subscribe(ctx context.Context, typ, filterText string, options ...SubscribeOption) (*Subscription, error) {
	chosen := subscribeOptions{Request: subscribe.Request{Type: typ, FilterText: filterText}}
	for _, option := range options {
		option(&chosen)
	}
	request := chosen.Request
	if request.Acknowledged != 0 && request.Durable == nil {
		return nil, errkind.Invalidf("the option Acknowledged moves a durable cursor, so it needs Durable")
	}
	// The times are checked first, since a wait for the schema could turn the present into the past.
	err := checkTimes(&request, n.tasks.Clock.Now())
	if err != nil {
		return nil, err
	}
	err = n.underSchema(ctx, typ, func(t *schema.Type) (err error) {
		if request.Filter, err = filter.Parse(t, filterText); err != nil {
			return errkind.Invalidf("bad filter: %w", err)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	if request.Publishers, err = requirement.ParseAll(chosen.publishers, requirement.Parse); err != nil {
		return nil, errkind.Invalidf("bad requirement on publishers: %w", err)
	}
	source, err := n.subscriptions.Start(ctx, request)
	if err != nil {
		return nil, err
	}
	return newSubscription(typ, source, chosen.onCaughtUp), nil
}

// checkTimes refuses a start or an end that makes no sense, and brings the others within range.
func checkTimes(r *subscribe.Request, now time.Time) error {
	live := r.Since.IsZero() && !r.All && r.Durable == nil
	switch {
	case r.Since.After(now.Add(credentials.Skew)):
		return errkind.Invalidf("cannot start from %s, which is in the future; check its time zone",
			r.Since.Format(time.RFC3339))
	case r.Until.IsZero():
	case r.Until.Before(r.Since):
		return errkind.Invalidf("cannot end at %s, which is before the start at %s; make until later than since",
			r.Until.Format(time.RFC3339), r.Since.Format(time.RFC3339))
	case live && r.Until.Before(now.Add(-credentials.Skew)):
		return errkind.Invalidf("cannot end at %s, which has passed; say with since from when to read, or give a time to come",
			r.Until.Format(time.RFC3339))
	}
	// Times travel as 64-bit nanoseconds since 1970, of which 0 means none.
	first, last := time.Unix(1, 0), now.AddDate(100, 0, 0)
	r.Since, r.Until = clampTime(r.Since, first, now), clampTime(r.Until, first, last)
	return nil
}

// clampTime leaves the zero time as it is.
func clampTime(t, first, last time.Time) time.Time {
	switch {
	case t.IsZero():
	case t.Before(first):
		return first
	case t.After(last):
		return last
	}
	return t
}

// Forget deletes the cursor of a durable name, so that its next use starts
// afresh. It gives ErrInUse while a subscription has the name, and ErrUnknownName
// if there is no such name. Status lists them.
func (n *Node) Forget(ctx context.Context, name string) error {
	return n.durableNames.Forget(ctx, name)
}
