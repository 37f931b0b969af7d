package node

import (
	"cmp"
	"context"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
	"github.com/hedgerow-p2p/hedgerow/credentials/requirement"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/node/internal/errkind"
	"github.com/hedgerow-p2p/hedgerow/node/internal/group"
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
	return n.asMember().Subscribe(ctx, typ, filterText, options...)
}

// Subscribe is Node.Subscribe. The token's grants narrow or refuse a filter, as the member's do.
func (s *Session) Subscribe(ctx context.Context, typ, filterText string, options ...SubscribeOption) (*Subscription, error) {
	o := subscribeOptions{Request: subscribe.Request{Type: typ, FilterText: filterText}}
	for _, option := range options {
		option(&o)
	}
	// The times are checked first, since a wait for the schema could turn the present into the past.
	if err := cmp.Or(s.token.MaySubscribe(typ), o.checkKind(), checkTimes(&o, s.node.tasks.Clock.Now())); err != nil {
		return nil, err
	}
	narrowedTo, err := s.resolve(ctx, &o)
	if err != nil {
		return nil, err
	}
	sub := &Subscription{token: s.token, narrowedTo: narrowedTo}
	if err := sub.start(ctx, s.node, &o); err != nil {
		return nil, err
	}
	return sub, nil
}

// checkKind refuses options that do not go together, and fills in a worker's defaults.
func (o *subscribeOptions) checkKind() error {
	worker := &o.worker
	forWorker := *worker != group.Settings{}
	switch {
	case o.group != nil && o.Durable != nil:
		return errkind.Invalidf("a group is a durable name that workers share, so give group or durable, not both")
	case o.latest != nil && (o.group != nil || o.Durable != nil):
		return errkind.Invalidf("latest starts from what is retained, and a durable name or group from its cursor; give one of them")
	case forWorker && o.group == nil && o.Durable == nil:
		return errkind.Invalidf("an ack wait, or a limit on tries or unacknowledged events, is for a worker; give a group or a durable name")
	case o.Acknowledged != 0 && (o.Durable == nil || forWorker):
		return errkind.Invalidf("the option Acknowledged moves a durable cursor, so it needs Durable, and is not for workers")
	case o.group == nil && !forWorker:
		return nil
	}
	o.Durable, o.ForGroup, worker.Exclusive = cmp.Or(o.group, o.Durable), true, o.group == nil
	return worker.Complete()
}

// resolve parses what the options have as text, and confines them to the session's token. It returns what that leaves
// of the filter, if not all.
func (s *Session) resolve(ctx context.Context, o *subscribeOptions) (narrowedTo string, err error) {
	if o.Durable != nil {
		stored, err := s.token.StoredName(*o.Durable)
		if err != nil {
			return "", err
		}
		o.Durable = &stored
	}
	if o.Publishers, err = requirement.ParseAll(o.publishers, requirement.Parse); err != nil {
		return "", errkind.Invalidf("bad requirement on publishers: %w", err)
	}
	err = s.node.underSchema(ctx, o.Type, func(t *schema.Type) (err error) {
		if o.Filter, err = filter.Parse(t, o.FilterText); err != nil {
			return errkind.Invalidf("bad filter: %w", err)
		}
		if o.latest != nil {
			if _, err := t.Attribute(*o.latest); err != nil {
				return errkind.Invalidf("latest needs an attribute of %s: %w", t.Name, err)
			}
		}
		if narrowedTo, err = s.token.Narrow(t, o.Filter); err != nil || narrowedTo == "" {
			return err
		}
		if o.Filter, err = filter.Parse(t, narrowedTo); err != nil {
			return errkind.Invalidf("the filter, with the token's grant: %w; give one that lies within the grant", err)
		}
		o.FilterText = narrowedTo
		return nil
	})
	return narrowedTo, err
}

// checkTimes refuses a start or an end that makes no sense, and brings the others within range.
func checkTimes(r *subscribeOptions, now time.Time) error {
	live := r.Since.IsZero() && !r.All && r.Durable == nil && r.latest == nil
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
