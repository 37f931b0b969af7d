package dissemination

import (
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/dissemination/progress"
	"github.com/hedgerow-p2p/hedgerow/internal/link"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// A Consumer identifies a reader of one seat in this process. A subscription has one at each of its seats. The
// caller chooses the numbers, counting up from 1.
type Consumer uint64

// An Order names a group of consumers whose events are merged by their numbers.
type Order uint64

// Interests are what a consumer wants, by epoch. Feeds of an epoch that is absent wait for it; those of an epoch whose
// interest is nil are skipped.
type Interests map[credentials.Epoch]*wire.Interest

// A Range is the numbers after After, up to and including Through.
type Range struct{ After, Through uint64 }

// A Start says where a consumer begins, and how it delivers. By default it begins at the feeds' heads.
type Start struct {
	// Since begins with the events published from that time on.
	Since time.Time
	// Retained begins with the oldest events that are not past the type's retention.
	Retained bool
	// Until, if set, ends before the first event that was published later.
	Until time.Time
	// Readable is the time before which the member may read nothing, so that earlier feeds are not looked for.
	Readable time.Time
	// Granted has the start of the epoch from which the member had keys for all that the subscription wanted when it
	// began, unless that is long ago, and then that of each later grant which widened it.
	Granted []time.Time
	Lists   Lists
	// Resume, if it has a time, begins at a checkpoint instead. Events from before Since are still skipped.
	Resume progress.Checkpoint
	// Siblings are the consumers of the same subscription, if that is already running. The new one begins where it is
	// ahead of none of them.
	Siblings []Consumer
	// Replaces, if set, begins just where that subscriber stands instead. The caller then removes that one.
	Replaces Consumer
	// With TakesLate, a consumer that has an Order gets late events all the same. Those are not merged.
	Order     Order
	TakesLate bool
	// From, if set, says whose feeds to read.
	From func(credentials.Attributes) bool
	// Attributes, if set, returns all the attributes that the member may have in an epoch, or false if it cannot tell
	// yet. The seat then need not ask for events that require others.
	Attributes func(credentials.Epoch) (credentials.Attributes, bool)
	// Durable asks for checkpoints.
	Durable bool
	// Keep has the consumer store all of its seat's events instead of delivering them. Held is what the disk has
	// of the feeds that a publisher may still want confirmed. Order, Attributes and Durable do not apply.
	Keep bool
	Held map[feed.ID]Range
}

// inPast reports whether a consumer may have a backlog.
func (s *Start) inPast() bool { return !s.Since.IsZero() || s.Retained || !s.Resume.Time.IsZero() }

// SetConsumer starts a consumer at a seat. If the consumer exists, it only replaces its interests, Start.Granted
// and Start.Lists.
func (r *Router) SetConsumer(id Consumer, seat link.Seat, interests Interests, start Start) {
	if c, found := r.consumers[id]; found {
		c.part.base().window.granted, c.part.base().window.lists = start.Granted, start.Lists
		c.part.setInterests(interests)
		return
	}
	fw := r.seats[seat]
	base := newConsumer(id, fw.seat, fw.feeds, r.catalog, start)
	r.inherit(base, start)
	base.window.granted, base.window.lists = start.Granted, start.Lists
	var c localReader
	if start.Keep {
		fw.disk = newDiskWriter(base, start.Held)
		c = fw.disk
	} else {
		c = newSubscriber(base, interests, start, r.groupFor(start.Order))
	}
	r.consumers[id] = attached[localReader]{c, fw}
	// What the consumer has missed decides how far it may trust the first headers that it meets.
	if base.absence.returning {
		base.reviewAbsence()
	}
	base.followAll()
	fw.addConsumer(c)
}

// groupFor returns the group of an order or, for zero, a group that no other subscriber will join.
func (r *Router) groupFor(order Order) *mergeGroup {
	if order == 0 {
		return &mergeGroup{}
	}
	if r.orders[order] == nil {
		r.orders[order] = &mergeGroup{order: order}
	}
	return r.orders[order]
}

// RemoveConsumer forgets a consumer. If its subscription goes on, what the consumer has not read is reported as a gap.
func (r *Router) RemoveConsumer(id Consumer, goesOn bool) {
	c, found := r.consumers[id]
	if !found {
		return
	}
	if s, subscribes := c.part.(*subscriber); subscribes {
		s.leave(goesOn)
		if len(s.group.members) == 0 {
			delete(r.orders, s.group.order)
		}
	}
	delete(r.consumers, id)
	c.forwarder.removeConsumer(c.part)
}

// Consumed says that a consumer has dealt with its oldest Deliver.
func (r *Router) Consumed(id Consumer) {
	if c, found := r.consumers[id]; found {
		c.part.consumed()
	}
}

// An EpochUse says which epochs' keys some consumers have a use for.
type EpochUse struct {
	// Reading has those in which they have a feed to read, and Holed those in which they have an open hole. The seat of
	// an earlier grant lasts only as long as its keys, and no other would ask for its holes.
	Reading, Holed map[credentials.Epoch]bool
}

// EpochsOf returns the epochs that some consumers have a use for.
func (r *Router) EpochsOf(ids []Consumer) EpochUse {
	use := EpochUse{Reading: map[credentials.Epoch]bool{}, Holed: map[credentials.Epoch]bool{}}
	for _, id := range ids {
		if s, subscribes := r.consumers[id].part.(*subscriber); subscribes {
			s.addEpochs(use)
		}
	}
	return use
}

// OpenHoles counts the gaps of a consumer whose events may still come.
func (r *Router) OpenHoles(id Consumer) (holes int) {
	if c, found := r.consumers[id]; found && c.part.base().takesLate() {
		for _, s := range c.part.base().holed {
			holes += len(s.Open)
		}
		if !c.part.base().absence.unsurveyed.IsZero() {
			holes++
		}
	}
	return holes
}

// Stored answers a consumer's oldest Store with the last unbroken range of its feed that is safely on disk.
func (r *Router) Stored(id Consumer, f feed.ID, held Range) {
	if w, writes := r.consumers[id].part.(*diskWriter); writes {
		w.stored(f, held)
	}
}

// StoreFailed notes that a relay could not write the batches of a Store.
func (r *Router) StoreFailed(s Store) {
	if w, writes := r.consumers[s.Consumer].part.(*diskWriter); writes {
		w.noteFailure(s)
	}
}

// RetryStores has a relay go back to the first write that failed in each feed, and store from there on again. It pulls
// whatever has left its memory meanwhile.
func (r *Router) RetryStores() {
	for _, fw := range r.forwarders {
		if fw.disk != nil {
			fw.disk.retry()
		}
	}
}
