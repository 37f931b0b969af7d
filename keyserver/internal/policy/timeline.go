package policy

import (
	"cmp"
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
)

// A Timeline says which epoch was in force when, and so which grants give its keys.
type Timeline struct {
	calendar  credentials.Calendar
	rotations cert.Rotations
	// announced is Settings.Announced.
	announced map[uint32]time.Time
}

// Timeline returns the network's.
func (s *Settings) Timeline() Timeline {
	return Timeline{credentials.Calendar{Length: s.Epoch}, s.Rotations, s.Announced}
}

// End returns when an epoch's slot ended, or a rotation voided it. That may be before it began. An outdated epoch was
// in use, if at all, only during its slot, so it ends with that.
func (l Timeline) End(epoch credentials.Epoch) time.Time {
	end := l.calendar.End(epoch.Slot)
	if at, voided := l.rotations.Voided(epoch.Generation); voided && at.Before(end) && !l.outdated(epoch) {
		return at
	}
	return end
}

// outdated reports whether an epoch's slot begins after the grace of the rotation that voids it, which runs from when
// members can hear of that. Only a publisher that is cut off uses such an epoch.
func (l Timeline) outdated(epoch credentials.Epoch) bool {
	for _, r := range l.rotations {
		if r.Generation > epoch.Generation {
			return l.calendar.Start(epoch.Slot).After(cmp.Or(l.announced[r.Generation], r.At).Add(credentials.Grace))
		}
	}
	return false
}

// Usable reports whether anybody can have a use for an epoch's keys. Those of an outdated epoch serve only to read what
// was sealed under them, so nobody needs them ahead of time.
func (l Timeline) Usable(epoch credentials.Epoch, now time.Time) bool {
	return !l.outdated(epoch) || l.calendar.Start(epoch.Slot).Before(now.Add(2*credentials.Skew))
}

// EpochStart returns when the epoch that was in force at a time came into force.
func (l Timeline) EpochStart(t time.Time) time.Time {
	_, start := l.epochAt(t)
	return start
}

func (l Timeline) epochAt(t time.Time) (epoch credentials.Epoch, start time.Time) {
	if t.Before(Beginning) {
		t = Beginning
	}
	epoch.Slot = l.calendar.Slot(t)
	start = l.calendar.Start(epoch.Slot)
	for _, r := range l.rotations {
		if r.At.After(t) {
			break
		}
		epoch.Generation = r.Generation
		if r.At.After(start) {
			start = r.At
		}
	}
	return epoch, start.UTC()
}

// Counting returns the grants that give an epoch's keys: those that count from before it ended or was voided, and had
// not ended when both its slot and its generation had begun.
func (l Timeline) Counting(grants []Grant, epoch credentials.Epoch) []Grant {
	start, end := l.calendar.Start(epoch.Slot), l.End(epoch)
	if !start.Before(end) {
		// Only a publisher that had yet to hear of the rotation used these keys. They go with the last that were in force.
		start = end.Add(-time.Nanosecond)
	}
	// Losing a grant begins a generation, in which it must not count.
	for _, r := range l.rotations {
		if r.Generation <= epoch.Generation && r.At.After(start) {
			start = r.At
		}
	}
	return slices.DeleteFunc(slices.Clone(grants), func(g Grant) bool { return !g.From().Before(end) || g.Expired(start) })
}

// nextStart returns the first time, at or after t, at which an epoch came or will come into force.
func (l Timeline) nextStart(t time.Time) time.Time {
	next := l.calendar.End(l.calendar.Slot(t.Add(-time.Nanosecond)))
	for _, r := range l.rotations {
		if !r.At.Before(t) && r.At.Before(next) {
			next = r.At
		}
	}
	return next.UTC()
}

// A Share is how much of what a member reads now some of its grants give keys for.
type Share int

// The shares.
const (
	Nothing Share = iota
	Part
	Everything
)

// A Reach says how far back a member may read. It has keys for all that it reads now from All on, and for none of it
// before Some. Either is zero if it is no later than the oldest time that was asked about.
type Reach struct{ All, Some time.Time }

// Reach returns that of some grants for a type, which are those in force and their PastOverlaps, looking back as far as
// oldest. share judges the grants that count for one epoch.
func (s *Settings) Reach(grants []Grant, oldest, now time.Time, share func([]Grant) Share) Reach {
	l := s.Timeline()
	if created := s.Created.Add(-credentials.Skew); created.After(oldest) {
		oldest = created
	}
	// The grants that count change only with the epoch in which one begins, and with the first after one has ended.
	var changes []time.Time
	for _, g := range grants {
		changes = append(changes, l.EpochStart(g.From()))
		if g.Expired(now) {
			if after := l.nextStart(g.Until); !after.After(now) {
				changes = append(changes, after)
			}
		}
	}
	changes = slices.DeleteFunc(changes, func(at time.Time) bool { return !at.After(oldest) })
	slices.SortFunc(changes, time.Time.Compare)

	shareAt := func(at time.Time) Share {
		epoch, _ := l.epochAt(at)
		return share(l.Counting(grants, epoch))
	}
	var reach Reach
	before := shareAt(oldest)
	best := before
	for _, at := range slices.CompactFunc(changes, time.Time.Equal) {
		if before != Everything {
			reach.All = at
		}
		if best == Nothing {
			reach.Some = at
		}
		before = shareAt(at)
		best = max(best, before)
	}
	// Publishers went on sealing under a voided generation for as long as the primary was stopped.
	for generation, heard := range l.announced {
		if !heard.After(oldest) {
			continue
		}
		last := credentials.Epoch{Slot: l.calendar.Slot(heard.Add(-time.Nanosecond)), Generation: generation - 1}
		then := share(l.Counting(grants, last))
		if then != Everything && heard.After(reach.All) {
			reach.All = heard
		}
		if then != Nothing && !l.End(last).After(oldest) {
			reach.Some = time.Time{}
		}
	}
	return reach
}
