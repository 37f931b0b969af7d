package member

import (
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// A Schedule says which epoch is in force when, as far as a member has heard.
type Schedule struct {
	Calendar  credentials.Calendar
	Rotations cert.Rotations
	// Prefetch is for how many epochs after the present one a member holds keys.
	// It is at least 1.
	Prefetch uint64
}

// Epoch returns the epoch in force.
func (s Schedule) Epoch(now time.Time) credentials.Epoch {
	return credentials.Epoch{Slot: s.Calendar.Slot(now), Generation: s.Rotations.Generation()}
}

// Expiry returns when an epoch's keys run out: at its end, or soon after a rotation
// that voided them.
func (s Schedule) Expiry(e credentials.Epoch) time.Time {
	end := s.Calendar.End(e.Slot)
	if at, voided := s.Rotations.Voided(e.Generation); voided && at.Add(credentials.Grace).Before(end) {
		return at.Add(credentials.Grace)
	}
	return end
}

// Outdated reports whether an epoch's keys ran out before its slot began. Only a publisher that is cut off uses them.
func (s Schedule) Outdated(e credentials.Epoch) bool { return s.Rotations.Outdated(e, s.Calendar) }

// InForce reports whether events may still be sealed into a feed.
func (s Schedule) InForce(f *feed.Feed, now time.Time) bool {
	return now.Before(f.Ends) && f.Epoch.Generation >= s.Rotations.Generation()
}

// Missing returns the epochs whose keys to ask for next, if those up to held have
// been fetched. held is zero if none have.
func (s Schedule) Missing(held credentials.Epoch, now time.Time) (epochs []credentials.Epoch) {
	present := s.Epoch(now)
	// Just after an epoch turns, another member's clock may still be in the last one.
	first := max(s.Calendar.Slot(now.Add(-2*credentials.Skew)), present.Slot-1)
	switch {
	case held.Generation == present.Generation:
		first = max(first, held.Slot+1)
	case held != credentials.Epoch{}:
		// After a rotation everybody asks at once, so the later epochs must wait.
		return []credentials.Epoch{present}
	}
	for slot := first; slot <= present.Slot+s.Prefetch && len(epochs) < wire.MaxKeySlots; slot++ {
		epochs = append(epochs, credentials.Epoch{Slot: slot, Generation: present.Generation})
	}
	return epochs
}

// A Renewal decides when one series of keys is fetched again. The zero value is
// ready for use.
type Renewal struct {
	// notBefore is the slot to wait for after a fetch that brought nothing, or else 0.
	notBefore uint64
}

// Due returns when to fetch the keys after held. Members renew at random moments in
// the first half of an epoch, so that the key server is never rushed; jitter, from
// 0 to 1, picks this member's. A rotation that voids held makes it due at once.
func (r *Renewal) Due(s Schedule, held credentials.Epoch, now time.Time, jitter float64) time.Time {
	behind := held.Slot+1 < s.Epoch(now).Slot+s.Prefetch && r.notBefore == 0
	if behind || held.Generation < s.Rotations.Generation() {
		return now
	}
	slot := max(r.notBefore, held.Slot+1-min(s.Prefetch, held.Slot))
	return s.Calendar.Start(slot).Add(time.Duration(jitter * float64(s.Calendar.Length/2)))
}

// Answered notes that a fetch has moved the keys held from before to after. If it has
// not moved them, the member's grant ends there, and the next try waits for the next epoch.
func (r *Renewal) Answered(s Schedule, before, after credentials.Epoch, now time.Time) {
	r.notBefore = 0
	if after == before {
		r.notBefore = s.Epoch(now).Slot + 1
	}
}
