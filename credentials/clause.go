package credentials

import (
	"cmp"
	"slices"
	"strings"

	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
)

// maxLabelBytes bounds the description of a seat in the grant tree.
const maxLabelBytes = 256

// A grantClause is one alternative of a grant, as the keys of one generation can serve it.
type grantClause struct {
	box box
	// complete is set if they can serve all of it, and have done so from a version of the list on.
	complete bool
	version  uint64
	// late is set if the generation began without one of its patterns, so that some feeds may lack that.
	late bool
	// addTo gives a plan what it needs for a part of the clause.
	addTo func(plan *Plan, part box)
}

// grantClauses are all those of a member's grants.
type grantClauses struct {
	// all has first those that have been served the longest.
	all []grantClause
	// served has the boxes of those that are complete.
	served []box
}

func newGrantClauses(granted []box, clauseOf func(box) grantClause) (c grantClauses) {
	for _, b := range granted {
		clause := clauseOf(b)
		c.all = append(c.all, clause)
		if clause.complete {
			c.served = append(c.served, b)
		}
	}
	slices.SortStableFunc(c.all, func(a, b grantClause) int { return cmp.Compare(a.version, b.version) })
	return c
}

// toUse returns just one clause if that serves all that is wanted, and at best one without conditions, under which no
// token is withheld. If that clause is late, those that were served before it stay, for the feeds that it cannot open.
func (c grantClauses) toUse(want box) []grantClause {
	i := slices.IndexFunc(c.all, func(clause grantClause) bool { return len(clause.box) == 0 })
	if i < 0 {
		i = slices.IndexFunc(c.all, func(clause grantClause) bool { return clause.complete && want.within(clause.box) })
	}
	if i < 0 {
		return c.all
	}
	if c.all[i].late {
		earlier := slices.IndexFunc(c.all, func(clause grantClause) bool { return clause.version == c.all[i].version })
		return append(slices.Clone(c.all[:earlier]), c.all[i])
	}
	return c.all[i : i+1]
}

// clauseUnder returns a clause as a list of patterns serves it.
func (s *Space) clauseUnder(list *List, b box) grantClause {
	if len(b) == 0 {
		return grantClause{box: b, complete: true, addTo: func(plan *Plan, part box) {
			plan.Readers = append(plan.Readers, Credential{})
			plan.Clauses = s.addClause(plan.Clauses, s.clauseFor(part, func(int) bool { return true }))
		}}
	}
	if readers := s.plainReaders(b); readers != nil {
		return s.plainClause(list, b, readers)
	}
	return s.patternClause(list, b)
}

// plainClause is for a union of credentials. It is routed in the attribute trees.
func (s *Space) plainClause(list *List, b box, readers []Credential) grantClause {
	c, d := grantClause{box: b, complete: true}, readers[0].Dimension
	listed := make([]*Listed, len(readers))
	for i, reader := range readers {
		listed[i] = list.find(s.plainPattern(reader))
		if listed[i] == nil {
			c.complete = false
		} else {
			c.version, c.late = max(c.version, listed[i].Version), c.late || list.gained(listed[i])
		}
	}
	c.addTo = func(plan *Plan, part box) {
		// A token tests every event, not only those that its holder can open. So there are tokens only inside the
		// grant, and in the dimensions that just route.
		clause := s.clauseFor(part, func(other int) bool { return other == d || !s.Access(other) })
		term := &clause.Terms[slices.IndexFunc(clause.Terms, func(t Term) bool { return t.Dimension == d })]
		term.Paths = slices.DeleteFunc(term.Paths, func(path string) bool {
			i := slices.IndexFunc(readers, func(reader Credential) bool { return strings.HasPrefix(path, reader.Path) })
			return !plan.addReader(readers[i], listed[i])
		})
		if len(term.Paths) > 0 {
			plan.Clauses = s.addClause(plan.Clauses, clause)
		}
	}
	return c
}

// patternClause is for any other clause with a condition. Each of its identities has a seat in the grant tree.
func (s *Space) patternClause(list *List, b box) grantClause {
	listed := list.find(s.patternsOf(b)...)
	if listed == nil {
		return unservedClause(b)
	}
	id := PatternID(listed.Pattern)
	return grantClause{box: b, complete: true, version: listed.Version, late: list.gained(listed), addTo: func(plan *Plan, part box) {
		for _, f := range s.fillings(listed.Pattern, b, part) {
			if len(plan.Labels) > MaxCredentials {
				return // The plan will be refused.
			}
			reader := patternReader(id, f.joined)
			plan.addReader(reader, listed)
			plan.Labels[reader] = shorten(f.within.expr().String())
		}
	}}
}

func shorten(label string) string {
	if len(label) <= maxLabelBytes {
		return label
	}
	return strings.ToValidUTF8(label[:maxLabelBytes], "") + "…"
}

func unservedClause(b box) grantClause {
	return grantClause{box: b, addTo: func(plan *Plan, _ box) { plan.Unserved = true }}
}

// feaseClause returns a clause as the locks of the first release serve it. They can if each of its conditions names
// whole credentials of an access attribute.
func (s *Space) feaseClause(b box) grantClause {
	for index, set := range b {
		if !s.namesWholeCredentials(s.Type.Attributes[index], set) {
			return unservedClause(b)
		}
	}
	return grantClause{box: b, complete: true, addTo: func(plan *Plan, part box) {
		plan.Clauses = s.addClause(plan.Clauses, s.clauseFor(part, func(d int) bool {
			return len(b) == 0 || !s.Access(d) || s.dimensions[d].coverOf(b) != nil
		}))
	}}
}

func (s *Space) namesWholeCredentials(a *schema.Attribute, set valueSet) bool {
	// A prefix and a suffix lie in two dimensions, so each is judged alone.
	if strs, ok := set.(stringSet); ok && len(strs.tests) > 1 {
		return every(strs.tests, func(test *filter.Expr) bool { return s.namesWholeCredentials(a, stringsOf(test)) })
	}
	return a.Use == schema.Access &&
		slices.ContainsFunc(s.dimensions, func(dim dimension) bool { return dim.attribute == a && dim.isUnion(set) })
}

// clauseFor covers a box with terms in those dimensions in which tokens are allowed.
func (s *Space) clauseFor(b box, allowed func(dimension int) bool) (clause Clause) {
	for d, dim := range s.dimensions {
		if paths := dim.coverOf(b); paths != nil && allowed(d) {
			clause.Terms = append(clause.Terms, Term{d, paths})
		}
	}
	return clause
}
