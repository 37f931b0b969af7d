package story

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/hedgerow-p2p/hedgerow/keyserver"
	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/testnet/internal/story/verdict"
)

func killed(ctx context.Context) bool { return errors.Is(context.Cause(ctx), errKilled) }

// withNode opens a node, and after f closes it or, if the process was killed, aborts it.
func withNode(ctx context.Context, config *node.Config, f func(*node.Node) error) error {
	n, err := node.Open(ctx, *config)
	if err != nil {
		return err
	}
	err = f(n)
	if killed(ctx) {
		return errors.Join(err, n.Abort())
	}
	return errors.Join(err, n.Close())
}

// keyServerProgram can only close the server, so a kill differs from a stop by the cut link alone.
func keyServerProgram(config keyserver.Config) program {
	return func(ctx context.Context, ready func()) error {
		server, err := keyserver.Start(ctx, config)
		if err != nil {
			return err
		}
		ready()
		select {
		case <-ctx.Done():
		case <-server.Done():
		}
		return errors.Join(server.Err(), server.Close())
	}
}

func relayProgram(config *node.Config) program {
	return func(ctx context.Context, ready func()) error {
		return withNode(ctx, config, func(n *node.Node) error {
			ready()
			select {
			case <-ctx.Done():
			case <-n.Done():
			}
			return n.Err()
		})
	}
}

// A subscriber takes down all that an actor's subscriptions yield.
type subscriber struct {
	Actor
	config   *node.Config
	recorder *recorder
	record   *verdict.Subscriber
}

func (s subscriber) run(ctx context.Context, ready func()) error {
	session := &verdict.Session{Began: time.Now()}
	if s.LookBack > 0 {
		session.Since = time.Now().Add(-s.LookBack)
	}
	s.recorder.edit(func(*verdict.History) { s.record.Sessions = append(s.record.Sessions, session) })
	err := withNode(ctx, s.config, func(n *node.Node) error {
		sub, err := n.Subscribe(ctx, s.Type, s.Filter.String(), s.options(session)...)
		if err != nil {
			// The node may take seconds to close, and what caused the failure may be over by then.
			s.recorder.edit(func(*verdict.History) { session.Ended = time.Now() })
			return err
		}
		s.recorder.edit(func(*verdict.History) { session.Ready, session.ReadableFrom = time.Now(), sub.ReadableFrom() })
		if from := sub.ReadableFrom(); !from.IsZero() {
			s.recorder.say(s.Name, "may read from %s", from.UTC().Format(time.StampMilli))
		}
		ready()
		err = s.read(ctx, sub, session)
		saved := !killed(ctx) && sub.Close() == nil
		s.recorder.edit(func(*verdict.History) { session.Ended, session.Crashed = time.Now(), !saved })
		return err
	})
	if ctx.Err() != nil {
		return nil
	}
	s.recorder.edit(func(*verdict.History) { session.Ended, session.Err = cmp.Or(session.Ended, time.Now()), err })
	return err
}

func (s subscriber) options(session *verdict.Session) []node.SubscribeOption {
	options := []node.SubscribeOption{node.OnCaughtUp(func() {
		s.recorder.say(s.Name, "has caught up")
		s.note(session, verdict.Yield{CaughtUp: true})
	})}
	if s.Durable {
		options = append(options, node.Durable("story"))
	}
	if s.Ordered {
		options = append(options, node.Ordered())
	}
	if s.All {
		options = append(options, node.SinceAll())
	}
	if !session.Since.IsZero() {
		options = append(options, node.Since(session.Since))
	}
	return options
}

func (s subscriber) read(ctx context.Context, sub *node.Subscription, session *verdict.Session) error {
	for event, err := range sub.Events(ctx) {
		if gap, ok := errors.AsType[*node.GapError](err); ok {
			s.recorder.say(s.Name, "is told: %v", gap)
			s.note(session, verdict.Yield{Gap: &verdict.Gap{
				Publisher: gap.Publisher, Feed: gap.Feed, First: gap.First, Last: gap.Last,
				From: gap.From, Until: gap.Until, Open: gap.Open, Unlisted: gap.Unlisted,
			}})
			continue
		}
		if err != nil {
			return err
		}
		id := s.recorder.identify(event.Payload, event.Publisher, event.Type)
		s.recorder.say(s.Name, "gets event %d (late: %t)", id, event.Late)
		s.note(session, verdict.Yield{Event: id, Late: event.Late})
	}
	return errors.New("the events ended although nobody closed the subscription")
}

func (s subscriber) note(session *verdict.Session, y verdict.Yield) {
	y.At = time.Now()
	s.recorder.edit(func(*verdict.History) { session.Yields = append(session.Yields, y) })
}
