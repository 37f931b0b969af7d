package member

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/dissemination"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
)

// flushes is what a publisher remembers from one flush to the next.
type flushes struct {
	// leftBehind has the roots that the last flush did not wait for.
	leftBehind []peer.ID
	// lost counts the events whose feed lapsed before they could go out.
	lost int
}

// A Mark is how far a publisher had come at one moment. The zero Mark is its start.
type Mark struct {
	flush     dissemination.Flush
	published uint64
}

// After reports whether any event was published between an earlier mark and this one.
func (m Mark) After(earlier Mark) bool { return m.published > earlier.published }

// StartFlush asks the roots to acknowledge all that has been published.
func (p *Publisher) StartFlush() Mark { return Mark{p.router.StartFlush(p.typ), p.published} }

// Lost returns how many events, of all the publisher's feeds, could not go out.
func (p *Publisher) Lost() int { return p.flushes.lost }

// A Flushed is how a flush ended.
type Flushed struct {
	// Roots counts those that have acknowledged it.
	Roots int
	// Stalled has the roots that it did not wait for, and NewlyStalled those of them
	// that the flush before did.
	Stalled, NewlyStalled []peer.ID
}

// EndFlush reports whether a flush is over: no root is waited for, and the write to
// disk has ended, well or badly. Until then it says how far the flush has come.
func (p *Publisher) EndFlush(mark Mark) (result Flushed, over bool) {
	state := p.router.Flushed(mark.flush)
	result = Flushed{Roots: state.Roots, Stalled: state.Stalled}
	if !state.Done || p.overlay.Linking(p.typ) {
		return result, false
	}
	for _, root := range state.Stalled {
		if !slices.Contains(p.flushes.leftBehind, root) {
			result.NewlyStalled = append(result.NewlyStalled, root)
		}
	}
	p.flushes.leftBehind = state.Stalled
	return result, true
}

// A Confirmation says whether a relay has some events on its disk.
type Confirmation int

// The confirmations.
const (
	// Unconfirmed means that no relay has said so yet.
	Unconfirmed Confirmation = iota
	Confirmed
	// TooLate means that none will, as the events' feed is no longer offered to any.
	TooLate
)

// Confirmation says whether a relay has stored what was published between two marks.
func (p *Publisher) Confirmation(from, to Mark) Confirmation {
	switch {
	case p.router.PastConfirming(from.flush, to.flush):
		return TooLate
	case p.router.StoredByRelay(from.flush, to.flush):
		return Confirmed
	}
	return Unconfirmed
}

// SkipLapsed moves a mark past the events, up to a later mark, for which it is too late. The others are still to confirm.
func (p *Publisher) SkipLapsed(from, to Mark) Mark {
	return Mark{p.router.SkipLapsed(from.flush, to.flush), from.published}
}

// Inquire is dissemination.Router.Inquire for the publisher's type. pursue may be called only in a step.
func (p *Publisher) Inquire(id feed.ID, started time.Time, wanted dissemination.Range) (pursue func() bool) {
	return p.router.Inquire(p.typ, id, started, wanted)
}
