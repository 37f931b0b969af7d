package node

import (
	"context"
	"errors"
	"slices"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

func (p *publisher) keysNow() *wire.WriterKeys { return p.keysOf(p.node.epoch(p.node.env.Clock.Now())) }

func (p *publisher) keysOf(epoch credentials.Epoch) *wire.WriterKeys {
	if i := slices.IndexFunc(p.keys, func(keys *wire.WriterKeys) bool { return credentials.EpochFrom(keys.GetEpoch()) == epoch }); i >= 0 {
		return p.keys[i]
	}
	return nil
}

func (p *publisher) latestEpoch() credentials.Epoch {
	if latest := p.latest.Load(); latest != nil {
		return *latest
	}
	return credentials.Epoch{}
}

// addKeys takes keys in ascending order, in place of any from their first epoch on.
func (p *publisher) addKeys(keys []*wire.WriterKeys) {
	if len(keys) == 0 {
		return
	}
	now, first := p.node.epoch(p.node.env.Clock.Now()), credentials.EpochFrom(keys[0].GetEpoch())
	p.keys = append(slices.DeleteFunc(p.keys, func(held *wire.WriterKeys) bool {
		epoch := credentials.EpochFrom(held.GetEpoch())
		return epoch.Before(now) || !epoch.Before(first)
	}), keys...)
	p.latest.Store(new(credentials.EpochFrom(keys[len(keys)-1].GetEpoch())))
}

// fetchKeys asks for the next epochs that the publisher lacks.
func (p *publisher) fetchKeys(ctx context.Context) error {
	if p.keysNow() == nil {
		return p.fetchKeysAfter(ctx, credentials.Epoch{})
	}
	return p.fetchKeysAfter(ctx, p.latestEpoch())
}

func (p *publisher) fetchKeysAfter(ctx context.Context, held credentials.Epoch) error {
	n, typ := p.node, p.typ
	p.fetched = p.node.env.Clock.Now()
	keys, err := inGeneration(n, func() ([]*wire.WriterKeys, error) { return n.keys.Writer(ctx, typ, n.lacking(held)) })
	if err == nil {
		err = n.followSchema(ctx)
	}
	if err != nil {
		return err
	}
	p.addKeys(keys)
	n.saveKeys(&wire.KeyResponse{Writers: p.keys}, "write", typ)
	if !slices.Contains(n.membership.Load().member.PublishTypes, typ) {
		return n.refreshMembership(ctx)
	}
	return nil
}

func (p *publisher) useSavedKeys() bool {
	p.addKeys(p.node.savedKeys("write", p.typ).GetWriters())
	return p.keysNow() != nil
}

// renew fetches keys ahead and, after a rotation, changes feed.
func (p *publisher) renew(ctx context.Context) error {
	err := p.fetchKeys(ctx)
	if out := p.current.Load(); out != nil && !p.inForce(out, p.node.env.Clock.Now()) {
		err = errors.Join(err, p.changeFeed())
	}
	if errors.Is(err, ErrDenied) {
		// The next Publish asks again, and is told.
		p.latest.Store(new(p.node.epoch(p.node.env.Clock.Now())))
		return nil
	}
	return err
}

// changeFeed opens the feed of the epoch in force. Without its keys it closes
// the last, so that subscribers need not wonder how that ended.
func (p *publisher) changeFeed() error {
	if keys := p.keysNow(); keys != nil {
		return p.rotate(keys)
	}
	if last := p.switchTo(nil); last != nil {
		p.suspended = feed.Predecessor{ID: last.Feed().ID, Ended: p.node.env.Clock.Now()}
		p.linked.Store(false)
		p.record(last)
	}
	return nil
}
