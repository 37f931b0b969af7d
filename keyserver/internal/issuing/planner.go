package issuing

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/current"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
)

// A planner works out what the filter of one request gets under the grants, schemas and lists of various times.
type planner struct {
	policy *current.Policy
	// space is that of the present schema.
	space  *credentials.Space
	wanted *filter.Expr
	// parsed has each grant that has been met, by its text.
	parsed map[string]credentials.Grant
}

// plan returns the credentials of a generation for as much of the filter as the grants allow.
func (p *planner) plan(generation uint32, grants []policy.Grant) (plan credentials.Plan, err error) {
	parsed, err := p.parse(grants)
	if err != nil {
		return plan, err
	}
	if space := p.space.At(generation); p.policy.FEASE(generation) {
		plan, err = space.PlanFEASE(p.wanted, parsed)
	} else {
		plan, err = space.Plan(p.wanted, parsed, p.policy.Lists[space.Type.Name].At(generation))
	}
	switch {
	case errors.Is(err, credentials.ErrDenied):
		return plan, fault.Denied(drops.NotPermitted, "%v", err)
	case err != nil:
		return plan, fault.BadRequest(err)
	}
	return plan, nil
}

// share says how much the grants of an earlier time give, of what the present ones give of the filter.
func (p *planner) share(then, present []policy.Grant) policy.Share {
	if includes(then, present) {
		return policy.Everything
	}
	if _, err := p.plan(p.policy.Generation(), then); err != nil {
		return policy.Nothing
	}
	// Both have been planned, so neither fails to parse.
	parsedThen, _ := p.parse(then)
	parsedPresent, _ := p.parse(present)
	if p.space.Covers(p.wanted, parsedThen, parsedPresent) {
		return policy.Everything
	}
	return policy.Part
}

// listedFrom returns since when locks have been made for all that the grants allow of the filter. It is zero if that is
// no later than oldest. Before that time, no key can open some of those events.
func (p *planner) listedFrom(grants []policy.Grant, oldest time.Time) (since time.Time) {
	rotations := p.policy.AnnouncedRotations()
	// Each round goes back over the generations in which the plan is the same.
	for generation := p.policy.Generation(); ; {
		plan, _ := p.plan(generation, grants) // A schema under which the filter gets nothing withholds nothing.
		if plan.Unserved {
			return since
		}
		first := p.firstAlike(generation)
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

// laterThan returns t if that is later than oldest, and otherwise zero.
func laterThan(oldest, t time.Time) time.Time {
	if t.After(oldest) {
		return t
	}
	return time.Time{}
}

// firstAlike returns the first generation with the same schema and the same kind of locks as a given one.
func (p *planner) firstAlike(generation uint32) (first uint32) {
	for _, began := range append([]uint32{p.policy.GrantLocksFrom}, p.policy.SchemaHistory.GetGenerations()...) {
		if began <= generation {
			first = max(first, began)
		}
	}
	return first
}

func (p *planner) parse(grants []policy.Grant) ([]credentials.Grant, error) {
	all := make([]credentials.Grant, len(grants))
	for i, g := range grants {
		parsed, known := p.parsed[g.String()]
		if !known {
			var err error
			parsed, err = credentials.ParseGrant(p.policy.Types, g.String())
			if err != nil {
				return nil, fmt.Errorf("grant %d cannot be used, so replace it: %w", g.ID, err)
			}
			p.parsed[g.String()] = parsed
		}
		all[i] = parsed
	}
	return all, nil
}

// includes reports whether all the present grants counted at an earlier time. Any others of that time lie within them.
func includes(then, present []policy.Grant) bool {
	return !slices.ContainsFunc(present, func(g policy.Grant) bool { return !slices.ContainsFunc(then, g.Same) })
}
