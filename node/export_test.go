package node

import (
	"context"
	"errors"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/directory"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/node/internal/audience"
	"github.com/hedgerow-p2p/hedgerow/node/internal/group"
	"github.com/hedgerow-p2p/hedgerow/node/internal/idempotency"
	"github.com/hedgerow-p2p/hedgerow/node/internal/membership"
	"github.com/hedgerow-p2p/hedgerow/node/internal/publish"
	"github.com/hedgerow-p2p/hedgerow/node/internal/subscribe"
	"github.com/hedgerow-p2p/hedgerow/node/internal/view"
)

// RouterStats returns the counters of the node's router.
func (n *Node) RouterStats() dissemination.Stats { return n.driver.Describe().Stats.Stats }

// FeedRecords returns the feeds in the node's copy of the directory.
func (n *Node) FeedRecords() (feeds []*directory.Feed) {
	for _, r := range n.driver.Directory.Records() {
		if r.Feed != nil {
			feeds = append(feeds, r.Feed)
		}
	}
	return feeds
}

// KnowsTheDirectory returns nil once the core has had time to note that the directory has been read.
func (n *Node) KnowsTheDirectory() error {
	if synced, _ := n.driver.Directory.LastReading(); n.tasks.Clock.Since(synced) < 1500*time.Millisecond {
		return errors.New("the router may not have swept since the directory was read")
	}
	return nil
}

// Readers returns all that a subscription could open events with.
func (s *Subscription) Readers() (readers map[credentials.Epoch]*feed.Reader, err error) {
	readers = map[credentials.Epoch]*feed.Reader{}
	for _, keys := range s.source.(*subscribe.Subscription).Keys() {
		readers[credentials.EpochFrom(keys.GetEpoch())], err = keys.Reader()
		if err != nil {
			return nil, err
		}
	}
	return readers, nil
}

// Routes returns the patterns of the HTTP API.
func (n *Node) Routes() []string { return n.http.Routes() }

// WaitingStreams counts the HTTP streams that wait for a client to come back.
func (n *Node) WaitingStreams() int { return n.http.WaitingStreams() }

// Pairings counts those for tags and for locks.
func (n *Node) Pairings() uint64 {
	return n.driver.Secrets.Work.TagSecrets.Load() + n.driver.Secrets.Work.ReaderSecrets.Load()
}

// AttributeKeysUntil returns how far attribute keys have been fetched ahead.
func (n *Node) AttributeKeysUntil() time.Time {
	return n.membership.Schedule().Expiry(n.attributes.Horizon())
}

// PublishUnchecked publishes a JSON event as a member with other software may,
// whatever its depth.
func (n *Node) PublishUnchecked(ctx context.Context, typ string, payload []byte) error {
	p, err := n.publishers.Of(typ)
	if err != nil {
		return err
	}
	f, err := p.Feed(ctx)
	if err != nil {
		return err
	}
	values, err := f.Space.Type.ReadEvent(payload)
	if err != nil {
		return err
	}
	_, err = p.Seal(ctx, f, publish.Event{Values: values, Payload: payload}, publish.Options{})
	return err
}

// AudienceThen is Audience, and runs f between reading the list and sealing.
func AudienceThen(f func()) PublishOption {
	return func(o *publishOptions) {
		o.Audience = func(lists *audience.Lists, typ string) (*audience.List, error) {
			defer f()
			return lists.ToPublish(typ)
		}
	}
}

// Unwrap opens a wrap's audience part with the node's own key.
func (n *Node) Unwrap(f *feed.Feed, w *feed.Wrap) ([]byte, error) {
	return n.audiences.Unwrap(f, w.Audience)
}

// HoldKeys fetches and renews a filter's keys as a subscription does, but takes
// no seats: two cores cannot carry the trees of a thousand nodes.
func (n *Node) HoldKeys(ctx context.Context, typ, filter string) error {
	var held credentials.Epoch
	fetch := func(ctx context.Context) error {
		ask := func(epochs []credentials.Epoch) ([]*wire.ReaderKeys, error) {
			return n.membership.KeyServer.Reader(ctx, typ, filter, 1, epochs)
		}
		keys, err := membership.FetchMissing(n.membership, held, ask)
		if len(keys) > 0 {
			held = credentials.EpochFrom(keys[len(keys)-1].GetEpoch())
		}
		return err
	}
	if err := fetch(ctx); err != nil {
		return err
	}
	n.tasks.Go(func() { n.membership.KeepRenewing(n.tasks.Active(), func() credentials.Epoch { return held }, fetch) })
	return nil
}

// Limits are those of groups, views and idempotency keys.
type Limits struct {
	Group *group.Limits
	Views *view.Limits
	Keys  *idempotency.Limits
}

// OpenLimited is Open with limits that a test has lowered, so that it can go past them quickly.
func OpenLimited(ctx context.Context, config Config, lower func(Limits)) (*Node, error) {
	s, err := config.check()
	if err != nil {
		return nil, err
	}
	lower(Limits{&s.limits.group, &s.limits.views, &s.limits.keys})
	return open(ctx, s)
}
