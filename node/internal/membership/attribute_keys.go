package membership

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/abe"
	"github.com/hedgerow-p2p/hedgerow/credentials/requirement"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/member"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/client"
	"github.com/hedgerow-p2p/hedgerow/node/internal/errkind"
	"github.com/hedgerow-p2p/hedgerow/node/internal/task"
)

// The purposes under which the keys are saved.
const (
	publicPurpose  = "attribute public"
	privatePurpose = "attributes"
)

// ErrNoKey means that an event may have been meant for the member, but cannot be read.
var ErrNoKey = errors.New("the key server no longer issues the epoch's attribute keys")

// AttributeKeys enforce publishers' requirements on readers. A member's own are costly
// to issue, so it asks for none until it meets a requirement, and renews them from then on.
type AttributeKeys struct {
	membership *Membership
	tasks      *task.Group

	public atomic.Pointer[publicKey]
	keys   member.Keyring[*wire.AttributeKey]
	// fetching is held while a key is fetched, so that none is asked for twice.
	fetching task.Mutex
	// fetchedAt has the bulletin's revision when each key that is held was asked for. fetching guards it.
	fetchedAt       map[credentials.Epoch]uint64
	loaded, renewed sync.Once
}

// NewAttributeKeys returns a member's keys, of which it holds none yet.
func NewAttributeKeys(m *Membership) *AttributeKeys {
	return &AttributeKeys{
		membership: m, tasks: m.tasks, fetching: task.NewMutex(), fetchedAt: map[credentials.Epoch]uint64{},
	}
}

// A publicKey is that of one authority, which began with the generation rekeyed.
type publicKey struct {
	*abe.Public
	rekeyed uint32
}

// Public returns the key with which a publisher seals under a requirement in an epoch. If a rekey has voided the
// epoch, it may be the next authority's, since nothing more is sealed in that epoch.
func (a *AttributeKeys) Public(ctx context.Context, epoch credentials.Epoch) (*abe.Public, error) {
	rekeyed := a.membership.Current().Authority.Succession().At(epoch.Generation).Generation
	if public := a.public.Load(); public != nil && public.rekeyed == rekeyed {
		return public.Public, nil
	}
	server, purpose := a.membership.KeyServer, []string{publicPurpose}
	if rekeyed > 0 {
		purpose = append(purpose, fmt.Sprint(rekeyed))
	}
	encoded := server.Saved(purpose...).GetAttributePublic()
	if len(encoded) == 0 {
		ctx, cancel := a.tasks.WhileActive(ctx)
		defer cancel()
		w := a.tasks.StartWait(nil)
		defer w.End()
		err := server.Ask(ctx, w, Request{
			What: "the key server, for the key that enforces requirements",
			Ask: func(ctx context.Context) (err error) {
				encoded, err = server.AttributePublic(ctx)
				return err
			},
		})
		if err != nil {
			return nil, err
		}
		server.Save(&wire.KeyResponse{AttributePublic: encoded}, purpose...)
	}
	public, err := abe.ParsePublic(encoded)
	if err == nil {
		a.public.Store(&publicKey{public, rekeyed})
	}
	return public, err
}

// AttributesIn returns all that the member's key for an epoch may hold. They are not
// known while its statement is older than the epoch's generation, since a change of
// attributes may have been the reason for the rotation.
func (a *AttributeKeys) AttributesIn(epoch credentials.Epoch) (attributes credentials.Attributes, known bool) {
	statement := a.membership.Current().Statement
	return statement.Attributes, statement.Epoch.Generation >= epoch.Generation
}

// KeyToMeet returns the member's key for a feed's epoch, and waits for the key server if
// it must. It returns feed.ErrWithheld if the member does not meet the requirement.
func (a *AttributeKeys) KeyToMeet(ctx context.Context, w *task.Wait, f *feed.Feed, readers *requirement.Expr) ([]byte, error) {
	var key *wire.AttributeKey
	err := a.membership.KeyServer.Ask(ctx, w, Request{
		What: fmt.Sprintf("the key server, for the key to events that %q limits to some readers", f.PublisherName),
		Ask: func(ctx context.Context) (err error) {
			key, err = a.keyIfMet(ctx, f.Epoch, readers)
			if errors.Is(err, client.ErrClock) {
				// A subscription that is under way waits for the clock, as its renewals do.
				return errkind.With(client.ErrUnreachable, err)
			}
			return err
		},
	})
	switch {
	case err != nil:
		return nil, err
	case key == nil:
		return nil, ErrNoKey
	case !readers.Matches(credentials.AttributesFrom(key.GetAttributes())):
		return nil, feed.ErrWithheld // The member has the attributes now, but did not then.
	}
	return key.GetKey(), nil
}

// keyIfMet asks for a key only if the member meets the requirement.
func (a *AttributeKeys) keyIfMet(ctx context.Context, epoch credentials.Epoch, readers *requirement.Expr) (*wire.AttributeKey, error) {
	if _, known := a.AttributesIn(epoch); !known {
		if err := a.membership.Refresh(ctx); err != nil {
			return nil, err
		}
	}
	switch attributes, known := a.AttributesIn(epoch); {
	case !known:
		return nil, fmt.Errorf("%w: it has yet to hear of the latest rotation", client.ErrUnreachable)
	case !readers.Matches(attributes):
		return nil, feed.ErrWithheld
	}
	defer a.startRenewing()
	key, err := a.key(ctx, epoch)
	if key == nil || readers.Matches(credentials.AttributesFrom(key.GetAttributes())) {
		return key, err
	}
	return a.latestKey(ctx, epoch)
}

// Resume loads the keys of an earlier run and, if there are any, goes on renewing them.
func (a *AttributeKeys) Resume() {
	a.loaded.Do(func() {
		saved := a.membership.KeyServer.Saved(privatePurpose).GetAttributeKeys()
		for _, key := range saved {
			a.hold(key)
		}
		if len(saved) > 0 {
			a.startRenewing()
		}
	})
}

// Horizon returns the epoch up to which keys have been fetched ahead, or zero if none have.
func (a *AttributeKeys) Horizon() credentials.Epoch { return a.keys.Horizon() }

func (a *AttributeKeys) startRenewing() {
	a.renewed.Do(func() {
		a.tasks.Go(func() { a.membership.KeepRenewing(a.tasks.Active(), a.keys.Horizon, a.renew) })
	})
}

func (a *AttributeKeys) renew(ctx context.Context) error {
	for _, epoch := range a.membership.Schedule().Missing(a.keys.Horizon(), a.tasks.Clock.Now()) {
		if epoch.Before(a.membership.Epoch()) {
			continue
		}
		if key, err := a.key(ctx, epoch); key == nil {
			return err
		}
		a.keys.SetHorizon(epoch)
	}
	return nil
}

// key returns the member's key for an epoch, or nil if none is issued. If it is not
// held, the key server is asked once.
func (a *AttributeKeys) key(ctx context.Context, epoch credentials.Epoch) (*wire.AttributeKey, error) {
	if key := a.keys.Get(epoch); key != nil {
		return key, nil
	}
	if err := a.fetching.Lock(ctx); err != nil {
		return nil, err
	}
	defer a.fetching.Unlock()
	if key := a.keys.Get(epoch); key != nil {
		return key, nil
	}
	return a.fetch(ctx, epoch)
}

// latestKey is like key, but asks again if anything has changed at the key server since the key was fetched. A grant
// may have opened the epoch, whose key then has all of the member's present attributes.
func (a *AttributeKeys) latestKey(ctx context.Context, epoch credentials.Epoch) (*wire.AttributeKey, error) {
	if err := a.fetching.Lock(ctx); err != nil {
		return nil, err
	}
	defer a.fetching.Unlock()
	if key := a.keys.Get(epoch); key != nil && a.fetchedAt[epoch] == a.membership.Bulletin().Revision {
		return key, nil
	}
	return a.fetch(ctx, epoch)
}

// fetch asks the key server once, and keeps the answer. The caller must hold fetching.
func (a *AttributeKeys) fetch(ctx context.Context, epoch credentials.Epoch) (*wire.AttributeKey, error) {
	revision := a.membership.Bulletin().Revision
	key, err := a.membership.KeyServer.AttributeKey(ctx, epoch)
	if key != nil {
		a.hold(key)
		maps.DeleteFunc(a.fetchedAt, func(e credentials.Epoch, _ uint64) bool { return a.keys.Get(e) == nil })
		a.fetchedAt[epoch] = revision
		a.membership.KeyServer.Save(&wire.KeyResponse{AttributeKeys: a.keys.All()}, privatePurpose)
	}
	return key, err
}

// hold trims first, so that an old key is not dropped before it has been used.
func (a *AttributeKeys) hold(key *wire.AttributeKey) {
	a.keys.Trim(a.membership.Schedule(), a.tasks.Clock.Now())
	a.keys.Add(key)
}
