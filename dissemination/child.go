package dissemination

import (
	"golang.org/x/time/rate"
	"google.golang.org/protobuf/proto"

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

// maxOwed bounds the pairings that wait to be done for one peer, which could
// else ask for more on each new link.
const maxOwed = 16384

// A child is a reader at the other end of a link.
type child struct {
	end     link.End
	changes *rate.Limiter
	// acknowledged has an entry for each feed that the child has asked for.
	acknowledged map[feed.ID]mark
}

func newChild(end link.End) *child {
	return &child{end: end, changes: rate.NewLimiter(changesPerSecond, changeBurst), acknowledged: map[feed.ID]mark{}}
}

func (c *child) asked(id feed.ID) bool {
	_, asked := c.acknowledged[id]
	return asked
}

func (r *Router) onWant(reader *reader, want *wire.Want) {
	id, _ := feed.IDFrom(want.GetFeed())
	t, child := reader.hub.byFeed[id], reader.child
	if t == nil {
		r.drops.Add(drops.Stray)
		return
	}
	if interestSize(want.GetInterest().GetClauses()) > maxInterestSize || proto.Size(want) > maxInterestBytes ||
		r.owed[child.end.Peer] >= maxOwed {
		r.breakLink(child.end, drops.OverLimit)
		return
	}
	c := reader.cursorOf(id)
	if c == nil {
		c = r.addCursor(reader, t, 0)
	}
	repeated := child.asked(id)
	if repeated && !child.changes.AllowN(r.now, 1+len(c.selection.lacks(want.GetInterest()))) {
		r.breakLink(child.end, drops.RateLimited)
		return
	}
	if !repeated {
		reader.stalled = 0
	}
	child.acknowledged[id] = want.GetAfter()
	c.wanted, c.version, c.read, c.told, c.tail = true, want.GetVersion(), want.GetAfter(), want.GetAfter(), nil
	interest := want.GetInterest()
	c.scope = r.scopeOf(t, interest)
	if t.closedAt(c.read) || (len(interest.GetToken()) == 0 && len(interest.GetClauses()) == 0 && !t.hub.source) {
		c.selection = nil
	} else {
		c.selection = r.newSelection(t, interest, c.selection)
		if n := len(c.selection.missing); n > 0 {
			c.selection.asker = child.end.Peer
			r.owed[child.end.Peer] += n
		}
	}
	r.touchReader(reader)
}

func (r *Router) onAck(reader *reader, ack *wire.Ack) {
	frames := ack.GetFrames() - reader.released
	if frames > uint64(len(reader.inFlight)) {
		r.breakLink(reader.child.end, drops.Malformed)
		return
	}
	for _, cursor := range ack.GetCursors() {
		id, _ := feed.IDFrom(cursor.GetFeed())
		if reader.child.asked(id) {
			reader.child.acknowledged[id] = cursor.GetThrough()
		}
	}
	r.release(reader, int(frames))
}
