package member

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination/progress"
)

// maxUnacknowledged bounds the events and gaps that a durable subscriber has been
// given and has not finished with. At the limit it gets no more.
const maxUnacknowledged = 4096

// Places say how far each seat of a durable subscription has been read.
type Places map[credentials.Credential]progress.Checkpoint

func (p Places) clone() Places {
	cloned := make(Places, len(p))
	for seat, place := range p {
		cloned[seat] = place.Clone()
	}
	return cloned
}

// earliest returns a place that is ahead of none of p.
func (p Places) earliest() progress.Checkpoint {
	return progress.Earliest(slices.Collect(maps.Values(p))...)
}

// A Cursor is how far a durable subscriber has come. Each event or gap that the
// subscriber is given has a ticket, and tickets count up by one. The cursor moves in
// that order, and never past a ticket that is not finished. It is safe for
// concurrent use.
type Cursor struct {
	mu     sync.Mutex
	places Places
	// origin is where a seat starts that places does not list.
	origin progress.Checkpoint
	// moved is set if places has changed since the last Snapshot.
	moved      bool
	pending    []pending
	lastTicket uint64
}

// pending is an event or gap that the subscriber has been given. Its moves are its
// own, and then those that came behind it and needed no subscriber.
type pending struct {
	ticket   uint64
	finished bool
	moves    []move
}

// A move takes a seat to a checkpoint, or else past some of one publisher's events.
type move struct {
	seat       credentials.Credential
	checkpoint *progress.Checkpoint
	progress.Move
}

// NewCursor returns a cursor that stands at the saved places. If there are none it
// starts from since, or else from now. Its first ticket follows startTicket.
func NewCursor(saved Places, since, now time.Time, startTicket uint64) *Cursor {
	c := &Cursor{places: saved.clone(), lastTicket: startTicket}
	switch {
	case len(saved) > 0:
		c.origin = saved.earliest()
	case since.IsZero():
		// An event that is published now may bear an earlier time by its publisher's clock.
		c.origin.Time = now.Add(-credentials.Skew)
	default:
		c.origin.Time = since
	}
	return c
}

// resume returns where a subscription starts whose first seats are those given. A
// new cursor has no places.
func (c *Cursor) resume(seats []credentials.Credential) Places {
	c.mu.Lock()
	defer c.mu.Unlock()
	// A saved seat that is not among them belongs to an earlier grant. It comes back
	// with the keys of its time, but those are fetched only for feeds that a present
	// seat has yet to finish. So the present seats go back to where it stood.
	for former, behind := range c.places {
		if slices.Contains(seats, former) {
			continue
		}
		for _, seat := range seats {
			if place, listed := c.places[seat]; listed {
				c.places[seat] = progress.Earliest(place, behind)
			}
		}
	}
	return c.places.clone()
}

// setSeats lists each seat before it has had an event. An unlisted seat would resume
// from where the others have come to, and miss what lies before.
func (c *Cursor) setSeats(seats []credentials.Credential) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, seat := range seats {
		if _, listed := c.places[seat]; !listed {
			c.places[seat] = c.origin.Clone()
		}
	}
	maps.DeleteFunc(c.places, func(seat credentials.Credential, _ progress.Checkpoint) bool {
		return !slices.Contains(seats, seat)
	})
}

// await holds a move back until the ticket that it returns is finished.
func (c *Cursor) await(m move) (ticket uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastTicket++
	c.pending = append(c.pending, pending{ticket: c.lastTicket, moves: []move{m}})
	return c.lastTicket
}

// pass makes a move as soon as all the tickets given so far are finished.
func (c *Cursor) pass(m move) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.pending) == 0 {
		c.apply(m)
		return
	}
	last := &c.pending[len(c.pending)-1]
	if m.checkpoint != nil {
		// A checkpoint covers the seat's earlier moves, so the list stays short.
		last.moves = slices.DeleteFunc(last.moves, func(old move) bool { return old.seat == m.seat })
	}
	last.moves = append(last.moves, m)
}

func (c *Cursor) apply(m move) {
	place, listed := c.places[m.seat]
	switch {
	case !listed:
	case m.checkpoint != nil:
		c.places[m.seat], c.moved = m.checkpoint.Clone(), true
	case !m.Empty():
		place.Apply(m.Move)
		c.places[m.seat], c.moved = place, true
	}
}

// Finish says that the subscriber is done with the tickets from first to last.
func (c *Cursor) Finish(first, last uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := 0; i < len(c.pending) && c.pending[i].ticket <= last; i++ {
		if c.pending[i].ticket >= first {
			c.pending[i].finished = true
		}
	}
	for len(c.pending) > 0 && c.pending[0].finished {
		for _, m := range c.pending[0].moves {
			c.apply(m)
		}
		c.pending[0], c.pending = pending{}, c.pending[1:]
	}
}

// Full reports whether the subscriber must finish something before it gets more.
func (c *Cursor) Full() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.pending) >= maxUnacknowledged
}

// Moved reports whether the cursor has moved since the last Snapshot.
func (c *Cursor) Moved() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.moved
}

// Snapshot returns the places to save.
func (c *Cursor) Snapshot() Places {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.moved = false
	return c.places.clone()
}
