package publish

import (
	"context"
	"errors"
	"fmt"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/client"
	"github.com/hedgerow-p2p/hedgerow/node/internal/errkind"
	"github.com/hedgerow-p2p/hedgerow/node/internal/membership"
)

// followList changes feed whenever the bulletin names a newer list of patterns. Events go on under the old list
// meanwhile, since they are no less secret there.
func (p *Publisher) followList() {
	active := p.tasks.Active()
	for delay := membership.FirstRetry; active.Err() == nil; {
		bulletin := p.membership.Bulletin()
		// Keys come with a list too, and are not always followed by a change of feed. So the open feed's list counts.
		behind := func() bool {
			open := p.batches.feed()
			return p.core.List().Version < bulletin.Lists[p.typ] || (open != nil && open.header.ListVersion < bulletin.Lists[p.typ])
		}
		// A member that has lost its grant is refused until it has a new one, which comes with another bulletin.
		if behind() && !errors.Is(p.renewList(active), errkind.ErrDenied) && behind() {
			p.tasks.Clock.Sleep(active, delay)
			delay = min(2*delay, membership.LastRetry)
			continue
		}
		delay = membership.FirstRetry
		select {
		case <-bulletin.Outdated():
		case <-active.Done():
		}
	}
}

func (p *Publisher) renewList(ctx context.Context) error {
	// The request is made outside p.changing, so that a key server which is down cannot hold up the turn of an epoch.
	_, signed, err := p.membership.KeyServer.Writer(ctx, p.typ, nil)
	if err == nil {
		err = p.membership.FollowSchema(ctx)
	}
	if err != nil {
		return err
	}
	return p.whileChanging(ctx, func(context.Context) error {
		if err := p.takeList(signed); err != nil {
			p.tasks.Log.Warn("cannot use the latest list of patterns", "type", p.typ, "error", err)
			return err
		}
		p.saveKeys()
		return p.replaceOutdatedFeed()
	})
}

// takeList checks and indexes a list, unless the publisher has that one or a later. It runs under p.changing.
func (p *Publisher) takeList(signed *wire.Signed) error {
	snapshot := p.membership.Current()
	body, err := snapshot.Authority.Patterns(signed)
	if err != nil || !p.core.List().Before(body) {
		return err
	}
	// A list that claimed a generation beyond the bulletin's would never give way to that of a later authority.
	if body.GetGeneration() > p.membership.Epoch().Generation {
		return fmt.Errorf("%w: its list of patterns is ahead of its bulletin", client.ErrUnreachable)
	}
	list, err := feed.NewList(snapshot.Spaces[p.typ].At(body.GetGeneration()), body)
	if err != nil {
		return err
	}
	p.core.SetList(list)
	p.signedList = signed
	return nil
}
