// Package clock is the time by which nodes and key servers judge keys, records
// and events. It is the machine's, except in a process that tests another time.
package clock

import (
	"sync/atomic"
	"time"
)

var offset atomic.Int64

// Shift sets the clock of the whole process wrong by d.
func Shift(d time.Duration) { offset.Store(int64(d)) }

// Now is like time.Now. Deadlines of connections and contexts must use that instead.
func Now() time.Time { return time.Now().Add(time.Duration(offset.Load())) }

// Since is like time.Since.
func Since(t time.Time) time.Duration { return Now().Sub(t) }

// Until is like time.Until.
func Until(t time.Time) time.Duration { return t.Sub(Now()) }
