package node

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/hedgerow-p2p/hedgerow/dissemination"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/member"
)

// takeRelaySeats seats a relay at the top of every tree. It holds each type's
// seats as a subscription whose keys have no clause, and so deliver nothing.
// They store all events instead, starting with those that the relay has missed.
func (n *Node) takeRelaySeats(ctx context.Context) error {
	m := n.membership.Load()
	if !m.member.Relay {
		return nil
	}
	held := map[feed.ID]dissemination.Range{}
	for _, f := range n.keeper.Feeds() {
		held[f.ID] = f.Held
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, t := range m.schema.Types {
		if n.relays(t.Name) {
			continue
		}
		group.Go(func() error {
			s := n.newSubscription(t.Name)
			s.relay = true
			s.options = member.Options{Keep: true, Since: n.env.Clock.Now().Add(-t.Retain), Held: held}
			if err := s.start(ctx, subscribeOptions{}); err != nil {
				s.end(err)
				return fmt.Errorf("relaying %s: %w", t.Name, err)
			}
			return nil
		})
	}
	return group.Wait()
}

func (n *Node) relays(typ string) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.ContainsFunc(sortedValues(n.subscriptions), func(s *Subscription) bool { return s.relay && s.typ == typ })
}

// keepRelaying seats a relay in the trees of each type that is added. Those of
// a new attribute come with the type's next keys.
func (n *Node) keepRelaying() {
	for {
		select {
		case <-n.adopted:
		case <-n.active.Done():
			return
		}
		if err := n.takeRelaySeats(n.active); err != nil && n.env.Clock.Sleep(n.active, lastRetry) {
			n.log.Warn("cannot relay a new type; trying again", "error", err)
			signal(n.adopted)
		}
	}
}
