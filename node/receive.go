package node

import (
	"context"
	"errors"
	"iter"
	"sync"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/peer"
)

// An inbox holds the sealed events that wait for a subscription's user. The
// router's window bounds it: a seat sends no more until they are consumed.
type inbox struct {
	mu      sync.Mutex
	notices []peer.Notice
	filled  chan struct{}

	// turn is held by the one goroutine that reads. It guards the fields below.
	turn    chan struct{}
	current *peer.Notice
	event   int
}

func newInbox() inbox {
	return inbox{filled: make(chan struct{}, 1), turn: make(chan struct{}, 1)}
}

func (s *Subscription) push(notice peer.Notice) {
	in := &s.inbox
	in.mu.Lock()
	defer in.mu.Unlock()
	// Gaps take no window, so those that touch are joined to keep them few.
	for i := len(in.notices) - 1; i >= 0 && notice.Gap != nil && in.notices[i].Gap != nil; i-- {
		last, gap := in.notices[i].Gap, notice.Gap
		if !gap.Possible && !last.Possible && last.Feed.ID == gap.Feed.ID && gap.First <= last.Last+1 && last.First <= gap.Last+1 {
			last.First, last.Last = min(last.First, gap.First), max(last.Last, gap.Last)
			return
		}
	}
	in.notices = append(in.notices, notice)
	signal(in.filled)
}

func (in *inbox) pop() *peer.Notice {
	in.mu.Lock()
	defer in.mu.Unlock()
	if len(in.notices) == 0 {
		return nil
	}
	notice := in.notices[0]
	in.notices[0], in.notices = peer.Notice{}, in.notices[1:]
	return &notice
}

// Events yields the subscription's events, in order for each publisher within
// a seat. A *GapError reports events that will never come, and iteration goes
// on. Any other error is the last: ctx's, ErrClosed if the node was closed, or
// ErrDenied. After Close, iteration just ends.
//
// Events that nobody takes slow their publishers. After 10 seconds they no
// longer do, and what then outgrows the node's log becomes a gap. A loop that
// is left can be taken up again without loss; loops that run at once share
// the events.
func (s *Subscription) Events(ctx context.Context) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		for {
			event, err := s.next(ctx)
			if errors.Is(err, errUnsubscribed) {
				return
			}
			_, gap := errors.AsType[*GapError](err)
			if !yield(event, err) || (err != nil && !gap) {
				return
			}
		}
	}
}

func (s *Subscription) next(ctx context.Context) (Event, error) {
	in := &s.inbox
	select {
	case in.turn <- struct{}{}:
		defer func() { <-in.turn }()
	case <-ctx.Done():
		return Event{}, ctx.Err()
	}
	for {
		switch {
		case s.live.Err() != nil:
			return Event{}, context.Cause(s.live)
		case ctx.Err() != nil:
			return Event{}, ctx.Err()
		case in.current != nil:
			if event, wanted, err := s.advance(); wanted {
				return event, err
			}
		default:
			if in.current, in.event = in.pop(), 0; in.current == nil {
				select {
				case <-in.filled:
				case <-s.live.Done():
				case <-ctx.Done():
				}
			}
		}
	}
}

// advance takes one step through the current notice, and reports whether that
// gave an event or a gap for the user.
func (s *Subscription) advance() (Event, bool, error) {
	in, notice := &s.inbox, s.inbox.current
	switch {
	case notice.Gap != nil:
		in.current = nil
		return Event{}, true, s.gap(notice.Feed, notice.Gap.First, notice.Gap.Last)
	case in.event == len(notice.Events):
		in.current = nil
		s.node.step(func() { s.node.core.Router.Consumed(notice.Tap) })
	default:
		in.event++
		return s.open(notice, notice.Events[in.event-1])
	}
	return Event{}, false, nil
}

func (s *Subscription) open(notice *peer.Notice, sealed peer.Sealed) (Event, bool, error) {
	keys := s.keysFor(notice.Feed.Epoch.Slot)
	if keys == nil {
		// The user left this event waiting for longer than its key is kept.
		return Event{}, true, s.gap(notice.Feed, sealed.Seq, sealed.Seq)
	}
	reader, err := keys.reader()
	if err != nil {
		return Event{}, true, err
	}
	var opened *feed.Opened
	if sealed.Body != nil {
		opened, err = reader.OpenLarge(notice.Feed, sealed.Event, sealed.Body, sealed.Via)
	} else {
		opened, err = reader.Open(notice.Feed, sealed.Event, sealed.Via)
	}
	if err != nil {
		s.node.drops.AddError(err)
		return Event{}, false, nil
	}
	if !s.filter.Matches(opened.Values) {
		return Event{}, false, nil
	}
	s.delivered.Add(1)
	return receivedEvent(s.space.Type, notice.Feed, sealed.Event, opened), true, nil
}

func (s *Subscription) gap(f *feed.Feed, first, last uint64) error {
	s.gaps.Add(1)
	if f == nil {
		return &GapError{Type: s.space.Type.Name}
	}
	return &GapError{Type: f.Type, Publisher: f.PublisherName, Feed: f.ID.String(), First: first, Last: last}
}

// signal wakes the goroutine that waits on c, now or when it next does.
func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
