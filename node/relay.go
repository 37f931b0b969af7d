package node

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"
)

// takeRelaySeats seats a relay at the top of every tree. It holds each type's
// seats as a subscription whose keys have no clause, and so deliver nothing.
func (n *Node) takeRelaySeats(ctx context.Context) error {
	m := n.membership.Load()
	if !m.member.Relay {
		return nil
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, space := range m.spaces {
		group.Go(func() error {
			s := n.newSubscription(space)
			s.relay = true
			if err := s.start(ctx, subscribeOptions{}); err != nil {
				return fmt.Errorf("relaying %s: %w", space.Type.Name, err)
			}
			return nil
		})
	}
	return group.Wait()
}
