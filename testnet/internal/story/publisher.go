package story

import (
	"context"
	"errors"
	"time"

	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/testnet/internal/story/verdict"
)

const (
	// publishTimeout bounds one burst, and the start of a one-shot publisher. It must exceed standInDelay.
	publishTimeout = 30 * time.Second
	// storeTimeout is how much of that a burst may wait for a relay.
	storeTimeout = 12 * time.Second
)

// A publisher publishes an actor's bursts, and takes down what became of each event.
type publisher struct {
	Actor
	config   *node.Config
	recorder *recorder
	bursts   <-chan Burst

	// counts has how many events each feed has. It lacks the feeds for which that is not sure.
	counts map[string]uint64
	seen   map[string]bool
}

// run opens a node for f, and takes down for how long it could serve its events.
func (p *publisher) run(ctx context.Context, f func(n *node.Node, opened time.Time) error) error {
	opened := time.Now()
	return withNode(ctx, p.config, func(n *node.Node) error {
		span := &verdict.Span{Of: p.Name, From: time.Now()}
		p.recorder.edit(func(h *verdict.History) { h.Runs = append(h.Runs, span) })
		defer p.recorder.edit(func(*verdict.History) { span.Until = time.Now() })
		return f(n, opened)
	})
}

// runOnceEach opens a node for each burst that waits, as cron would.
func (p *publisher) runOnceEach(ctx context.Context, _ func()) error {
	for len(p.bursts) > 0 && ctx.Err() == nil {
		burst := <-p.bursts
		limited, cancel := context.WithTimeout(ctx, publishTimeout)
		err := p.run(limited, func(n *node.Node, opened time.Time) error { return p.publish(limited, n, opened, burst) })
		cancel()
		if err != nil {
			p.recorder.say(p.Name, "fails: %v", err)
			p.skipRest()
		}
	}
	return nil
}

// skipRest spares the story a timeout for each further run.
func (p *publisher) skipRest() {
	for len(p.bursts) > 0 {
		<-p.bursts
	}
}

func (p *publisher) keepRunning(ctx context.Context, ready func()) error {
	return p.run(ctx, func(n *node.Node, opened time.Time) error {
		ready()
		for {
			select {
			case burst := <-p.bursts:
				limited, cancel := context.WithTimeout(ctx, publishTimeout)
				if err := p.publish(limited, n, opened, burst); err != nil {
					p.recorder.say(p.Name, "fails: %v", err)
				}
				cancel()
			case <-n.Done():
				return n.Err()
			case <-ctx.Done():
				return nil
			}
		}
	})
}

func (p *publisher) publish(ctx context.Context, n *node.Node, opened time.Time, burst Burst) error {
	var accepted []*verdict.Event
	for _, value := range burst.Values {
		// An event bears the time of its publisher's clock, which stands still while that sleeps.
		began := p.config.Env.Clock.Now().Round(0)
		e := &verdict.Event{Publisher: p.Name, Type: burst.Type, Opened: opened, Began: began, At: began}
		payload, err := p.recorder.addEvent(e, p.Grant, value, burst.Padding)
		if err != nil {
			return err
		}
		before := p.openFeeds(n)[e.Type]
		err = n.Publish(ctx, e.Type, node.Event{Payload: payload})
		p.recorder.edit(func(*verdict.History) { e.At = time.Now() })
		if errors.Is(err, node.ErrDenied) && !e.Granted {
			continue
		}
		if err != nil {
			return err
		}
		feed, seq := p.place(before, p.openFeeds(n)[e.Type])
		p.recorder.edit(func(*verdict.History) { e.Accepted, e.Feed, e.Seq = true, feed, seq })
		p.recorder.say(p.Name, "publishes event %d: %s with v = %d, number %d in feed %.8s", e.ID, e.Type, value, seq, feed)
		accepted = append(accepted, e)
	}
	return p.flush(ctx, n, accepted, burst.Stored)
}

// flush takes down whose disks have the events. If no relay confirms them, their publisher's still may.
func (p *publisher) flush(ctx context.Context, n *node.Node, events []*verdict.Event, requireStored bool) error {
	var unstored error
	if requireStored {
		limited, cancel := context.WithTimeout(ctx, storeTimeout)
		defer cancel()
		unstored = n.Flush(limited, node.RequireStored())
	}
	stored := requireStored && unstored == nil
	if !stored {
		if err := n.Flush(ctx); err != nil {
			return errors.Join(unstored, err)
		}
	}
	p.recorder.say(p.Name, "has flushed (stored: %t)", stored)
	p.recorder.edit(func(*verdict.History) {
		for _, e := range events {
			e.Flushed = time.Now()
			if stored {
				e.Stored = e.Flushed
			}
		}
	})
	return unstored
}

// openFeeds returns the node's feed of each type, and begins to count in those that are new.
func (p *publisher) openFeeds(n *node.Node) map[string]string {
	open := map[string]string{}
	for _, f := range n.Status().Feeds {
		open[f.Type] = f.Feed
		if !p.seen[f.Feed] {
			p.seen[f.Feed], p.counts[f.Feed] = true, 0
		}
	}
	return open
}

// place works out an event's feed and number, which Publish does not tell, from the feeds that were open
// before and after it. If those differ, it may lie in either, and later numbers are unsure too.
func (p *publisher) place(before, after string) (feed string, seq uint64) {
	if before != "" && before != after {
		delete(p.counts, after)
	}
	if _, sure := p.counts[after]; !sure {
		return "", 0
	}
	p.counts[after]++
	return after, p.counts[after]
}
