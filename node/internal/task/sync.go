package task

import "context"

// A Signal wakes one goroutine, now or when it next waits. Signals that come before
// it has woken count as one.
type Signal chan struct{}

// NewSignal returns a Signal that has not been sent.
func NewSignal() Signal { return make(Signal, 1) }

// Send never blocks.
func (s Signal) Send() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// A Mutex is a lock that may be held while waiting for the network, because those
// who wait for it can give up.
type Mutex chan struct{}

// NewMutex returns an unlocked Mutex.
func NewMutex() Mutex { return make(Mutex, 1) }

// Lock returns ctx's cause, without the lock, if ctx ends first.
func (m Mutex) Lock(ctx context.Context) error {
	// Readers take this lock for each event, and a select of two channels costs far
	// more than one of a single channel.
	select {
	case m <- struct{}{}:
		return nil
	default:
	}
	select {
	case m <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Unlock releases the lock.
func (m Mutex) Unlock() { <-m }
