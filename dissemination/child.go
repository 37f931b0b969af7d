package dissemination

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/time/rate"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/link"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// A child may change its mind about a feed this often. Each change may cost a
// pairing per token, and a second journey through the log.
const (
	changesPerSecond = 64
	changeBurst      = 1024
)

// pollDelay is how long an acknowledgement may take before the frame, or the
// acknowledgement, is taken to be lost. It allows for the child's tick.
const pollDelay = 350 * time.Millisecond

// markInterval is the least time from a feed's last frame to a bare watermark.
// Each costs the child a signature check, and the link as much as a small event.
const markInterval = 700 * time.Millisecond

// A child is a reader at the other end of a link.
type child struct {
	channel
	changes *rate.Limiter
	// frames is the number of the last Data, Piece or Poll, and spoke its time.
	frames uint64
	spoke  time.Time
	// lastPiece is the number of the last Piece.
	lastPiece uint64
	pushes    []*push
}

// sending is the part of a cursor that only a child's has.
type sending struct {
	version uint32
	// told is how far the child has been sent, and last the batch that ends
	// there. Up to read lies nothing that it wants; tail ends at read.
	told       mark
	last, tail *feed.Batch
	sent       time.Time
	// heard and through are from its latest Ack.
	heard, through mark
}

func newChild(end link.End) *child {
	return &child{channel: channel{end: end}, changes: rate.NewLimiter(changesPerSecond, changeBurst)}
}

func (r *Router) offer(reader *reader, t *track) {
	// A child that was offered the feed would let go of a link that can supply it.
	if t.unkeyed() || t.feed.lapsed(r.now) {
		return
	}
	reader.addCursor(t, t.present())
	m := feed.Message{Frame: &wire.Frame{Body: &wire.Frame_FeedOpen{FeedOpen: &wire.FeedOpen{}}}, Feed: t.feed.Feed}
	if t.head != nil {
		m.Batches = []*feed.Batch{t.head}
	}
	r.sendSurely(reader.hub, &reader.child.channel, m)
}

func (r *Router) fromBelow(reader *reader, frame *wire.Frame) {
	switch body := frame.GetBody().(type) {
	case *wire.Frame_Want:
		if r.inTurn(&reader.child.channel, frame) {
			r.onWant(reader, body.Want)
		}
	case *wire.Frame_Confirm:
		r.onConfirm(&reader.child.channel, body.Confirm)
	case *wire.Frame_Ack:
		r.onAck(reader, body.Ack)
	default:
		r.Drops.Add(drops.Stray)
	}
}

func (r *Router) onWant(reader *reader, want *wire.Want) {
	id, _ := feed.IDFrom(want.GetFeed())
	t, child, interest := reader.hub.byFeed[id], reader.child, want.GetInterest()
	if t == nil || !t.live {
		r.Drops.Add(drops.Stray)
		return
	}
	if !r.affordable(child.end.Peer, want, interest) {
		r.breakLink(child.end, drops.OverLimit)
		return
	}
	c := reader.cursorOf(id)
	repeated := c == nil || c.wanted
	if c == nil {
		c = reader.addCursor(t, 0)
	}
	if repeated && !child.changes.AllowN(r.now, 1+len(c.selection.lacks(interest))) {
		r.breakLink(child.end, drops.RateLimited)
		return
	}
	if !repeated {
		r.noteProgress(c)
	}
	at := want.GetAfter()
	c.wanted, c.read, c.prompt, c.scope = true, at, want.GetPrompt(), r.scopeOf(t, interest)
	c.sending = sending{version: want.GetVersion(), told: at, heard: at, through: at}
	if t.closedAt(at) || at == finished || (isBare(interest) && !t.hub.source) {
		c.selection = nil
	} else {
		c.selection = r.newSelection(t, interest, c.selection)
		r.charge(c.selection, child.end.Peer)
	}
	r.touchReader(reader)
}

func (r *Router) onAck(reader *reader, ack *wire.Ack) {
	child := reader.child
	if ack.GetFrames() > child.frames {
		r.breakLink(child.end, drops.Malformed)
		return
	}
	for _, cursor := range ack.GetCursors() {
		id, _ := feed.IDFrom(cursor.GetFeed())
		if t := reader.hub.byFeed[id]; t != nil && cursor.GetStored() != nil {
			t.feed.noteStored(rangeFrom(cursor.GetStored()))
		}
		if c := reader.cursorOf(id); c != nil && c.wanted {
			if min(cursor.GetThrough(), c.told) > c.through {
				r.noteProgress(c)
			}
			// An Ack from before the latest Want may be ahead of what has been sent since.
			c.heard, c.through = min(cursor.GetHeard(), c.told), cursor.GetThrough()
		}
	}
	// A large event holds its cursor back until the last piece.
	if len(reader.cursors) > 0 && len(reader.inFlight) > 0 && reader.inFlight[0].number <= min(ack.GetFrames(), child.lastPiece) {
		r.noteProgress(reader.cursors[0])
	}
	reader.release(ack.GetFrames())
	r.touchReader(reader)
}

// serveChild fills a child's window. Publishers take turns, and each one's feeds
// go in order. Pieces take what is left, so that they hold up no small event.
func (r *Router) serveChild(reader *reader, ticked bool) {
	h, child := reader.hub, reader.child
	if h.ready && !reader.ready {
		reader.ready = true
		r.sendSurely(h, &child.channel, feed.Message{Frame: &wire.Frame{Body: &wire.Frame_Ready{Ready: &wire.Ready{}}}})
	}
	for sent := true; sent; {
		sent = false
		var busy []peer.ID
		for _, c := range reader.cursors {
			if !c.wanted || slices.Contains(busy, c.track.feed.Publisher) {
				continue
			}
			if c.read == finished {
				r.keepPosted(c, ticked)
				continue
			}
			if reader.inFlightBytes < window && r.selects(c) && r.sendNext(c, ticked) {
				sent = true
			}
			if c.selection != nil && c.track.covering(c.read, c.scope) != nil {
				busy = append(busy, c.track.feed.Publisher)
			}
		}
	}
	r.sendPieces(reader)
	for i := len(reader.cursors) - 1; i >= 0; i-- {
		if c := reader.cursors[i]; c.wanted && c.track.closedAt(c.heard) && (!h.source || c.track.closedAt(c.through)) {
			c.close()
		}
	}
	r.resendUnconfirmed(h, &child.channel)
	if ticked {
		r.poll(reader)
	}
}

// sendNext sends one frame from the log, and reports whether to call it again.
func (r *Router) sendNext(c *cursor, ticked bool) bool {
	t, child := c.track, c.reader.child
	f := framer{selection: c.selection, at: c.read, tail: c.tail}
	e := t.covering(f.at, c.scope)
	for ; e != nil && f.size < frameBytes; e = t.covering(f.at, c.scope) {
		// A second large event waits until the first has nearly gone.
		if (bodySize(e.batch) > 0 && child.unsentPieces() > backlogLimit) || !f.take(e.batch) {
			break
		}
	}
	c.read, c.tail = f.at, f.tail
	// What the log lacks behind the seat's own position will not come. The child
	// sees the hole in the next watermark, and pulls it.
	hole := e == nil && c.read < t.reached
	due := ticked && r.now.Sub(c.sent) >= markInterval
	if len(f.batches) > 0 || (f.tail != nil && (f.tail.Final || hole || due || c.prompt || c.told < t.flushed)) {
		r.transmit(c, f.whole())
		return true
	}
	if t.hub.busy = t.hub.busy || f.tail != nil; hole {
		c.read = min(t.resumes(c.read, c.scope), t.reached)
		c.told, c.last = c.read, nil
		if endOf(t.head) == c.read {
			c.last = t.head
			r.sendWatermark(c)
		}
	}
	return hole
}

func (r *Router) transmit(c *cursor, batches []*feed.Batch) {
	reader, after := c.reader, c.told
	c.told, c.last, c.tail = c.read, batches[len(batches)-1], nil
	for _, b := range batches {
		reader.hub.traffic.Forwarded += uint64(len(b.Events))
		r.startPush(reader.child, b)
	}
	r.sendData(c, after, batches)
}

// sendWatermark tells the child how far it should have come, and vouches for nothing.
func (r *Router) sendWatermark(c *cursor) { r.sendData(c, c.last.Last(), []*feed.Batch{c.last.Head()}) }

func (r *Router) sendData(c *cursor, after mark, batches []*feed.Batch) {
	c.sent = r.now
	r.sendCounted(c.reader, dataMessage(c.track.feed.Feed, &wire.Data{Version: c.version, After: after}, batches), payloadSize(batches))
}

func dataMessage(f *feed.Feed, data *wire.Data, batches []*feed.Batch) feed.Message {
	data.Through = batches[len(batches)-1].Last()
	return feed.Message{Frame: &wire.Frame{Body: &wire.Frame_Data{Data: data}}, Feed: f, Batches: batches}
}

func (r *Router) sendCounted(reader *reader, m feed.Message, size int) {
	child := reader.child
	child.frames++
	m.Frame.Number, child.spoke, reader.hub.busy = child.frames, r.now, true
	if size > 0 {
		reader.charge(child.frames, size)
	}
	r.send(child.end, m)
}

// poll finds the losses that no later frame would show.
func (r *Router) poll(reader *reader) {
	h := reader.hub
	waiting, repeated := len(reader.inFlight) > 0 || r.awake < h.storeAwaitedUntil, false
	for _, c := range reader.cursors {
		unheard := c.heard < c.told && c.last != nil
		waiting = waiting || unheard || (h.source && c.through < c.told)
		if unheard && r.now.Sub(c.sent) >= pollDelay {
			r.sendWatermark(c)
			repeated = true
		}
	}
	if repeated || (waiting && r.now.Sub(reader.child.spoke) >= pollDelay) {
		r.sendCounted(reader, feed.Message{Frame: &wire.Frame{Body: &wire.Frame_Poll{Poll: &wire.Poll{}}}}, 0)
	}
	h.busy = h.busy || waiting
}
