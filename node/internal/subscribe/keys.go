package subscribe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/internal/member"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/node/internal/errkind"
	"github.com/hedgerow-p2p/hedgerow/node/internal/membership"
	"github.com/hedgerow-p2p/hedgerow/node/internal/task"
)

// A keyFetcher gets a subscription its keys: for the coming epochs as time passes, and for
// past ones as the core finds events of those to read.
type keyFetcher struct {
	lifetime
	cfg     Config
	request *Request
	core    *member.Subscription
	// needed is signalled when the core wants the keys of a past epoch.
	needed task.Signal
}

func (k *keyFetcher) space() *credentials.Space { return k.cfg.Membership.Space(k.request.Type) }

func (k *keyFetcher) narrowedTo() string {
	return k.core.NarrowedTo(k.cfg.Membership.Schedule(), k.cfg.Tasks.Clock.Now())
}

// fetchFirst gets the keys of the epoch in force, from the key server or else the store.
func (k *keyFetcher) fetchFirst(ctx context.Context, w *task.Wait) error {
	return k.cfg.Membership.KeyServer.Ask(ctx, w, membership.Request{Ask: k.fetchAhead, UseSaved: k.useSaved})
}

// fetchAhead asks for the next epochs that the subscription lacks.
func (k *keyFetcher) fetchAhead(ctx context.Context) error {
	m := k.cfg.Membership
	keys, err := membership.FetchMissing(m, k.core.Keys.Horizon(), func(epochs []credentials.Epoch) ([]*wire.ReaderKeys, error) {
		return k.ask(ctx, epochs)
	})
	if err != nil {
		return err
	}
	// The grant may be newer than the statement that other members will ask to see.
	if !slices.Contains(m.Current().Statement.SeatTypes, k.request.Type) {
		if err := m.Refresh(ctx); err != nil {
			return err
		}
	}
	k.core.AddKeys(k.space(), keys)
	if !k.request.Unlisted {
		k.save()
	}
	return nil
}

func (k *keyFetcher) ask(ctx context.Context, epochs []credentials.Epoch) (keys []*wire.ReaderKeys, err error) {
	server := k.cfg.Membership.KeyServer
	if k.request.relay {
		keys, err = server.Relay(ctx, k.request.Type, epochs)
	} else {
		keys, err = server.Reader(ctx, k.request.Type, k.askedFilter(), uint32(k.cfg.Split), epochs)
	}
	if err != nil && !errors.Is(err, errkind.ErrInvalid) {
		return nil, err
	}
	// The key server reads the filter under its own schema, and cannot tell that it was written under another.
	followed := k.cfg.Membership.FollowSchema(ctx)
	if err := cmp.Or(k.request.checkKinds(k.space().Type), err, followed); err != nil {
		return nil, err
	}
	return keys, nil
}

// filterText returns the filter as keys are asked for and saved under it. One with a
// backslash is put in its standard spelling, because the first release, whose keys may be
// saved here, read escapes such as \n as two characters.
func (k *keyFetcher) filterText() string {
	if strings.Contains(k.request.FilterText, `\`) {
		return k.request.Filter.String()
	}
	return k.request.FilterText
}

// askedFilter is filterText, but with no date that the key server could read otherwise after a change of layout.
func (k *keyFetcher) askedFilter() string {
	for comparison := range k.request.Filter.Comparisons() {
		if comparison.Attribute.Layout != "" {
			return k.request.Filter.String()
		}
	}
	return k.filterText()
}

// purpose names the saved keys. It includes the split, since keys for another would show
// parents other seats than the user asked for.
func (k *keyFetcher) purpose() []string {
	if k.request.relay {
		return []string{"relay", k.request.Type}
	}
	return []string{"read", k.request.Type, k.filterText(), strconv.Itoa(k.cfg.Split)}
}

// save stores the keys from the epoch in force on.
func (k *keyFetcher) save() {
	var ahead []*wire.ReaderKeys
	present := k.cfg.Membership.Epoch()
	for _, keys := range k.core.Keys.All() {
		if !credentials.EpochFrom(keys.GetEpoch()).Before(present) {
			ahead = append(ahead, keys.ReaderKeys)
		}
	}
	k.cfg.Membership.KeyServer.Save(&wire.KeyResponse{Readers: ahead}, k.purpose()...)
}

func (k *keyFetcher) useSaved() bool {
	saved, present := k.cfg.Membership.KeyServer.Saved(k.purpose()...).GetReaders(), k.cfg.Membership.Epoch()
	usable := slices.ContainsFunc(saved, func(keys *wire.ReaderKeys) bool { return credentials.EpochFrom(keys.GetEpoch()) == present })
	if usable {
		k.core.AddKeys(k.space(), saved)
	}
	return usable
}

func (k *keyFetcher) keepRenewing() {
	k.cfg.Membership.KeepRenewing(k.live, k.core.Keys.Horizon, k.renew)
}

func (k *keyFetcher) renew(ctx context.Context) error {
	before := k.narrowedTo()
	err := k.fetchAhead(ctx)
	if err == nil {
		err = k.step(func(core *member.Member) error { return core.Renewed(k.core, k.space(), k.cfg.Membership.Schedule()) })
	}
	if errkind.IsRefusal(err) {
		k.end(err)
	}
	if after := k.narrowedTo(); after != before && after != "" {
		k.cfg.Tasks.Log.Warn("the member's grants have changed, and a filter is narrowed", "type", k.request.Type, "to",
			after)
	}
	return err
}

// step changes the subscription's seats, unless it has ended.
func (k *keyFetcher) step(change func(*member.Member) error) (err error) {
	k.cfg.Driver.Step(func(core *member.Member) {
		if k.live.Err() == nil {
			err = change(core)
		}
	})
	if err != nil {
		return errkind.Invalidf("%w", err)
	}
	return nil
}

// keepCatchingUp fetches the keys of past epochs until the subscription ends.
func (k *keyFetcher) keepCatchingUp() {
	for k.live.Err() == nil {
		select {
		case <-k.needed:
			k.catchUp()
		case <-k.live.Done():
		}
	}
}

func (k *keyFetcher) catchUp() {
	for k.live.Err() == nil {
		var epochs []credentials.Epoch
		k.cfg.Driver.Step(func(core *member.Member) { epochs = core.NeededEpochs(k.core, k.cfg.Membership.Schedule()) })
		if len(epochs) == 0 {
			return
		}
		switch err := k.fetchPast(epochs); {
		case errkind.IsRefusal(err):
			k.end(err)
		case err != nil && k.live.Err() == nil:
			k.cfg.Tasks.Log.Warn("cannot fetch the keys of past epochs", "error", err)
			k.cfg.Tasks.Clock.Sleep(k.live, membership.LastRetry)
		}
	}
}

func (k *keyFetcher) fetchPast(epochs []credentials.Epoch) error {
	m, past := k.cfg.Membership, member.PastKeys{Asked: epochs}
	w := k.cfg.Tasks.StartWait(k.request.OnWait)
	defer w.End()
	from := m.Current().Calendar.Start(epochs[0].Slot)
	err := m.KeyServer.Ask(k.live, w, membership.Request{
		What: fmt.Sprintf("the key server, to read %s from %s on", k.request.Type, from.Format(time.RFC3339)),
		Ask: func(ctx context.Context) (err error) {
			past.Issued, err = k.ask(ctx, epochs)
			return err
		},
	})
	if err != nil {
		return err
	}
	return k.step(func(core *member.Member) error { return core.AddPastKeys(k.core, k.space(), m.Schedule(), past) })
}
