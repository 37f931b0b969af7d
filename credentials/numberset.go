package credentials

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/shopspring/decimal"

	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

var one = decimal.NewFromInt(1)

// A cut is a place between numbers: just before one, just after one, or at an
// end of the line. With cuts, open and closed bounds need no separate cases.
type cut struct {
	at decimal.Decimal
	// side is -1 before at, and +1 after it.
	side int
	// infinity is -1 or +1 at the ends of the line.
	infinity int
}

var lowest, highest = cut{infinity: -1}, cut{infinity: +1}

func before(n decimal.Decimal) cut { return cut{at: n, side: -1} }
func after(n decimal.Decimal) cut  { return cut{at: n, side: +1} }

func (c cut) finite() bool { return c.infinity == 0 }

func (c cut) compare(other cut) int {
	if !c.finite() || !other.finite() {
		return cmp.Compare(c.infinity, other.infinity)
	}
	return cmp.Or(c.at.Cmp(other.at), cmp.Compare(c.side, other.side))
}

// amongIntegers moves a cut up to just before the next integer.
func (c cut) amongIntegers() cut {
	switch {
	case !c.finite():
		return c
	case c.side > 0:
		return before(c.at.Floor().Add(one))
	}
	return before(c.at.Ceil())
}

// A span is the numbers between two cuts.
type span struct{ from, to cut }

func (s span) empty() bool { return s.from.compare(s.to) >= 0 }

func (s span) equal(other span) bool {
	return s.from.compare(other.from) == 0 && s.to.compare(other.to) == 0
}

// A numberSet is a set of numbers, integers or booleans. False is everything
// below 1, and true the rest, as in their cells.
type numberSet struct {
	attribute *schema.Attribute
	// spans ascend, and no two touch.
	spans []span
	// listed is set if the set was written as a list of values, or lies within one. Its spans do not show that, since
	// those of neighbouring integers are joined.
	listed bool
}

func newNumberSet(a *schema.Attribute, spans ...span) numberSet {
	if a.Kind == schema.Integer {
		for i, s := range spans {
			spans[i] = span{s.from.amongIntegers(), s.to.amongIntegers()}
		}
	}
	slices.SortFunc(spans, func(s, t span) int { return s.from.compare(t.from) })
	set := numberSet{attribute: a}
	for _, s := range spans {
		switch last := len(set.spans) - 1; {
		case s.empty():
		case last < 0 || set.spans[last].to.compare(s.from) < 0:
			set.spans = append(set.spans, s)
		case set.spans[last].to.compare(s.to) < 0:
			set.spans[last].to = s.to
		}
	}
	return set
}

// numbersOf returns the values that pass a comparison.
func numbersOf(e *filter.Expr) numberSet {
	a, n := e.Attribute, e.Operands[0].Number()
	switch e.Op {
	case filter.Less:
		return newNumberSet(a, span{lowest, before(n)})
	case filter.AtMost:
		return newNumberSet(a, span{lowest, after(n)})
	case filter.Greater:
		return newNumberSet(a, span{after(n), highest})
	case filter.AtLeast:
		return newNumberSet(a, span{before(n), highest})
	case filter.Between:
		return newNumberSet(a, span{before(n), after(e.Operands[1].Number())})
	case filter.NotEqual:
		s := spanOf(a, e.Operands[0])
		return newNumberSet(a, span{lowest, s.from}, span{s.to, highest})
	}
	spans := make([]span, len(e.Operands))
	for i, operand := range e.Operands {
		spans[i] = spanOf(a, operand)
	}
	set := newNumberSet(a, spans...)
	set.listed = true
	return set
}

func spanOf(a *schema.Attribute, v schema.Value) span {
	switch {
	case a.Kind != schema.Boolean:
		return span{before(v.Number()), after(v.Number())}
	case v.Bool:
		return span{before(one), highest}
	}
	return span{lowest, before(one)}
}

func (n numberSet) size() int { return len(n.spans) }

func (n numberSet) intersect(other valueSet) valueSet {
	both := numberSet{attribute: n.attribute, listed: n.listed || other.(numberSet).listed}
	for mine, theirs := n.spans, other.(numberSet).spans; len(mine) > 0 && len(theirs) > 0; {
		if mine[0].to.compare(theirs[0].to) > 0 {
			mine, theirs = theirs, mine
		}
		s := mine[0]
		if s.from.compare(theirs[0].from) < 0 {
			s.from = theirs[0].from
		}
		if !s.empty() {
			both.spans = append(both.spans, s)
		}
		mine = mine[1:]
	}
	return both
}

func (n numberSet) within(other valueSet) bool {
	return slices.EqualFunc(n.spans, n.intersect(other).(numberSet).spans, span.equal)
}

func (n numberSet) pieces(others []valueSet) []valueSet {
	cuts := []cut{lowest, highest}
	for _, other := range others {
		for _, s := range other.(numberSet).spans {
			cuts = append(cuts, s.from, s.to)
		}
	}
	slices.SortFunc(cuts, cut.compare)
	var pieces []valueSet
	for i := range len(cuts) - 1 {
		if piece := n.intersect(newNumberSet(n.attribute, span{cuts[i], cuts[i+1]})); piece.size() > 0 {
			pieces = append(pieces, piece)
		}
	}
	return pieces
}

func (n numberSet) expr() *filter.Expr {
	var single []schema.Value
	var terms []*filter.Expr
	for _, s := range n.spans {
		if values := n.valuesIn(s); values != nil {
			single = append(single, values...)
		} else {
			terms = append(terms, n.bounds(s))
		}
	}
	if single != nil {
		terms = append(terms, oneOf(n.attribute, single))
	}
	return filter.Combine(filter.Or, terms...)
}

// valuesIn lists a span's values if they are booleans or a single number.
func (n numberSet) valuesIn(s span) (values []schema.Value) {
	switch n.attribute.Kind {
	case schema.Boolean:
		for _, b := range []bool{false, true} {
			if b && !s.to.finite() || !b && !s.from.finite() {
				values = append(values, schema.Value{Present: true, Bool: b, Text: strconv.FormatBool(b)})
			}
		}
		return values
	case schema.Integer:
		s.to.at = s.to.at.Sub(one)
	}
	if s.from.finite() && s.to.finite() && s.from.at.Equal(s.to.at) {
		return []schema.Value{n.value(s.from.at)}
	}
	return nil
}

func (n numberSet) bounds(s span) *filter.Expr {
	bound := func(c cut, ifBefore, ifAfter filter.Op) *filter.Expr {
		if c.side > 0 {
			return comparison(n.attribute, ifAfter, n.value(c.at))
		}
		return comparison(n.attribute, ifBefore, n.value(c.at))
	}
	from := func(c cut) *filter.Expr { return bound(c, filter.AtLeast, filter.Greater) }
	to := func(c cut) *filter.Expr { return bound(c, filter.Less, filter.AtMost) }
	switch {
	case s.from.finite() && s.to.finite():
		return filter.Combine(filter.And, from(s.from), to(s.to))
	case s.from.finite():
		return from(s.from)
	case s.to.finite():
		return to(s.to)
	}
	// The language has no shorter way to say that a number is present.
	return filter.Combine(filter.Or, to(before(decimal.Zero)), from(before(decimal.Zero)))
}

func (n numberSet) value(at decimal.Decimal) schema.Value {
	return n.attribute.ValueOf(at)
}

// values returns those of a set of booleans, or of one that is listed.
func (n numberSet) values() (values []schema.Value) {
	for _, s := range n.spans {
		if n.attribute.Kind == schema.Integer {
			values = append(values, n.integersIn(s)...)
		} else {
			values = append(values, n.valuesIn(s)...)
		}
	}
	return values
}

func (n numberSet) integersIn(s span) (values []schema.Value) {
	for at := s.from.at; at.LessThan(s.to.at); at = at.Add(one) {
		values = append(values, n.value(at))
	}
	return values
}

func (n numberSet) singles() (singles []valueSet) {
	for _, v := range n.values() {
		singles = append(singles, numbersOf(comparison(n.attribute, filter.Equal, v)))
	}
	return singles
}

// patternParts relies on how a box comes about: unless it is listed, a set is one range less the operands of some !=.
func (n numberSet) patternParts() (equalities []*wire.Equality, others []*filter.Expr) {
	if n.listed || n.attribute.Kind == schema.Boolean {
		return []*wire.Equality{equalityOf(n.attribute, n.values())}, nil
	}
	from, to := n.spans[0].from, n.spans[len(n.spans)-1].to
	if from.finite() {
		others = append(others, n.bounds(span{from, highest}))
	}
	if to.finite() {
		others = append(others, n.bounds(span{lowest, to}))
	}
	for i, s := range n.spans[1:] {
		left := []schema.Value{n.value(s.from.at)}
		if n.attribute.Kind == schema.Integer {
			left = n.integersIn(span{n.spans[i].to, s.from})
		}
		for _, v := range left {
			others = append(others, comparison(n.attribute, filter.NotEqual, v))
		}
	}
	if others == nil {
		// Only an integer that is unequal to a fraction comes to this, and all that it says is that the value is present.
		others = append(others, comparison(n.attribute, filter.NotEqual, n.value(decimal.New(5, -1))))
	}
	return nil, others
}
