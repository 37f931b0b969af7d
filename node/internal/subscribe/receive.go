package subscribe

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/hedgerow-p2p/hedgerow/node/internal/errkind"
)

// There are two ways to receive. After Next the caller says when it has finished with a
// delivery. In a Loop, that is when the loop's body has returned. A durable subscription
// keeps to the way that it is first read by. Otherwise an acknowledgement would also cover
// an earlier event that a loop is still working on.
const (
	byNext int32 = iota + 1
	byLoop
)

var (
	errAbandoned = errors.New("a loop over the durable subscription panicked; subscribe again to resume with that event")
	errMixed     = errkind.Invalidf("a durable subscription is read either by Events or by Next, not by both")
)

func (s *Subscription) mayReadBy(way int32) bool {
	return s.Claim == nil || s.readBy.CompareAndSwap(0, way) || s.readBy.Load() == way
}

// Next waits for the next delivery. A durable cursor passes it once it is acknowledged.
func (s *Subscription) Next(ctx context.Context) (Delivery, error) {
	if !s.mayReadBy(byNext) {
		return Delivery{}, errMixed
	}
	d, err := s.next(ctx)
	if err == nil && s.Claim != nil {
		s.Claim.Offer(d.Ticket)
	}
	return d, err
}

// Acknowledge says that the reader of a durable subscription has finished with the tickets from first to last.
func (s *Subscription) Acknowledge(first, last uint64) error {
	err := s.Claim.Acknowledge(first, last)
	s.reader.wake.Send() // The cursor may have been full.
	return err
}

func (s *Subscription) next(ctx context.Context) (Delivery, error) {
	if s.Claim == nil {
		return s.reader.next(ctx, nil)
	}
	return s.reader.next(ctx, &s.loops)
}

// loops is what the loops over one durable subscription share.
type loops struct {
	running atomic.Int32

	mu sync.Mutex
	// interrupted has the deliveries whose loop bodies returned after their context had
	// ended. Such a body may have given up halfway, as when its program got a signal.
	interrupted []Delivery
}

func (l *loops) addInterrupted(d Delivery) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.interrupted = append(l.interrupted, d)
}

func (l *loops) takeInterrupted() (d Delivery, found bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.interrupted) == 0 {
		return d, false
	}
	d, l.interrupted = l.interrupted[0], l.interrupted[1:]
	return d, true
}

// Loop calls body with each delivery until it returns false. Otherwise it returns why
// there are no more.
func (s *Subscription) Loop(ctx context.Context, body func(Delivery) bool) error {
	if !s.mayReadBy(byLoop) {
		return errMixed
	}
	alone := s.loops.running.Add(1) == 1
	defer s.loops.running.Add(-1)
	if alone && ctx.Err() == nil {
		// A program that reads on after all its loops had ended was not being stopped after
		// all, and so has finished with what it had.
		for d, found := s.loops.takeInterrupted(); found; d, found = s.loops.takeInterrupted() {
			s.finish(d)
		}
	}
	for {
		d, err := s.next(ctx)
		switch {
		case err != nil:
			return err
		case s.Claim == nil || d.CaughtUp:
			if !body(d) {
				return nil
			}
		case !s.runDurable(ctx, d, body):
			return nil
		}
	}
}

// runDurable runs a loop's body, and then lets the cursor pass.
func (s *Subscription) runDurable(ctx context.Context, d Delivery, body func(Delivery) bool) (more bool) {
	if !s.Claim.Enter() {
		return true // The subscription has just ended, and the name's next user gets d.
	}
	defer s.Claim.Leave()
	returned := false
	defer func() {
		if !returned {
			s.End(errAbandoned)
		}
	}()
	more = body(d)
	returned = true
	if ctx.Err() == nil {
		s.finish(d)
	} else {
		s.loops.addInterrupted(d)
		s.reader.wake.Send()
	}
	return more
}

func (s *Subscription) finish(d Delivery) {
	s.Claim.Cursor.Finish(d.Ticket, d.Ticket)
	s.reader.wake.Send() // The cursor may have been full.
}
