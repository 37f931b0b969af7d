package publish

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/node/internal/errkind"
	"github.com/hedgerow-p2p/hedgerow/node/internal/membership"
	"github.com/hedgerow-p2p/hedgerow/node/internal/task"
)

const (
	// grantsRefresh is how often a refused event may ask whether the grants have changed.
	grantsRefresh = time.Second
	// keysPurpose is what a publisher's keys are saved under, with its type.
	keysPurpose = "write"
)

// RefreshGrants reports whether a feed that has refused an event has given way to one
// with newer grants.
func (p *Publisher) RefreshGrants(ctx context.Context, f *Feed) bool {
	ctx, cancel := context.WithTimeout(ctx, grantsRefresh)
	defer cancel()
	// If this fails, the grants that refused the event are the latest known.
	_ = p.whileChanging(ctx, func(ctx context.Context) error {
		if p.tasks.Clock.Since(p.fetched) < grantsRefresh {
			return nil
		}
		err := p.fetchKeysAfter(ctx, credentials.Epoch{})
		p.fetched = p.now()
		return errors.Join(err, p.changeFeed())
	})
	return p.batches.feed() != f
}

// keepRenewing fetches keys ahead and, after a rotation, changes feed.
func (p *Publisher) keepRenewing() {
	p.membership.KeepRenewing(p.tasks.Active(), p.core.Keys.Horizon, func(ctx context.Context) error {
		return p.whileChanging(ctx, p.renew)
	})
}

// The rest of this file runs under p.changing.

func (p *Publisher) renew(ctx context.Context) error {
	err := p.fetchKeys(ctx)
	err = errors.Join(err, p.replaceOutdatedFeed())
	if errors.Is(err, errkind.ErrDenied) {
		// Renewal rests until a later epoch. The next Publish asks again, and is told.
		p.core.Keys.SetHorizon(p.membership.Epoch())
		return nil
	}
	return err
}

func (p *Publisher) hasKeys() bool { return p.core.Keys.Get(p.membership.Epoch()) != nil }

// awaitKeys returns once the publisher has the keys of the epoch in force.
func (p *Publisher) awaitKeys(ctx context.Context, w *task.Wait) error {
	for !p.hasKeys() {
		if err := p.membership.KeyServer.Ask(ctx, w, membership.Request{Ask: p.fetchKeys, UseSaved: p.useSavedKeys}); err != nil {
			return err
		}
		if !p.hasKeys() {
			p.tasks.Clock.Sleep(ctx, membership.FirstRetry)
		}
	}
	return nil
}

// fetchKeys asks for the next epochs that the publisher lacks.
func (p *Publisher) fetchKeys(ctx context.Context) error {
	if !p.hasKeys() {
		return p.fetchKeysAfter(ctx, credentials.Epoch{})
	}
	return p.fetchKeysAfter(ctx, p.core.Keys.Horizon())
}

func (p *Publisher) fetchKeysAfter(ctx context.Context, held credentials.Epoch) error {
	m := p.membership
	p.fetched = p.now()
	var list *wire.Signed
	keys, err := membership.FetchMissing(m, held, func(epochs []credentials.Epoch) (keys []*wire.WriterKeys, err error) {
		keys, list, err = m.KeyServer.Writer(ctx, p.typ, epochs)
		return keys, err
	})
	if err == nil {
		err = m.FollowSchema(ctx)
	}
	if err == nil {
		err = p.takeList(list)
	}
	if err != nil {
		return err
	}
	p.core.Keys.Replace(keys, m.Epoch())
	p.saveKeys()
	// The grant may be newer than the statement that the roots will ask to see.
	if !slices.Contains(m.Current().Statement.PublishTypes, p.typ) {
		return m.Refresh(ctx)
	}
	return nil
}

func (p *Publisher) saveKeys() {
	p.membership.KeyServer.Save(&wire.KeyResponse{Writers: p.core.Keys.All(), Patterns: p.signedList}, keysPurpose, p.typ)
}

// useSavedKeys finds no use for those that the first release saved, which have no list.
func (p *Publisher) useSavedKeys() bool {
	if saved := p.membership.KeyServer.Saved(keysPurpose, p.typ); p.takeList(saved.GetPatterns()) == nil {
		p.core.Keys.Replace(saved.GetWriters(), p.membership.Epoch())
	}
	return p.hasKeys()
}
