// Package clock is the time by which a node or a key server judges keys, records
// and events. Each has a Clock of its own, so that one process can run machines
// that sleep, or whose clocks disagree.
//
// A result of Now has two readings. The monotonic one stands still while the
// machine sleeps, and the wall one jumps when the clock is set. Go compares two
// such results by the monotonic reading alone, which suits a timeout. What ages
// during a sleep, as keys and records do, must be judged with Since or Until, or
// against a time that has only a wall reading: one from a message, or from Round(0).
package clock

import "time"

// A Clock tells the time on one machine. The zero Clock is this machine's.
type Clock struct{ now func() time.Time }

// System returns the clock of this machine.
func System() Clock { return Clock{} }

// New returns a clock that reads the time from now.
func New(now func() time.Time) Clock { return Clock{now} }

// Now is like time.Now. Deadlines of connections and contexts must use that instead.
func (c Clock) Now() time.Time {
	if c.now != nil {
		return c.now()
	}
	return time.Now()
}

// Since returns the time that has passed since t, by whichever reading shows more.
// So it includes the machine's sleep, and setting the clock back does not reduce it.
func (c Clock) Since(t time.Time) time.Duration {
	now := c.Now()
	return max(now.Sub(t), now.Round(0).Sub(t))
}

// Until returns the time that is left until t, by whichever reading shows less.
func (c Clock) Until(t time.Time) time.Duration {
	now := c.Now()
	return min(t.Sub(now), t.Sub(now.Round(0)))
}
