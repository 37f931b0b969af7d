package member

import (
	"maps"
	"slices"

	"github.com/hedgerow-p2p/hedgerow/credentials"
)

// The keys of a past epoch may name other seats than those of the present one, and they are fetched only when a feed needs
// them. A placeholder keeps the position of such a former seat while no keys name it. It reads at one of the subscription's
// other seats, and wants nothing of the epochs whose keys are held. At a feed of any other epoch it asks for the keys. If
// those name its seat, an ordinary attachment takes over from just where it stands.

// formerSeats returns keys without interests for the seats that have a position, and that are not wanted now.
func (s *Subscription) formerSeats(wanted []*seatKeys) (former []*seatKeys) {
	if s.options.Keep || len(wanted) == 0 {
		return nil
	}
	seats := credentialsOf(s.attachments)
	if len(seats) == 0 {
		seats = slices.SortedFunc(maps.Keys(s.resume.Places), credentials.Credential.Compare)
	}
	for _, seat := range seats {
		if !slices.ContainsFunc(wanted, func(keys *seatKeys) bool { return keys.credential == seat }) {
			former = append(former, newSeatKeys(seat, s.Keys.All()))
		}
	}
	return former
}

// sitsAt reports whether the subscription's keys name a seat.
func (s *Subscription) sitsAt(at *seat) bool {
	return slices.ContainsFunc(s.attachments, func(a *attachment) bool { return a.seat == at && !a.placeholder })
}

// longestSeat returns one of the seats that the subscription will be the last to leave.
func (s *Subscription) longestSeat() *seat {
	return s.attachments[max(0, slices.IndexFunc(s.attachments, func(a *attachment) bool { return a.inLatest }))].seat
}

// rewindUnlessSuited takes a resumed subscription's seats back, if its grants have changed in the middle of its backlog.
// The keys must not be in use yet.
func (m *Member) rewindUnlessSuited(s *Subscription, keys []*ReaderKeys) {
	if s.resume.Grants == "" || s.resume.suits(keys) {
		return
	}
	s.resume.Grants = ""
	m.settle()
	m.seats.rewind(s)
	s.Inbox.addTurn(turn{back: true})
	s.tidied = turn{}
}

// leavePast drops a subscription's placeholders once none of its attachments has anything left in an epoch whose keys it
// lacks. They all stand at one place in those epochs then, which is where a seat that comes back would start anyway.
func (m *Member) leavePast(s *Subscription) {
	cursor := s.options.Cursor
	first := slices.IndexFunc(s.attachments, func(a *attachment) bool { return a.placeholder })
	if first < 0 && (cursor == nil || cursor.tidying() == s.tidied) {
		return
	}
	if slices.ContainsFunc(s.attachments, func(a *attachment) bool { return !m.router.NeedsNoPastKeys(a.id) }) {
		return
	}
	// The cursor may forget a former seat only when its other places have come as far as their attachments.
	if first >= 0 {
		for _, a := range s.attachments[:first] {
			m.router.Checkpoint(a.id)
		}
		m.settle()
		for _, a := range s.attachments[first:] {
			m.seats.detach(a)
		}
		s.attachments = s.attachments[:first]
		m.notifyMilestones(s)
	}
	if cursor != nil {
		s.tellCursor()
		s.resume.Grants, s.tidied = "", cursor.tidying()
		s.Inbox.addTurn(s.tidied)
	}
}
