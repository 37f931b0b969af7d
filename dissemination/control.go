package dissemination

import (
	"time"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/link"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	firstResend = 400 * time.Millisecond
	lastResend  = 1600 * time.Millisecond
	maxResent   = 32
	// maxUnconfirmed is far above the feeds that a link can be offered at once.
	maxUnconfirmed = 1 << 16
)

// A channel carries the frames that set up a link's feeds. They must come in
// order and cannot be had elsewhere, so they are resent until confirmed.
type channel struct {
	end         link.End
	unconfirmed []feed.Message
	sent, taken uint64
	resend      time.Time
	pause       time.Duration
}

func (r *Router) sendSurely(h *hub, c *channel, m feed.Message) {
	if len(c.unconfirmed) >= maxUnconfirmed {
		r.breakLink(c.end, drops.OverLimit)
		return
	}
	if len(c.unconfirmed) == 0 {
		c.pause, c.resend = firstResend, r.now.Add(firstResend)
	}
	c.sent++
	m.Frame.Number, c.unconfirmed, h.busy = c.sent, append(c.unconfirmed, m), true
	r.send(c.end, m)
}

// inTurn confirms a frame, and reports whether it is the next one.
func (r *Router) inTurn(c *channel, frame *wire.Frame) bool {
	next := frame.GetNumber() == c.taken+1
	if next {
		c.taken++
	}
	r.sendFrame(c.end, &wire.Frame{Body: &wire.Frame_Confirm{Confirm: &wire.Confirm{Frames: c.taken}}})
	return next
}

func (r *Router) onConfirm(c *channel, confirm *wire.Confirm) {
	for len(c.unconfirmed) > 0 && c.unconfirmed[0].Frame.GetNumber() <= confirm.GetFrames() {
		c.unconfirmed[0], c.unconfirmed = feed.Message{}, c.unconfirmed[1:]
		c.pause, c.resend = firstResend, r.now.Add(firstResend)
	}
}

func (r *Router) resendUnconfirmed(h *hub, c *channel) {
	if len(c.unconfirmed) == 0 {
		return
	}
	if h.busy = true; r.now.Before(c.resend) {
		return
	}
	c.pause = min(c.pause*3/2, lastResend)
	c.resend = r.now.Add(c.pause)
	for _, m := range c.unconfirmed[:min(len(c.unconfirmed), maxResent)] {
		r.emit(Send{To: c.end.Peer, Message: m})
	}
}
