package simnet

import (
	"sync"
	"time"
	"unsafe"
)

// creep is how far each reading moves the clock of a sleeping machine. If it stood
// quite still, a loop that waits for the last nanosecond of a deadline would spin.
const creep = 10 * time.Microsecond

// origin is read outside any bubble, because inside one time.Now has no monotonic
// reading. Without that, a process could not tell a sleep from time passing.
var origin = time.Now()

// A machineClock derives one machine's two readings from time.Now.
type machineClock struct {
	mu      sync.Mutex
	offset  time.Duration // of the wall clock
	slept   time.Duration // in all, which the monotonic clock has missed
	stopped time.Time     // where the clock stands during a sleep, or zero
}

func (c *machineClock) now() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now().Round(0)
	if !c.stopped.IsZero() {
		c.stopped = c.stopped.Add(min(creep, now.Sub(c.stopped)))
		now = c.stopped
	}
	return MoveWall(origin.Add(now.Sub(origin)-c.slept), c.slept+c.offset)
}

func (c *machineClock) step(d time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.offset += d
}

func (c *machineClock) suspend() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stopped.IsZero() {
		c.stopped = time.Now().Round(0)
	}
}

func (c *machineClock) resume() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.stopped.IsZero() {
		c.slept += time.Since(c.stopped)
		c.stopped = time.Time{}
	}
}

func (c *machineClock) suspended() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return !c.stopped.IsZero()
}

// MoveWall moves only the wall reading of a time. Package time has no
// way to do that: Add moves the monotonic reading too, so that is moved back. The
// package's tests fail if a release of Go lays out time.Time differently.
func MoveWall(t time.Time, d time.Duration) time.Time {
	type readings struct {
		_         uint64
		monotonic time.Duration
	}
	t = t.Add(d)
	// Round(0) changes nothing but the monotonic reading, which virtual time lacks.
	if t != t.Round(0) {
		(*readings)(unsafe.Pointer(&t)).monotonic -= d
	}
	return t
}
