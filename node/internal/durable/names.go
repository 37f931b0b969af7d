// Package durable gives each durable name to one subscription at a time, saves its cursor,
// and says how far it is behind. How the cursor moves is decided by member.Cursor.
package durable

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/hedgerow-p2p/hedgerow/node/internal/errkind"
	"github.com/hedgerow-p2p/hedgerow/node/internal/store"
	"github.com/hedgerow-p2p/hedgerow/node/internal/task"
)

// Handover is how long a name's last user has to let go. A node may hear that an HTTP
// client has gone a moment after the next one has called.
const Handover = 2 * time.Second

// Config is what a node's durable names need.
type Config struct {
	Tasks     *task.Group
	Store     *store.Store
	Directory Directory
	// Retention returns how long the events of a type are kept.
	Retention func(typ string) time.Duration
}

// Names are a node's durable names. They are safe for concurrent use.
type Names struct {
	cfg Config

	mu   sync.Mutex
	held map[string]*Claim
	// previous has each saved name's latest claim, for a subscriber that comes back with
	// an acknowledgement after its subscription has ended.
	previous map[string]*Claim
	lags     map[string]*lag
}

// NewNames returns the names in a store, none of which is in use.
func NewNames(cfg Config) *Names {
	return &Names{cfg: cfg, held: map[string]*Claim{}, previous: map[string]*Claim{}, lags: map[string]*lag{}}
}

// A Request says how a subscription wants to use a name.
type Request struct {
	// Fresh is how the cursor starts if the name is new.
	Fresh store.Cursor
	// Acknowledged is 0, or a ticket of the name's previous claim up to which its subscriber has finished.
	Acknowledged uint64
	// ForGroup is set if the subscription takes over the messages that the cursor has passed unfinished.
	ForGroup bool
}

// Open claims a name, and loads its cursor.
func (ns *Names) Open(ctx context.Context, name string, r Request) (*Claim, error) {
	c, err := ns.claim(ctx, name)
	if err != nil {
		return nil, err
	}
	saved := ns.acknowledgeLate(name, r.Acknowledged)
	c.Continues = saved != nil
	if saved == nil {
		saved, err = ns.cfg.Store.Cursor(name)
	}
	switch {
	case err != nil:
		err = Unreadable(name, err)
	case saved == nil:
		c.load(r.Fresh, &lag{})
	default:
		err = cmp.Or(CheckSame(name, saved, &r.Fresh), ns.checkNothingHeld(name, r))
		c.load(*saved, ns.lagOf(name, saved))
	}
	if err != nil {
		c.free()
		return nil, err
	}
	return c, nil
}

// Unreadable explains that what is stored of a name cannot be read.
func Unreadable(name string, cause error) error {
	return fmt.Errorf("cannot read what is stored of the durable name %q: %w; %s", name, cause, forgetHint(name))
}

// CheckSame refuses to use a name for other events than those that it has.
func CheckSame(name string, has, wanted *store.Cursor) error {
	if has.Type == wanted.Type && has.Filter == wanted.Filter && has.Publishers == wanted.Publishers {
		return nil
	}
	return errkind.Invalidf("the durable name %q belongs to %s, and its cursor would skip events of any other type, "+
		"filter or publishers; give the same, choose another name, or %s", name, describe(has), forgetHint(name))
}

// checkNothingHeld keeps a plain subscription from skipping what a group has left unfinished.
func (ns *Names) checkNothingHeld(name string, r Request) error {
	switch held, err := ns.cfg.Store.Held(name).Summary(); {
	case err != nil:
		return Unreadable(name, err)
	case held.Unfinished > 0 && !r.ForGroup:
		return errkind.Invalidf("workers have left %d events of the durable name %q unfinished, which only workers can get; "+
			"subscribe with it as a group", held.Unfinished, name)
	}
	return nil
}

// Begin saves a claim's cursor for the first time, once its subscription is ready.
func (ns *Names) Begin(c *Claim) error {
	if err := c.begin(); err != nil {
		return err
	}
	ns.mu.Lock()
	defer ns.mu.Unlock()
	if ns.held[c.name] == c {
		ns.previous[c.name], ns.lags[c.name] = c, c.lag
	}
	return nil
}

// Forget deletes a name's cursor, with its dead letters and unfinished messages.
func (ns *Names) Forget(ctx context.Context, name string) error {
	c, err := ns.claim(ctx, name)
	if err != nil {
		return err
	}
	defer c.free()
	found, err := ns.cfg.Store.DeleteCursor(name)
	ns.mu.Lock()
	delete(ns.previous, name)
	delete(ns.lags, name)
	ns.mu.Unlock()
	if err == nil && !found {
		return unknown(name)
	}
	return err
}

func unknown(name string) error {
	return errkind.Invalidf("%w: %.140q; `hedgerow durable ls` lists them", errkind.ErrUnknownName, name)
}

func (ns *Names) holderOf(name string) *Claim {
	ns.mu.Lock()
	defer ns.mu.Unlock()
	return ns.held[name]
}

// claim returns a claim without a cursor. It waits a moment for a name that is in use.
func (ns *Names) claim(ctx context.Context, name string) (*Claim, error) {
	if ns.cfg.Tasks.Open().Err() != nil {
		return nil, errkind.ErrClosed
	}
	c := newClaim(ns.cfg, name, func() {
		ns.mu.Lock()
		defer ns.mu.Unlock()
		delete(ns.held, name)
	})
	deadline := time.After(Handover)
	for holder := ns.take(c); holder != nil; holder = ns.take(c) {
		holder.evictIfIdle()
		select {
		case <-holder.freed:
		case <-holder.idled:
		case <-deadline:
			return nil, InUse(name)
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
	return c, nil
}

// InUse returns the ErrInUse for a name.
func InUse(name string) error {
	return errkind.With(errkind.ErrInUse, fmt.Errorf("the durable name %q is in use; end that subscription first, "+
		"choose another name, or have all who share it subscribe as a group", name))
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
