// Package durable gives each durable name to one subscription at a time, and saves its
// cursor. How the cursor moves is decided by member.Cursor.
package durable

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/input"
	"github.com/hedgerow-p2p/hedgerow/node/internal/errkind"
	"github.com/hedgerow-p2p/hedgerow/node/internal/store"
	"github.com/hedgerow-p2p/hedgerow/node/internal/task"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// handover is how long a name's last user has to let go. A node may hear that an HTTP
// client has gone a moment after the next one has called.
const handover = 2 * time.Second

// Names are a node's durable names. They are safe for concurrent use.
type Names struct {
	tasks *task.Group
	store *store.Store

	mu   sync.Mutex
	held map[string]*Claim
	// previous has each saved name's latest claim, for a subscriber that comes back with
	// an acknowledgement after its subscription has ended.
	previous map[string]*Claim
}

// NewNames returns the names in a store, none of which is in use.
func NewNames(tasks *task.Group, s *store.Store) *Names {
	return &Names{tasks: tasks, store: s, held: map[string]*Claim{}, previous: map[string]*Claim{}}
}

// Open claims a name, and loads its cursor. If the name is new, the cursor starts as
// fresh says. acknowledged is 0, or a ticket of the name's previous claim up to which
// its subscriber has finished.
func (ns *Names) Open(ctx context.Context, name string, fresh store.Cursor, acknowledged uint64) (*Claim, error) {
	c, err := ns.claim(ctx, name)
	if err != nil {
		return nil, err
	}
	saved := ns.acknowledgeLate(name, acknowledged)
	c.Continues = saved != nil
	if saved == nil {
		saved, err = ns.store.Cursor(name)
	}
	switch {
	case err != nil:
		err = fmt.Errorf("cannot read the cursor of the durable name %q: %w; %s", name, err, forgetHint(name))
	case saved == nil:
		c.load(fresh)
	case saved.Type != fresh.Type || saved.Filter != fresh.Filter || saved.Publishers != fresh.Publishers:
		err = errkind.Invalidf("the durable name %q belongs to %s, and its cursor would skip events of any other type, "+
			"filter or publishers; give the same, choose another name, or %s", name, describe(saved), forgetHint(name))
	default:
		c.load(*saved)
	}
	if err != nil {
		c.free()
		return nil, err
	}
	return c, nil
}

// Begin saves a claim's cursor for the first time, once its subscription is ready.
func (ns *Names) Begin(c *Claim) error {
	if err := c.begin(); err != nil {
		return err
	}
	ns.mu.Lock()
	defer ns.mu.Unlock()
	if ns.held[c.name] == c {
		ns.previous[c.name] = c
	}
	return nil
}

// Forget deletes a name's cursor.
func (ns *Names) Forget(ctx context.Context, name string) error {
	c, err := ns.claim(ctx, name)
	if err != nil {
		return err
	}
	defer c.free()
	ns.mu.Lock()
	delete(ns.previous, name)
	ns.mu.Unlock()
	found, err := ns.store.DeleteCursor(name)
	if err == nil && !found {
		return errkind.Invalidf("%w: %q; `hedgerow durable ls` lists them", errkind.ErrUnknownName, name)
	}
	return err
}

// Status describes the saved cursors.
func (ns *Names) Status() (list []report.DurableStatus) {
	names, _ := ns.store.CursorNames() // It fails only once the node is closed.
	for _, name := range names {
		ns.mu.Lock()
		holder := ns.held[name]
		ns.mu.Unlock()
		status := report.DurableStatus{Name: name, InUse: holder != nil && !holder.isIdle()}
		switch saved, err := ns.store.Cursor(name); {
		case err != nil:
			status.Error = err.Error()
		case saved != nil:
			status.Type, status.Filter, status.Publishers, status.Saved = saved.Type, saved.Filter, saved.Publishers, saved.Saved
		}
		list = append(list, status)
	}
	return list
}

// claim returns a claim without a cursor. It waits a moment for a name that is in use.
func (ns *Names) claim(ctx context.Context, name string) (*Claim, error) {
	if err := input.CheckDurableName(name); err != nil {
		return nil, errkind.Invalidf("%w", err)
	}
	if ns.tasks.Open().Err() != nil {
		return nil, errkind.ErrClosed
	}
	c := newClaim(ns.tasks, ns.store, name, func() {
		ns.mu.Lock()
		defer ns.mu.Unlock()
		delete(ns.held, name)
	})
	deadline := time.After(handover)
	for holder := ns.take(c); holder != nil; holder = ns.take(c) {
		holder.evictIfIdle()
		select {
		case <-holder.freed:
		case <-holder.idled:
		case <-deadline:
			return nil, errkind.With(errkind.ErrInUse,
				fmt.Errorf("the durable name %q is in use; end that subscription first, or choose another name", name))
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
	return c, nil
}

// take gives c its name, or returns the claim that has it.
func (ns *Names) take(c *Claim) (holder *Claim) {
	ns.mu.Lock()
	defer ns.mu.Unlock()
	holder = ns.held[c.name]
	if holder == nil {
		ns.held[c.name] = c
	}
	return holder
}

// acknowledgeLate returns the state of a name's previous cursor once that has passed a
// ticket, or nil if the ticket is not one of that cursor's. The caller holds the name.
func (ns *Names) acknowledgeLate(name string, ticket uint64) *store.Cursor {
	ns.mu.Lock()
	c := ns.previous[name]
	ns.mu.Unlock()
	if c == nil || ticket != c.StartTicket && !c.wasOffered(ticket) {
		return nil
	}
	c.Cursor.Finish(0, ticket)
	return new(c.snapshot())
}

func describe(c *store.Cursor) string {
	text := fmt.Sprintf("%s with the filter `%s`", c.Type, c.Filter)
	if c.Filter == "" {
		text = c.Type + " without a filter"
	}
	if c.Publishers != "" {
		text += fmt.Sprintf(", from publishers with `%s`", c.Publishers)
	}
	return text
}

func forgetHint(name string) string { return "forget this one with `hedgerow durable rm " + name + "`" }
