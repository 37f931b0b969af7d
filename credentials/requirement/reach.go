package requirement

import (
	"slices"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
)

// Through returns the requirement that a member meets if it meets e in a way that passes a comparison on the named
// attribute. For the name b, `a = 1 or b = 2` gives `b = 2`. Nobody meets the result if e does not name the attribute.
func (e *Expr) Through(name string) *Expr { return &Expr{through(e.tree, name)} }

func through(e *filter.Expr, name string) *filter.Expr {
	if e.Attribute != nil && e.Attribute.Name == name {
		return e
	}
	// An Or of no terms matches nobody.
	ways := &filter.Expr{Op: filter.Or}
	for _, term := range e.Terms {
		ways.Terms = append(ways.Terms, through(term, name))
	}
	if e.Op == filter.And {
		return filter.Combine(filter.And, ways, e)
	}
	return ways
}

// CanMatch reports whether a member with some fixed attributes could meet the requirement, if it were free to have
// any values for the attributes with the given names.
func (e *Expr) CanMatch(fixed credentials.Attributes, free []string) bool {
	return holds(e.tree, func(comparison *filter.Expr) bool {
		return slices.Contains(free, comparison.Attribute.Name) || passes(comparison, fixed)
	})
}
