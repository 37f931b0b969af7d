package clock

import (
	"context"
	"time"
)

// WakeInterval is the longest that a timer may be set for, if what it waits for
// can fall due while the machine sleeps. Go's timers stand still meanwhile.
const WakeInterval = time.Second

// Sleep waits for d or the end of ctx, and reports whether ctx is still live. Time
// for which the machine is asleep counts toward d.
func (c Clock) Sleep(ctx context.Context, d time.Duration) bool {
	for end := c.Now().Add(d); d > 0 && ctx.Err() == nil; d = c.Until(end) {
		select {
		case <-time.After(min(d, WakeInterval)):
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}
