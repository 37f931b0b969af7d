package credentials

import (
	"fmt"
	"slices"
	"strings"

	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
)

// A flaw is why keys cannot express one comparison of a grant, and what they can express in its place.
type flaw struct {
	offset int
	cause  string
	// narrower is a valid condition that allows nothing but what the comparison does, or nil if there is none.
	narrower *filter.Expr
	// wider is a valid condition that allows what the comparison does, and what excess matches too. Both are nil
	// unless rounding out to whole cells gives one that still bounds the attribute.
	wider, excess *filter.Expr
}

// flawsOf returns the flaws of a filter's comparisons, from left to right. A valid grant has none.
func flawsOf(e *filter.Expr) (flaws []*flaw) {
	for _, term := range e.Terms {
		flaws = append(flaws, flawsOf(term)...)
	}
	if e.Attribute == nil {
		return flaws
	}
	if f := flawOf(e); f != nil {
		f.offset = e.Offset
		return []*flaw{f}
	}
	return nil
}

// flawOf returns nil for a comparison that keys can express.
func flawOf(e *filter.Expr) *flaw {
	a := e.Attribute
	switch {
	case a.Use != schema.Access:
		return &flaw{cause: fmt.Sprintf(`%s has use = %q, and a grant can name only attributes with use = "access"`, a.Name, a.Use)}
	case a.Kind != schema.String:
		return flawInCells(numbersOf(e))
	case e.Op == filter.NotEqual:
		return &flaw{cause: `keys cannot express != on a string, so list what is allowed with "in"`}
	case e.Op == filter.StartsWith:
		return flawInAffix(e, trie{a, false}, a.Prefix, "prefix")
	case e.Op == filter.EndsWith:
		return flawInAffix(e, trie{a, true}, a.Suffix, "suffix")
	}
	return nil
}

func flawInAffix(e *filter.Expr, t trie, exists bool, match string) *flaw {
	var cause string
	switch {
	case !exists:
		cause = fmt.Sprintf("%s in a grant needs match = [%q] on %s in the schema", e.Op, match, t.Name)
	case len(t.AffixParts(e.Operands[0].Text, t.fromEnd)) > t.Depth:
		cause = fmt.Sprintf("this %s is longer than the depth of %s, %d", match, t.Name, t.Depth)
	default:
		return nil
	}
	return &flaw{cause: cause, narrower: comparison(t.Attribute, filter.Equal, e.Operands...)}
}

func flawInCells(asked numberSet) *flaw {
	c := cells{asked.attribute}
	outer := c.roundOut(asked)
	if slices.EqualFunc(outer.spans, asked.spans, span.equal) {
		return nil
	}
	f := &flaw{cause: fmt.Sprintf("a grant takes whole cells, so bound %s with >= or < at an edge from %s to %s, in steps of %s",
		c.Name, c.Format(c.Edge(1)), c.Format(c.Edge(c.Cells-1)), c.FormatStep())}
	// The cells wholly inside a set are those that the other numbers do not touch.
	if inner := c.roundOut(asked.complement()).complement(); inner.size() > 0 {
		f.narrower = inner.expr()
	}
	if outer.complement().size() > 0 {
		f.wider, f.excess = outer.expr(), outer.intersect(asked.complement()).expr()
	}
	return f
}

// advise says what could be granted in place of a grant with flaws. A grant that allows more than was asked for is
// named only together with what it adds.
func advise(asked Grant, flaws []*flaw) string {
	const nearest = "the nearest valid grant that allows no more is `%s`"
	var advice []string
	narrower := mended(asked, func(f *flaw) *filter.Expr { return f.narrower })
	if narrower != nil {
		advice = append(advice, fmt.Sprintf(nearest, narrower))
	}
	var excess []*filter.Expr
	for _, f := range flaws {
		excess = append(excess, f.excess)
	}
	wider := mended(asked, func(f *flaw) *filter.Expr { return f.wider })
	switch {
	case wider == nil || slices.Contains(excess, nil):
	case allowsNoMore(wider.Filter, asked.Filter):
		return fmt.Sprintf(nearest, wider)
	default:
		advice = append(advice, fmt.Sprintf("`%s` would also allow `%s`", wider, filter.Combine(filter.Or, excess...)))
	}
	if len(advice) == 0 {
		return "leaving the comparison out would allow every value, so the grant needs another condition"
	}
	return strings.Join(advice, "; ")
}

// mended returns the grant with each flawed comparison replaced, or nil if that leaves none that could be made.
func mended(g Grant, replacement func(*flaw) *filter.Expr) *Grant {
	g.Filter = replaceFlawed(g.Filter, replacement)
	if g.Filter == nil || checkUsable(g.Type, g.Filter) != nil {
		return nil
	}
	return &g
}

// replaceFlawed takes nil, in a replacement and in its result, for a filter that matches nothing.
func replaceFlawed(e *filter.Expr, replacement func(*flaw) *filter.Expr) *filter.Expr {
	if e.Attribute != nil {
		if f := flawOf(e); f != nil {
			return replacement(f)
		}
		return e
	}
	var terms []*filter.Expr
	for _, term := range e.Terms {
		if replaced := replaceFlawed(term, replacement); replaced != nil {
			terms = append(terms, replaced)
		}
	}
	if len(terms) == 0 || e.Op == filter.And && len(terms) < len(e.Terms) {
		return nil
	}
	return filter.Combine(e.Op, terms...)
}

// allowsNoMore reports false, to be safe, for filters that are too large to compare.
func allowsNoMore(offered, asked *filter.Expr) bool {
	boxes, err := boxesOf(offered)
	meant, _ := boxesOf(asked)
	return err == nil && every(boxes, func(b box) bool { return b.withinUnion(meant) })
}
