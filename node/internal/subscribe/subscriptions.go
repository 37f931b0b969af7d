// Package subscribe does the slow work of subscribing, outside the driver's lock. It
// fetches a subscription's keys, and opens and filters its events. Which keys are needed,
// and what the subscriber is told in which order, is decided by member.Subscription.
package subscribe

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/node/internal/audience"
	"github.com/hedgerow-p2p/hedgerow/node/internal/driver"
	"github.com/hedgerow-p2p/hedgerow/node/internal/durable"
	"github.com/hedgerow-p2p/hedgerow/node/internal/errkind"
	"github.com/hedgerow-p2p/hedgerow/node/internal/membership"
	"github.com/hedgerow-p2p/hedgerow/node/internal/task"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// Config is what a node's subscriptions need.
type Config struct {
	Tasks      *task.Group
	Drops      *drops.Counter
	Membership *membership.Membership
	Attributes *membership.AttributeKeys
	Audiences  *audience.Lists
	Driver     *driver.Driver
	Names      *durable.Names
	// Split is the least number of seats to ask for, for each clause of a filter.
	Split int
}

// Subscriptions are a node's running subscriptions. They are safe for concurrent use.
type Subscriptions struct {
	cfg Config

	mu      sync.Mutex
	running []*Subscription
	// ended sums, by type, the listed subscriptions that are over.
	ended map[string]report.EventCounts
}

// New returns a node's subscriptions, of which there are none yet.
func New(cfg Config) *Subscriptions {
	return &Subscriptions{cfg: cfg, ended: map[string]report.EventCounts{}}
}

// Start returns a subscription once it is ready. ctx limits only that wait.
func (all *Subscriptions) Start(ctx context.Context, request Request) (_ *Subscription, err error) {
	if !request.relay {
		all.cfg.Attributes.Resume()
	}
	if request.All {
		request.Since = all.cfg.Tasks.Clock.Now().Add(-all.cfg.Membership.Retention(request.Type))
	}
	claim := request.Claim
	if claim != nil && !claim.Enter() {
		return nil, errkind.ErrClosed
	}
	if claim == nil && request.Durable != nil {
		wanted := durable.Request{Fresh: request.FreshCursor(), Acknowledged: request.Acknowledged, ForGroup: request.ForGroup}
		if claim, err = all.cfg.Names.Open(ctx, *request.Durable, wanted); err != nil {
			return nil, err
		}
	}
	s := newSubscription(all.cfg, request, claim, all.remove)
	if err := all.start(ctx, s); err != nil {
		s.End(errkind.ErrClosed)
		return nil, err
	}
	return s, nil
}

func (all *Subscriptions) start(ctx context.Context, s *Subscription) error {
	ctx, cancel := all.cfg.Tasks.WhileActive(ctx)
	defer cancel()
	w := all.cfg.Tasks.StartWait(s.request.OnWait)
	defer w.End()
	err := s.keys.fetchFirst(ctx, w)
	// The answer has brought the schema up to date. A retirement explains a refusal better than the key server can.
	if !s.StartsInThePast() && (err == nil || errkind.IsRefusal(err)) {
		err = cmp.Or(s.request.checkLive(s.keys.space().Type), err)
	}
	if err != nil {
		return err
	}
	if err := all.add(s); err != nil {
		return err
	}
	return s.takeSeats(ctx, w)
}

// add tests the node's state under the lock, so that EndAll misses no subscription.
func (all *Subscriptions) add(s *Subscription) error {
	all.mu.Lock()
	defer all.mu.Unlock()
	if err := all.cfg.Tasks.Usable(); err != nil {
		return err
	}
	all.running = append(all.running, s)
	return nil
}

func (all *Subscriptions) remove(s *Subscription) {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.running = slices.DeleteFunc(all.running, func(other *Subscription) bool { return other == s })
	if s.listed() {
		total := all.ended[s.request.Type]
		total.Add(s.reader.counts())
		all.ended[s.request.Type] = total
	}
}

func (all *Subscriptions) snapshot() []*Subscription {
	all.mu.Lock()
	defer all.mu.Unlock()
	return slices.Clone(all.running)
}

// EndAll ends every subscription with a cause.
func (all *Subscriptions) EndAll(cause error) {
	for _, s := range all.snapshot() {
		s.End(cause)
	}
}

// EndIfRevoked ends every subscription once the member has been refused. It returns when
// that has happened, or the node closes.
func (all *Subscriptions) EndIfRevoked() {
	<-all.cfg.Tasks.Active().Done()
	if err := all.cfg.Tasks.Err(); errors.Is(err, errkind.ErrDenied) {
		all.EndAll(err)
	}
}

// Horizons returns, for each subscription, the last epoch that it has keys for.
func (all *Subscriptions) Horizons() (epochs []credentials.Epoch) {
	for _, s := range all.snapshot() {
		epochs = append(epochs, s.core.Keys.Horizon())
	}
	return epochs
}

// Status describes the listed subscriptions, oldest first.
func (all *Subscriptions) Status() (statuses []report.SubscriptionStatus) {
	for _, s := range all.snapshot() {
		if s.listed() {
			statuses = append(statuses, s.Status())
		}
	}
	return statuses
}

// Counts sums, by type, all the listed subscriptions that the node has had.
func (all *Subscriptions) Counts() map[string]report.EventCounts {
	all.mu.Lock()
	defer all.mu.Unlock()
	totals := maps.Clone(all.ended)
	for _, s := range all.running {
		if s.listed() {
			total := totals[s.request.Type]
			total.Add(s.reader.counts())
			totals[s.request.Type] = total
		}
	}
	return totals
}
