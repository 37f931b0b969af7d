// Package clock is the time by which nodes and key servers judge keys, records
// and events. It is the machine's, except in a process that tests another time.
//
// A result of Now has two readings. The monotonic one stands still while the
// machine sleeps, and the wall one jumps when the clock is set. Go compares two
// such results by the monotonic reading alone, which suits a timeout. What ages
// during a sleep, as keys and records do, must be judged with Since or Until, or
// against a time that has only a wall reading: one from a message, or from Round(0).
package clock

import (
	"sync/atomic"
	"time"
)

var source atomic.Pointer[func() time.Time]

// Replace makes now the clock of the whole process. It is for tests.
func Replace(now func() time.Time) { source.Store(&now) }

// Shift sets the clock of the whole process wrong by d.
func Shift(d time.Duration) { Replace(func() time.Time { return time.Now().Add(d) }) }

// Now is like time.Now. Deadlines of connections and contexts must use that instead.
func Now() time.Time {
	if now := source.Load(); now != nil {
		return (*now)()
	}
	return time.Now()
}

// A Clock tells the time on one machine. The zero Clock is this machine's.
type Clock struct{ now func() time.Time }

// New returns a clock that reads the time from now.
func New(now func() time.Time) Clock { return Clock{now} }

// Now is like time.Now. Deadlines of connections and contexts must use that instead.
func (c Clock) Now() time.Time {
	if c.now != nil {
		return c.now()
	}
	return Now()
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

// System returns the clock of this machine.
func System() Clock { return Clock{} }
