package dissemination

import (
	"time"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/eventlog"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/selection"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// watermarkInterval is the least time from a feed's last frame to a watermark without events. Each of those costs the
// child a signature check, and the link as much as a small event.
const watermarkInterval = 700 * time.Millisecond

// A childCursor sends one feed to one child.
type childCursor struct {
	cursor
	child *child
	sending
	progress rootProgress
	// stored is used only for a root.
	stored readBack
}

// sending is the state that each Want starts afresh.
type sending struct {
	// version is that of the Want.
	version uint32
	// told is how far the child has been sent the feed, and last is the batch that ends there. The cursor may have read
	// further without finding anything that the child wants; tail is then the batch that ends at read.
	told       eventlog.Position
	last, tail *feed.Batch
	sent       time.Time
	// By its latest Ack, the child has heard of everything up to heard, and has everything up to through.
	heard, through eventlog.Position
}

// rootProgress is what flushes know of a root's cursor.
type rootProgress struct {
	// at is when the root last came further, by Clock.Awake.
	at time.Duration
	// overdue is set once a flush has stopped waiting for the root. Later flushes then do not wait at all.
	overdue bool
}

// restart has the cursor send what a Want asks for.
func (c *childCursor) restart(want *wire.Want) {
	seat, at, interest := c.child.seat, want.GetAfter(), want.GetInterest()
	c.wanted, c.read, c.prompt = true, at, want.GetPrompt()
	c.scope = seat.credential.ScopeOf(c.known().Epoch, interest)
	c.sending = sending{version: want.GetVersion(), told: at, heard: at, through: at}
	if c.feed.log.ClosedAt(at) || at == eventlog.Finished || (selection.Unspecified(interest) && !seat.isPublisher()) {
		c.selection = nil
	} else {
		c.selection = c.feed.newSelection(interest, c.selection, c.child.end.Peer)
	}
}

// makeSelection floods a child that has told no token: it gets all of this seat's credential.
func (c *childCursor) makeSelection() {
	if c.feed.selectOwn() {
		c.selection = c.feed.own
	}
}

func (c *childCursor) sendsPieces(b *eventlog.Body) bool { return c.child.sendsPieces(b) }
func (c *childCursor) setsPace() bool                    { return c.child.setsPace() }

func (c *childCursor) close() {
	c.stored.close()
	c.child.cursors = remove(c.child.cursors, c)
	c.feed.cursors = remove(c.feed.cursors, &c.cursor)
}

// finished reports whether the child has heard of the feed's close. A publisher also waits until the root has every
// event, since flushes ask for that.
func (c *childCursor) finished() bool {
	log := c.feed.log
	return c.wanted && log.ClosedAt(c.heard) && (!c.child.seat.isPublisher() || log.ClosedAt(c.through))
}

// batchAt returns the batch that follows a position, from the log or from what was read back from disk, or nil.
func (c *childCursor) batchAt(at eventlog.Position) *feed.Batch {
	if e := c.feed.log.Covering(at, c.scope); e != nil {
		return e.Batch
	}
	return c.stored.sendable(at)
}

// sendNext sends one frame, and reports whether to call it again.
func (c *childCursor) sendNext(ticked bool) bool {
	x := eventlog.Excerpt{Selection: c.selection, At: c.read, Tail: c.tail}
	b := c.batchAt(x.At)
	for b != nil && x.Size < frameBytes {
		// A second large event waits until the pieces of the first have nearly gone.
		if (eventlog.BodySize(b) > 0 && c.child.unsentPieceBytes() > backlogLimit) || !x.Take(b) {
			break
		}
		b = c.batchAt(x.At)
	}
	c.read, c.tail = x.At, x.Tail
	atHole := b == nil && c.behindMemory() && c.stored.holeEnd() > c.read
	watermarkUrgent := atHole || c.prompt || c.told < c.feed.flushed
	if len(x.Batches) > 0 || (c.tail != nil && (c.tail.Final || watermarkUrgent || c.watermarkDue(ticked))) {
		c.transmit(x.WithTail())
		return true
	}
	if c.tail != nil {
		c.child.seat.alarm.WantTick()
	}
	if atHole {
		c.skipHole()
	}
	return atHole
}

func (c *childCursor) watermarkDue(ticked bool) bool {
	return ticked && c.child.seat.clock.Now.Sub(c.sent) >= watermarkInterval
}

// skipHole moves past what the log lacks behind the seat's own position, which no link will bring any more. The child
// sees the hole in the next frame, and pulls it. If no frame is to follow, a watermark shows it.
func (c *childCursor) skipHole() {
	log := c.feed.log
	c.read = min(log.HoleEnd(c.read, c.scope), log.Reached, c.stored.holeEnd())
	c.told, c.last = c.read, nil
	if eventlog.EndOf(log.Head) == c.read {
		c.last = log.Head
		c.sendWatermark()
	}
}

// sendHead tells a child that has declined the feed how far that has come, as often as any watermark without events. A
// new subscriber below that child starts at the head that it knows, which must not be far in the past.
func (c *childCursor) sendHead(ticked bool) {
	switch head := c.feed.log.Head; {
	case eventlog.EndOf(head) <= eventlog.EndOf(c.last):
	case c.watermarkDue(ticked):
		c.last = head
		c.sendWatermark()
	default:
		c.child.seat.alarm.WantTick()
	}
}

// transmit sends batches that hold all that the child wants from told up to read.
func (c *childCursor) transmit(batches []*feed.Batch) {
	after := c.told
	c.told, c.last, c.tail = c.read, batches[len(batches)-1], nil
	for _, b := range batches {
		c.child.seat.traffic.Forwarded += uint64(len(b.Events))
		c.child.startTransfer(b)
	}
	c.sendData(after, batches)
}

// sendWatermark tells the child how far it should have come, and claims nothing about the events before that.
func (c *childCursor) sendWatermark() { c.sendData(c.last.Last(), []*feed.Batch{c.last.Head()}) }

func (c *childCursor) sendData(after eventlog.Position, batches []*feed.Batch) {
	c.sent = c.child.seat.clock.Now
	m := eventlog.DataMessage(c.known().Feed, &wire.Data{Version: c.version, After: after}, batches)
	c.child.send(m, payloadSize(batches))
}
