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

// ErrTooLarge is wrapped by the error for a plan that is over the limits of a subscription.
var ErrTooLarge = errors.New("too large")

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
	// Clauses starts with the one in the grant tree, if there is any. That has a single term, whose credentials may
	// overlap.
	Clauses []Clause
	// Readers are the identities whose keys open those events. The zero Credential is that of every event.
	Readers []Credential
	// FEASE is set in a generation of the first release, in which each clause has a key and there are no Readers.
	FEASE bool
	// Labels describes the seats in the grant tree.
	Labels map[Credential]string
	// NarrowedTo is what the grants leave of the filter, if not all of it.
	NarrowedTo string
	// Newest is the pattern, among those of the Readers, that was added last. It is nil if they need none.
	Newest *Listed
	// Unserved is set if the plan leaves out some of what the grants allow, as no lock of its generation is made for that.
	Unserved bool
}

// Plan works out what a member with these grants gets for a filter, under a list
// of patterns. It ignores grants for other types. Filter and grants may be of a
// later schema.
func (s *Space) Plan(f *filter.Expr, grants []Grant, list *List) (Plan, error) {
	return s.plan(f, grants, func(b box) grantClause { return s.clauseUnder(list, b) })
}

// PlanWidely is like Plan, but takes the whole of each clause of a grant that the filter meets. The filter then adds
// nothing to the plan's size, and does not route.
func (s *Space) PlanWidely(f *filter.Expr, grants []Grant, list *List) (Plan, error) {
	return s.plan(f, grants, func(b box) grantClause {
		clause := s.clauseUnder(list, b)
		addPart := clause.addTo
		clause.addTo = func(plan *Plan, _ box) { addPart(plan, b) }
		return clause
	})
}

// PlanFEASE is Plan for a generation of the first release. Durable cursors are
// kept by seat, so it must go on giving the seats that that release gave.
func (s *Space) PlanFEASE(f *filter.Expr, grants []Grant) (Plan, error) {
	plan, err := s.plan(f, grants, s.feaseClause)
	plan.FEASE = true
	return plan, err
}

// IdlePlan is for a subscription that can match no event of an epoch, and may yet
// read others. It learns of their feeds by a seat whose identity no event has.
func IdlePlan() Plan {
	seat := patternReader("", nil)
	return Plan{
		Clauses: []Clause{{Terms: []Term{{GrantTree, []string{seat.Path}}}, Seats: []Credential{seat}}},
		Labels:  map[Credential]string{seat: "no event"},
	}
}

func (s *Space) plan(f *filter.Expr, grants []Grant, clauseOf func(box) grantClause) (Plan, error) {
	f = f.Within(s.Type)
	if f == nil {
		return Plan{}, fmt.Errorf("filter: %w", errMatchesNothing)
	}
	wanted, err := satisfiable(f)
	if err != nil {
		return Plan{}, fmt.Errorf("filter: %w", err)
	}
	redefined := slices.ContainsFunc(grants, s.redefines)
	grants = s.grantsWithin(grants)
	granted, err := grantedBoxes(grants)
	if err != nil {
		return Plan{}, err
	}
	clauses := newGrantClauses(granted, clauseOf)
	plan := Plan{Labels: map[Credential]string{}}
	var allowed union
	for _, want := range wanted {
		for _, clause := range clauses.toUse(want) {
			both, ok := want.intersect(clause.box)
			if !ok {
				continue
			}
			if err := allowed.add(both); err != nil {
				return Plan{}, fmt.Errorf("filter: %w: with the grants, %w", ErrTooLarge, err)
			}
			if clause.complete || !both.withinUnion(clauses.served) {
				clause.addTo(&plan, both)
			}
		}
	}
	if len(allowed.boxes) == 0 && !redefined {
		return Plan{}, s.denial(grants)
	}
	if err := plan.finish(s); err != nil {
		return Plan{}, fmt.Errorf("filter: %w", err)
	}
	if !every(wanted, func(want box) bool { return want.withinUnion(granted) }) {
		plan.NarrowedTo = narrowed(f, grants, allowed.boxes)
		plan.Unserved = plan.Unserved || redefined
	}
	return plan, nil
}

// addReader adds an identity, and reports whether its pattern is in force. listed is nil if it is not.
func (p *Plan) addReader(reader Credential, listed *Listed) bool {
	if listed == nil {
		p.Unserved = true
		return false
	}
	p.Readers = append(p.Readers, reader)
	if p.Newest == nil || listed.Version > p.Newest.Version {
		p.Newest = listed
	}
	return true
}

// finish puts the readers in order, seats the clauses, and checks the limits.
func (p *Plan) finish(s *Space) error {
	slices.SortFunc(p.Readers, Credential.Compare)
	p.Readers = slices.Compact(p.Readers)
	if len(p.Clauses) > maxClauses {
		return fmt.Errorf(`%w: it needs %d clauses; the limit is %d, so use "in", or fewer "or"s`, ErrTooLarge, len(p.Clauses), maxClauses)
	}
	for i, clause := range p.Clauses {
		p.Clauses[i].Seats = s.seats(clause)
	}
	// The grant tree's clause comes first, because a lock shows for certain whether an event belongs to it.
	if first := slices.IndexFunc(p.Readers, func(c Credential) bool { return c.Dimension == GrantTree }); first >= 0 {
		term := Term{Dimension: GrantTree}
		for _, seat := range p.Readers[first:] {
			term.Paths = append(term.Paths, seat.Path)
		}
		p.Clauses = slices.Insert(p.Clauses, 0, Clause{Terms: []Term{term}, Seats: p.Readers[first:]})
	}
	if count := max(countCredentials(p.Clauses), len(p.Readers)); count > MaxCredentials {
		return fmt.Errorf("%w: it needs at least %d credentials; the limit is %d, so name fewer values", ErrTooLarge, count, MaxCredentials)
	}
	return nil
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
		g.Filter = g.Filter.Map(func(comparison *filter.Expr) *filter.Expr {
			if s.redefinesComparison(comparison) {
				return nil
			}
			return comparison.Within(s.Type)
		})
		if g.Filter != nil {
			within = append(within, g)
		}
	}
	return within
}

// redefines reports whether the space's schema gives part of a grant another meaning than the schema does under which
// the grant was read. That part then allows none of the space's events, since it could allow the wrong ones.
func (s *Space) redefines(g Grant) bool {
	return g.Type.Name == s.Type.Name && slices.ContainsFunc(slices.Collect(g.Filter.Comparisons()), s.redefinesComparison)
}

func (s *Space) redefinesComparison(comparison *filter.Expr) bool {
	a, err := s.Type.Attribute(comparison.Attribute.Name)
	return err == nil && !a.Retired && comparison.Redefinition(a, comparison.Attribute) != ""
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
		boxes, err := boxesOf(g.Filter)
		if err != nil {
			return nil, fmt.Errorf("grant %s: %w", g, err)
		}
		granted = append(granted, boxes...)
	}
	return granted, nil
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
