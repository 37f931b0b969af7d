// Package recent shares the result of a slow question among callers who ask it again and again, such as pages that poll.
package recent

import (
	"context"
	"sync"
	"time"
)

const (
	// A result may stand in for the next one if that is asked for within standInFor of when it could have been.
	standInFor = 3 * time.Second
	// patience is how long the next result is waited for while there is such a stand-in.
	patience = 500 * time.Millisecond
)

// A Value is a result that is fetched again when it is asked for and has grown old. It is safe for concurrent use, and
// runs one fetch at a time.
type Value[T any] struct {
	// Fetch must limit its own time. Its result is shared, so nobody may change it.
	Fetch func() T
	// Go starts Fetch's goroutine, which may outlast the call of Get.
	Go func(func())
	// Life is the least time from the start of one fetch to that of the next.
	Life time.Duration

	mu   sync.Mutex
	last T
	// due is when the next fetch may start.
	due     time.Time
	running *fetch
}

type fetch struct {
	done chan struct{}
	// giveUp is when callers take the last result instead. It is zero if that is too old.
	giveUp time.Time
}

// Get returns a recent result. A caller that comes after a long pause waits for a new one, however slow. One that
// polls is not held up by a slow fetch, and gets the result before it meanwhile. So does one whose ctx ends.
func (v *Value[T]) Get(ctx context.Context) T {
	if f := v.start(); f != nil {
		if !f.giveUp.IsZero() {
			var cancel context.CancelFunc
			ctx, cancel = context.WithDeadline(ctx, f.giveUp)
			defer cancel()
		}
		select {
		case <-f.done:
		case <-ctx.Done():
		}
	}
	return v.Last()
}

// Last returns the latest result without fetching. It is the zero value before the first.
func (v *Value[T]) Last() T {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.last
}

// start returns the fetch to wait for, or nil if the last result will do.
func (v *Value[T]) start() *fetch {
	v.mu.Lock()
	defer v.mu.Unlock()
	now := time.Now()
	if v.running != nil || now.Before(v.due) {
		return v.running
	}
	f := &fetch{done: make(chan struct{})}
	if now.Before(v.due.Add(standInFor)) {
		f.giveUp = now.Add(patience)
	}
	v.running = f
	v.Go(func() {
		result := v.Fetch()
		v.mu.Lock()
		defer v.mu.Unlock()
		v.last, v.due, v.running = result, now.Add(max(v.Life, time.Since(now))), nil
		close(f.done)
	})
	return f
}
