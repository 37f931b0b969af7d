package view

import (
	"context"
	"sync"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/clock"
	"github.com/hedgerow-p2p/hedgerow/internal/member"
	"github.com/hedgerow-p2p/hedgerow/node/internal/subscribe"
)

// A selection says which events a view is of.
type selection struct{ typ, filter, publishers, attribute string }

// A view keeps a table up to date by a subscription of its own. Its cursor stands just after the events in the table.
type view struct {
	selection
	cursor *member.Cursor
	// source is set before started is closed, and stays nil if the start has failed. built is closed once the table has
	// all of the past.
	source         *subscribe.Subscription
	started, built chan struct{}

	// Views.mu guards these. idle ends the view once it has had no client for a while.
	// token names the one whose limit the view counts toward, if any.
	token    string
	clients  int
	lastUsed time.Time
	idle     *time.Timer

	mu    sync.Mutex
	table table
	read  uint64
}

// follow fills the table until the subscription ends.
func (v *view) follow(c clock.Clock) {
	for {
		d, err := v.source.Next(v.source.Live())
		switch {
		case err != nil:
			return
		case d.CaughtUp:
			close(v.built)
		default:
			if err := v.add(&d, c.Now()); err != nil {
				v.source.End(err)
			}
		}
	}
}

func (v *view) add(d *subscribe.Delivery, now time.Time) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.read++
	v.cursor.Finish(0, d.Ticket)
	return v.table.add(d, now)
}

// snapshot waits until the view is built. It returns a copy of the table, and the place from which that must be continued.
func (v *view) snapshot(ctx context.Context) (table, member.Bookmark, error) {
	live := v.source.Live()
	select {
	case <-v.built:
	case <-live.Done():
		return table{}, member.Bookmark{}, context.Cause(live)
	case <-ctx.Done():
		return table{}, member.Bookmark{}, context.Cause(ctx)
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.table.expire()
	return v.table.clone(), v.cursor.Snapshot(), nil
}
