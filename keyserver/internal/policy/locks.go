package policy

import (
	"errors"
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
)

// Locks knows how the events of one type were locked in each generation, and so what a grant can open of them.
type Locks struct {
	Settings *Settings
	// Space and List are those of the generation in force.
	Space *credentials.Space
	List  *credentials.List
}

// Plan returns the credentials of a generation for as much of a filter as some grants allow.
func (l Locks) Plan(generation uint32, wanted *filter.Expr, grants []credentials.Grant) (credentials.Plan, error) {
	plan, err := l.plan(generation, wanted, grants)
	// Only a new subscription can be refused for its size. What an earlier generation would take too many keys for must
	// not look as if it were not granted.
	if errors.Is(err, credentials.ErrTooLarge) && generation != l.Settings.Rotations.Generation() {
		return credentials.Plan{Unserved: true}, nil
	}
	return plan, err
}

func (l Locks) plan(generation uint32, wanted *filter.Expr, grants []credentials.Grant) (credentials.Plan, error) {
	space := l.Space.At(generation)
	if l.Settings.FEASE(generation) {
		return space.PlanFEASE(wanted, grants)
	}
	plan, err := space.Plan(wanted, grants, l.List.At(generation))
	// A filter may have been within the limits until the type was changed, and its subscription must go on.
	if errors.Is(err, credentials.ErrTooLarge) && l.Space.At(0) != l.Space {
		return space.PlanWidely(wanted, grants, l.List.At(generation))
	}
	return plan, err
}

// ListedFrom returns since when locks have been made for all that the grants allow of a filter. It is zero if that is no
// later than oldest. Before that time, there are such events that the grants' keys cannot open.
func (l Locks) ListedFrom(wanted *filter.Expr, grants []credentials.Grant, oldest time.Time) (since time.Time) {
	rotations := l.Settings.AnnouncedRotations()
	// Each round goes back over the generations in which the plan is the same.
	for generation := rotations.Generation(); ; {
		plan, _ := l.Plan(generation, wanted, grants) // A schema under which the filter gets nothing withholds nothing.
		if plan.Unserved {
			return since
		}
		first := l.firstAlike(generation)
		if newest := plan.Newest; newest != nil && newest.From >= first {
			if !newest.AtStart {
				return laterThan(oldest, time.UnixMilli(int64(newest.Version)))
			}
			first = newest.From
		}
		if first == 0 {
			return time.Time{}
		}
		generation = first - 1
		began, _ := rotations.Voided(generation)
		if since = laterThan(oldest, began); since.IsZero() {
			return since
		}
	}
}

// ListsLost reports whether a generation began after the backup from which this state was restored, so that nobody knows
// which patterns it had dropped.
func (s *Settings) ListsLost(generation uint32) bool {
	if len(s.Rotations) == 0 || generation == 0 || slices.Contains(s.Recalled, generation) {
		return false
	}
	forgotten := len(s.Rotations) == maxRotations && generation < s.Rotations[0].Generation
	return !forgotten && !slices.ContainsFunc(s.Rotations, func(r cert.Rotation) bool { return r.Generation == generation })
}

// GenerationsUnknownTo returns, in order, those whose lists this state knows and another does not.
func (s *Settings) GenerationsUnknownTo(other *Settings) []uint32 {
	known := slices.Clone(s.Recalled)
	for _, r := range s.Rotations {
		known = append(known, r.Generation)
	}
	slices.Sort(known)
	return slices.DeleteFunc(known, func(g uint32) bool { return g <= other.Rotations.Generation() && !other.ListsLost(g) })
}

// Recall notes that the lists of all generations which another state knew have been taken over.
func (s *Settings) Recall(other *Settings) {
	known := slices.Concat(s.Recalled, other.GenerationsUnknownTo(s))
	slices.Sort(known)
	s.Recalled = known[max(0, len(known)-maxRotations):]
}

// Oldest returns the time from which keys of a type may still be needed. A feed that has retained events may be sealed
// under any keys of the slot in which retention begins.
func (s *Settings) Oldest(t *schema.Type, now time.Time) time.Time {
	calendar := credentials.Calendar{Length: s.Epoch}
	return calendar.Start(calendar.Slot(now.Add(-t.Retain)))
}

// laterThan returns t if that is later than oldest, and otherwise zero.
func laterThan(oldest, t time.Time) time.Time {
	if t.After(oldest) {
		return t.UTC()
	}
	return time.Time{}
}

// firstAlike returns the first generation with the same schema and the same kind of locks as a given one.
func (l Locks) firstAlike(generation uint32) uint32 {
	changes := append([]uint32{0, l.Settings.GrantLocksFrom}, l.Settings.SchemaHistory.GetGenerations()...)
	return slices.Max(slices.DeleteFunc(changes, func(began uint32) bool { return began > generation }))
}
