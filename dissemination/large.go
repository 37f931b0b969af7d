package dissemination

import (
	"math"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/dissemination/coding"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// A large event is a manifest in the feed, and pieces that follow it.
const (
	// pieceWindow leaves the rest of a link's window to small events.
	pieceWindow = window / 2
	// piecePatience is how long a link may bring no piece before the rest are pulled.
	piecePatience = 600 * time.Millisecond
	// maxPulledPieces bounds the pieces in one answer.
	maxPulledPieces = 32
)

// A body is the pieces of one large event, shared by the entries that have it.
type body struct {
	*coding.Body
	entries int
	// pieces counts the useful ones that have come.
	pieces uint64
	// failed is set once nobody could supply the rest.
	failed bool
}

// An assembly is a seat's wait for the pieces of a body.
type assembly struct {
	track *track
	body  *body
	seq   uint64
	// pushed is set while a link is expected to bring more of them.
	pushed bool
	need   *need
}

// A push is a body on its way to a child.
type push struct {
	body *body
	sent []bool
	left int
}

func largeEvent(b *feed.Batch) *feed.Event {
	if len(b.Events) == 1 && b.Events[0].Manifest != nil {
		return b.Events[0]
	}
	return nil
}

func bodySize(b *feed.Batch) int {
	if e := largeEvent(b); e != nil {
		return e.Manifest.Size
	}
	return 0
}

// attach gives an entry its body: the one known already, or else fresh.
func (r *Router) attach(e *entry, fresh *coding.Body) {
	id := fresh.Manifest().ID
	if r.bodies[id] == nil {
		r.bodies[id] = &body{Body: fresh}
		r.logged += fresh.Manifest().Size
	}
	e.body = r.bodies[id]
	e.body.entries++
}

func (r *Router) releaseBody(b *body) {
	if b.entries--; b.entries == 0 {
		delete(r.bodies, b.Manifest().ID)
		r.logged -= b.Manifest().Size
	}
}

// assemble starts to gather the pieces of an entry's large event.
func (r *Router) assemble(t *track, e *entry, pulled bool) {
	if e.body != nil {
		return
	}
	event, h := largeEvent(e.batch), t.hub
	if r.attach(e, coding.NewBody(event.Manifest)); !e.body.Complete() {
		e.body.failed, h.busy = false, true
		h.assemblies = append(h.assemblies, &assembly{track: t, body: e.body, seq: event.Seq, pushed: !pulled})
		if !pulled {
			h.lastPiece = r.awake
		}
	}
}

func (b *body) settled() bool { return b.entries == 0 || b.failed || b.Complete() }

func (r *Router) onPushedPiece(up *uplink, piece *wire.Piece) {
	h, b := up.hub, r.bodyOf(piece.GetBody())
	useful := r.addPiece(b, piece, up.end.Peer)
	// A flooded seat also gets pieces that it is not waiting for.
	if i := slices.IndexFunc(h.assemblies, func(a *assembly) bool { return a.body == b }); i >= 0 && useful {
		h.lastPiece = r.awake
		// A link sends bodies in order, so it has no more of those before this one.
		for _, a := range h.assemblies[:i] {
			a.pushed = false
		}
	}
}

func (r *Router) onPulledPiece(from peer.ID, piece *wire.Piece) {
	if p := r.answered(from, piece.GetPull()); p != nil && r.addPiece(r.bodyOf(piece.GetBody()), piece, from) {
		p.useful = true
	}
}

func (r *Router) bodyOf(id []byte) *body {
	if len(id) != len(coding.ID{}) {
		return nil
	}
	return r.bodies[coding.ID(id)]
}

func (r *Router) addPiece(b *body, piece *wire.Piece, from peer.ID) (useful bool) {
	if b == nil {
		r.Drops.Add(drops.Stray)
		return false
	}
	if b.Complete() {
		return false
	}
	useful, culprits := b.Add(piece, from)
	for _, culprit := range culprits {
		r.Drops.Add(drops.Forged)
		r.emit(Shun{Peer: culprit})
	}
	if b.failed = b.failed || b.Broken(); useful {
		b.pieces++
	}
	for _, h := range r.hubs {
		if slices.ContainsFunc(h.assemblies, func(a *assembly) bool { return a.body == b }) {
			r.touch(h)
		}
	}
	return useful
}

// gatherPieces pulls what the links have not brought, for one body at a time.
func (r *Router) gatherPieces(h *hub) {
	h.assemblies = slices.DeleteFunc(h.assemblies, func(a *assembly) bool { return a.body.settled() })
	for _, a := range h.assemblies {
		if h.busy = true; a.pushed && r.awake-h.lastPiece < piecePatience {
			continue
		}
		if a.need == nil {
			a.need = r.newNeed(a.track, nil, nil)
		}
		if r.pursue(a.need, a.body.pieces, func(pull *wire.Pull, partner *acquaintance) { r.askPieces(a, pull, partner) }) {
			a.body.failed = true
			for _, other := range r.hubs {
				r.touch(other)
			}
		}
		return
	}
}

func (r *Router) askPieces(a *assembly, pull *wire.Pull, partner *acquaintance) {
	pull.Seq, pull.Body = a.seq, a.body.Manifest().ID[:]
	room := uint32(maxPulledPieces)
	for _, shortage := range a.body.Shortages() {
		if shortage.Signed = shortage.Signed || r.Uncoded; !shortage.Signed {
			// Any recoded piece is as good as another, so spares save a round.
			loss := partner.Loss()
			shortage.Pieces += uint32(math.Round(float64(shortage.Pieces)*loss/(1-loss) + 4*loss))
		}
		shortage.Pieces = min(shortage.Pieces, room)
		pull.Shortages = append(pull.Shortages, shortage)
		if room -= shortage.Pieces; room == 0 {
			return
		}
	}
}

func (r *Router) answerPieces(q *question) {
	if b := r.bodyOf(q.GetBody()); b != nil && (b.Complete() || !b.failed) {
		r.supplyPieces(q, b.Body)
		return
	}
	var loaded *coding.Body
	if len(q.GetBody()) == len(coding.ID{}) {
		loaded = r.disk.body(coding.ID(q.GetBody()), r.now)
	}
	if loaded != nil || !r.keeps(q) {
		r.supplyPieces(q, loaded)
	} else if r.allow(q.from, maxPulledPieces) {
		r.fetch(q)
	}
}

func (r *Router) supplyPieces(q *question, b *coding.Body) {
	if b == nil || string(b.Manifest().ID[:]) != string(q.GetBody()) {
		t := q.track()
		r.answer(q, &wire.Answer{Lacking: t == nil || !t.live || t.reached >= q.GetSeq()})
		return
	}
	room := uint32(maxPulledPieces)
	for _, shortage := range q.GetShortages()[:min(len(q.GetShortages()), maxPulledPieces)] {
		shortage = &wire.Shortage{Generation: shortage.GetGeneration(), Pieces: min(shortage.GetPieces(), room), Held: shortage.GetHeld(), Signed: shortage.GetSigned()}
		if room -= shortage.Pieces; !r.allow(q.from, int(shortage.Pieces+1)/2) {
			return
		}
		for _, piece := range b.Supply(shortage, true, r.random) {
			piece.Pull = q.GetId()
			r.emit(Send{To: q.from, Message: pieceMessage(piece)})
		}
	}
	r.answer(q, &wire.Answer{})
}

func pieceMessage(piece *wire.Piece) feed.Message {
	return feed.Message{Frame: &wire.Frame{Body: &wire.Frame_Piece{Piece: piece}}}
}

func (r *Router) startPush(c *child, b *feed.Batch) {
	if e := largeEvent(b); e != nil {
		if body := r.bodies[e.Manifest.ID]; body != nil && !c.isPushing(body) {
			c.pushes = append(c.pushes, &push{body: body, sent: make([]bool, body.Pieces()), left: body.Pieces()})
		}
	}
}

func (c *child) isPushing(b *body) bool {
	return slices.ContainsFunc(c.pushes, func(p *push) bool { return p.body == b })
}

func (c *child) unsentPieces() (bytes int) {
	for _, p := range c.pushes {
		bytes += p.left * coding.PieceSize
	}
	return bytes
}

// sendPieces passes on each signed piece as soon as it is here.
func (r *Router) sendPieces(reader *reader) {
	child := reader.child
	before := len(child.pushes)
	child.pushes = slices.DeleteFunc(child.pushes, func(p *push) bool {
		for i := 0; i < len(p.sent) && p.body.entries > 0; i++ {
			if p.sent[i] {
				continue
			}
			if reader.inFlightBytes >= pieceWindow {
				return false
			}
			if piece := p.body.Piece(i); piece != nil {
				p.sent[i], p.left = true, p.left-1
				r.sendCounted(reader, pieceMessage(piece), len(piece.GetSymbols()))
				child.lastPiece = child.frames
			}
		}
		return p.body.settled()
	})
	if len(child.pushes) < before {
		// The next large event may have been waiting for this one.
		r.touchReader(reader)
	}
}
