package subscribe

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
	"github.com/hedgerow-p2p/hedgerow/credentials/requirement"
	"github.com/hedgerow-p2p/hedgerow/internal/member"
	"github.com/hedgerow-p2p/hedgerow/node/internal/driver"
	"github.com/hedgerow-p2p/hedgerow/node/internal/durable"
	"github.com/hedgerow-p2p/hedgerow/node/internal/store"
	"github.com/hedgerow-p2p/hedgerow/node/internal/task"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// A Request says what to subscribe to. Package node documents the options.
type Request struct {
	Type string
	// Filter is FilterText, parsed.
	FilterText string
	Filter     *filter.Expr
	// Publishers is the requirement on them, or nil.
	Publishers *requirement.Expr
	// With TakesLate, an Ordered subscription gets late events as any other does.
	Ordered, TakesLate bool
	Since              time.Time
	// All starts with the oldest event that is retained, in place of Since.
	All bool
	// Until, if set, ends the subscription with ErrFinished once all up to that time has been delivered or reported.
	Until time.Time
	// Durable is the durable name, or nil. Acknowledged is 0, or a ticket of that name's
	// previous subscription.
	Durable      *string
	Acknowledged uint64
	// ForGroup is set if the reader keeps the events that it has not finished with, beside the durable cursor.
	ForGroup bool
	// Claim, if set, is a hold on the durable name that the caller has already, and whose last subscription has ended.
	Claim *durable.Claim
	// Cursor stands in place of a durable name's, and is not saved. The reader must finish each ticket on it.
	Cursor   *member.Cursor
	Unlisted bool
	OnWait   func(what string)

	// relay asks for a relay's seats, which have no filter and no subscriber.
	relay bool
}

// PublishersText returns the requirement on publishers in its standard spelling, or nothing if there is none.
func (r *Request) PublishersText() string {
	if r.Publishers == nil {
		return ""
	}
	return r.Publishers.String()
}

// FreshCursor returns the cursor with which a new durable name would start.
func (r *Request) FreshCursor() store.Cursor {
	return store.Cursor{Type: r.Type, Filter: r.Filter.String(), Publishers: r.PublishersText(), Since: r.Since}
}

// A Subscription is safe for concurrent use.
type Subscription struct {
	// Claim is nil unless the subscription is durable.
	Claim *durable.Claim

	cfg     Config
	request Request
	core    *member.Subscription
	keys    *keyFetcher
	reader  *reader
	loops   loops
	access  Access
	// readBy is byNext or byLoop, or 0 until the subscription is first read.
	readBy atomic.Int32

	// live ends with the subscription, and its cause says why.
	live   context.Context
	cancel context.CancelCauseFunc
	// released frees what the subscription holds, the first time that it is called.
	released func() error
}

func newSubscription(cfg Config, request Request, claim *durable.Claim, onEnd func(*Subscription)) *Subscription {
	s := &Subscription{Claim: claim, cfg: cfg, request: request}
	s.live, s.cancel = context.WithCancelCause(context.Background())
	s.released = sync.OnceValue(func() error {
		cfg.Driver.Unsubscribe(s.core)
		onEnd(s)
		if claim == nil {
			return nil
		}
		return claim.Close()
	})
	life := lifetime{live: s.live, end: s.End}
	s.reader = newReader(cfg, &s.request, life)

	options := member.Options{
		Ordered: request.Ordered, TakesLate: request.TakesLate, Since: request.Since, Retained: request.All, Until: request.Until,
		Cursor:        request.Cursor,
		NewReader:     s.reader.newFeedReader,
		SchemaVersion: func(generation uint32) uint32 { return cfg.Membership.Current().Schema.VersionAt(generation) },
	}
	if request.relay {
		options.Keep, options.Held = true, cfg.Driver.Journal.Recent(request.Type)
		options.Stored = cfg.Driver.RelayCheckpoint(request.Type)
	} else {
		options.Attributes = cfg.Attributes.AttributesIn
	}
	if request.Publishers != nil {
		options.From = request.Publishers.Matches
	}
	if claim != nil {
		options.Cursor, options.Since = claim.Cursor, claim.Since()
	}
	s.core = member.NewSubscription(options)
	s.reader.inbox = s.core.Inbox
	s.keys = &keyFetcher{cfg: cfg, request: &s.request, core: s.core, lifetime: life, needed: task.NewSignal()}
	return s
}

// A lifetime lets a part of a subscription see that it has ended, or end it.
type lifetime struct {
	live context.Context
	end  func(cause error)
}

// An Access stands for what a member's grants let it read of a type, now and in the past. It can only be compared.
type Access struct {
	grants                             string
	readableFrom, listedFrom, heldFrom int64
}

// Access returns that with which the subscription started.
func (s *Subscription) Access() Access { return s.access }

// takeSeats starts the subscription in the core, and waits until it is ready.
func (s *Subscription) takeSeats(ctx context.Context, w *task.Wait) error {
	if keys := s.core.Keys.Get(s.core.Keys.Horizon()); keys != nil {
		s.access = Access{string(keys.GetGrantsDigest()), keys.GetReadableFrom(), keys.GetListedFrom(), keys.GetHeldFrom()}
	}
	listener := driver.Listener{Inbox: s.reader.wake, Keys: s.keys.needed}
	if err := s.cfg.Driver.Subscribe(s.live, s.core, s.cfg.Membership.Space(s.request.Type), listener); err != nil {
		return err
	}
	s.cfg.Tasks.Go(s.keys.keepRenewing)
	s.cfg.Tasks.Go(s.keys.keepCatchingUp)
	if !s.request.relay && (s.Claim != nil || !s.request.Since.IsZero() || !s.request.Until.IsZero()) {
		s.cfg.Tasks.Go(s.hastenMilestones)
	}
	if s.Claim != nil {
		s.cfg.Tasks.Go(func() { s.Claim.KeepSaving(s.live) })
	}

	what := "a place in the trees of " + s.request.Type
	w.Set(what)
	if err := s.cfg.Driver.Await(ctx, func(*member.Member) bool { return s.live.Err() != nil || s.core.Ready() }); err != nil {
		return fmt.Errorf("waiting for %s: %w", what, err)
	}
	if s.Claim == nil || s.live.Err() != nil {
		return context.Cause(s.live)
	}
	s.core.Inbox.SettleCursor()
	return s.cfg.Names.Begin(s.Claim)
}

// hastenMilestones reads the directory at the times that mark the end of the backlog and of the subscription. The core
// would otherwise wait some seconds for the next regular reading.
func (s *Subscription) hastenMilestones() {
	directory, clock := s.cfg.Driver.Directory, s.cfg.Tasks.Clock
	if directory.Sync(s.live) != nil || s.request.Until.IsZero() {
		return
	}
	if clock.Sleep(s.live, clock.Until(s.request.Until.Add(credentials.Skew))) {
		_ = directory.Sync(s.live) // It fails only once the subscription has ended.
	}
}

// Close ends the subscription with a cause, which its readers get, unless it has ended
// before. It fails only if a durable cursor cannot be saved.
func (s *Subscription) Close(cause error) error {
	s.cancel(cause)
	return s.released()
}

// End is Close for a caller that has nobody to tell. The failure is logged.
func (s *Subscription) End(cause error) { _ = s.Close(cause) }

// Live ends with the subscription, and its cause says why.
func (s *Subscription) Live() context.Context { return s.live }

// NarrowedTo returns what the member's grants leave of the filter, if not all.
func (s *Subscription) NarrowedTo() string { return s.keys.narrowedTo() }

// ReadableFrom returns from when the member's grants let it read, if the subscription asked for more. Otherwise it
// returns zero.
func (s *Subscription) ReadableFrom() time.Time { return s.core.ReadableFrom() }

// StartsInThePast reports whether the subscription has a backlog, and so gets a CaughtUp.
func (s *Subscription) StartsInThePast() bool {
	return s.request.All || !s.request.Since.IsZero() || s.Claim != nil && s.Claim.Resumes()
}

// Keys returns all that the subscription can open events with.
func (s *Subscription) Keys() []*member.ReaderKeys { return s.core.Keys.All() }

// listed reports whether the node's status and metrics show the subscription.
func (s *Subscription) listed() bool { return !s.request.relay && !s.request.Unlisted }

// Status describes the subscription.
func (s *Subscription) Status() report.SubscriptionStatus {
	c := s.reader.counts()
	status := report.SubscriptionStatus{
		Type: s.request.Type, Filter: s.request.FilterText, Publishers: s.request.PublishersText(), NarrowedTo: s.NarrowedTo(),
		Received: c.Received, Opened: c.Opened, FilteredOut: c.FilteredOut, Delivered: c.Delivered,
		Withheld: c.Withheld, Late: c.Late, Gaps: c.Gaps, Queued: s.core.Inbox.Queued(),
	}
	s.cfg.Driver.Inspect(func(core *member.Member) {
		status.Ready, status.OpenGaps = s.core.Ready(), core.OpenGaps(s.core)
	})
	return status
}
