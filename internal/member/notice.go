package member

import (
	"slices"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination"
	"github.com/hedgerow-p2p/hedgerow/dissemination/coding"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
)

// A Notice is events, a gap or a checkpoint for one subscription.
type Notice struct {
	Subscription SubscriptionID
	Feed         *feed.Feed
	// Events are in ascending order. Pass Consumer to Router.Consumed after them.
	Events   []Sealed
	Consumer dissemination.Consumer
	// A Gap or a Checkpoint is that of the seat for Via.
	Gap        *dissemination.Gap
	Checkpoint *dissemination.Checkpoint
	Via        credentials.Credential
}

// Sealed is an event, and the credential of the seat that it came by.
type Sealed struct {
	*feed.Event
	// Body is set if the event is large.
	Body *coding.Body
	Via  credentials.Credential
	// Late is set if a digest found it after later ones had been delivered.
	Late bool
}

// A KeyNeed is an epoch of which a subscription has events to read, and no keys.
type KeyNeed struct {
	Subscription SubscriptionID
	Epoch        credentials.Epoch
}

func (p *Member) deliver(d dissemination.Deliver) {
	events := make([]Sealed, 0, len(d.Events))
	for _, e := range d.Events {
		if t := p.taps[e.Consumer]; t != nil {
			events = append(events, Sealed{Event: e.Event, Body: e.Body, Via: t.credential, Late: d.Late})
		}
	}
	p.notify(d.Consumer, Notice{Feed: d.Feed, Events: events})
}

func (p *Member) notify(id dissemination.Consumer, notice Notice) {
	// A relay's seats have no user to tell.
	if t := p.taps[id]; t != nil && !t.subscription.Keep {
		notice.Subscription, notice.Consumer, notice.Via = t.subscription.id, id, t.credential
		p.out.Notices = append(p.out.Notices, notice)
	}
}

func (p *Member) needKeys(u dissemination.MissingKeys) {
	// A relay's seats need no keys to forward or store.
	if t := p.taps[u.Consumer]; t != nil && !t.subscription.Keep {
		if need := (KeyNeed{t.subscription.id, u.Epoch}); !slices.Contains(p.out.Keys, need) {
			p.out.Keys = append(p.out.Keys, need)
		}
	}
}
