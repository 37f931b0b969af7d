package dissemination

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/link"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	digestInterval = 5 * time.Second
	// maxDigests bounds the feeds that a seat compares in one interval.
	maxDigests = 8
	digestSize = 16
)

// gossiping is what a track keeps for digests and for pushing.
type gossiping struct {
	// compared is how far digests have come. settled is where the seat stood an
	// interval ago, which its partners have surely reached too.
	compared, settled mark
	// followUntil is when the seat must ask its partners again to push to it.
	followUntil time.Time
	rumour      rumour
	followers   []*follower
	pushed      mark
}

// A digest stands for the events that a selection has in a range.
type digest struct {
	Range
	selection *selection
}

func digestOf(batches []*feed.Batch, within Range) []byte {
	var numbers []byte
	for _, b := range batches {
		for _, e := range b.Events {
			if within.After < e.Seq && e.Seq <= within.Through {
				numbers = binary.BigEndian.AppendUint64(numbers, e.Seq)
			}
		}
	}
	sum := sha256.Sum256(numbers)
	return sum[:digestSize]
}

func evenly(link.Partner) float64 { return 1 }

// compare checks the seat's parent against other partners, and measures the
// links to them while there are losses.
func (r *Router) compare(h *hub) {
	if h.source || !h.started || r.Form == Off {
		return
	}
	for _, t := range h.tracks {
		r.askToFollow(t)
	}
	if r.awake < h.probeUntil {
		if partners := r.Neighbourhood.Partners(h.seat); len(partners) > 0 {
			r.stats.Digests++
			r.sendPull(&pull{hub: h, partner: partners[r.random.IntN(len(partners))]}, &wire.Pull{})
		}
	}
	// A flooded seat tells no partner which events it should have.
	if r.awake < h.nextDigest || r.Mode == Flood {
		return
	}
	h.nextDigest = r.awake + digestInterval
	due := slices.DeleteFunc(slices.Clone(h.tracks), func(t *track) bool { return t.compared >= t.settled })
	if len(due) > 0 {
		r.random.Shuffle(len(due), func(i, j int) { due[i], due[j] = due[j], due[i] })
		for _, partner := range r.draw(r.Neighbourhood.Partners(h.seat), 1, evenly) {
			for _, t := range due[:min(len(due), maxDigests)] {
				r.sendDigest(t, partner)
			}
		}
	}
	for _, t := range h.tracks {
		t.settled = min(t.reached, t.feed.last)
	}
}

// sendDigest compares as much of what has settled as one answer can hold.
func (r *Router) sendDigest(t *track, partner link.Partner) {
	selection, s := t.own, scope(nil)
	if t.scope != nil {
		// The seat has only what its readers want, so it compares a tap's share.
		selection = nil
		for _, c := range t.cursors {
			if c.reader.tap != nil {
				selection, s = c.selection, c.scope
			}
		}
	}
	from := t.resumes(t.compared, s)
	if t.compared = t.settled; !selection.usable() || from >= t.settled {
		return
	}
	f := framer{selection: selection, at: from, size: answerBytes / 2, scanned: scanBytes / 2}
	t.gather(&f, t.settled, s)
	d := &digest{Range{from, min(f.at, t.settled)}, selection}
	r.stats.Digests++
	r.sendPull(&pull{hub: t.hub, track: t, partner: partner, scope: s, digest: d},
		&wire.Pull{Interest: selection.interest, Ranges: []*wire.Range{d.wire()}, Digest: digestOf(f.batches, d.Range)})
}

// amend takes from a partner's answer to a digest the events that the log
// vouches for and lacks.
func (r *Router) amend(p *pull, batches []*feed.Batch) {
	t := p.track
	for _, b := range batches {
		omitted := slices.DeleteFunc(slices.Clone(b.Events), func(e *feed.Event) bool {
			return e.Seq <= p.digest.After || e.Seq > p.digest.Through || !p.digest.selection.matches(e) ||
				t.covering(e.Seq-1, p.scope) == nil || t.has(e.Seq)
		})
		if len(omitted) == 0 || r.tooLate(t, b) {
			continue
		}
		r.stats.Omitted += uint64(len(omitted))
		for _, reader := range t.hub.readers {
			if reader.tap != nil {
				r.deliverLate(reader, t, omitted)
			}
		}
		r.withdraw(t, b)
		r.log(t, p.scope, max(b.After, p.digest.After), b)
	}
}

func (t *track) has(seq uint64) bool {
	return slices.ContainsFunc(t.runs, func(u *run) bool {
		rest := u.past(seq - 1)
		return len(rest) > 0 && slices.ContainsFunc(rest[0].batch.Events, func(e *feed.Event) bool { return e.Seq == seq })
	})
}

// withdraw stops vouching for the range of a batch.
func (r *Router) withdraw(t *track, b *feed.Batch) {
	for _, u := range t.runs {
		from, to := len(u.entries)-len(u.past(b.After)), len(u.entries)-len(u.past(endOf(b)))
		for i := from; i < to; i++ {
			r.discard(&u.entries[i])
		}
		if u.splice(from, to); from < len(u.entries) {
			u.entries[from].after = max(u.entries[from].after, endOf(b))
		}
	}
}

// deliverLate gives a tap the omitted events that it has passed. What it can no
// longer be given is a gap.
func (r *Router) deliverLate(reader *reader, t *track, omitted []*feed.Event) {
	tap, k, c := reader.tap, t.feed, reader.cursorOf(t.feed.ID)
	late := Deliver{Tap: tap.id, Feed: k.Feed, Late: true}
	for _, e := range omitted {
		switch {
		case tap.held != nil || tap.ignores(k):
		case c != nil && (e.Seq <= c.began || e.Seq > c.read || !c.selection.usable() || !c.selection.matches(e)):
		case c != nil && e.Manifest == nil:
			late.Events = append(late.Events, Delivered{Event: e, Tap: tap.id})
		case e.Time >= tap.since.UnixNano():
			r.emit(Gap{Tap: tap.id, Feed: k.Feed, Publisher: k.PublisherName, First: e.Seq, Last: e.Seq})
		}
	}
	if len(late.Events) > 0 {
		tap.deliveries++
		reader.charge(tap.deliveries, 0)
		r.emit(late)
	}
}
