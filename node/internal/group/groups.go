// Package group shares the events of one durable name among workers. Each event goes to one worker at a time until it is
// acknowledged, or has used up its tries and is a dead letter.
package group

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hedgerow-p2p/hedgerow/node/internal/durable"
	"github.com/hedgerow-p2p/hedgerow/node/internal/errkind"
	"github.com/hedgerow-p2p/hedgerow/node/internal/store"
	"github.com/hedgerow-p2p/hedgerow/node/internal/subscribe"
	"github.com/hedgerow-p2p/hedgerow/node/internal/task"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

var errEnded = errors.New("the group has ended")

// Config is what a node's groups need.
type Config struct {
	Tasks         *task.Group
	Store         *store.Store
	Subscriptions *subscribe.Subscriptions
	Limits        Limits
}

// Groups are a node's groups. One runs for as long as it has a worker. They are safe for concurrent use.
type Groups struct {
	cfg Config

	// editing is held while a group loads its messages, and while dead letters are retried or discarded.
	editing sync.Mutex

	mu      sync.Mutex
	running map[string]*group
}

// New returns a node's groups, of which none runs yet.
func New(cfg Config) *Groups { return &Groups{cfg: cfg, running: map[string]*group{}} }

// Join returns a worker of the group with the request's durable name, once that is ready. ctx limits only that wait.
func (all *Groups) Join(ctx context.Context, request subscribe.Request, settings Settings) (*Worker, error) {
	request.ForGroup = true
	for {
		g, isNew := all.find(request)
		if isNew {
			if err := all.start(ctx, g); err != nil {
				return nil, err
			}
		} else if !await(ctx, g.started) {
			return nil, context.Cause(ctx)
		}
		w, err := g.admit(request, settings)
		var patience <-chan time.Time
		if errors.Is(err, errkind.ErrInUse) {
			patience = time.After(durable.Handover)
		} else if !errors.Is(err, errEnded) {
			return w, err
		}
		select {
		case <-g.gone:
		case <-patience:
			return nil, err
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

func (all *Groups) find(request subscribe.Request) (g *group, isNew bool) {
	all.mu.Lock()
	defer all.mu.Unlock()
	name := *request.Durable
	if isNew = all.running[name] == nil; isNew {
		all.running[name] = newGroup(name, request, all.cfg.Limits)
	}
	return all.running[name], isNew
}

func (all *Groups) start(ctx context.Context, g *group) error {
	source, err := all.cfg.Subscriptions.Start(ctx, g.request)
	all.editing.Lock()
	defer all.editing.Unlock()
	defer close(g.started)
	if err == nil {
		if err = g.load(source, all.cfg.Store.Held(g.name)); err != nil {
			source.End(errkind.ErrClosed)
		}
	}
	if err != nil {
		all.remove(g)
		return err
	}
	g.release = sync.OnceValue(func() error {
		defer all.remove(g)
		g.source.Load().End(context.Cause(g.live))
		return g.claim.Close()
	})
	g.follow(source)
	all.cfg.Tasks.Go(reader{g, all.cfg.Subscriptions}.run)
	all.cfg.Tasks.Go(g.keepTime)
	all.cfg.Tasks.Go(g.keepSaving)
	return nil
}

func (all *Groups) remove(g *group) {
	all.mu.Lock()
	defer all.mu.Unlock()
	delete(all.running, g.name)
	close(g.gone)
}

// admit adds a worker to a group that has started, or failed to.
func (g *group) admit(request subscribe.Request, settings Settings) (w *Worker, err error) {
	if g.claim == nil {
		return nil, errEnded
	}
	g.change(func(q *queue, now time.Time) {
		if err = g.checkFit(request, settings, now); err != nil {
			return
		}
		w = &Worker{group: g, joined: now, until: request.Until, assignee: q.join(settings)}
		w.inPast = g.source.Load().StartsInThePast() && (len(g.workers) == 0 || !g.hasCaughtUp(w))
		w.catchingUp = w.inPast
		g.workers = append(g.workers, w)
	})
	return w, err
}

// checkFit runs under the group's lock.
func (g *group) checkFit(request subscribe.Request, settings Settings, now time.Time) error {
	switch {
	case g.ended != nil:
		return errEnded
	case len(g.workers) > 0 && (settings.Exclusive || g.workers[0].assignee.Exclusive):
		return durable.InUse(g.name)
	case endsBefore(request.Until, g.until) && endsBefore(now, g.until):
		return errkind.Invalidf("the other workers of the group %q read on past this one's until; give all the same, or none", g.name)
	case request.Ordered != g.request.Ordered:
		return errkind.Invalidf("the workers of the group %q must all be ordered, or none", g.name)
	}
	return durable.CheckSame(g.name, new(g.request.FreshCursor()), new(request.FreshCursor()))
}

// loaded returns the groups that have started.
func (all *Groups) loaded() []*group {
	all.mu.Lock()
	defer all.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(all.running)), func(g *group) bool {
		select {
		case <-g.started:
			return g.claim == nil
		default:
			return true
		}
	})
}

func (all *Groups) named(name string) *group {
	groups := all.loaded()
	if at := slices.IndexFunc(groups, func(g *group) bool { return g.name == name }); at >= 0 {
		return groups[at]
	}
	return nil
}

// Close ends every group because the node is closing. That is no fault of the events, so they get their try back.
func (all *Groups) Close() {
	for _, g := range all.loaded() {
		g.change(func(q *queue, now time.Time) {
			g.ended = errkind.ErrClosed
			for _, w := range g.workers {
				q.remove(w.assignee, true, now)
			}
		})
		_ = g.end(errkind.ErrClosed) // The claim warns of a failed save.
	}
}

// Describe adds to a name's status what only its running group knows.
func (all *Groups) Describe(status *report.DurableStatus) {
	if g := all.named(status.Name); g != nil {
		g.mu.Lock()
		defer g.mu.Unlock()
		q := &g.queue
		status.Workers, status.Unacknowledged, status.Dead, status.Waiting = len(g.workers), q.unfinished, q.dead, q.atLimit(g.limits)
	}
}
