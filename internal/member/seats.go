package member

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination"
	"github.com/hedgerow-p2p/hedgerow/internal/link"
	"github.com/hedgerow-p2p/hedgerow/overlay"
)

// maxSeats bounds the seats that a member holds for its subscribers. A relay has one
// more in each tree. The directory has room for all of them to be roots at once.
const maxSeats = overlay.MaxRootSlots

// ErrTooManySeats refuses a subscription that would pass the limit on seats.
var ErrTooManySeats = fmt.Errorf("a node may hold at most %d seats; close a subscription or use simpler filters", maxSeats)

// A seatTable takes and leaves seats as subscriptions need them, and keeps the
// overlay and the router supplied with their keys.
type seatTable struct {
	overlay     *overlay.Overlay
	router      *dissemination.Router
	newJoinKeys joinKeysFunc

	seats       []*seat
	attachments map[dissemination.Consumer]*attachment
	lastID      dissemination.Consumer
}

// A seat is shared by all the subscriptions that need its credential.
type seat struct {
	id link.Seat
	// space is that of the seat's latest keys, which the latest schema may have left behind.
	space      *credentials.Space
	credential credentials.Credential
	// label is the key server's description of a seat in the grant tree.
	label string
	// attachments is empty while the seat hands its children over and leaves.
	attachments []*attachment
}

// An attachment ties one subscription to one seat.
type attachment struct {
	*seatKeys
	id           dissemination.Consumer
	subscription *Subscription
	seat         *seat
	// placeholder is set if the credential is not the seat's, but one that the keys no longer name; see placeholders.go.
	placeholder bool
	// ready is set once each later event of the seat will reach the subscription.
	ready   bool
	reached []Milestone
}

func (a *attachment) reach(caughtUp dissemination.CaughtUp) {
	if caughtUp.Until {
		a.reached = append(a.reached, Finished)
	} else {
		a.reached = append(a.reached, CaughtUp)
	}
}

func newSeatTable(trees *overlay.Overlay, router *dissemination.Router, newJoinKeys joinKeysFunc) seatTable {
	return seatTable{
		overlay: trees, router: router, newJoinKeys: newJoinKeys,
		attachments: map[dissemination.Consumer]*attachment{},
	}
}

// update attaches a subscription to the seats that its keys name, and gives it a placeholder for each former seat. It
// returns the attachments that it has no more use for, which the caller must detach.
func (t *seatTable) update(s *Subscription, wanted, former []*seatKeys) (stale []*attachment) {
	t.router.SetRetention(s.space.Type.Name, s.space.Type.Retain)
	t.router.SetShorterRetention(s.space.Type.Name, s.space.Type.Shorter)
	stale, s.attachments = s.attachments, nil
	siblings := idsOf(stale)
	if s.options.Keep {
		// A relay stores only at its first seat, and keeps no place at the others.
		siblings = siblings[:min(1, len(siblings))]
	}
	for n, keys := range slices.Concat(wanted, former) {
		start, placeholder := s.start(keys.credential), n >= len(wanted)
		start.Siblings = siblings
		var a *attachment
		switch i := slices.IndexFunc(stale, func(a *attachment) bool { return a.credential == keys.credential }); {
		case i >= 0 && stale[i].placeholder == placeholder && (!placeholder || s.sitsAt(stale[i].seat)):
			a = stale[i]
			a.seatKeys = keys
			stale = slices.Delete(stale, i, i+1)
		case i >= 0:
			a, start.Replaces = t.attach(s, keys, placeholder), stale[i].id
		default:
			a = t.attach(s, keys, placeholder)
		}
		s.attachments = append(s.attachments, a)
		t.mergeKeys(a.seat)
		t.router.SetConsumer(a.id, a.seat.id, a.interests, start)
	}
	for _, a := range stale {
		t.router.RemoveConsumer(a.id, true)
	}
	return stale
}

// rewind takes all of a subscription's attachments back to where none of them has read further. The router has no way
// to move a consumer, so each gets a new one.
func (t *seatTable) rewind(s *Subscription) {
	old := s.attachments
	s.attachments = nil
	for _, was := range old {
		a, start := t.attachAt(was.seat, s, was.seatKeys, was.placeholder), s.start(was.credential)
		s.attachments, start.Siblings = append(s.attachments, a), idsOf(old)
		t.router.SetConsumer(a.id, a.seat.id, a.interests, start)
	}
	for _, a := range old {
		t.detach(a)
	}
}

func idsOf(attachments []*attachment) []dissemination.Consumer {
	ids := make([]dissemination.Consumer, len(attachments))
	for i, a := range attachments {
		ids[i] = a.id
	}
	return ids
}

// hasRoomFor reports whether a subscriber's seats would be within the limit.
func (t *seatTable) hasRoomFor(typ string, wanted []*seatKeys) bool {
	count := 0
	for _, s := range t.seats {
		if !slices.ContainsFunc(s.attachments, func(a *attachment) bool { return a.subscription.options.Keep }) {
			count++
		}
	}
	for _, keys := range wanted {
		if t.find(typ, keys.credential) == nil {
			count++
		}
	}
	return count <= maxSeats
}

// find returns the seat with a credential, unless there is none or it is leaving.
func (t *seatTable) find(typ string, credential credentials.Credential) *seat {
	for _, s := range t.seats {
		if s.credential == credential && s.space.Type.Name == typ && len(s.attachments) > 0 {
			return s
		}
	}
	return nil
}

func (t *seatTable) attach(sub *Subscription, keys *seatKeys, placeholder bool) *attachment {
	if placeholder {
		return t.attachAt(sub.longestSeat(), sub, keys, true)
	}
	s := t.find(sub.space.Type.Name, keys.credential)
	if s == nil {
		tree := overlay.Tree{Type: sub.space.Type.Name, Dimension: keys.credential.Dimension}
		s = &seat{id: t.overlay.Join(tree, keys.joinKeys), space: keys.newest.Space, credential: keys.credential, label: keys.label}
		t.router.AddSeat(s.id, tree.Type, tree.Dimension, keys.tokens)
		t.seats = append(t.seats, s)
	}
	return t.attachAt(s, sub, keys, false)
}

func (t *seatTable) attachAt(s *seat, sub *Subscription, keys *seatKeys, placeholder bool) *attachment {
	t.lastID++
	a := &attachment{seatKeys: keys, id: t.lastID, subscription: sub, seat: s, placeholder: placeholder}
	s.attachments = append(s.attachments, a)
	t.attachments[a.id] = a
	return a
}

// detach ends an attachment, and starts to leave its seat if that was the last.
func (t *seatTable) detach(a *attachment) {
	delete(t.attachments, a.id)
	t.router.RemoveConsumer(a.id, false)
	a.seat.attachments = slices.DeleteFunc(a.seat.attachments, func(other *attachment) bool { return other == a })
	if len(a.seat.attachments) == 0 {
		t.overlay.Leave(a.seat.id)
	} else {
		t.mergeKeys(a.seat)
	}
}

// mergeKeys gives a seat the keys of every epoch that any of its subscriptions holds.
func (t *seatTable) mergeKeys(s *seat) {
	joinKeys, tokens := overlay.Keys{}, dissemination.Tokens{}
	var newest *ReaderKeys
	for _, a := range s.attachments {
		for epoch := range a.joinKeys {
			joinKeys[epoch], tokens[epoch] = a.joinKeys[epoch], a.tokens[epoch]
		}
		// A placeholder has no keys.
		if !a.placeholder && (newest == nil || epochOf(newest).Before(epochOf(a.newest))) {
			newest, s.space = a.newest, a.newest.Space
		}
	}
	ending := !slices.ContainsFunc(s.attachments, func(a *attachment) bool { return a.inLatest })
	t.overlay.SetKeys(s.id, joinKeys, ending)
	t.router.SetTokens(s.id, tokens)
}

// forget removes a seat that the overlay has finished leaving.
func (t *seatTable) forget(id link.Seat) {
	t.router.RemoveSeat(id)
	t.seats = slices.DeleteFunc(t.seats, func(s *seat) bool { return s.id == id })
}

// epochsOf returns the epochs that a subscription still has a use for.
func (t *seatTable) epochsOf(s *Subscription) dissemination.EpochUse {
	return t.router.EpochsOf(idsOf(s.attachments))
}

// A SeatInfo describes one of the member's seats.
type SeatInfo struct {
	ID         link.Seat
	Space      *credentials.Space
	Credential credentials.Credential
	// Label describes the credential to people.
	Label string
	// Leaving is set once no subscription needs the seat.
	Leaving bool
	overlay.Place
	dissemination.Traffic
}

func (t *seatTable) describe() []SeatInfo {
	infos := make([]SeatInfo, len(t.seats))
	for i, s := range t.seats {
		infos[i] = SeatInfo{
			ID: s.id, Space: s.space, Credential: s.credential, Leaving: len(s.attachments) == 0,
			Label: cmp.Or(s.label, s.space.Label(s.credential)), Place: t.overlay.Place(s.id), Traffic: t.router.Traffic(s.id),
		}
	}
	return infos
}
