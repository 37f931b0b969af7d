package member

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/link"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/overlay"
)

// maxSeats bounds the seats that a peer holds for its users. A relay has one more
// in each tree, and the directory lets all of a peer's seats be roots at once.
const maxSeats = overlay.MaxRootSlots

// ErrTooManySeats refuses a subscription that would pass the limit on seats.
var ErrTooManySeats = fmt.Errorf("a node may hold at most %d seats; close a subscription or use simpler filters", maxSeats)

// A SubscriptionID is chosen by the caller of Subscribe.
type SubscriptionID uint64

// Options say where a subscription starts, and how it delivers. By default it
// starts at the feeds' heads.
type Options struct {
	// Ordered merges each publisher's events over all seats.
	Ordered bool
	// Since starts with the events published from that time on.
	Since time.Time
	// From, if set, says whose feeds to read.
	From func(credentials.Attributes) bool
	// Attributes, if set, returns the member's; see dissemination.Start.
	Attributes func(credentials.Epoch) (credentials.Attributes, bool)
	// Durable asks for checkpoints, and Resume starts from the last of each seat.
	Durable bool
	Resume  map[credentials.Credential]dissemination.Checkpoint
	// Keep stores a relay's events, of which Held is on disk already.
	Keep bool
	Held map[feed.ID]dissemination.Range
}

type subscription struct {
	Options
	id   SubscriptionID
	taps []*tap
}

// A seat is shared by all subscriptions that need its credential.
type seat struct {
	id         link.Seat
	space      *credentials.Space
	credential credentials.Credential
	// taps is empty once the seat is leaving.
	taps []*tap
}

// A tap ties one subscription to one seat.
type tap struct {
	*share
	id           dissemination.Consumer
	subscription *subscription
	seat         *seat
	ready        bool
}

// A share is what a subscription's keys say about one credential.
type share struct {
	credential credentials.Credential
	keys       overlay.Keys
	tokens     dissemination.Tokens
	interests  dissemination.Interests
	// lasting is set if the subscription's latest keys still name the credential.
	lasting bool
}

// Subscribe starts a subscription, or gives it new keys: one set for each epoch
// that it should still hold, oldest first. Seats are taken and left to suit.
// Keys without seats pass over their epoch. Every call must give the same
// options. The space may grow from call to call.
func (p *Member) Subscribe(id SubscriptionID, space *credentials.Space, keys []*wire.ReaderKeys, options Options) error {
	shares, err := p.sharesOf(space, keys)
	if err != nil {
		return err
	}
	if !options.Keep && !p.hasRoomFor(space, shares) {
		return ErrTooManySeats
	}
	sub := p.subscriptions[id]
	if sub == nil {
		sub = &subscription{id: id, Options: options}
		p.subscriptions[id] = sub
	}
	p.Router.SetRetention(space.Type.Name, space.Type.Retain)
	p.Router.SetShorterRetention(space.Type.Name, space.Type.Shorter)
	stale := sub.taps
	var sibling dissemination.Consumer
	if len(stale) > 0 {
		sibling = stale[0].id
	}
	sub.taps = nil
	for _, sh := range shares {
		var t *tap
		if i := slices.IndexFunc(stale, func(t *tap) bool { return t.credential == sh.credential }); i >= 0 {
			t = stale[i]
			t.share, stale = sh, slices.Delete(stale, i, i+1)
		} else {
			t = p.addTap(sub, space, sh)
		}
		sub.taps, t.seat.space = append(sub.taps, t), space
		p.updateSeat(t.seat)
		p.Router.SetConsumer(t.id, t.seat.id, t.interests, sub.start(t.credential, sibling))
	}
	for _, t := range stale {
		p.Router.RemoveConsumer(t.id, true)
	}
	// Their gaps can be told only while the taps are known.
	p.out = p.Drain()
	for _, t := range stale {
		p.removeTap(t)
	}
	return nil
}

// hasRoomFor reports whether the seats that a user's subscription needs are within the limit.
func (p *Member) hasRoomFor(space *credentials.Space, shares []*share) bool {
	needed := 0
	for _, s := range p.seats {
		if !slices.ContainsFunc(s.taps, func(t *tap) bool { return t.subscription.Keep }) {
			needed++
		}
	}
	for _, sh := range shares {
		if p.findSeat(space, sh.credential) == nil {
			needed++
		}
	}
	return needed <= maxSeats
}

func (sub *subscription) start(credential credentials.Credential, sibling dissemination.Consumer) dissemination.Start {
	start := dissemination.Start{Since: sub.Since, Sibling: sibling, From: sub.From, Attributes: sub.Attributes, Durable: sub.Durable}
	if sub.Ordered {
		start.Order = dissemination.Order(sub.id)
	}
	switch point, listed := sub.Resume[credential]; {
	case sub.Keep && credential.Dimension == 0:
		start.Keep, start.Held = true, sub.Held
	case sub.Keep:
		// A relay has every event in each tree, and stores those of the first.
		start.Since = time.Time{}
	case listed:
		start.Resume = point
	default:
		start.Resume = earliest(sub.Resume)
	}
	return start
}

// earliest returns a checkpoint that is behind all the others.
func earliest(points map[credentials.Credential]dissemination.Checkpoint) dissemination.Checkpoint {
	first := dissemination.Checkpoint{Positions: map[feed.ID]uint64{}}
	for _, point := range points {
		if first.Time.IsZero() || point.Time.Before(first.Time) {
			first.Time = point.Time
		}
		for id, at := range point.Positions {
			for _, other := range points {
				at = min(at, other.Positions[id])
			}
			first.Positions[id] = at
		}
	}
	return first
}

// Unfinished returns the epochs whose keys a subscription still needs.
func (p *Member) Unfinished(id SubscriptionID) map[credentials.Epoch]bool {
	epochs := map[credentials.Epoch]bool{}
	if sub := p.subscriptions[id]; sub != nil {
		for _, t := range sub.taps {
			p.Router.Unfinished(t.id, epochs)
		}
	}
	return epochs
}

// Unsubscribe ends a subscription.
func (p *Member) Unsubscribe(id SubscriptionID) {
	if sub := p.subscriptions[id]; sub != nil {
		delete(p.subscriptions, id)
		for _, t := range sub.taps {
			p.removeTap(t)
		}
	}
}

// Ready reports whether each later event will reach a subscription, or be in a gap.
func (p *Member) Ready(id SubscriptionID) bool {
	sub := p.subscriptions[id]
	return sub != nil && !slices.ContainsFunc(sub.taps, func(t *tap) bool { return !t.ready })
}

func (p *Member) findSeat(space *credentials.Space, credential credentials.Credential) *seat {
	for _, s := range p.seats {
		if s.credential == credential && s.space.Type.Name == space.Type.Name && len(s.taps) > 0 {
			return s
		}
	}
	return nil
}

func (p *Member) addTap(sub *subscription, space *credentials.Space, sh *share) *tap {
	s := p.findSeat(space, sh.credential)
	if s == nil {
		tree := overlay.Tree{Type: space.Type.Name, Dimension: sh.credential.Dimension}
		s = &seat{id: p.Overlay.Join(tree, sh.keys), space: space, credential: sh.credential}
		p.Router.AddSeat(s.id, tree.Type, tree.Dimension, sh.tokens)
		p.seats = append(p.seats, s)
	}
	p.lastTap++
	t := &tap{share: sh, id: p.lastTap, subscription: sub, seat: s}
	s.taps = append(s.taps, t)
	p.taps[t.id] = t
	return t
}

func (p *Member) removeTap(t *tap) {
	delete(p.taps, t.id)
	p.Router.RemoveConsumer(t.id, false)
	t.seat.taps = slices.DeleteFunc(t.seat.taps, func(other *tap) bool { return other == t })
	if len(t.seat.taps) == 0 {
		p.Overlay.Leave(t.seat.id)
	} else {
		p.updateSeat(t.seat)
	}
}

// updateSeat gives a seat the keys of every epoch that any of its taps holds.
func (p *Member) updateSeat(s *seat) {
	keys, tokens := overlay.Keys{}, dissemination.Tokens{}
	for _, t := range s.taps {
		for epoch := range t.keys {
			keys[epoch], tokens[epoch] = t.keys[epoch], t.tokens[epoch]
		}
	}
	p.Overlay.SetKeys(s.id, keys, !slices.ContainsFunc(s.taps, func(t *tap) bool { return t.lasting }))
	p.Router.SetTokens(s.id, tokens)
}

func (p *Member) removeSeat(id link.Seat) {
	p.Router.RemoveSeat(id)
	p.seats = slices.DeleteFunc(p.seats, func(s *seat) bool { return s.id == id })
}

func (p *Member) sharesOf(space *credentials.Space, epochs []*wire.ReaderKeys) ([]*share, error) {
	var shares []*share
	byCredential := map[credentials.Credential]*share{}
	for n, keys := range epochs {
		epoch := credentials.EpochFrom(keys.GetEpoch())
		for i, key := range keys.GetSeats() {
			credential := credentials.Credential{Dimension: int(key.GetDimension()), Path: string(key.GetPath())}
			if credential.Dimension >= space.Dimensions() {
				return nil, errors.New("the keys are for a dimension that the schema lacks")
			}
			joinKeys, err := p.joinKeys(key, space.Levels(credential.Dimension))
			if err != nil {
				return nil, err
			}
			sh := byCredential[credential]
			if sh == nil {
				sh = &share{credential: credential, keys: overlay.Keys{}, tokens: dissemination.Tokens{}, interests: dissemination.Interests{}}
				for _, keys := range epochs {
					sh.interests[credentials.EpochFrom(keys.GetEpoch())] = nil
				}
				shares, byCredential[credential] = append(shares, sh), sh
			}
			sh.keys[epoch], sh.tokens[epoch], sh.interests[epoch] = joinKeys, key.GetToken(), interestAt(keys, i)
			sh.lasting = n == len(epochs)-1
		}
	}
	return shares, nil
}

// interestAt returns what the clauses seated at one seat want of its events,
// or nil if there are none, as at a relay's.
func interestAt(keys *wire.ReaderKeys, seat int) *wire.Interest {
	key := keys.GetSeats()[seat]
	interest := &wire.Interest{Token: key.GetToken(), Dimension: key.GetDimension()}
	for _, clause := range keys.GetClauses() {
		if !slices.Contains(clause.GetSeats(), uint32(seat)) {
			continue
		}
		rest := &wire.InterestClause{}
		for _, term := range clause.GetTerms() {
			if term.GetDimension() == key.GetDimension() {
				continue
			}
			tokens := &wire.InterestTerm{Dimension: term.GetDimension()}
			for _, credential := range term.GetCredentials() {
				tokens.Tokens = append(tokens.Tokens, credential.GetToken())
			}
			rest.Terms = append(rest.Terms, tokens)
		}
		if len(rest.Terms) == 0 {
			interest.Clauses = nil
			return interest
		}
		interest.Clauses = append(interest.Clauses, rest)
	}
	if len(interest.Clauses) == 0 {
		return nil
	}
	return interest
}
