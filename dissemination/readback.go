package dissemination

import (
	"math"
	"slices"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/eventlog"
)

// A publisher reads back from its disk what a root needs and its memory no longer has, and sends that on the link like
// anything else. The link's window then paces the reads: a root whose subscriber is far behind gets no more, and what
// it acknowledges is what it has.

// readBytes is about the size of the answer to a Fetch. It is set aside before the read starts.
const readBytes = 1 << 20

// A readBack is what has been read from disk for one cursor of a root. It has one read under way at most.
type readBack struct {
	cursor *childCursor
	// batches follow each other without a hole. They were read for the position after. If they begin later, the disk
	// lacks what lies before them, and if there are none it lacks all the rest.
	batches  []*feed.Batch
	after    eventlog.Position
	answered bool
	// bodyOf is the number of the large event whose body was last read, or found missing.
	bodyOf              uint64
	batchHold, bodyHold eventlog.Hold
	// busy is set while a read is under way, or waits for its turn.
	busy bool
}

// diskReads has the reads for all roots of all types. They take turns when memory is short.
type diskReads struct {
	memory *eventlog.Memory
	out    *outbox
	// started counts the reads. Recovery numbers its own upward from 1, so these are numbered down from the top.
	started uint64
	running map[uint64]diskRead
	waiting []*readBack
}

type diskRead struct {
	Fetch
	reader *readBack
	hold   eventlog.Hold
}

// behindMemory reports whether what comes next for the child is not in the log, although the seat has passed it.
func (c *childCursor) behindMemory() bool { return c.read < c.feed.log.Reached && c.next() == nil }

// needsDisk reports whether the cursor is a root's, and can go on only from the publisher's disk.
func (r *readBack) needsDisk() bool {
	c := r.cursor
	disk := c.child.seat.ownDisk
	return disk != nil && c.behindMemory() && c.read < disk.writer.held[c.known().ID].Through
}

// covering returns the batch that was read for a position, or nil.
func (r *readBack) covering(at eventlog.Position) *feed.Batch {
	i, _ := slices.BinarySearchFunc(r.batches, at, func(b *feed.Batch, at eventlog.Position) int {
		if eventlog.EndOf(b) <= at {
			return -1
		}
		return 1
	})
	if i < len(r.batches) && r.batches[i].After <= at {
		return r.batches[i]
	}
	return nil
}

// sendable returns the batch that was read for a position, unless its body must be read first.
func (r *readBack) sendable(at eventlog.Position) *feed.Batch {
	if b := r.covering(at); b != nil && !r.lacksBody(b) {
		return b
	}
	return nil
}

func (r *readBack) lacksBody(b *feed.Batch) bool {
	c, e := r.cursor, eventlog.LargeEvent(b)
	return e != nil && e.Seq != r.bodyOf && c.selection.Matches(e) && c.child.seat.memory.Body(e.Manifest.ID[:]) == nil
}

// holeEnd returns how far a cursor that is behind the log must skip, as far as the disk is concerned. That is no
// distance at all while the disk has what comes next, or may have it.
func (r *readBack) holeEnd() eventlog.Position {
	c := r.cursor
	switch {
	case !r.needsDisk():
		return eventlog.Finished
	case c.through > c.read:
		// The root has pulled that much meanwhile.
		return c.through
	case !r.answered || r.after != c.read:
		return c.read
	case len(r.batches) == 0:
		return eventlog.Finished
	}
	return max(c.read, r.batches[0].After)
}

// advance frees what the cursor has passed, and asks for what it needs next.
func (r *readBack) advance() {
	c := r.cursor
	if c.read >= r.bodyOf {
		r.bodyHold.Release()
	}
	if r.answered && r.after != c.read && r.covering(c.read) == nil {
		r.clear()
	}
	disk := c.child.seat.ownDisk
	if _, needed := r.nextFetch(); needed && !r.busy {
		r.busy = true
		disk.reads.waiting = append(disk.reads.waiting, r)
	}
	if r.busy {
		disk.reads.startWaiting()
		c.child.seat.alarm.WantTick()
	}
}

// nextFetch returns the read that the cursor needs now, if any. Reading starts while the root's window is still full,
// so that the link does not stand idle meanwhile. That is not done for a root that has stalled.
func (r *readBack) nextFetch() (fetch Fetch, needed bool) {
	c := r.cursor
	if !r.needsDisk() || !c.selection.Usable() || (c.child.stalled() && c.child.inFlightBytes >= pieceWindow) {
		return fetch, false
	}
	if b := r.covering(c.read); b != nil {
		return Fetch{Feed: c.known().Feed, Seq: b.Last()}, r.lacksBody(b) && c.child.unsentPieceBytes() <= backlogLimit
	}
	return Fetch{Feed: c.known().Feed, After: c.read}, !r.answered
}

// take stores the answer to a read, in the memory that was set aside for it.
func (r *readBack) take(read diskRead, fetched Fetched) {
	r.busy = false
	r.cursor.child.wake()
	if read.Seq != 0 {
		r.bodyHold.Release()
		r.bodyOf, r.bodyHold = read.Seq, read.hold
		if fetched.Body != nil {
			r.bodyHold.Fill(fetched.Body)
		}
		return
	}
	read.hold.Release()
	r.clear()
	r.batches, r.after, r.answered = fetched.Batches, read.After, true
	if len(r.batches) > 0 && eventlog.EndOf(r.batches[len(r.batches)-1]) <= read.After {
		r.batches = nil
	}
	r.batchHold = r.cursor.child.seat.memory.HoldBytes(payloadSize(r.batches))
}

// clear frees all that has been read.
func (r *readBack) clear() {
	r.batchHold.Release()
	r.bodyHold.Release()
	r.batches, r.answered, r.bodyOf = nil, false, 0
}

// startWaiting starts reads in the order in which they were asked for, as long as there is memory for them.
func (d *diskReads) startWaiting() {
	for len(d.waiting) > 0 && d.memory.CanHold() {
		r := d.waiting[0]
		d.waiting = slices.Delete(d.waiting, 0, 1)
		fetch, needed := r.nextFetch()
		if !needed {
			r.busy = false
			continue
		}
		size := readBytes
		if fetch.Seq != 0 {
			size = eventlog.BodySize(r.covering(r.cursor.read))
		}
		fetch.ID = math.MaxUint64 - d.started
		d.started++
		d.running[fetch.ID] = diskRead{Fetch: fetch, reader: r, hold: d.memory.HoldBytes(size)}
		d.out.emit(fetch)
	}
}

// finish takes the answer to a Fetch, and reports whether that was one of these reads.
func (d *diskReads) finish(id uint64, fetched Fetched) bool {
	read, found := d.running[id]
	if !found {
		return false
	}
	delete(d.running, id)
	if c := read.reader.cursor; slices.Contains(c.child.cursors, c) {
		read.reader.take(read, fetched)
	} else {
		read.hold.Release()
	}
	return true
}

// close frees the memory of a cursor that is closing, and gives up its turn.
func (r *readBack) close() {
	r.clear()
	if r.busy {
		reads := r.cursor.child.seat.ownDisk.reads
		reads.waiting = remove(reads.waiting, r)
	}
}
