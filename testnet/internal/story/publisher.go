package story

import (
	"context"
	"errors"
	"time"

	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/testnet/internal/story/verdict"
)

const (
	// publishTimeout bounds one burst, and the start of a one-shot publisher.
	publishTimeout = 15 * time.Second
	// feedPoll is how often a long-running publisher is asked for its feeds. It is less than an epoch.
	feedPoll = 5 * time.Second
)

// A publisher publishes an actor's bursts, and takes down what became of each event.
type publisher struct {
	Actor
	config   node.Config
	recorder *recorder
	bursts   <-chan Burst

	// counts has how many events each feed has. It lacks the feeds for which that is not sure.
	counts map[string]uint64
	seen   map[string]bool
}

// runOnceEach opens a node for each burst that waits, as cron would.
func (p *publisher) runOnceEach(ctx context.Context, _ func()) error {
	for len(p.bursts) > 0 && ctx.Err() == nil {
		burst := <-p.bursts
		limited, cancel := context.WithTimeout(ctx, publishTimeout)
		opened := time.Now()
		err := withNode(limited, p.config, func(n *node.Node) error { return p.publish(limited, n, opened, burst) })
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
	opened := time.Now()
	return withNode(ctx, p.config, func(n *node.Node) error {
		ready()
		for {
			select {
			case burst := <-p.bursts:
				limited, cancel := context.WithTimeout(ctx, publishTimeout)
				if err := p.publish(limited, n, opened, burst); err != nil {
					p.recorder.say(p.Name, "fails: %v", err)
				}
				cancel()
			case <-time.After(feedPoll):
				p.openFeeds(n)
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
		e := &verdict.Event{Publisher: p.Name, Type: burst.Type, Opened: opened}
		payload, err := p.recorder.addEvent(e, p.Grant, value, burst.Padding)
		if err != nil {
			return err
		}
		before := p.openFeeds(n)[e.Type]
		err = n.Publish(ctx, e.Type, node.Event{Payload: payload})
		if errors.Is(err, node.ErrDenied) && !e.Granted {
			continue
		}
		if err != nil {
			return err
		}
		feed, seq := p.place(before, p.openFeeds(n)[e.Type])
		p.recorder.edit(func(*verdict.History) { e.At, e.Accepted, e.Feed, e.Seq = time.Now(), true, feed, seq })
		p.recorder.say(p.Name, "publishes event %d: %s with v = %d, number %d in feed %.8s", e.ID, e.Type, value, seq, feed)
		accepted = append(accepted, e)
	}
	if !burst.Stored {
		return n.Flush(ctx)
	}
	if err := n.Flush(ctx, node.RequireStored()); err != nil {
		return err
	}
	p.recorder.say(p.Name, "is told that they are stored")
	p.recorder.edit(func(*verdict.History) {
		for _, e := range accepted {
			e.Stored = true
		}
	})
	return nil
}

// openFeeds returns the node's feed of each type, and takes down those that are new.
func (p *publisher) openFeeds(n *node.Node) map[string]string {
	open := map[string]string{}
	for _, f := range n.Status().Feeds {
		open[f.Type] = f.Feed
		if !p.seen[f.Feed] {
			p.seen[f.Feed], p.counts[f.Feed] = true, 0
			p.recorder.edit(func(h *verdict.History) { h.Feeds[p.Name] = append(h.Feeds[p.Name], time.Now()) })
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
