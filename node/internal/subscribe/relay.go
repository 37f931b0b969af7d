package subscribe

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/hedgerow-p2p/hedgerow/node/internal/membership"
)

// TakeRelaySeats seats the node at the top of every tree, if it is a relay. It holds each
// type's seats as a subscription whose keys have no clause, and so deliver nothing. They
// store all events instead, starting with those that the relay has missed.
func (all *Subscriptions) TakeRelaySeats(ctx context.Context) error {
	snapshot := all.cfg.Membership.Current()
	if !snapshot.Statement.Relay {
		return nil
	}
	running := all.snapshot()
	group, ctx := errgroup.WithContext(ctx)
	for _, t := range snapshot.Schema.Types {
		if slices.ContainsFunc(running, func(s *Subscription) bool { return s.request.relay && s.request.Type == t.Name }) {
			continue
		}
		request := Request{Type: t.Name, All: true, relay: true}
		group.Go(func() error {
			if _, err := all.Start(ctx, request); err != nil {
				return fmt.Errorf("relaying %s: %w", t.Name, err)
			}
			return nil
		})
	}
	return group.Wait()
}

// KeepRelaying seats a relay in the trees of each type that is added to the schema. The
// seats for a new attribute need no such help, as they come with the type's next keys.
func (all *Subscriptions) KeepRelaying() {
	tasks := all.cfg.Tasks
	for {
		select {
		case <-all.cfg.Membership.Renewed():
		case <-tasks.Active().Done():
			return
		}
		for {
			err := all.TakeRelaySeats(tasks.Active())
			if err == nil || !tasks.Clock.Sleep(tasks.Active(), membership.LastRetry) {
				break
			}
			tasks.Log.Warn("cannot relay a new type; trying again", "error", err)
		}
	}
}
