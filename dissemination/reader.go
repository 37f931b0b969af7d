package dissemination

import (
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/catalog"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/eventlog"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/selection"
)

// A reader takes events out of a seat's logs, at its own pace. It is a child, a subscriber or a diskWriter.
type reader interface {
	// open tells the reader of a feed that the seat follows live. noToken is set if the seat will never be able to
	// select that feed's events.
	open(f *feedCopy, noToken bool)
	// serve gives the reader as much as its window allows. ticked is set if a tick has passed since the last call.
	serve(ticked bool)
	closeCursors()

	// wake has the reader served during the next Drain, and takeWoken reports, once, that this was asked for.
	wake()
	takeWoken() bool

	// farBehind reports whether the reader's backlog is over its limit. The seat then waits for it if it setsPace.
	farBehind() bool
	setsPace() bool
	timeLag(farBehind bool, elapsed time.Duration)
}

// A cursor is one reader's position in one feed. It holds the log from that position on. Children and consumers each
// add their own state to it.
type cursor struct {
	feed   *feedCopy
	reader cursorReader
	// local is set for a consumer's cursor, and not for a child's.
	local bool
	// wanted is set once the reader has said where it starts.
	wanted bool
	// prompt is set if the reader wants even the watermarks that come without events at once.
	prompt bool
	read   eventlog.Position
	// selection picks the events that the reader wants, and scope is the part of the seat's credential that they are
	// in.
	selection *selection.Selection
	scope     selection.Scope
}

// A cursorReader is what a feedCopy needs from the reader behind one of its cursors.
type cursorReader interface {
	// makeSelection sets the cursor's selection, if the tokens for that are there.
	makeSelection()
	// sendsPieces reports whether the reader is still being sent the pieces of a body.
	sendsPieces(*eventlog.Body) bool
	setsPace() bool
	close()
}

func (c *cursor) known() *catalog.Feed { return c.feed.log.Feed }

// next returns the entry at the cursor, or nil if there is none yet.
func (c *cursor) next() *eventlog.Entry { return c.feed.log.Covering(c.read, c.scope) }

// trySelect makes the cursor's selection if it has none, and reports whether that is usable.
func (c *cursor) trySelect() bool {
	if c.selection == nil && !c.feed.log.ClosedAt(c.read) {
		c.reader.makeSelection()
	}
	return c.selection.Usable()
}

// hasSay reports whether the cursor counts in what the seat asks for. A child's clauses count only once their tokens
// have proved valid, because one invalid token would make the parent send nothing to the whole subtree.
func (c *cursor) hasSay() bool {
	return c.wanted && c.read != eventlog.Finished && (c.local || len(c.scope) == 0 || c.selection.Usable())
}

// awaits reports whether the reader has yet to take an entry, or some of its pieces, and needs it in memory for that.
func (c *cursor) awaits(e *eventlog.Entry) bool {
	if !c.local && c.feed.safeOnDisk(e) {
		return false
	}
	return c.read < e.End() || (e.Body != nil && c.reader.sendsPieces(e.Body))
}

// A cursorList holds one reader's cursors in the feeds that it has not finished, in the order in which those started.
type cursorList[C interface {
	comparable
	known() *catalog.Feed
}] []C

// find returns the cursor in a feed, or nil.
func (l cursorList[C]) find(id feed.ID) (found C) {
	for _, c := range l {
		if c.known().ID == id {
			return c
		}
	}
	return found
}

func (l *cursorList[C]) insert(c C) {
	byStart := func(other C, started time.Time) int { return other.known().Started.Compare(started) }
	i, _ := slices.BinarySearchFunc(*l, c.known().Started, byStart)
	*l = slices.Insert(*l, i, c)
}
