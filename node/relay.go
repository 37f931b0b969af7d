package node

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hedgerow-p2p/hedgerow/dissemination"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/peer"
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
	for _, space := range m.spaces {
		group.Go(func() error {
			s := n.newSubscription(space)
			s.relay = true
			s.options = peer.Options{Keep: true, Since: time.Now().Add(-space.Type.Retain), Held: held}
			if err := s.start(ctx, subscribeOptions{}); err != nil {
				return fmt.Errorf("relaying %s: %w", space.Type.Name, err)
			}
			return nil
		})
	}
	return group.Wait()
}
