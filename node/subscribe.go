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
	err := n.underSchema(ctx, typ, func(t *schema.Type) (err error) {
		if request.Filter, err = filter.Parse(t, filterText); err != nil {
			return errkind.Invalidf("bad filter: %w", err)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	if request.Since, err = checkSince(request.Since, n.tasks.Clock.Now()); err != nil {
		return nil, err
	}
	if request.Publishers, err = requirement.ParseAll(chosen.publishers, requirement.Parse); err != nil {
		return nil, errkind.Invalidf("bad requirement on publishers: %w", err)
	}
	source, err := n.subscriptions.Start(ctx, request)
	if err != nil {
		return nil, err
	}
	return &Subscription{typ: typ, source: source}, nil
}

// checkSince returns the time to start from, or zero for none.
func checkSince(since, now time.Time) (time.Time, error) {
	// Times travel as nanoseconds since 1970, of which 0 means none.
	first := time.Unix(1, 0)
	switch {
	case since.IsZero():
	case since.After(now.Add(credentials.Skew)):
		return since, errkind.Invalidf("cannot start from %s, which is in the future; check its time zone",
			since.Format(time.RFC3339))
	case since.After(now):
		return now, nil
	case since.Before(first):
		return first, nil
	}
	return since, nil
}

// Forget deletes the cursor of a durable name, so that its next use starts
// afresh. It gives ErrInUse while a subscription has the name, and ErrUnknownName
// if there is no such name. Status lists them.
func (n *Node) Forget(ctx context.Context, name string) error {
	return n.durableNames.Forget(ctx, name)
}
