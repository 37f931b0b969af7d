package dissemination

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/time/rate"

	"github.com/hedgerow-p2p/hedgerow/dissemination/coding"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/eventlog"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/selection"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/link"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	// A child may change what it wants of a feed this often. Each change may cost a pairing for each token, and a
	// second pass over the log.
	changesPerSecond = 64
	changeBurst      = 1024
	// pollDelay is how long an acknowledgement may take before it, or the frame, is taken to be lost. It allows for the
	// child's wait for its next tick.
	pollDelay = 350 * time.Millisecond
	// pieceWindow is how much of the window pieces may fill. The rest is left for small events.
	pieceWindow = window / 2
)

// A child is the reader at the lower end of a link: another seat, or a root if this seat is the publisher.
type child struct {
	flow
	seat    *seat
	feeds   *feedTable
	end     link.End
	control controlChannel
	cursors cursorList[*childCursor]
	// toldReady is set once the child has been told that this seat has a path to the publishers.
	toldReady bool
	changes   *rate.Limiter

	// frames is the number of the last Data, Piece or Poll frame, and lastSent its time.
	frames   uint64
	lastSent time.Time
	// lastPiece is the number of the last Piece frame.
	lastPiece uint64
	transfers []*transfer
}

// A transfer is the body of a large event on its way to a child.
type transfer struct {
	body *eventlog.Body
	// hold keeps the body for a root, since the publisher's log does not wait for one.
	hold eventlog.Hold
	// sent says which of its signed pieces have gone, and left counts the others.
	sent []bool
	left int
}

func newChild(end link.End, s *seat, feeds *feedTable) *child {
	return &child{
		flow: flow{alarm: s.alarm}, seat: s, feeds: feeds, end: end,
		control: controlChannel{seat: s, end: end}, changes: rate.NewLimiter(changesPerSecond, changeBurst),
	}
}

// open offers a feed to the child. Its cursor holds the log from here on, until the child has the keys to say what it
// wants.
func (ch *child) open(f *feedCopy, noToken bool) {
	// An offer that this seat cannot honour might make the child drop an old link that could.
	if noToken || f.log.Feed.Lapsed(ch.seat.clock.Now) {
		return
	}
	ch.addCursor(f, f.log.Present())
	m := feed.Message{Frame: &wire.Frame{Body: &wire.Frame_FeedOpen{FeedOpen: &wire.FeedOpen{}}}, Feed: f.log.Feed.Feed}
	if f.log.Head != nil {
		m.Batches = []*feed.Batch{f.log.Head}
	}
	ch.control.send(m)
}

func (ch *child) addCursor(f *feedCopy, at eventlog.Position) *childCursor {
	c := &childCursor{child: ch}
	c.cursor = cursor{feed: f, reader: c, read: at}
	c.stored.cursor = c
	ch.cursors.insert(c)
	f.cursors = append(f.cursors, &c.cursor)
	return c
}

func (ch *child) closeCursors() {
	for len(ch.cursors) > 0 {
		ch.cursors[0].close()
	}
	ch.releaseHolds()
}

// selectionOf returns what the child gets of a feed, and whether it has a cursor there.
func (ch *child) selectionOf(id feed.ID) (*selection.Selection, bool) {
	if c := ch.cursors.find(id); c != nil {
		return c.selection, true
	}
	return nil, false
}

// receive handles a frame from the child, other than a Pull.
func (ch *child) receive(frame *wire.Frame) {
	switch body := frame.GetBody().(type) {
	case *wire.Frame_Want:
		if ch.control.accept(frame) {
			ch.onWant(body.Want)
		}
	case *wire.Frame_Confirm:
		ch.control.onConfirm(body.Confirm)
	case *wire.Frame_Ack:
		ch.onAck(body.Ack)
	default:
		ch.seat.out.drops.Add(drops.Stray)
	}
}

func (ch *child) onWant(want *wire.Want) {
	id, _ := feed.IDFrom(want.GetFeed())
	f, interest := ch.feeds.get(id), want.GetInterest()
	if f == nil || !f.log.Live {
		ch.seat.out.drops.Add(drops.Stray)
		return
	}
	if !ch.seat.deriver.Affordable(ch.end.Peer, want, interest) {
		ch.seat.out.breakLink(ch.end, drops.OverLimit)
		return
	}
	// Only the first answer to an offer is free. Any other Want counts as a change.
	c := ch.cursors.find(id)
	first := c != nil && !c.wanted
	if c == nil {
		c = ch.addCursor(f, 0)
	}
	if first {
		ch.noteProgress(c)
	} else if !ch.changes.AllowN(ch.seat.clock.Now, 1+len(c.selection.Lacks(interest))) {
		ch.seat.out.breakLink(ch.end, drops.RateLimited)
		return
	}
	c.restart(want)
	ch.wake()
}

func (ch *child) onAck(ack *wire.Ack) {
	if ack.GetFrames() > ch.frames {
		ch.seat.out.breakLink(ch.end, drops.Malformed)
		return
	}
	for _, reported := range ack.GetCursors() {
		id, _ := feed.IDFrom(reported.GetFeed())
		if f, stored := ch.feeds.get(id), reported.GetStored(); f != nil && stored != nil {
			f.log.Feed.NoteStored(stored.GetAfter(), stored.GetThrough())
		}
		if c := ch.cursors.find(id); c != nil && c.wanted {
			// An Ack from before the latest Want may be ahead of what has been sent since, so told caps it.
			if min(reported.GetThrough(), c.told) > c.through {
				ch.noteProgress(c)
			}
			c.heard, c.through = min(reported.GetHeard(), c.told), reported.GetThrough()
		}
	}
	// The child's cursor stays before a large event until the last piece has come, so pieces count as progress too.
	if len(ch.cursors) > 0 && len(ch.inFlight) > 0 && ch.inFlight[0].number <= min(ack.GetFrames(), ch.lastPiece) {
		ch.noteProgress(ch.cursors[0])
	}
	ch.release(ack.GetFrames())
	ch.wake()
}

// noteProgress tells flushes that the child has come further in a feed. That counts for the later feeds too, which are
// waiting their turn. It does not count for the earlier ones, or a root that is stuck in an old feed could hold up a
// flush for as long as publishing goes on.
func (ch *child) noteProgress(c *childCursor) {
	for _, later := range ch.cursors[slices.Index(ch.cursors, c):] {
		later.progress = rootProgress{at: ch.seat.clock.Awake}
		later.feed.published.keepUntil = ch.seat.clock.Awake + eventlog.MaxAge
	}
}

// firstShortOf returns the oldest cursor in which the child has not acknowledged the position given, or nil.
func (ch *child) firstShortOf(positions map[feed.ID]eventlog.Position) *childCursor {
	for _, c := range ch.cursors {
		if at := positions[c.known().ID]; at > 0 && (!c.wanted || c.through < at) {
			return c
		}
	}
	return nil
}

// serve fills the child's window. Pieces take only what events leave, so that they hold up no small event.
func (ch *child) serve(ticked bool) {
	if ch.seat.ready && !ch.toldReady {
		ch.toldReady = true
		ch.control.send(feed.Message{Frame: &wire.Frame{Body: &wire.Frame_Ready{Ready: &wire.Ready{}}}})
	}
	for sent := true; sent; {
		sent = ch.sendRound(ticked)
	}
	ch.sendPieces()
	for i := len(ch.cursors) - 1; i >= 0; i-- {
		if c := ch.cursors[i]; c.finished() {
			c.close()
		}
	}
	ch.control.resend()
	if ticked {
		ch.poll()
	}
}

// sendRound sends at most one frame of each feed, so that publishers take turns, and reports whether to go round again.
// A feed waits while an earlier one of the same publisher has more to send.
func (ch *child) sendRound(ticked bool) (again bool) {
	var unfinished []peer.ID
	for _, c := range ch.cursors {
		publisher := c.known().Publisher
		if !c.wanted || slices.Contains(unfinished, publisher) {
			continue
		}
		if c.read == eventlog.Finished {
			c.stored.clear()
			c.sendHead(ticked)
			continue
		}
		if ch.inFlightBytes < window && c.trySelect() && c.sendNext(ticked) {
			again = true
		}
		c.stored.advance()
		if c.selection != nil && (c.next() != nil || c.stored.needsDisk()) {
			unfinished = append(unfinished, publisher)
		}
	}
	return again
}

// send numbers a Data, Piece or Poll frame, charges its size to the window and sends it.
func (ch *child) send(m feed.Message, size int) {
	ch.frames++
	m.Frame.Number, ch.lastSent = ch.frames, ch.seat.clock.Now
	if size > 0 {
		ch.charge(ch.frames, size)
	}
	ch.seat.alarm.WantTick()
	ch.seat.out.sendOn(ch.end, m)
}

// poll finds the losses that no later frame would show. It repeats each watermark that the child has not acknowledged
// in time, and asks for an Ack while anything is outstanding.
func (ch *child) poll() {
	clock := ch.seat.clock
	waiting, repeated := len(ch.inFlight) > 0 || clock.Awake < ch.seat.pollUntil, false
	for _, c := range ch.cursors {
		unheard := c.heard < c.told && c.last != nil
		waiting = waiting || unheard || (ch.seat.isPublisher() && c.through < c.told)
		if unheard && clock.Now.Sub(c.sent) >= pollDelay {
			c.sendWatermark()
			repeated = true
		}
	}
	if repeated || (waiting && clock.Now.Sub(ch.lastSent) >= pollDelay) {
		ch.send(feed.Message{Frame: &wire.Frame{Body: &wire.Frame_Poll{Poll: &wire.Poll{}}}}, 0)
	}
	if waiting {
		ch.seat.alarm.WantTick()
	}
}

// startTransfer queues the pieces of a batch's large event, if it has one.
func (ch *child) startTransfer(b *feed.Batch) {
	if e := eventlog.LargeEvent(b); e != nil {
		if body := ch.seat.memory.Body(e.Manifest.ID[:]); body != nil && !ch.sendsPieces(body) {
			t := &transfer{body: body, sent: make([]bool, body.Pieces()), left: body.Pieces()}
			if ch.seat.ownDisk != nil {
				t.hold = ch.seat.memory.HoldBody(body.Body)
			}
			ch.transfers = append(ch.transfers, t)
		}
	}
}

func (ch *child) sendsPieces(b *eventlog.Body) bool {
	return slices.ContainsFunc(ch.transfers, func(t *transfer) bool { return t.body == b })
}

func (ch *child) unsentPieceBytes() (bytes int) {
	for _, t := range ch.transfers {
		bytes += t.left * coding.PieceSize
	}
	return bytes
}

// sendPieces passes on each signed piece as soon as it is here.
func (ch *child) sendPieces() {
	before := len(ch.transfers)
	ch.transfers = slices.DeleteFunc(ch.transfers, ch.continueTransfer)
	if len(ch.transfers) < before {
		// The next large event may have been waiting for the one that is done.
		ch.wake()
	}
}

// continueTransfer sends the pieces that are here and fit in the window, and reports whether the transfer is over.
func (ch *child) continueTransfer(t *transfer) (over bool) {
	for i := 0; i < len(t.sent) && !t.body.Evicted(); i++ {
		if t.sent[i] {
			continue
		}
		if ch.inFlightBytes >= pieceWindow {
			return false
		}
		if piece := t.body.Piece(i); piece != nil {
			t.sent[i] = true
			t.left--
			ch.send(eventlog.PieceMessage(piece), len(piece.GetSymbols()))
			ch.lastPiece = ch.frames
		}
	}
	if !t.body.Settled() {
		return false
	}
	t.hold.Release()
	return true
}

func (ch *child) farBehind() bool { return ch.seat.isPublisher() && ch.backlog() > backlogLimit }

// timeLag does not count against a root the time for which it waits for the publisher's disk. One that has stalled
// gives up its share of memory if others may need that.
func (ch *child) timeLag(farBehind bool, elapsed time.Duration) {
	if ch.inFlightBytes < window && slices.ContainsFunc(ch.cursors, func(c *childCursor) bool { return c.stored.busy }) {
		elapsed = 0
	}
	ch.flow.timeLag(farBehind, elapsed)
	if ch.stalled() && ch.inFlightBytes >= pieceWindow && !ch.seat.memory.CanHold() {
		ch.releaseHolds()
	}
}

// releaseHolds frees what is in memory only for this child. It pulls the pieces that it is then not sent.
func (ch *child) releaseHolds() {
	for _, c := range ch.cursors {
		c.stored.clear()
	}
	for _, t := range ch.transfers {
		t.hold.Release()
	}
}

func (ch *child) setsPace() bool { return ch.seat.isPublisher() && !ch.stalled() }
