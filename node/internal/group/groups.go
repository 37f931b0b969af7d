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

// handover is how long an exclusive worker has to let go. A node may hear that an HTTP client has gone a moment after the
// next one has called.
const handover = 2 * time.Second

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
	w := &Worker{all: all, request: request, rejoining: task.NewMutex(), member: &member{Settings: settings}}
	w.closed, w.close = context.WithCancelCause(context.Background())
	if err := all.enter(ctx, w); err != nil {
		return nil, err
	}
	return w, nil
}

// enter puts a worker in its group, which it first starts if need be.
func (all *Groups) enter(ctx context.Context, w *Worker) error {
	for {
		g, isNew := all.find(w.request)
		if isNew {
			if err := all.start(ctx, g); err != nil {
				return err
			}
		} else if !await(ctx, g.started) {
			return context.Cause(ctx)
		}
		err := g.admit(w)
		var patience <-chan time.Time
		if errors.Is(err, errkind.ErrInUse) {
			patience = time.After(handover)
		} else if !errors.Is(err, errEnded) {
			return err
		}
		select {
		case <-g.gone:
		case <-patience:
			return err
		case <-ctx.Done():
			return context.Cause(ctx)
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
			err = durable.Unreadable(g.name, err)
		}
	}
	if err != nil {
		all.remove(g)
		return err
	}
	context.AfterFunc(source.Live(), func() {
		g.change(func(*queue, time.Time) { g.ended = context.Cause(source.Live()) })
		source.End(nil) // This waits for the last save, whoever has begun it.
		all.remove(g)
	})
	all.cfg.Tasks.Go(g.read)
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
func (g *group) admit(w *Worker) (err error) {
	if g.source == nil {
		return errEnded
	}
	has, wanted := g.request.FreshCursor(), w.request.FreshCursor()
	finished := false
	g.change(func(q *queue, now time.Time) {
		switch finished = g.isFinished() && len(q.members) > 0; {
		case finished, g.ended != nil:
			err = errEnded
		case len(q.members) > 0 && (w.member.Exclusive || q.members[0].Exclusive):
			err = durable.InUse(g.name)
		case endsBefore(w.request, g.request) && (g.request.Until.IsZero() || g.request.Until.After(now)):
			err = errkind.Invalidf("the other workers of the group %q read on past this one's until; give all the same, or none", g.name)
		case w.request.Ordered != g.request.Ordered:
			err = errkind.Invalidf("the workers of the group %q must all be ordered, or none", g.name)
		default:
			err = durable.CheckSame(g.name, &has, &wanted)
		}
		if err != nil {
			return
		}
		if w.group.Swap(g) == nil {
			w.inPast = g.source.StartsInThePast() && (len(q.members) == 0 || !g.isCaughtUp())
			w.catchingUp = w.inPast
		}
		q.members = append(q.members, w.member)
	})
	if finished {
		g.source.End(subscribe.ErrFinished)
	}
	return err
}

// loaded returns the groups that have started.
func (all *Groups) loaded() []*group {
	all.mu.Lock()
	defer all.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(all.running)), func(g *group) bool {
		select {
		case <-g.started:
			return g.source == nil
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
			for len(q.members) > 0 {
				q.remove(q.members[0], true, now)
			}
		})
		g.source.End(errkind.ErrClosed)
	}
}

// Describe adds to a name's status what only its running group knows.
func (all *Groups) Describe(status *report.DurableStatus) {
	if g := all.named(status.Name); g != nil {
		g.mu.Lock()
		defer g.mu.Unlock()
		q := &g.queue
		status.Workers, status.Unacknowledged, status.Dead, status.Waiting = len(q.members), q.unfinished, q.dead, q.atLimit(g.limits)
	}
}
