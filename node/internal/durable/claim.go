package durable

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/member"
	"github.com/hedgerow-p2p/hedgerow/node/internal/errkind"
	"github.com/hedgerow-p2p/hedgerow/node/internal/store"
	"github.com/hedgerow-p2p/hedgerow/node/internal/task"
)

// saveInterval is about how much output a crash may repeat.
const saveInterval = time.Second

// A Claim is one subscription's hold on a durable name. It is safe for concurrent use.
type Claim struct {
	Cursor *member.Cursor
	// StartTicket comes before the cursor's first ticket.
	StartTicket uint64
	// Continues says that the cursor starts just after the last event that its subscriber
	// got under the name's previous claim.
	Continues bool

	tasks     *task.Group
	store     *store.Store
	directory Directory
	name      string
	// saved is the cursor as it was loaded, for all but its places.
	saved store.Cursor
	lag   *lag
	// release takes the claim out of the node's names, and freed is closed after that.
	release func()
	freed   chan struct{}
	// idled is signalled when the claim becomes idle.
	idled task.Signal

	// saving keeps an older state from reaching the disk after a newer one. It guards
	// saves, which is set from when the subscription is ready until the name is freed, and holder.
	saving sync.Mutex
	saves  bool
	holder Holder

	mu sync.Mutex
	// users counts the subscription, and those who may yet finish one of its tickets.
	users int
	// lastOffered is the latest ticket that may be acknowledged.
	lastOffered uint64
	// evict ends the subscription. It is set only while the claim is idle.
	evict   func()
	evicted bool
}

// A Holder keeps messages that it has let the cursor pass although they are unfinished. They are saved with the cursor.
type Holder interface {
	// TakeChanges returns what has changed since the last call. It calls snapshot at a moment when the cursor has passed
	// just the messages that the changes account for. If they cannot be saved, the caller calls putBack.
	TakeChanges(snapshot func()) (changes store.HeldChanges, putBack func())
}

func newClaim(cfg Config, name string, release func()) *Claim {
	// Tickets count from a random number, so that one of another name or subscription fits
	// none of this one's events, even after a restart or in a folder put back from a copy.
	// They stay below 2^53, up to which JavaScript's numbers are exact.
	start := 1 + rand.Uint64N(1<<52)
	return &Claim{
		StartTicket: start, lastOffered: start, users: 1,
		tasks: cfg.Tasks, store: cfg.Store, directory: cfg.Directory,
		name: name, release: release, freed: make(chan struct{}), idled: task.NewSignal(),
	}
}

func (c *Claim) load(saved store.Cursor, behind *lag) {
	c.lag = behind
	c.Cursor = member.NewCursor(saved.Bookmark, saved.Since, c.tasks.Clock.Now(), c.StartTicket)
	c.saved, c.saved.Bookmark = saved, member.Bookmark{}
}

// Since returns the time before which the name's first subscription wanted nothing.
func (c *Claim) Since() time.Time { return c.saved.Since }

// Resumes reports whether the name has been used before.
func (c *Claim) Resumes() bool { return !c.saved.Saved.IsZero() }

// Offer lets a ticket, and those before it, be acknowledged.
func (c *Claim) Offer(ticket uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastOffered = max(c.lastOffered, ticket)
}

func (c *Claim) wasOffered(ticket uint64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.StartTicket < ticket && ticket <= c.lastOffered
}

// Acknowledge finishes the tickets from first to last, which must have been offered.
func (c *Claim) Acknowledge(first, last uint64) error {
	if !c.wasOffered(last) {
		return errkind.Invalidf("this subscription to the durable name %q has not given out the ticket %d", c.name, last)
	}
	if !c.Enter() {
		return errkind.ErrClosed
	}
	defer c.Leave()
	c.Cursor.Finish(first, last)
	return nil
}

// SetIdle has the claim give way to any other that wants the name, by calling evict. A nil
// evict undoes that. It returns false if the claim has been evicted already.
func (c *Claim) SetIdle(evict func()) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.evicted {
		return false
	}
	c.evict = evict
	if evict != nil {
		c.idled.Send()
	}
	return true
}

func (c *Claim) isIdle() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.evict != nil
}

func (c *Claim) evictIfIdle() {
	c.mu.Lock()
	evict := c.evict
	c.evicted = evict != nil
	c.mu.Unlock()
	if evict != nil {
		evict()
	}
}

// Enter keeps the name from being freed until Leave. It returns false if that is too late.
func (c *Claim) Enter() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.users == 0 {
		return false
	}
	c.users++
	return true
}

// Leave saves the cursor and frees the name, if the subscription has ended meanwhile.
func (c *Claim) Leave() {
	if c.dropUser() {
		_ = c.saveOrWarn()
		c.free()
	}
}

// Close is for when the subscription ends. It saves the cursor at once, and frees the name
// once all who have entered have left.
func (c *Claim) Close() error {
	last := c.dropUser()
	err := c.saveOrWarn()
	if last {
		c.free()
	}
	return err
}

func (c *Claim) dropUser() (last bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.users--
	return c.users == 0
}

// free waits for a save that is under way, so that none of this claim's can follow one by
// the name's next user.
func (c *Claim) free() {
	c.saving.Lock()
	defer c.saving.Unlock()
	c.saves = false
	c.release()
	close(c.freed)
}

// begin makes the first save. If that fails, no later one is tried.
func (c *Claim) begin() error {
	if !c.Enter() {
		return errkind.ErrClosed
	}
	defer c.Leave()
	c.saving.Lock()
	defer c.saving.Unlock()
	err := c.write()
	c.saves = err == nil
	return err
}

// KeepSaving saves the cursor as it moves, until ctx ends.
func (c *Claim) KeepSaving(ctx context.Context) {
	failing := false
	for c.tasks.Clock.Sleep(ctx, saveInterval) {
		if !failing && !c.Cursor.Moved() {
			continue
		}
		err := c.Save()
		if err != nil && !failing {
			c.tasks.Log.Warn(err.Error())
		}
		failing = err != nil
	}
}

func (c *Claim) saveOrWarn() error {
	err := c.Save()
	if err != nil {
		c.tasks.Log.Warn(err.Error())
	}
	return err
}

// SetHolder has every later save take in a holder's changes.
func (c *Claim) SetHolder(h Holder) {
	c.saving.Lock()
	defer c.saving.Unlock()
	c.holder = h
}

// Save returns once the cursor is on disk. It does nothing after the name has been freed.
func (c *Claim) Save() error {
	c.saving.Lock()
	defer c.saving.Unlock()
	if !c.saves {
		return nil
	}
	return c.write()
}

// write runs under c.saving. A node that has been aborted saves nothing, as in a crash.
func (c *Claim) write() error {
	if c.tasks.Running().Err() != nil {
		return nil
	}
	// The cursor is measured before its snapshot, which can only be further on.
	_, _, readUpTo := c.lag.measure(c.Cursor, lookAt(c.directory, c.saved.Type, c.saved.Publishers, c.tasks.Clock.Now()))
	var state store.Cursor
	var held store.HeldChanges
	putBack := func() {}
	if c.holder == nil {
		state = c.snapshot()
	} else {
		held, putBack = c.holder.TakeChanges(func() { state = c.snapshot() })
	}
	state.ReadUpTo = readUpTo
	switch err := c.store.SaveCursor(c.name, state, held); {
	case errors.Is(err, store.ErrTooManyCursors):
		return errkind.Invalidf("%w; forget one with `hedgerow durable rm NAME`", err)
	case err != nil:
		putBack()
		return fmt.Errorf("cannot save the cursor of the durable name %q, so its events may be repeated: %w", c.name, err)
	}
	return nil
}

func (c *Claim) snapshot() store.Cursor {
	state := c.saved
	state.Saved, state.Bookmark = c.tasks.Clock.Now(), c.Cursor.Snapshot()
	return state
}
