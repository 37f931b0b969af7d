// Package view gives subscribers the newest retained event for each value of an attribute, and then the live events.
//
// The past is read once, into a view that all such subscribers share. Each takes a copy of that, and goes on by a
// subscription of its own from exactly where the view stood. So none of them misses an event, or holds up another.
package view

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/member"
	"github.com/hedgerow-p2p/hedgerow/node/internal/errkind"
	"github.com/hedgerow-p2p/hedgerow/node/internal/message"
	"github.com/hedgerow-p2p/hedgerow/node/internal/subscribe"
	"github.com/hedgerow-p2p/hedgerow/node/internal/task"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// linger is how long a view outlasts its last client, for the next one.
const linger = 15 * time.Minute

// errRetired ends a view that is sound, but no longer wanted.
var errRetired = errkind.With(errkind.ErrClosed, errors.New("the view was replaced"))

// Config is what a node's views need.
type Config struct {
	Tasks         *task.Group
	Subscriptions *subscribe.Subscriptions
	// Retention returns how long the events of a type are kept.
	Retention func(typ string) time.Duration
	Limits    Limits
}

// Views are a node's views. They are safe for concurrent use.
type Views struct {
	cfg Config

	mu      sync.Mutex
	running map[selection]*view
}

// New returns a node's views, of which there are none yet.
func New(cfg Config) *Views { return &Views{cfg: cfg, running: map[selection]*view{}} }

func (all *Views) newTable(typ, attribute string) table {
	return table{
		attribute: attribute, limits: all.cfg.Limits, newest: map[string]*message.Message{},
		oldest: func() time.Time { return all.cfg.Tasks.Clock.Now().Add(-all.cfg.Retention(typ)) },
	}
}

// acquire returns a view that has started, and keeps it until release.
func (all *Views) acquire(ctx context.Context, request subscribe.Request, attribute, token string) (*view, error) {
	of := selection{request.Type, request.Filter.String(), request.PublishersText(), attribute}
	for {
		v, isNew, err := all.find(of, token)
		if err == nil && isNew {
			err = all.start(ctx, v, request)
		}
		if err != nil {
			return nil, err
		}
		select {
		case <-v.started:
			if v.source != nil {
				return v, nil
			}
		case <-ctx.Done():
			all.release(v)
			return nil, context.Cause(ctx)
		}
	}
}

func (all *Views) find(of selection, token string) (v *view, isNew bool, err error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	v = all.running[of]
	unused := v == nil || v.clients == 0
	if unused && token != "" && all.inUseBy(token) >= all.cfg.Limits.TokenViews {
		return nil, false, atLimit("the token", all.cfg.Limits.TokenViews)
	}
	if isNew = v == nil; isNew {
		if err := all.makeRoom(); err != nil {
			return nil, false, err
		}
		v = &view{selection: of, started: make(chan struct{}), built: make(chan struct{}), table: all.newTable(of.typ, of.attribute)}
		all.running[of] = v
	}
	if unused {
		v.token = token
	}
	if v.clients++; v.idle != nil {
		v.idle.Stop()
	}
	return v, isNew, nil
}

func atLimit(who string, views int) error {
	return errkind.With(errkind.ErrLimit, fmt.Errorf("%s has %d views of latest values in use, which is the limit; "+
		"end one, or have clients share a filter and an attribute", who, views))
}

// inUseBy and makeRoom run under the lock.
func (all *Views) inUseBy(token string) (count int) {
	for _, v := range all.running {
		if v.clients > 0 && v.token == token {
			count++
		}
	}
	return count
}

func (all *Views) makeRoom() error {
	if len(all.running) < all.cfg.Limits.Views {
		return nil
	}
	idle := slices.DeleteFunc(slices.Collect(maps.Values(all.running)), func(v *view) bool { return v.clients > 0 })
	if len(idle) == 0 {
		return atLimit("the node", all.cfg.Limits.Views)
	}
	unused := slices.MinFunc(idle, func(a, b *view) int { return a.lastUsed.Compare(b.lastUsed) })
	delete(all.running, unused.selection)
	all.cfg.Tasks.Go(func() { unused.source.End(errRetired) })
	return nil
}

func (all *Views) start(ctx context.Context, v *view, asked subscribe.Request) (err error) {
	defer close(v.started)
	v.cursor = member.NewCursor(member.Bookmark{}, v.table.oldest(), all.cfg.Tasks.Clock.Now(), 0)
	v.source, err = all.cfg.Subscriptions.Start(ctx, subscribe.Request{
		Type: asked.Type, FilterText: asked.FilterText, Filter: asked.Filter, Publishers: asked.Publishers,
		All: true, Cursor: v.cursor, Unlisted: true,
	})
	if err != nil {
		all.remove(v)
		return err
	}
	all.cfg.Tasks.Go(func() {
		v.follow(all.cfg.Tasks.Clock)
		all.remove(v)
	})
	return nil
}

// remove keeps further clients from a view.
func (all *Views) remove(v *view) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.running[v.selection] == v {
		delete(all.running, v.selection)
	}
	if v.idle != nil {
		v.idle.Stop()
	}
}

// retire ends a view that has started. Its clients go on, since they have their own subscriptions.
func (all *Views) retire(v *view) {
	all.remove(v)
	v.source.End(errRetired)
}

func (all *Views) release(v *view) {
	all.mu.Lock()
	defer all.mu.Unlock()
	v.clients, v.lastUsed = v.clients-1, time.Now()
	if v.clients == 0 && all.running[v.selection] == v {
		v.idle = time.AfterFunc(linger, func() { all.retire(v) })
	}
}

// Status describes the views.
func (all *Views) Status() (list []report.ViewStatus) {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, v := range all.running {
		v.mu.Lock()
		list = append(list, report.ViewStatus{
			Type: v.typ, Filter: v.filter, Publishers: v.publishers, Attribute: v.attribute,
			Keys: len(v.table.newest), Bytes: v.table.bytes, Read: v.read, Clients: v.clients,
		})
		v.mu.Unlock()
	}
	slices.SortFunc(list, func(a, b report.ViewStatus) int {
		return cmp.Or(cmp.Compare(a.Type, b.Type), cmp.Compare(a.Attribute, b.Attribute), cmp.Compare(a.Filter, b.Filter))
	})
	return list
}
