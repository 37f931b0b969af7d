// Package timing tells the parts of a router what time it is, and tells the router which seats have work to do.
// It reads no real clock and starts no timer.
package timing

import "time"

const (
	// SweepInterval is how often a router does its slow work: eviction, audits and digests.
	SweepInterval = time.Second
	// maxTick caps the time that one tick adds to Clock.Awake.
	maxTick = 500 * time.Millisecond
)

// A Clock holds the time that the router's caller last gave it.
type Clock struct {
	Now time.Time
	// Awake is how long the router has been running, as counted by its ticks. It hardly moves while the process is
	// paused, so a timeout that is measured by it does not blame other peers for that pause.
	Awake time.Duration

	lastTick, lastSweep time.Time
}

// NewClock returns a clock that starts at now.
func NewClock(now time.Time) *Clock { return &Clock{Now: now, lastTick: now, lastSweep: now} }

// Tick advances Awake. It returns by how much, and whether a sweep is due.
func (c *Clock) Tick() (elapsed time.Duration, sweep bool) {
	elapsed = min(c.Now.Sub(c.lastTick), maxTick)
	c.lastTick = c.Now
	c.Awake += elapsed
	sweep = c.Now.Sub(c.lastSweep) >= SweepInterval
	if sweep {
		c.lastSweep = c.Now
	}
	return elapsed, sweep
}

// A StallTimer measures how long a position in a feed has not moved. The zero StallTimer is not running.
type StallTimer struct {
	running  bool
	position uint64
	since    time.Duration
}

// Observe returns for how long, by Clock.Awake, every call has given the same position.
func (t *StallTimer) Observe(position uint64, clock *Clock) time.Duration {
	if !t.running || t.position != position {
		*t = StallTimer{running: true, position: position, since: clock.Awake}
	}
	return clock.Awake - t.since
}

// Stop makes the next Observe start from zero.
func (t *StallTimer) Stop() { t.running = false }
