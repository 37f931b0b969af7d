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

// A Cursor is how far a durable subscriber has come. Each event or gap that the
// subscriber is given has a ticket, and tickets count up by one. The cursor moves in
// that order, and never past a ticket that is not finished. It is safe for
// concurrent use.
type Cursor struct {
	mu sync.Mutex
	at Bookmark
	// origin is where the seats of a new cursor start.
	origin progress.Checkpoint
	// seats and grants are those of the subscription, which is ahead of the cursor. revision counts their changes.
	seats    []credentials.Credential
	grants   string
	revision uint64
	// moved is set if at has changed since the last Snapshot.
	moved      bool
	pending    []pending
	lastTicket uint64
	// passed has the last event that the cursor has passed of each publisher at each seat, for Oldest.
	passed map[seatPublisher]dated
}

// pending is an event or gap that the subscriber has been given. Its moves are its
// own, and then those that came behind it and needed no subscriber.
type pending struct {
	ticket   uint64
	finished bool
	// source and time are those of the event. The time of a gap is zero.
	source seatPublisher
	time   time.Time
	moves  []move
}

// A move takes a seat to a checkpoint, or else past some of one publisher's events. If it has a turn, it
// concerns all seats instead.
type move struct {
	turn       *turn
	seat       credentials.Credential
	checkpoint *progress.Checkpoint
	progress.Move
	// time is set in the move past an event, and is that event's.
	time time.Time
}

func (m *move) source() seatPublisher { return seatPublisher{m.seat, m.Publisher} }

// A turn is a change to all of a cursor. It waits in the inbox behind the events that came before it.
type turn struct {
	// back takes every seat to the earliest place. Otherwise the turn forgets the seats that the subscription no longer has,
	// and takes on its grants, unless those have changed again since the revision.
	back     bool
	revision uint64
}

// NewCursor returns a cursor that stands at the saved places. If there are none it
// starts from since, or else from now. Its first ticket follows startTicket.
func NewCursor(saved Bookmark, since, now time.Time, startTicket uint64) *Cursor {
	c := &Cursor{at: saved.clone(), origin: progress.Checkpoint{Time: since}, lastTicket: startTicket, passed: map[seatPublisher]dated{}}
	if since.IsZero() {
		// An event that is published now may bear an earlier time by its publisher's clock.
		c.origin.Time = now.Add(-credentials.Skew)
	}
	return c
}

// resume returns where a subscription starts with its first keys. A new cursor has no places. The result has Grants only
// if its seats may stand at different places.
func (c *Cursor) resume(keys []*ReaderKeys) Bookmark {
	c.mu.Lock()
	defer c.mu.Unlock()
	grants := commonGrants(keys)
	if c.at.FirstRelease {
		c.at.Grants, c.at.FirstSeats, c.at.FirstRelease = grants, slices.Collect(maps.Keys(c.at.Places)), false
	}
	if !c.at.suits(keys) {
		c.at.goBack()
	}
	start := c.at.clone()
	if len(start.Places) < 2 {
		start.Grants, c.at.FirstSeats = "", nil
	}
	c.at.Grants = grants
	return start
}

// setSeats lists each seat before it has had an event. An unlisted seat would resume
// from where the others have come to, and miss what lies before. grants is what all the
// subscription's keys were issued under, if they agree.
func (c *Cursor) setSeats(seats []credentials.Credential, grants string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	start := c.origin
	if len(c.at.Places) > 0 {
		start = c.at.Places.earliest()
	}
	for _, seat := range seats {
		if _, listed := c.at.Places[seat]; !listed {
			c.at.Places[seat] = start.Clone()
		}
	}
	if grants != c.at.Grants && c.at.Grants != "" {
		c.at.Grants, c.moved = "", true
	}
	added := slices.ContainsFunc(seats, func(seat credentials.Credential) bool { return !slices.Contains(c.seats, seat) })
	if added || len(seats) != len(c.seats) || grants != c.grants {
		c.seats, c.grants, c.revision = seats, grants, c.revision+1
	}
}

// tidying returns the turn that leaves the cursor with just the present seats and grants.
func (c *Cursor) tidying() turn {
	c.mu.Lock()
	defer c.mu.Unlock()
	return turn{revision: c.revision}
}

func (c *Cursor) take(t turn) {
	switch {
	case t.back:
		c.at.goBack()
	case t.revision == c.revision:
		maps.DeleteFunc(c.at.Places, func(seat credentials.Credential, _ progress.Checkpoint) bool {
			return !slices.Contains(c.seats, seat)
		})
		maps.DeleteFunc(c.passed, func(at seatPublisher, _ dated) bool { return !slices.Contains(c.seats, at.seat) })
		c.at.Grants, c.at.FirstSeats = c.grants, nil
	}
	c.moved = true
}

// await holds a move back until the ticket that it returns is finished.
func (c *Cursor) await(m move) (ticket uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastTicket++
	c.pending = append(c.pending, pending{ticket: c.lastTicket, source: m.source(), time: m.time, moves: []move{m}})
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
		// A checkpoint covers the seat's earlier moves, so the list stays short. A turn needs those before it.
		from := len(last.moves)
		for from > 0 && last.moves[from-1].turn == nil {
			from--
		}
		kept := slices.DeleteFunc(last.moves[from:], func(old move) bool { return old.seat == m.seat })
		last.moves = last.moves[:from+len(kept)]
	}
	last.moves = append(last.moves, m)
}

func (c *Cursor) apply(m move) {
	place, listed := c.at.Places[m.seat]
	switch {
	case m.turn != nil:
		c.take(*m.turn)
	case !listed:
	case m.checkpoint != nil:
		c.at.Places[m.seat], c.moved = m.checkpoint.Clone(), true
	case !m.Empty():
		place.Apply(m.Move)
		c.at.Places[m.seat], c.moved = place, true
		if !m.time.IsZero() {
			c.passed[m.source()] = dated{m.Through, m.time}
		}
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

// Unfinished counts the events and gaps that the subscriber has been given, and has not finished with.
func (c *Cursor) Unfinished() (count int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range c.pending {
		if !p.finished {
			count++
		}
	}
	return count
}

// Moved reports whether the cursor has moved since the last Snapshot.
func (c *Cursor) Moved() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.moved
}

// Snapshot returns what to save.
func (c *Cursor) Snapshot() Bookmark {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.moved = false
	return c.at.clone()
}
