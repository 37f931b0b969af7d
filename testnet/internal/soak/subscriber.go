package soak

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/internal/clock"
	"github.com/hedgerow-p2p/hedgerow/keyserver"
	"github.com/hedgerow-p2p/hedgerow/testnet/internal/cluster"
	"github.com/hedgerow-p2p/hedgerow/testnet/internal/judge"
)

const (
	// underWay is how long an event, or its gap, may take to reach a subscriber. One
	// that is cut short is not owed what was published later than this before.
	underWay = 45 * time.Second
	// revocationLimit is when a revocation counts, even if a publisher has not heard.
	revocationLimit = 5 * time.Second
	// ackEvery is how many envelopes a durable subscription that crashes acknowledges at once.
	ackEvery = 16
	// maxFaults is how many are shown for each subscription.
	maxFaults = 5
)

// A subscriber plays a role, with one subscription after another.
type subscriber struct {
	*run
	role
	node cluster.Node
	// stay is nil between two subscriptions. It outlasts the crashes of a durable one.
	stay   *judge.Stay
	ready  time.Time
	stream *stream
}

// A stream is one request for a subscription's envelopes.
type stream struct {
	stop         context.CancelFunc
	ready, ended chan struct{}
	// err is why it ended, once ended is closed.
	err error

	// mu is held while an envelope is handled. Once left is set, no more are.
	mu   sync.Mutex
	left bool
	// waiting is what the last heartbeat said that the subscription waits for.
	waiting string
}

func (s *subscriber) enrol(ctx context.Context) (err error) {
	grant := eventType
	if !s.grant.IsZero() {
		grant += ": " + s.grant.String()
	}
	s.node, err = s.add(ctx, s.role, keyserver.Grants{Subscribe: []string{grant}})
	if err != nil {
		return err
	}
	return s.subscribe(ctx)
}

// subscribe returns when the subscription is ready.
func (s *subscriber) subscribe(ctx context.Context) error {
	resuming := s.stay != nil
	if !resuming {
		s.stay = judge.NewStay(judge.Both(s.filter, s.grant))
	}
	ctx, stop := context.WithCancel(ctx)
	current, n, stay := &stream{stop: stop, ready: make(chan struct{}), ended: make(chan struct{})}, s.node, s.stay
	s.stream = current
	go func() {
		defer close(current.ended)
		defer stop()
		current.err = s.read(ctx, n, stay, current)
	}()
	select {
	case <-current.ready:
	case <-current.ended:
		return s.alive()
	case <-time.After(patience):
		current.mu.Lock()
		defer current.mu.Unlock()
		return fmt.Errorf("the subscription of %s is not ready after %v, and is waiting for %s",
			n.Name, patience, cmp.Or(current.waiting, "something that it has not named"))
	}
	if !resuming {
		s.ready = time.Now()
	}
	return nil
}

func (s *subscriber) read(ctx context.Context, n cluster.Node, stay *judge.Stay, current *stream) error {
	options := api.SubscribeOptions{Ordered: s.ordered}
	if s.durable {
		options.Durable = s.name
	}
	for envelope, err := range n.SubscribeWith(ctx, eventType, s.filter.String(), options) {
		if err != nil {
			return err
		}
		if err := s.handle(ctx, n, stay, current, envelope); err != nil {
			return err
		}
	}
	return nil
}

func (s *subscriber) handle(ctx context.Context, n cluster.Node, stay *judge.Stay, current *stream, e api.Envelope) error {
	current.mu.Lock()
	defer current.mu.Unlock()
	if current.left {
		return nil
	}
	switch e.Kind {
	case api.KindHeartbeat:
		current.waiting = e.Waiting
	case api.KindReady:
		close(current.ready)
	case api.KindGap:
		s.log.Debug(e.DescribeGap(), "node", n.Name)
		s.history.Reported(stay, judge.Gap{
			Publisher: e.Publisher, Feed: e.Feed, First: e.First, Last: e.Last, From: e.From, Until: e.Until,
			Open: e.Open, Reported: time.Now(),
		})
	case api.KindEvent:
		event, err := judge.ParseEvent(e.Data)
		if err != nil {
			return err
		}
		s.history.Delivered(stay, e.Publisher, event, judge.Place{Feed: e.Feed, Seq: e.Seq}, e.Late, time.Now())
	}
	if e.Ack > 0 && (s.fate == away || e.Ack%ackEvery == 0) {
		return n.Acknowledge(ctx, s.name, e.Ack)
	}
	return nil
}

// alive returns an error if the subscription has ended of itself.
func (s *subscriber) alive() error {
	select {
	case <-s.stream.ended:
		return fmt.Errorf("the subscription of %s ended: %w", s.node.Name, s.stream.err)
	default:
		return nil
	}
}

func (s *subscriber) play(ctx, during context.Context) error {
	if s.fate == spared {
		return nil
	}
	return s.repeat(during, s.first, s.period, func() error {
		if err := s.alive(); err != nil {
			return err
		}
		if s.fate == away {
			return s.goAway(ctx, during)
		}
		return s.suffer(ctx)
	})
}

// goAway leaves with all acknowledged that it has handled, so nothing may come twice.
// It returns when the subscription is ready again, early if the soak ends.
func (s *subscriber) goAway(ctx, during context.Context) (err error) {
	s.stream.mu.Lock()
	s.stream.left = true
	s.stream.mu.Unlock()
	s.stream.stop()
	<-s.stream.ended
	if err := s.cluster.Stop(s.node.Peer); err != nil {
		return fmt.Errorf("stopping %s: %w", s.name, err)
	}
	if !clock.System().Sleep(during, min(awayFor, time.Until(s.start.Add(s.Duration)))) {
		return during.Err()
	}
	s.note(func(report *report) { report.absences++ })
	if s.node, err = s.cluster.Resume(ctx, s.node); err != nil {
		return err
	}
	return s.subscribe(ctx)
}

// suffer meets the role's fate, and returns when the next subscription is ready.
func (s *subscriber) suffer(ctx context.Context) (err error) {
	owedUntil := time.Now().Add(-underWay)
	switch s.fate {
	case resubscribed:
		s.close(owedUntil, time.Time{})
		return s.subscribe(ctx)
	case restarted:
		n, err := s.cluster.Restart(ctx, s.node.Peer)
		if err != nil {
			return err
		}
		s.note(func(report *report) { report.kills++ })
		<-s.stream.ended
		if s.durable {
			s.history.Resumed(s.stay)
		} else {
			s.close(owedUntil, time.Time{})
		}
		s.node = n
		return s.subscribe(ctx)
	}
	var barred time.Time
	if s.fate == replaced {
		s.note(func(report *report) { report.kills++ })
	} else {
		barred, err = s.revoke(ctx)
		if err != nil {
			return err
		}
	}
	if err := s.cluster.Remove(s.node.Peer); err != nil {
		return err
	}
	s.close(owedUntil, barred)
	return s.enrol(ctx)
}

// revoke returns the time at which the revocation took effect, once the
// subscription has ended.
func (s *subscriber) revoke(ctx context.Context) (time.Time, error) {
	generation, err := s.revokeMember(s.node.Name)
	if err != nil {
		return time.Time{}, err
	}
	hearing, cancel := context.WithTimeout(ctx, revocationLimit)
	defer cancel()
	for _, p := range s.publishers {
		p.awaitGeneration(hearing, generation)
	}
	barred := time.Now()
	s.note(func(report *report) { report.revocations++ })
	select {
	case <-s.stream.ended:
		return barred, ctx.Err()
	case <-time.After(patience):
		return barred, fmt.Errorf("the subscription of %s still runs %v after its revocation", s.node.Name, patience)
	}
}

// revokeMember returns the generation of keys that follows.
func (r *run) revokeMember(name string) (generation uint32, err error) {
	r.keyServer.RLock()
	defer r.keyServer.RUnlock()
	if err := r.cluster.Admin.Revoke(name); err != nil {
		return 0, err
	}
	rotation, err := r.cluster.Admin.LastRotation()
	return rotation.Generation, err
}

// owed reports whether something published by a time has neither come nor been in a gap that excuses it.
func (s *subscriber) owed(until time.Time) bool {
	outcome, _ := s.history.Judge(s.stay, judge.Term{Ready: s.ready, Until: until, Complete: s.owedEverything()})
	return outcome.Silent+outcome.Forsaken > 0
}

// close ends the subscription and judges it.
func (s *subscriber) close(owedUntil, barred time.Time) {
	s.stream.stop()
	<-s.stream.ended
	term := judge.Term{Ready: s.ready, Until: owedUntil, Barred: barred, Complete: s.owedEverything()}
	outcome, faults := s.history.Judge(s.stay, term)
	if s.fate == away {
		outcome.Slowest = 0 // That would only measure the absence.
	}
	for _, fault := range faults[:min(len(faults), maxFaults)] {
		s.log.Error(fault, "node", s.node.Name, "ready", s.ready.Format(time.TimeOnly), "faults", len(faults))
	}
	s.stay = nil
	s.note(func(report *report) {
		report.Add(outcome)
		report.subscriptions++
	})
}
