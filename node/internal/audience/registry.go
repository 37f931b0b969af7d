package audience

import (
	"context"
	"errors"
	"time"

	keys "github.com/hedgerow-p2p/hedgerow/credentials/audience"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/client"
	"github.com/hedgerow-p2p/hedgerow/node/internal/membership"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// registryWait bounds the wait for the key server's registry of audiences. That only
// lets members find out who allows them, so a change is in force without it.
const registryWait = 2 * time.Second

// KeepRegistered tells the registry each list whole, until the node closes. It tells
// all of them at each start, which also mends a key server restored from a backup.
func (l *Lists) KeepRegistered() {
	for {
		bulletin := l.membership.Bulletin()
		l.markRevoked()
		var retry <-chan time.Time
		for _, list := range l.State().byType {
			if !l.register(list) {
				retry = time.After(membership.LastRetry)
			}
		}
		select {
		case <-retry:
		case <-l.unregistered:
		case <-bulletin.Outdated():
		case <-l.tasks.Active().Done():
			return
		}
	}
}

// register returns false if it should be tried again.
func (l *Lists) register(list *List) bool {
	select {
	case <-list.registered:
		return true
	default:
	}
	var tags []byte
	for _, pin := range list.pins {
		tags = append(tags, keys.Tag(pin.Peer)...)
	}
	switch err := l.membership.KeyServer.ListAudience(l.tasks.Active(), list.typ, tags); {
	case errors.Is(err, client.ErrUnreachable), errors.Is(err, client.ErrClock):
		return false
	case err != nil:
		l.tasks.Log.Warn("the registry refuses an audience, so its members are not told", "type", list.typ, "error", err)
	}
	close(list.registered)
	return true
}

// awaitRegistered gives the registry a moment, since the node may be about to close.
func (l *Lists) awaitRegistered(ctx context.Context, list *List) {
	select {
	case <-list.registered:
	case <-ctx.Done():
	case <-time.After(registryWait):
		if l.State().byType[list.typ] == list {
			l.tasks.Log.Warn("the change is in force, and the key server will hear of it later", "type", list.typ)
		}
	}
}

// AllowedBy asks the registry which publishers have this member in an audience.
func (l *Lists) AllowedBy(ctx context.Context) ([]report.Allowance, error) {
	allowances, err := l.membership.KeyServer.Allowances(ctx)
	if err != nil {
		return nil, err
	}
	l.allowances.Store(allowances)
	return describeAllowances(allowances), nil
}

func describeAllowances(allowances *wire.Allowances) []report.Allowance {
	described := []report.Allowance{}
	for _, a := range allowances.GetAllowed() {
		described = append(described, report.Allowance{Type: a.GetType(), Publisher: a.GetPublisher()})
	}
	return described
}

// Status gives the registry's latest answer, which each renewal of the membership also brings.
func (l *Lists) Status() report.AudienceStatus {
	snapshot := l.membership.Current()
	latest := snapshot.Allowances()
	if asked := l.allowances.Load(); asked.GetAsOf() >= latest.GetAsOf() {
		latest = asked
	}
	return report.AudienceStatus{
		Fingerprint: keys.Fingerprint(snapshot.Statement.Peer, l.key.Signed()),
		AllowedBy:   describeAllowances(latest),
		AsOf:        time.UnixMilli(latest.GetAsOf()).UTC(),
	}
}
