package node

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/node/internal/store"
)

const (
	// maxHandouts bounds the events and gaps that a user has and is not done
	// with. At the limit it gets no more.
	maxHandouts = 4096
	// saveInterval is about how much output a crash may repeat.
	saveInterval = time.Second
)

// A cursor is how far the user of a durable name has come. It moves in the
// order in which events were handed out, and never past one that is not done.
type cursor struct {
	node  *Node
	name  string
	freed chan struct{}
	room  chan struct{}
	// idle is set while the name is only kept for a client that may come back.
	// Whoever keeps it then listens on wanted, and gives it up to any other user.
	idle   atomic.Bool
	wanted chan struct{}
	// base comes before the first ticket.
	base uint64
	// continued says that the cursor starts just after the last event that its
	// user got from the name's previous cursor.
	continued bool
	// saving keeps an older state from reaching the disk after a newer.
	saving sync.Mutex

	mu    sync.Mutex
	state store.Cursor
	// origin is where a seat starts that state does not list.
	origin store.Place
	// users counts the subscription, and the loop bodies that are running.
	users int
	// begun is set at ready. Until then nothing is saved.
	begun, moved bool
	handouts     []handout
	// lastTicket is the latest to be given out. Those up to lastAsked were offered
	// for acknowledgement.
	lastTicket, lastAsked uint64
	// doubtful has the deliveries whose loop bodies ended after their context had.
	doubtful []delivery
}

// A handout is an event or gap that the user has, and what waits behind it.
type handout struct {
	ticket uint64
	done   bool
	moves  []move
}

// A move takes a seat to a checkpoint, or else to a number in one feed.
type move struct {
	via        credentials.Credential
	checkpoint *dissemination.Checkpoint
	feed       feed.ID
	through    uint64
}

func newCursor(n *Node, name string) *cursor {
	base := newTicketBase()
	return &cursor{
		node: n, name: name, users: 1, base: base, lastTicket: base, lastAsked: base,
		freed: make(chan struct{}), room: make(chan struct{}, 1), wanted: make(chan struct{}),
	}
}

// newTicketBase returns a random number to count from. A ticket of another name
// or subscription then fits none of this one's events, even after a restart or in
// a folder that was put back from a copy. Tickets stay below 2^53, up to which
// JavaScript's numbers are exact.
func newTicketBase() uint64 { return 1 + rand.Uint64N(1<<52) }

// earlier returns a place that is ahead of neither a nor b.
func earlier(a, b store.Place) store.Place {
	first := store.Place{Time: a.Time, Positions: map[feed.ID]uint64{}}
	if b.Time.Before(a.Time) {
		first.Time = b.Time
	}
	for _, place := range []store.Place{a, b} {
		for id := range place.Positions {
			first.Positions[id] = min(a.Positions[id], b.Positions[id])
		}
	}
	return first
}

func clonePlace(p store.Place) store.Place {
	positions := make(map[feed.ID]uint64, len(p.Positions))
	maps.Copy(positions, p.Positions)
	return store.Place{Time: p.Time, Positions: positions}
}

// resume returns where the first seats of a subscription start: nil for a new name.
func (c *cursor) resume(seats []credentials.Credential) map[credentials.Credential]dissemination.Checkpoint {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.state.Seats) == 0 {
		return nil
	}
	saved := slices.Collect(maps.Values(c.state.Seats))
	c.origin = saved[0]
	for _, place := range saved {
		c.origin = earlier(c.origin, place)
	}
	// A seat of an earlier grant comes back with the keys of its time, and those
	// are fetched only for feeds that the present seats have not finished.
	for former, behind := range c.state.Seats {
		for _, via := range seats {
			if place, listed := c.state.Seats[via]; listed && !slices.Contains(seats, former) {
				c.state.Seats[via] = earlier(place, behind)
			}
		}
	}
	all := map[credentials.Credential]dissemination.Checkpoint{}
	for via, place := range c.state.Seats {
		all[via] = dissemination.Checkpoint(clonePlace(place))
	}
	return all
}

// setSeats lists each seat before it has an event, or it would resume from
// where the others have come to.
func (c *cursor) setSeats(seats []credentials.Credential) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, via := range seats {
		if _, listed := c.state.Seats[via]; !listed {
			c.state.Seats[via] = clonePlace(c.origin)
		}
	}
	maps.DeleteFunc(c.state.Seats, func(via credentials.Credential, _ store.Place) bool { return !slices.Contains(seats, via) })
}

// begin applies the moves that wait for no output, and saves the first state.
func (c *cursor) begin(moves []move) error {
	c.mu.Lock()
	for _, m := range moves {
		c.apply(m)
	}
	c.begun = true
	c.mu.Unlock()
	err := c.save()
	if err == nil {
		c.node.durables.setPrevious(c.name, c)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.begun = err == nil
	return err
}

func (c *cursor) apply(m move) {
	place, listed := c.state.Seats[m.via]
	switch {
	case !listed:
	case m.checkpoint != nil:
		c.state.Seats[m.via], c.moved = clonePlace(store.Place(*m.checkpoint)), true
	case m.through > place.Positions[m.feed]:
		place.Positions[m.feed], c.moved = m.through, true
	}
}

// hand notes a move that waits for the user, and returns its ticket.
func (c *cursor) hand(m move) uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastTicket++
	c.handouts = append(c.handouts, handout{ticket: c.lastTicket, moves: []move{m}})
	return c.lastTicket
}

// pass makes a move once all that the user has now is done.
func (c *cursor) pass(m move) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.handouts) == 0 {
		c.apply(m)
		return
	}
	last := &c.handouts[len(c.handouts)-1]
	if m.checkpoint != nil {
		last.moves = slices.DeleteFunc(last.moves, func(old move) bool { return old.via == m.via })
	}
	last.moves = append(last.moves, m)
}

func (c *cursor) full() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.handouts) >= maxHandouts
}

// finish marks the handouts from first to last as done.
func (c *cursor) finish(first, last uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := 0; i < len(c.handouts) && c.handouts[i].ticket <= last; i++ {
		c.handouts[i].done = c.handouts[i].done || c.handouts[i].ticket >= first
	}
	for len(c.handouts) > 0 && c.handouts[0].done {
		for _, m := range c.handouts[0].moves {
			c.apply(m)
		}
		c.handouts[0], c.handouts = handout{}, c.handouts[1:]
	}
	signal(c.room)
}

// doubt notes that a loop's body may not have finished with a delivery.
func (c *cursor) doubt(d delivery) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.doubtful = append(c.doubtful, d)
}

// takeDoubtful returns such a delivery, for another loop to try.
func (c *cursor) takeDoubtful() (d delivery, found bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.doubtful) == 0 {
		return d, false
	}
	d, c.doubtful = c.doubtful[0], c.doubtful[1:]
	return d, true
}

// finishDoubtful is for a program that reads on after all its loops had ended. It
// has not been stopped after all, and so has finished with what it had.
func (c *cursor) finishDoubtful() {
	for d, found := c.takeDoubtful(); found; d, found = c.takeDoubtful() {
		c.finish(d.ticket, d.ticket)
	}
}

// ask lets an HTTP client acknowledge a ticket.
func (c *cursor) ask(ticket uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastAsked = ticket
}

// asked reports whether a ticket was offered for acknowledgement.
func (c *cursor) asked(ticket uint64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.base < ticket && ticket <= c.lastAsked
}

// acknowledge finishes all up to a ticket, unless it was not asked for.
func (c *cursor) acknowledge(ticket uint64) bool {
	if !c.asked(ticket) || !c.enter() {
		return false
	}
	defer c.leave()
	c.finish(0, ticket)
	return true
}

// enter keeps the name until leave, unless it has been given up already.
func (c *cursor) enter() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.users == 0 {
		return false
	}
	c.users++
	return true
}

// leave saves the cursor and frees its name, if the caller was its last user.
func (c *cursor) leave() { _ = c.release(false) }

// close is leave for the subscription. It saves even while a loop body runs.
func (c *cursor) close() error { return c.release(true) }

func (c *cursor) release(save bool) (err error) {
	c.mu.Lock()
	c.users--
	last := c.users == 0
	c.mu.Unlock()
	if save || last {
		if err = c.save(); err != nil {
			c.node.log.Warn(err.Error())
		}
	}
	if last {
		// No save of this cursor may follow one by the name's next user.
		c.saving.Lock()
		defer c.saving.Unlock()
		c.node.durables.free(c)
	}
	return err
}

func (c *cursor) keepSaving(ctx context.Context) {
	for failing := false; c.node.env.Clock.Sleep(ctx, saveInterval); {
		c.mu.Lock()
		due := c.moved || failing
		c.mu.Unlock()
		if !due {
			continue
		}
		err := c.save()
		if err != nil && !failing {
			c.node.log.Warn(err.Error())
		}
		failing = err != nil
	}
}

func (c *cursor) save() error {
	c.saving.Lock()
	defer c.saving.Unlock()
	state, begun := c.snapshot()
	if !begun || c.node.running.Err() != nil || c.node.durables.user(c.name) != c {
		return nil
	}
	switch err := c.node.store.SaveCursor(c.name, state); {
	case errors.Is(err, store.ErrTooManyCursors):
		return invalidf("%w; forget one with `hedgerow durable rm NAME`", err)
	case err != nil:
		return fmt.Errorf("cannot save the cursor of the durable name %q, so its events may be repeated: %w", c.name, err)
	}
	return nil
}

func (c *cursor) snapshot() (state store.Cursor, begun bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	state = c.state
	state.Saved, state.Seats = c.node.env.Clock.Now(), map[credentials.Credential]store.Place{}
	for via, place := range c.state.Seats {
		state.Seats[via] = clonePlace(place)
	}
	c.moved = false
	return state, c.begun
}
