package credentials

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
)

// A Grant is the events of a type that a member may read or write.
type Grant struct {
	Type *schema.Type
	// Filter is never nil. The empty filter grants the whole type.
	Filter *filter.Expr
}

// String returns the grant as ParseGrant reads it.
func (g Grant) String() string {
	if condition := g.Filter.String(); condition != "" {
		return g.Type.Name + ": " + condition
	}
	return g.Type.Name
}

// ParseGrant reads "TYPE" or "TYPE: FILTER". Keys enforce a grant, so it
// refuses one that credentials cannot express exactly, and offers the nearest.
func ParseGrant(s *schema.Schema, source string) (Grant, error) {
	name, _, conditional := strings.Cut(source, ":")
	t, err := s.Type(strings.TrimSpace(name))
	if err != nil {
		return Grant{}, fmt.Errorf("%w (a grant is TYPE or TYPE: FILTER)", err)
	}
	if !conditional {
		return Grant{t, everything()}, nil
	}
	f, err := filter.ParseFrom(t, source, len(name)+1)
	if err != nil {
		return Grant{}, err
	}
	if isEverything(f) {
		// An unset shell variable after the colon must not grant the whole type.
		return Grant{}, &filter.Error{Source: source, Offset: len(source),
			Message: "expected a filter after the colon; to grant every event, leave the colon out"}
	}
	if nearest, first := nearestValid(f); first != nil {
		return Grant{}, &filter.Error{Source: source, Offset: first.offset, Message: first.explain(Grant{t, nearest}, f)}
	}
	if err := checkUsable(t, f); err != nil {
		return Grant{}, err
	}
	return Grant{t, f}, nil
}

// checkUsable makes sure that a member could subscribe to the whole grant.
func checkUsable(t *schema.Type, f *filter.Expr) error {
	boxes, err := satisfiable(f)
	if err != nil {
		return err
	}
	var clauses []Clause
	space := NewSpace(Network{}, t)
	for _, b := range boxes {
		clauses = space.addClause(clauses, space.rationed(b, b))
	}
	return checkSize(clauses)
}

func everything() *filter.Expr         { return filter.Combine(filter.And) }
func isEverything(e *filter.Expr) bool { return e.Op == filter.And && len(e.Terms) == 0 }

// A flaw is why a comparison cannot be in a grant.
type flaw struct {
	offset int
	cause  string
}

func (f *flaw) explain(nearest Grant, asked *filter.Expr) string {
	offered, err := satisfiable(nearest.Filter)
	if err != nil {
		return f.cause
	}
	meant, _ := boxesOf(asked) // if there are too many, warn to be safe
	if every(offered, func(b box) bool { return b.withinUnion(meant) }) {
		return fmt.Sprintf("%s; the nearest valid grant is `%s`", f.cause, nearest)
	}
	return fmt.Sprintf("%s; the nearest valid grant is `%s`, which allows more", f.cause, nearest)
}

// nearestValid mends each comparison of e, and returns the first flaw if any.
func nearestValid(e *filter.Expr) (nearest *filter.Expr, first *flaw) {
	if e.Op != filter.And && e.Op != filter.Or {
		nearest, cause := nearestComparison(e)
		if cause == "" {
			return e, nil
		}
		return nearest, &flaw{e.Offset, cause}
	}
	terms := make([]*filter.Expr, len(e.Terms))
	for i, term := range e.Terms {
		var next *flaw
		terms[i], next = nearestValid(term)
		first = cmp.Or(first, next)
	}
	if e.Op == filter.Or && slices.ContainsFunc(terms, isEverything) {
		return everything(), first
	}
	return filter.Combine(e.Op, slices.DeleteFunc(terms, isEverything)...), first
}

// nearestComparison returns no cause if e is valid as it is.
func nearestComparison(e *filter.Expr) (nearest *filter.Expr, cause string) {
	a := e.Attribute
	switch {
	case a.Use != schema.Access:
		return everything(), fmt.Sprintf(`%s has use = %q, and a grant can name only attributes with use = "access"`, a.Name, a.Use)
	case a.Kind != schema.String:
		return nearestCells(numbersOf(e))
	case e.Op == filter.NotEqual:
		return everything(), `keys cannot express != on a string, so list what is allowed with "in"`
	case e.Op == filter.StartsWith:
		return nearestAffix(e, trie{a, false}, a.Prefix, "prefix")
	case e.Op == filter.EndsWith:
		return nearestAffix(e, trie{a, true}, a.Suffix, "suffix")
	}
	return e, ""
}

func nearestAffix(e *filter.Expr, t trie, exists bool, match string) (nearest *filter.Expr, cause string) {
	if !exists {
		return comparison(t.Attribute, filter.Equal, e.Operands...),
			fmt.Sprintf("%s in a grant needs match = [%q] on %s in the schema", e.Op, match, t.Name)
	}
	parts := t.AffixParts(e.Operands[0].Text, t.fromEnd)
	if len(parts) <= t.Depth {
		return e, ""
	}
	shorter := schema.Value{Present: true, Text: t.affixText(parts[:t.Depth])}
	return comparison(t.Attribute, e.Op, shorter), fmt.Sprintf("this %s is longer than the depth of %s, %d", match, t.Name, t.Depth)
}

func nearestCells(set numberSet) (nearest *filter.Expr, cause string) {
	c := cells{set.attribute}
	var spans []span
	for _, s := range set.spans {
		r := run{c.nearestEdge(s.from), c.nearestEdge(s.to)}
		if r.first == r.end {
			r = c.touched(s)
		}
		spans = append(spans, span{c.cutAt(r.first), c.cutAt(r.end)})
	}
	rounded := newNumberSet(c.Attribute, spans...)
	if slices.EqualFunc(rounded.spans, set.spans, span.equal) {
		return nil, ""
	}
	cause = fmt.Sprintf("a grant takes whole cells, so bound %s with >= or < at an edge from %s to %s, in steps of %s",
		c.Name, c.Format(c.Edge(1)), c.Format(c.Edge(c.Cells-1)), c.FormatStep())
	if rounded.spans[0].equal(span{lowest, highest}) {
		return everything(), cause
	}
	return rounded.expr(), cause
}

// nearestEdge returns the cell, or Cells for none, that starts nearest a cut.
func (c cells) nearestEdge(near cut) int {
	switch {
	case near.infinity < 0:
		return 0
	case near.infinity > 0:
		return c.Cells
	}
	cell := c.Cell(near.at)
	if near.at.Sub(c.Edge(cell)).GreaterThan(c.Edge(cell + 1).Sub(near.at)) {
		return cell + 1
	}
	return cell
}

// cutAt returns where a cell starts, bearing in mind the two open ends.
func (c cells) cutAt(cell int) cut {
	switch cell {
	case 0:
		return lowest
	case c.Cells:
		return highest
	}
	return before(c.Edge(cell))
}
