package credentials

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
)

// Limits of one subscription. Each credential costs the key server about a
// millisecond per epoch.
const (
	maxClauses     = 32
	MaxCredentials = 512
)

// ErrDenied means that no event could match both a filter and a grant.
var ErrDenied = errors.New("denied")

var errMatchesNothing = errors.New("no event can match it; check its bounds, and whether an \"and\" should be an \"or\"")

// A Term matches the events that carry one of its disjoint credentials.
type Term struct {
	Dimension int
	Paths     []string
}

// A Clause matches the events that match all of its terms, which are in the
// order of their dimensions.
type Clause struct {
	Terms []Term
	// Seats are the credentials of the most selective term, or ε.
	Seats []Credential
}

// A Plan is the credentials of a subscription. Its clauses match every event
// in both the filter and a grant, and none outside the grants. They may match
// more than the filter, which is applied again after opening.
type Plan struct {
	Clauses []Clause
	// NarrowedTo is what the grants leave of the filter, if not all of it.
	NarrowedTo string
}

// Plan works out what a member with these grants gets for a filter. It ignores
// grants for other types. Filter and grants may be of a later schema.
func (s *Space) Plan(f *filter.Expr, grants []Grant) (Plan, error) {
	f = f.Within(s.Type)
	if f == nil {
		return Plan{}, fmt.Errorf("filter: %w", errMatchesNothing)
	}
	wanted, err := satisfiable(f)
	if err != nil {
		return Plan{}, fmt.Errorf("filter: %w", err)
	}
	grants = s.grantsWithin(grants)
	granted, err := grantedBoxes(grants)
	if err != nil {
		return Plan{}, err
	}

	var plan Plan
	var allowed union
	for _, want := range wanted {
		for _, grant := range grantsToUse(want, granted) {
			both, ok := want.intersect(grant)
			if !ok {
				continue
			}
			if err := allowed.add(both); err != nil {
				return Plan{}, fmt.Errorf("filter: with the grants, %w", err)
			}
			plan.Clauses = s.addClause(plan.Clauses, s.rationed(both, grant))
		}
	}
	if len(allowed.boxes) == 0 {
		return Plan{}, s.denial(grants)
	}
	if err := checkSize(plan.Clauses); err != nil {
		return Plan{}, fmt.Errorf("filter: %w", err)
	}
	for i, clause := range plan.Clauses {
		plan.Clauses[i].Seats = s.seats(clause)
	}
	if !every(wanted, func(want box) bool { return want.withinUnion(granted) }) {
		plan.NarrowedTo = narrowed(f, grants, allowed.boxes)
	}
	return plan, nil
}

// Covers reports whether some grants allow all of a filter that others do.
func (s *Space) Covers(f *filter.Expr, grants, others []Grant) bool {
	wanted, wantedErr := boxesOf(f)
	granted, grantedErr := grantedBoxes(s.grantsWithin(grants))
	needed, neededErr := grantedBoxes(s.grantsWithin(others))
	return errors.Join(wantedErr, grantedErr, neededErr) == nil && every(wanted, func(want box) bool {
		return every(needed, func(other box) bool {
			both, ok := want.intersect(other)
			return !ok || both.withinUnion(granted)
		})
	})
}

// grantsWithin returns what the grants allow of the space's events.
func (s *Space) grantsWithin(grants []Grant) (within []Grant) {
	for _, g := range grants {
		if g.Type.Name != s.Type.Name {
			continue
		}
		g.Filter = g.Filter.Within(s.Type)
		if g.Filter != nil {
			within = append(within, g)
		}
	}
	return within
}

func satisfiable(f *filter.Expr) ([]box, error) {
	boxes, err := boxesOf(f)
	if err == nil && len(boxes) == 0 {
		err = errMatchesNothing
	}
	return boxes, err
}

func grantedBoxes(grants []Grant) ([]box, error) {
	var granted []box
	for _, g := range grants {
		// Covering a grant that ParseGrant would refuse would widen it.
		if flaws := flawsOf(g.Filter); len(flaws) > 0 {
			return nil, fmt.Errorf("grant %s: %s", g, flaws[0].cause)
		}
		boxes, err := boxesOf(g.Filter)
		if err != nil {
			return nil, fmt.Errorf("grant %s: %w", g, err)
		}
		granted = append(granted, boxes...)
	}
	return granted, nil
}

// grantsToUse returns just one grant if that holds all that is wanted, and at
// best one without conditions, under which no token is withheld.
func grantsToUse(want box, granted []box) []box {
	i := slices.IndexFunc(granted, func(grant box) bool { return len(grant) == 0 })
	if i < 0 {
		i = slices.IndexFunc(granted, want.within)
	}
	if i < 0 {
		return granted
	}
	return granted[i : i+1]
}

// rationed covers a box that lies within a grant. A token tests every event,
// not only those that its holder can open. So a grant with conditions yields
// tokens only in the dimensions that it names, and in those that just route.
func (s *Space) rationed(b, grant box) Clause {
	var clause Clause
	for d, dim := range s.dimensions {
		if len(grant) > 0 && s.Access(d) && dim.coverOf(grant) == nil {
			continue
		}
		if paths := dim.coverOf(b); paths != nil {
			clause.Terms = append(clause.Terms, Term{d, paths})
		}
	}
	return clause
}

func (d dimension) coverOf(b box) []string {
	if set, ok := b[d.attribute.Index]; ok {
		return d.cover(set)
	}
	return nil
}

// addClause merges next with every clause that it can be merged with.
func (s *Space) addClause(clauses []Clause, next Clause) []Clause {
	for i, old := range clauses {
		if merged, ok := s.merge(old, next); ok {
			return s.addClause(slices.Delete(clauses, i, i+1), merged)
		}
	}
	return append(clauses, next)
}

// merge returns a clause that matches exactly what a or b does, if one of them
// contains the other or they differ in a single term's paths.
func (s *Space) merge(a, b Clause) (Clause, bool) {
	switch {
	case a.contains(b):
		return a, true
	case b.contains(a):
		return b, true
	case !slices.EqualFunc(a.Terms, b.Terms, func(x, y Term) bool { return x.Dimension == y.Dimension }):
		return Clause{}, false
	}
	terms, differing := slices.Clone(a.Terms), 0
	for i, term := range b.Terms {
		if !slices.Equal(terms[i].Paths, term.Paths) {
			terms[i].Paths = s.dimensions[term.Dimension].simplify(slices.Concat(terms[i].Paths, term.Paths))
			differing++
		}
	}
	return Clause{Terms: terms}, differing == 1
}

func (c Clause) contains(other Clause) bool {
	return every(c.Terms, func(term Term) bool { return slices.ContainsFunc(other.Terms, term.contains) })
}

func (t Term) contains(other Term) bool {
	return t.Dimension == other.Dimension && every(other.Paths, func(path string) bool {
		// Paths are sorted and disjoint, so only the one before can contain it.
		i, found := slices.BinarySearch(t.Paths, path)
		return found || i > 0 && strings.HasPrefix(path, t.Paths[i-1])
	})
}

func checkSize(clauses []Clause) error {
	if len(clauses) > maxClauses {
		return fmt.Errorf(`it needs %d clauses; the limit is %d, so use "in", or fewer "or"s`, len(clauses), maxClauses)
	}
	if count := countCredentials(clauses); count > MaxCredentials {
		return fmt.Errorf("it needs %d credentials; the limit is %d, so name fewer values", count, MaxCredentials)
	}
	return nil
}

func countCredentials(clauses []Clause) (count int) {
	for _, clause := range clauses {
		for _, term := range clause.Terms {
			count += len(term.Paths)
		}
	}
	return count
}

func (s *Space) seats(clause Clause) []Credential {
	if len(clause.Terms) == 0 {
		return []Credential{{}}
	}
	share := func(t Term) (sum float64) {
		for _, path := range t.Paths {
			sum += s.dimensions[t.Dimension].share(path)
		}
		return sum
	}
	best := slices.MinFunc(clause.Terms, func(a, b Term) int { return cmp.Compare(share(a), share(b)) })
	return inDimension(best.Dimension, best.Paths)
}

func (s *Space) denial(grants []Grant) error {
	if len(grants) == 0 {
		return fmt.Errorf("%w: no grant to subscribe to %s; ask the key server's operator for one", ErrDenied, s.Type.Name)
	}
	held := make([]string, len(grants))
	for i, g := range grants {
		held[i] = g.String()
	}
	return fmt.Errorf("%w: the filter lies wholly outside what is granted (%s); change it, or ask for a wider grant",
		ErrDenied, strings.Join(held, "; "))
}

// narrowed writes what the grants allow of f. Multiplied out, that is usually
// simpler than the two side by side, but it can be far longer.
func narrowed(f *filter.Expr, grants []Grant, allowed []box) string {
	const longest = 1024
	if simplified := describe(allowed); len(simplified) <= longest || isEverything(f) {
		return simplified
	}
	granted := make([]*filter.Expr, len(grants))
	for i, g := range grants {
		granted[i] = g.Filter
	}
	return filter.Combine(filter.And, f, filter.Combine(filter.Or, granted...)).String()
}

// describe writes a union of boxes as a filter, without those inside others.
func describe(boxes []box) string {
	var widest []box
	for _, b := range boxes {
		if !slices.ContainsFunc(widest, b.within) {
			widest = append(slices.DeleteFunc(widest, func(old box) bool { return old.within(b) }), b)
		}
	}
	terms := make([]*filter.Expr, len(widest))
	for i, b := range widest {
		terms[i] = b.expr()
	}
	return filter.Combine(filter.Or, terms...).String()
}
