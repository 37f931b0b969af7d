package edit

import (
	"slices"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
)

// maxAssumed bounds the comparisons with $ in a rule that can pass its past on to another. Each doubles the work.
const maxAssumed = 8

// checkValuesFit returns an error if what the rules give some member, with its own values in them, is over a limit.
func (e *Edit) checkValuesFit(members ...*policy.Member) error {
	if !slices.ContainsFunc(e.settings.Rules, policy.Grant.MayBeTemplate) {
		return nil
	}
	rules, err := e.tx.Rules(e.settings)
	if err != nil {
		return err
	}
	for _, m := range members {
		if err := e.checkValuesFitRules(m, rules); err != nil {
			return err
		}
	}
	return nil
}

func (e *Edit) checkValuesFitRules(m *policy.Member, rules []policy.Rule) error {
	if m.Dormant(e.now) {
		return nil // It is checked if it is invited again.
	}
	var given []policy.Grant
	for _, r := range rules {
		if r.Expired(e.now) {
			continue
		}
		grants, err := r.GrantsOf(m)
		if policy.OverLimit(err) {
			return fault.Invalidf("%s cannot be filled in with the values of %q: %w; "+
				"give the member fewer or shorter values, or split the rule", r.Label(), m.Name, err)
		}
		given = append(given, grants...)
	}
	if size := textSize(given); len(given) > MaxRules || size > maxRuleBytes {
		return fault.Invalidf("with its values in them, the rules would give %q %d grants of %d bytes in all, and "+
			"the limits are %d and %d; give it fewer or shorter values, or remove some rules",
			m.Name, len(given), size, MaxRules, maxRuleBytes)
	}
	return nil
}

// coversAlways reports whether one grant covers another for every member, whatever values stand in them. covers judges
// grants without variables. It is asked for each way in which the wide grant's comparisons with $ could turn out.
func coversAlways(wide, narrow credentials.Grant, covers func(wide, narrow credentials.Grant) bool) bool {
	// A member that lacks one of the wide grant's attributes got nothing from it.
	needed := narrow.Filter.Names()
	if slices.ContainsFunc(wide.Filter.Names(), func(name string) bool { return !slices.Contains(needed, name) }) {
		return false
	}
	var unknown []string
	wide.Filter.Assume(func(c *filter.Expr) bool {
		if !slices.Contains(unknown, c.String()) {
			unknown = append(unknown, c.String())
		}
		return true
	})
	if len(unknown) > maxAssumed {
		return false
	}
	for outcomes := range 1 << len(unknown) {
		passes := func(c *filter.Expr) bool {
			i := slices.Index(unknown, c.String())
			return i < 0 || outcomes>>i&1 == 1
		}
		w, n := wide, narrow
		w.Filter, n.Filter = wide.Filter.Assume(passes), narrow.Filter.Assume(passes)
		if n.Filter != nil && (w.Filter == nil || !covers(w, n)) {
			return false
		}
	}
	return true
}
