package node

import (
	"context"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// HoldKeys fetches and renews a filter's keys as a subscription does, but takes
// no seats: two cores cannot carry the trees of a thousand nodes.
func (n *Node) HoldKeys(ctx context.Context, typ, filter string) error {
	var held credentials.Epoch
	fetch := func(ctx context.Context) error {
		keys, err := inGeneration(n, func() ([]*wire.ReaderKeys, error) { return n.keys.Reader(ctx, typ, filter, 1, n.lacking(held)) })
		if len(keys) > 0 {
			held = credentials.EpochFrom(keys[len(keys)-1].GetEpoch())
		}
		return err
	}
	if err := fetch(ctx); err != nil {
		return err
	}
	n.tasks.Go(func() { n.keepRenewing(n.active, func() credentials.Epoch { return held }, fetch) })
	return nil
}
