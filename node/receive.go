package node

import (
	"context"
	"errors"
	"iter"

	"github.com/hedgerow-p2p/hedgerow/dissemination"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/member"
)

var errAbandoned = errors.New("a loop over the durable subscription panicked; subscribe again to resume with that event")

// A delivery is an event or a gap for the user.
type delivery struct {
	event Event
	gap   *GapError
	// ticket is what a durable subscription's cursor waits for.
	ticket uint64
}

// Events yields the subscription's events, in order for each publisher within
// a seat; see Ordered for more. A *GapError reports events that will never
// come, and iteration goes on. Any other error is the last: ctx's, ErrClosed if
// the node was closed, or ErrDenied. After Close, iteration just ends.
//
// A slow loop holds up no other subscriber. It catches up from the logs of
// other members, and what they no longer have becomes a gap. A loop that is
// left can be taken up again without loss; loops that run at once share the
// events.
func (s *Subscription) Events(ctx context.Context) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		alone := s.loops.Add(1) == 1
		defer s.loops.Add(-1)
		if alone && s.cursor != nil && ctx.Err() == nil {
			s.cursor.finishDoubtful()
		}
		for {
			d, err := s.next(ctx)
			if err != nil {
				if !errors.Is(err, errUnsubscribed) {
					yield(Event{}, err)
				}
				return
			}
			if !s.offer(ctx, d, yield) {
				return
			}
		}
	}
}

// offer runs the loop's body, and then lets a durable cursor pass.
func (s *Subscription) offer(ctx context.Context, d delivery, yield func(Event, error) bool) (more bool) {
	var err error
	if d.gap != nil {
		err = d.gap
	}
	if s.cursor == nil {
		return yield(d.event, err)
	}
	if !s.cursor.enter() {
		return true // The subscription has just ended, and the name's next user gets d.
	}
	defer s.cursor.leave()
	returned := false
	defer func() {
		if !returned {
			s.end(errAbandoned)
		}
	}()
	more, returned = yield(d.event, err), true
	if ctx.Err() == nil {
		s.cursor.finish(d.ticket, d.ticket)
	} else {
		// The body may have given up halfway, as when its program got a signal.
		s.cursor.doubt(d)
		signal(s.inbox.filled)
		signal(s.cursor.room)
	}
	return more
}

func (s *Subscription) next(ctx context.Context) (delivery, error) {
	in := &s.inbox
	select {
	case in.turn <- struct{}{}:
	default: // A select of two channels costs far more than this one.
		select {
		case in.turn <- struct{}{}:
		case <-ctx.Done():
			return delivery{}, ctx.Err()
		}
	}
	defer func() { <-in.turn }()
	for {
		switch {
		case s.live.Err() != nil:
			return delivery{}, context.Cause(s.live)
		case ctx.Err() != nil:
			return delivery{}, ctx.Err()
		}
		if s.cursor != nil {
			if d, found := s.cursor.takeDoubtful(); found {
				return d, nil
			}
		}
		var awaited <-chan struct{}
		switch {
		case s.cursor != nil && s.cursor.full():
			awaited = s.cursor.room
		case in.current != nil:
			if d, wanted := s.advance(); wanted {
				return d, nil
			}
			awaited, in.unwrapping = in.unwrapping, nil
		default:
			if in.current = in.pop(); in.current == nil {
				awaited = in.filled
			}
		}
		if awaited != nil {
			select {
			case <-awaited:
			case <-s.live.Done():
			case <-ctx.Done():
			}
		}
	}
}

// advance takes one step through the current letter, and reports whether that
// gave something for the user.
func (s *Subscription) advance() (d delivery, wanted bool) {
	in, l := &s.inbox, s.inbox.current
	m := move{via: l.Via, checkpoint: l.Checkpoint}
	switch {
	case l.Checkpoint != nil:
		in.current = nil
	case l.Gap != nil:
		in.current = nil
		if d.gap, wanted = s.gapError(*l.Gap), !l.repeat; l.Gap.Feed != nil {
			m.feed, m.through = l.Gap.Feed.ID, l.Gap.Last
		}
	case len(l.Events) == 0:
		in.current = nil
		s.node.step(func() { s.node.core.Router.Consumed(l.Consumer) })
		return d, false
	default:
		sealed := l.Events[0]
		if d, wanted = s.open(l, sealed); in.unwrapping == nil {
			l.Events = l.Events[1:]
		}
		if !wanted {
			return d, false // The next checkpoint covers it.
		}
		m = move{via: sealed.Via, feed: l.Feed.ID, through: sealed.Seq}
	}
	switch {
	case wanted && d.gap != nil:
		s.gaps.Add(1)
	case wanted:
		s.delivered.Add(1)
	}
	switch {
	case s.cursor != nil && wanted:
		d.ticket = s.cursor.hand(m)
	case s.cursor != nil:
		s.cursor.pass(m)
	}
	return d, wanted
}

func (s *Subscription) open(l *letter, sealed member.Sealed) (d delivery, wanted bool) {
	lost := dissemination.Gap{Feed: l.Feed, First: sealed.Seq, Last: sealed.Seq}
	if l.keys == nil {
		return delivery{gap: s.gapError(lost)}, true
	}
	reader, err := l.keys.reader()
	if err != nil {
		s.end(err)
		return d, false
	}
	var opened *feed.Opened
	if sealed.Body != nil {
		opened, err = reader.OpenLarge(l.Feed, sealed.Event, sealed.Body, sealed.Via)
	} else {
		opened, err = reader.Open(l.Feed, sealed.Event, sealed.Via)
	}
	if err == nil {
		s.opened.Add(1)
	}
	if reader.WasCold() {
		s.openAhead(l)
	}
	switch {
	case errors.Is(err, errUnwrapping):
		return d, false
	case errors.Is(err, errNoKey):
		return delivery{gap: s.gapError(lost)}, true
	case errors.Is(err, feed.ErrWithheld):
		s.withheld.Add(1)
		return d, false
	case err != nil:
		s.node.drops.AddError(err)
		return d, false
	case !s.filter.Matches(opened.Values):
		s.filteredOut.Add(1)
		s.trial.see(opened.Values)
		return d, false
	case sealed.Late && s.options.Ordered:
		d.gap = s.gapError(lost)
		d.gap.Late = true
		return d, true
	}
	return delivery{event: receivedEvent(l.keys.space.Type, l.Feed, sealed.Event, opened)}, true
}

// openAhead lets other cores start on the locks of the events that follow a
// letter's first, as cold events come in runs.
func (s *Subscription) openAhead(current *letter) {
	skip, left := 1, feed.Lookahead()
	for _, l := range s.inbox.appendFirst([]*letter{current}, left) {
		if l.keys == nil {
			continue
		}
		events := l.Events[skip:min(len(l.Events), skip+left)]
		if reader, err := l.keys.reader(); err == nil {
			for _, sealed := range events {
				reader.Expect(l.Feed, sealed.Event, sealed.Via)
			}
		}
		skip, left = 0, left-len(events)
	}
}

func (s *Subscription) gapError(gap dissemination.Gap) *GapError {
	e := &GapError{Type: s.typ, Publisher: gap.Publisher, First: gap.First, Last: gap.Last, Possible: gap.Possible}
	if gap.Feed != nil {
		e.Publisher, e.Feed = gap.Feed.PublisherName, gap.Feed.ID.String()
	}
	return e
}
