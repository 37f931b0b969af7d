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
	locks  policy.Locks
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
	plan, err = p.locks.Plan(generation, p.wanted, parsed)
	switch {
	case errors.Is(err, credentials.ErrDenied):
		return plan, fault.Denied(drops.NotPermitted, "%v", err)
	case err != nil:
		return plan, fault.BadRequest(err)
	}
	return plan, nil
}

// present returns the plan for the generation in force, or refuses the subscription.
func (p *planner) present(grants []policy.Grant) (credentials.Plan, error) {
	plan, err := p.plan(p.policy.Generation(), grants)
	switch t := p.locks.Space.Type; {
	case err != nil && p.restsOnRetired():
		return credentials.IdlePlan(), nil // No new event will match, but earlier ones may.
	case err == nil && plan.Unserved:
		return plan, fault.Denied(drops.NotPermitted, "the grants for %s are over the limits of its list of patterns, "+
			"and no locks are made for some of this member's; the key server's operator must remove some", t.Name)
	}
	return plan, err
}

// restsOnRetired reports whether the type is retired, or an attribute that the filter names.
func (p *planner) restsOnRetired() bool {
	return p.locks.Space.Type.Retired ||
		slices.ContainsFunc(slices.Collect(p.wanted.Comparisons()), func(c *filter.Expr) bool { return c.Attribute.Retired })
}

// share says how much the grants of an earlier time give, of what the present ones give of the filter.
func (p *planner) share(then, present []policy.Grant) policy.Share {
	if includes(then, present) {
		return policy.Everything
	}
	parsedThen, err := p.parse(then)
	if err == nil {
		_, err = p.locks.Plan(p.policy.Generation(), p.wanted, parsedThen)
	}
	if err != nil && !errors.Is(err, credentials.ErrTooLarge) {
		return policy.Nothing
	}
	parsedPresent, _ := p.parse(present) // They have been planned, so they do not fail to parse.
	if p.locks.Space.Covers(p.wanted, parsedThen, parsedPresent) {
		return policy.Everything
	}
	return policy.Part
}

// listedFrom is policy.Locks.ListedFrom for the filter.
func (p *planner) listedFrom(grants []policy.Grant, oldest time.Time) (time.Time, error) {
	parsed, err := p.parse(grants)
	return p.locks.ListedFrom(p.wanted, parsed, oldest), err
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
