package node

import (
	"context"
	"errors"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/audience"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/client"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// registryWait bounds the wait for a registry that only informs.
const registryWait = 2 * time.Second

// An Allowance is a publisher's word that a member is in its audience for a type.
type Allowance = report.Allowance

// loadAudiences runs before the first membership, which registers the key.
func (n *Node) loadAudiences(network credentials.Network) (err error) {
	a := &n.audiences
	if a.key, err = audience.NewKey(network, n.store.Identity()); err != nil {
		return err
	}
	n.keys.AudienceKey = a.key.Signed()
	saved, err := n.store.Audiences()
	lists := allowLists{}
	for typ, pins := range saved {
		lists[typ] = n.newAllowList(typ, pins)
	}
	a.lists.Store(&lists)
	a.unlisted = make(chan struct{}, 1)
	return err
}

// keepListing tells the registry each list whole, and all of them at each start.
// That also mends a key server that was restored from a backup.
func (n *Node) keepListing() {
	for {
		news := n.news.Load()
		n.noteRevoked()
		var retry <-chan time.Time
		for _, list := range n.audiences.all() {
			if !list.tell() {
				retry = time.After(lastRetry)
			}
		}
		select {
		case <-retry:
		case <-n.audiences.unlisted:
		case <-news.outdated:
		case <-n.active.Done():
			return
		}
	}
}

// tell reports false if it should be tried again.
func (l *allowList) tell() bool {
	select {
	case <-l.listed:
		return true
	default:
	}
	var tags []byte
	for _, pin := range l.pins {
		tags = append(tags, audience.Tag(pin.Peer)...)
	}
	switch err := l.node.keys.ListAudience(l.node.active, l.typ, tags); {
	case errors.Is(err, client.ErrUnreachable), errors.Is(err, client.ErrClock):
		return false
	case err != nil:
		l.node.log.Warn("the registry refuses an audience, so its members are not told", "type", l.typ, "error", err)
	}
	close(l.listed)
	return true
}

// awaitListed gives the registry a moment, since the node may be about to close.
func (l *allowList) awaitListed(ctx context.Context) {
	select {
	case <-l.listed:
	case <-ctx.Done():
	case <-time.After(registryWait):
		if l.node.audiences.all()[l.typ] == l {
			l.node.log.Warn("the change is in force, and the key server will hear of it later", "type", l.typ)
		}
	}
}

// AllowedBy asks the key server which publishers have this member in an
// audience. Status gives the last answer, which each renewal also brings.
func (n *Node) AllowedBy(ctx context.Context) ([]Allowance, error) {
	allowances, err := n.keys.Allowances(ctx)
	if err != nil {
		return nil, err
	}
	n.audiences.allowances.Store(allowances)
	return describeAllowances(allowances), nil
}

func describeAllowances(allowances *wire.Allowances) []Allowance {
	described := []Allowance{}
	for _, a := range allowances.GetAllowed() {
		described = append(described, Allowance{Type: a.GetType(), Publisher: a.GetPublisher()})
	}
	return described
}

func (n *Node) audienceStatus() report.AudienceStatus {
	latest := n.membership.Load().raw.GetAllowances()
	if asked := n.audiences.allowances.Load(); asked.GetAsOf() >= latest.GetAsOf() {
		latest = asked
	}
	return report.AudienceStatus{
		Fingerprint: audience.Fingerprint(n.host.ID(), n.audiences.key.Signed()),
		AllowedBy:   describeAllowances(latest),
		AsOf:        time.UnixMilli(latest.GetAsOf()).UTC(),
	}
}
