package dissemination

import (
	"time"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/link"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	// The pause before frames are sent again grows from firstResend to lastResend. At most maxResent go at a time.
	firstResend = 400 * time.Millisecond
	lastResend  = 1600 * time.Millisecond
	maxResent   = 32
	// maxUnconfirmed is far above the number of feeds that a link can be offered at once.
	maxUnconfirmed = 1 << 16
)

// A controlChannel carries the frames that set up a link's feeds: FeedOpen, Ready and Want. They must come in order and
// cannot be recovered from anyone else, so they are numbered, and sent again until the other end confirms them.
type controlChannel struct {
	seat *seat
	end  link.End

	unconfirmed    []feed.Message
	sent, accepted uint64
	nextResend     time.Time
	pause          time.Duration
}

func (c *controlChannel) send(m feed.Message) {
	if len(c.unconfirmed) >= maxUnconfirmed {
		c.seat.out.breakLink(c.end, drops.OverLimit)
		return
	}
	if len(c.unconfirmed) == 0 {
		c.resendAfter(firstResend)
	}
	c.sent++
	m.Frame.Number = c.sent
	c.unconfirmed = append(c.unconfirmed, m)
	c.seat.alarm.WantTick()
	c.seat.out.sendOn(c.end, m)
}

// accept reports whether a frame is the next one in order. Either way it confirms those accepted so far.
func (c *controlChannel) accept(frame *wire.Frame) bool {
	next := frame.GetNumber() == c.accepted+1
	if next {
		c.accepted++
	}
	confirm := &wire.Frame{Body: &wire.Frame_Confirm{Confirm: &wire.Confirm{Frames: c.accepted}}}
	c.seat.out.sendOn(c.end, feed.Message{Frame: confirm})
	return next
}

func (c *controlChannel) onConfirm(confirm *wire.Confirm) {
	for len(c.unconfirmed) > 0 && c.unconfirmed[0].Frame.GetNumber() <= confirm.GetFrames() {
		c.unconfirmed[0] = feed.Message{}
		c.unconfirmed = c.unconfirmed[1:]
		c.resendAfter(firstResend)
	}
}

// resend sends the oldest unconfirmed frames again, if it is time for that.
func (c *controlChannel) resend() {
	if len(c.unconfirmed) == 0 {
		return
	}
	c.seat.alarm.WantTick()
	if c.seat.clock.Now.Before(c.nextResend) {
		return
	}
	c.resendAfter(min(c.pause*3/2, lastResend))
	for _, m := range c.unconfirmed[:min(len(c.unconfirmed), maxResent)] {
		// The frame was addressed when it was first sent.
		c.seat.out.Send(c.end.Peer, nil, m)
	}
}

func (c *controlChannel) resendAfter(pause time.Duration) {
	c.pause, c.nextResend = pause, c.seat.clock.Now.Add(pause)
}
