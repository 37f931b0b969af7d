package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"sync"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/node/internal/store"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// handover is how long a name's last user has to let go. A node hears that an
// HTTP client has gone a moment after the next one may have called.
const handover = 2 * time.Second

var durableName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$`)

var errUnknownName = errors.New("no such durable name")

// durables lets one user at a time have each durable name.
type durables struct {
	mu    sync.Mutex
	inUse map[string]*cursor
	// previous has each saved name's latest cursor, for a client that comes back
	// with an acknowledgement after its subscription has ended.
	previous map[string]*cursor
}

func (d *durables) user(name string) *cursor {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.inUse[name]
}

// take gives c its name, or returns the cursor that has it.
func (d *durables) take(c *cursor) (other *cursor) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.inUse == nil {
		d.inUse, d.previous = map[string]*cursor{}, map[string]*cursor{}
	}
	if other = d.inUse[c.name]; other == nil {
		d.inUse[c.name] = c
	}
	return other
}

func (d *durables) free(c *cursor) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.inUse, c.name)
	close(c.freed)
}

// setPrevious takes nil for a name that is forgotten.
func (d *durables) setPrevious(name string, c *cursor) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if c == nil {
		delete(d.previous, name)
	} else {
		d.previous[name] = c
	}
}

// acknowledgeLate returns the state of a name's previous cursor once it has passed
// a ticket, or nil if the ticket is not one of that cursor's. The caller has the name.
func (d *durables) acknowledgeLate(name string, ticket uint64) *store.Cursor {
	d.mu.Lock()
	c := d.previous[name]
	d.mu.Unlock()
	if c == nil || ticket != c.base && !c.asked(ticket) {
		return nil
	}
	c.finish(0, ticket)
	state, _ := c.snapshot()
	return &state
}

func checkDurableName(name string) error {
	if !durableName.MatchString(name) {
		return invalidf("%.80q cannot be a durable name: use up to 64 letters, digits, dots, dashes and underscores, and start with a letter or digit", name)
	}
	return nil
}

// claim returns an empty cursor that has the name until its last user leaves.
func (n *Node) claim(ctx context.Context, name string) (*cursor, error) {
	if err := checkDurableName(name); err != nil {
		return nil, err
	}
	if n.open.Err() != nil {
		return nil, ErrClosed
	}
	c, deadline := newCursor(n, name), time.After(handover)
	for other := n.durables.take(c); other != nil; other = n.durables.take(c) {
		select {
		case <-other.freed:
		case other.wanted <- struct{}{}:
		case <-deadline:
			return nil, kindError{ErrInUse, fmt.Errorf("the durable name %q is in use; end that subscription first, or choose another name", name)}
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
	return c, nil
}

// openCursor claims a name, and loads its cursor or starts the fresh one.
// acknowledged is 0, or a ticket with which the name's last user has finished.
func (n *Node) openCursor(ctx context.Context, name string, fresh store.Cursor, acknowledged uint64) (*cursor, error) {
	c, err := n.claim(ctx, name)
	if err != nil {
		return nil, err
	}
	saved := n.durables.acknowledgeLate(name, acknowledged)
	c.continued = saved != nil
	if saved == nil {
		saved, err = n.store.Cursor(name)
	}
	switch {
	case err != nil:
		err = fmt.Errorf("cannot read the cursor of the durable name %q: %w; %s", name, err, forgetHint(name))
	case saved == nil:
		c.state = fresh
		c.state.Seats = map[credentials.Credential]store.Place{}
		c.origin.Time = cmp.Or(fresh.Since, n.env.Clock.Now().Add(-credentials.Skew))
	case saved.Type != fresh.Type || saved.Filter != fresh.Filter || saved.Publishers != fresh.Publishers:
		err = invalidf("the durable name %q belongs to %s, and its cursor would skip events of any other type, filter or publishers; give the same, choose another name, or %s",
			name, describeCursor(saved), forgetHint(name))
	default:
		c.state = *saved
	}
	if err != nil {
		n.durables.free(c)
		return nil, err
	}
	return c, nil
}

func describeCursor(c *store.Cursor) string {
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

// Forget deletes the cursor of a durable name, so that its next use starts
// afresh. It gives ErrInUse while a subscription has the name, and ErrInvalid
// if there is no such name. Status lists them.
func (n *Node) Forget(ctx context.Context, name string) error {
	c, err := n.claim(ctx, name)
	if err != nil {
		return err
	}
	defer n.durables.free(c)
	n.durables.setPrevious(name, nil)
	found, err := n.store.DeleteCursor(name)
	if err == nil && !found {
		return invalidf("%w: %q; `hedgerow durable ls` lists them", errUnknownName, name)
	}
	return err
}

func (n *Node) durableStatus() (list []report.DurableStatus) {
	names, _ := n.store.CursorNames() // It fails only once the node is closed.
	for _, name := range names {
		user := n.durables.user(name)
		status := report.DurableStatus{Name: name, InUse: user != nil && !user.idle.Load()}
		switch saved, err := n.store.Cursor(name); {
		case err != nil:
			status.Error = err.Error()
		case saved != nil:
			status.Type, status.Filter, status.Publishers, status.Saved = saved.Type, saved.Filter, saved.Publishers, saved.Saved
		}
		list = append(list, status)
	}
	return list
}
