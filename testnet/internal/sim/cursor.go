package sim

import (
	"maps"
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// A cursor keeps a durable subscription's place by a node's rules, but is saved
// with every event, so that a crash is no excuse for a repeat.
type cursor struct {
	seats map[credentials.Credential]dissemination.Checkpoint
	// origin is where a seat starts that is not listed.
	origin dissemination.Checkpoint
	// rewound is when it last went back for the seats of an earlier grant. A
	// node may then repeat what the others had read past those.
	rewound time.Duration
}

// earlier returns a new checkpoint that is ahead of neither a nor b.
func earlier(a, b dissemination.Checkpoint) dissemination.Checkpoint {
	first := dissemination.Checkpoint{Time: a.Time, Positions: map[feed.ID]uint64{}}
	if b.Time.Before(a.Time) {
		first.Time = b.Time
	}
	for _, positions := range []map[feed.ID]uint64{a.Positions, b.Positions} {
		for id := range positions {
			first.Positions[id] = min(a.Positions[id], b.Positions[id])
		}
	}
	return first
}

func clone(c dissemination.Checkpoint) dissemination.Checkpoint { return earlier(c, c) }

// resume returns where the first seats start: nil if nothing is saved.
func (c *cursor) resume(seats []credentials.Credential, since time.Time, now time.Duration) map[credentials.Credential]dissemination.Checkpoint {
	if c.seats == nil {
		c.seats, c.origin = map[credentials.Credential]dissemination.Checkpoint{}, dissemination.Checkpoint{Time: since}
		return nil
	}
	saved := slices.Collect(maps.Values(c.seats))
	c.origin = saved[0]
	for _, place := range saved {
		c.origin = earlier(c.origin, place)
	}
	for former, behind := range c.seats {
		for _, via := range seats {
			if place, listed := c.seats[via]; listed && !slices.Contains(seats, former) {
				c.seats[via], c.rewound = earlier(place, behind), now
			}
		}
	}
	all := map[credentials.Credential]dissemination.Checkpoint{}
	for via, place := range c.seats {
		all[via] = clone(place)
	}
	return all
}

func (c *cursor) setSeats(seats []credentials.Credential) {
	for _, via := range seats {
		if _, listed := c.seats[via]; !listed {
			c.seats[via] = clone(c.origin)
		}
	}
	maps.DeleteFunc(c.seats, func(via credentials.Credential, _ dissemination.Checkpoint) bool { return !slices.Contains(seats, via) })
}

func (c *cursor) reach(via credentials.Credential, point dissemination.Checkpoint) {
	if _, listed := c.seats[via]; listed {
		c.seats[via] = clone(point)
	}
}

func (c *cursor) advance(via credentials.Credential, id feed.ID, seq uint64) {
	if place, listed := c.seats[via]; listed {
		place.Positions[id] = max(place.Positions[id], seq)
	}
}

func seatsOf(held []*wire.ReaderKeys) (seats []credentials.Credential) {
	for _, keys := range held {
		for _, key := range keys.GetSeats() {
			seats = append(seats, credentials.Credential{Dimension: int(key.GetDimension()), Path: string(key.GetPath())})
		}
	}
	return seats
}
