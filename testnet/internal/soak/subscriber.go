package soak

import (
	"context"
	"fmt"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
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
	// ackEvery is how many envelopes a durable subscription acknowledges at once.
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
	if resuming {
		s.history.Resumed(s.stay)
	} else {
		s.stay = judge.NewStay(judge.Both(s.filter, s.grant))
	}
	ctx, stop := context.WithCancel(ctx)
	current, n, stay := &stream{stop: stop, ready: make(chan struct{}), ended: make(chan struct{})}, s.node, s.stay
	s.stream = current
	go func() {
		defer close(current.ended)
		defer stop()
		current.err = s.read(ctx, n, stay, current.ready)
	}()
	select {
	case <-current.ready:
	case <-current.ended:
		return s.alive()
	case <-time.After(patience):
		return fmt.Errorf("the subscription of %s is not ready after %v", n.Name, patience)
	}
	if !resuming {
		s.ready = time.Now()
	}
	return nil
}

func (s *subscriber) read(ctx context.Context, n cluster.Node, stay *judge.Stay, ready chan<- struct{}) error {
	options := api.SubscribeOptions{Ordered: s.ordered}
	if s.durable {
		options.Durable = s.name
	}
	for envelope, err := range n.SubscribeWith(ctx, eventType, s.filter.String(), options) {
		if err != nil {
			return err
		}
		switch envelope.Kind {
		case api.KindReady:
			close(ready)
		case api.KindGap:
			s.log.Debug(envelope.DescribeGap(), "node", n.Name)
			s.history.Reported(stay, judge.Gap{
				Publisher: envelope.Publisher, Feed: envelope.Feed, First: envelope.First, Last: envelope.Last, Reported: time.Now(),
			})
		case api.KindEvent:
			event, err := judge.ParseEvent(envelope.Data)
			if err != nil {
				return err
			}
			s.history.Delivered(stay, envelope.Publisher, event, judge.Place{Feed: envelope.Feed, Seq: envelope.Seq}, time.Now())
		}
		if envelope.Ack > 0 && envelope.Ack%ackEvery == 0 {
			if err := n.Acknowledge(ctx, s.name, envelope.Ack); err != nil {
				return err
			}
		}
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
		return s.suffer(ctx)
	})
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
		if !s.durable {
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
	if err := s.cluster.Admin.Revoke(s.node.Name); err != nil {
		return time.Time{}, err
	}
	hearing, cancel := context.WithTimeout(ctx, revocationLimit)
	defer cancel()
	rotation, err := s.cluster.Admin.LastRotation()
	if err != nil {
		return time.Time{}, err
	}
	for _, p := range s.publishers {
		p.awaitGeneration(hearing, rotation.Generation)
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

// owed reports whether something published by a time has neither come nor been in a gap.
func (s *subscriber) owed(until time.Time) bool {
	outcome, _ := s.history.Judge(s.stay, judge.Term{Ready: s.ready, Until: until})
	return outcome.Silent > 0
}

// close ends the subscription and judges it.
func (s *subscriber) close(owedUntil, barred time.Time) {
	s.stream.stop()
	<-s.stream.ended
	outcome, faults := s.history.Judge(s.stay, judge.Term{Ready: s.ready, Until: owedUntil, Barred: barred})
	for _, fault := range faults[:min(len(faults), maxFaults)] {
		s.log.Error(fault, "node", s.node.Name, "ready", s.ready.Format(time.TimeOnly), "faults", len(faults))
	}
	s.stay = nil
	s.note(func(report *report) {
		report.Add(outcome)
		report.subscriptions++
	})
}
