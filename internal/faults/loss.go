// Package faults loses frames on purpose, for the testnet and the simulator.
// The transport hides lost packets, so it is link frames that are dropped.
package faults

import (
	"fmt"
	"math"
	"math/rand/v2"
)

// Loss describes a Gilbert-Elliott channel, which is either good and delivers
// every frame, or bad and drops every frame. The zero Loss drops nothing.
type Loss struct {
	// Rate is the share of frames that are lost in the long run.
	Rate float64
	// Burst is the mean number of frames lost in a row. Zero means that each
	// frame is lost independently of the last.
	Burst float64
}

// Check reports whether a channel can lose frames in this way.
func (l Loss) Check() error {
	if !(l.Rate >= 0 && l.Rate < 1) {
		return fmt.Errorf("a loss rate of %v is out of range: give a share from 0 to below 1, such as 0.05 or 5%%", l.Rate)
	}
	if l.Burst == 0 {
		return nil
	}
	if !(l.Burst >= 1) || math.IsInf(l.Burst, 0) {
		return fmt.Errorf("a burst of %v is out of range: give the mean number of frames lost in a row, 1 or more", l.Burst)
	}
	// At least one frame gets through between two bursts.
	if least := l.Rate / (1 - l.Rate); l.Burst < least-1e-9 {
		return fmt.Errorf("bursts of %v cannot add up to a loss rate of %v: give a burst of %v or more",
			l.Burst, l.Rate, math.Ceil(least-1e-9))
	}
	return nil
}

// A Channel is one direction of one link. It is not safe for concurrent use.
type Channel struct {
	random *rand.Rand
	p, q   float64 // the chances of turning bad, and of turning good
	bad    bool
}

// NewChannel returns a channel that loses frames at the full rate from the first.
func (l Loss) NewChannel(random *rand.Rand) *Channel {
	if l.Rate == 0 {
		return &Channel{}
	}
	q := 1 - l.Rate
	if l.Burst != 0 {
		q = 1 / l.Burst
	}
	return &Channel{random: random, p: l.Rate * q / (1 - l.Rate), q: q, bad: random.Float64() < l.Rate}
}

// Drop reports whether the next frame is lost.
func (c *Channel) Drop() bool {
	switch {
	case c.bad:
		c.bad = c.random.Float64() >= c.q
	case c.p > 0:
		c.bad = c.random.Float64() < c.p
	}
	return c.bad
}
