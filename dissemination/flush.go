package dissemination

import (
	"maps"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/catalog"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/eventlog"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/timing"
)

// A Flush is the position of each of a publisher's feeds at one moment.
type Flush struct {
	publisher *forwarder
	// heads has the feeds that are in memory, which roots can still get. lasts has those that have left it as well.
	heads map[feed.ID]eventlog.Position
	lasts map[*catalog.Feed]uint64
	// started is by Clock.Awake.
	started time.Duration
}

// A FlushState is how far a flush has come.
type FlushState struct {
	// Roots counts those that have acknowledged it.
	Roots int
	// Stalled has the roots that are no longer waited for.
	Stalled []peer.ID
	// Done is set once no root is waited for, and the publisher's disk has everything.
	Done bool
}

// StartFlush asks the roots to acknowledge all that has been published.
func (r *Router) StartFlush(typ string) Flush {
	flush := Flush{
		publisher: r.publisherOf(typ), started: r.clock.Awake,
		heads: map[feed.ID]eventlog.Position{}, lasts: map[*catalog.Feed]uint64{},
	}
	for _, f := range flush.publisher.feeds.list {
		f.flushed = eventlog.EndOf(f.log.Head)
		flush.heads[f.log.Feed.ID] = f.flushed
	}
	for _, own := range r.catalog.OwnFeeds(typ) {
		flush.lasts[own] = own.Last
	}
	flush.publisher.seat.alarm.WakeReaders()
	return flush
}

// Flushed reports on a flush. It stops waiting for a root that has made no progress for a while.
func (r *Router) Flushed(flush Flush) FlushState {
	disk := flush.publisher.disk
	state := FlushState{Done: disk == nil || !disk.isWriting(flush.heads)}
	for _, root := range flush.publisher.children {
		switch c := root.firstShortOf(flush.heads); {
		case c == nil:
			state.Roots++
		case c.progress.overdue || r.clock.Awake-max(flush.started, c.progress.at) >= stallLimit:
			c.progress.overdue = true
			state.Stalled = append(state.Stalled, root.end.Peer)
		default:
			state.Done = false
		}
	}
	return state
}

// StoredByRelay reports whether a relay has on disk all that was published between two flushes. The first may be zero.
// While the answer is no, the publisher polls its roots, in case a relay's acknowledgement was lost.
func (r *Router) StoredByRelay(from, to Flush) bool {
	for f, last := range to.lasts {
		if !f.Stored(from.lasts[f], last) {
			to.publisher.seat.pollChildrenFor(timing.SweepInterval)
			return false
		}
	}
	return true
}

// PastConfirming reports whether StoredByRelay can never hold, because a feed that no relay has confirmed is no longer
// offered to any.
func (r *Router) PastConfirming(from, to Flush) bool {
	for f, last := range to.lasts {
		if to.publisher.feeds.get(f.ID) == nil && !f.Stored(from.lasts[f], last) {
			return true
		}
	}
	return false
}

// SkipLapsed moves a flush on to a later one, but only in the feeds that are no longer offered to any relay.
func (r *Router) SkipLapsed(from, to Flush) Flush {
	lasts := maps.Clone(to.lasts)
	for f := range lasts {
		if to.publisher.feeds.get(f.ID) != nil {
			lasts[f] = from.lasts[f]
		}
	}
	from.lasts = lasts
	return from
}

// Inquire starts to ask the relays whether one of them has on disk a range of one of this peer's feeds, which may be of
// an earlier run. Call pursue now and then, until it reports that one has.
func (r *Router) Inquire(typ string, id feed.ID, started time.Time, wanted Range) (pursue func() bool) {
	query := feed.Query{Type: typ, Publisher: r.config.Self, From: started}
	return r.puller.NewInquiry(query, id, wanted.After, wanted.Through).Pursue
}
