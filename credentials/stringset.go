package credentials

import (
	"slices"
	"strings"

	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// A stringSet is either a list of strings, or the endless strings that pass
// some tests. With neither it is empty.
type stringSet struct {
	attribute *schema.Attribute
	// listed is sorted.
	listed []schema.Value
	// tests are starts_with, ends_with and !=. None implies another.
	tests []*filter.Expr
}

// stringsOf returns the values that pass a comparison.
func stringsOf(e *filter.Expr) stringSet {
	if e.Op == filter.Equal || e.Op == filter.In {
		listed := slices.SortedFunc(slices.Values(e.Operands), byText)
		listed = slices.CompactFunc(listed, func(a, b schema.Value) bool { return a.Text == b.Text })
		return stringSet{attribute: e.Attribute, listed: listed}
	}
	return stringSet{attribute: e.Attribute, tests: []*filter.Expr{e}}
}

func byText(a, b schema.Value) int { return strings.Compare(a.Text, b.Text) }

func (s stringSet) size() int { return len(s.listed) + len(s.tests) }

func (s stringSet) has(v schema.Value) bool {
	if len(s.tests) == 0 {
		_, found := slices.BinarySearchFunc(s.listed, v, byText)
		return found
	}
	return every(s.tests, func(test *filter.Expr) bool { return test.Accepts(v) })
}

// affix returns the set's test with an operator, or nil.
func (s stringSet) affix(op filter.Op) *filter.Expr {
	for _, test := range s.tests {
		if test.Op == op {
			return test
		}
	}
	return nil
}

func (s stringSet) intersect(set valueSet) valueSet {
	other, both := set.(stringSet), stringSet{attribute: s.attribute}
	if len(s.tests) > 0 {
		s, other = other, s
	}
	if len(s.tests) == 0 {
		for _, v := range s.listed {
			if other.has(v) {
				both.listed = append(both.listed, v)
			}
		}
		return both
	}
	both.tests = slices.Clone(other.tests)
	for _, test := range s.tests {
		if both.guarantees(test) {
			continue
		}
		both.tests = slices.DeleteFunc(both.tests, func(old *filter.Expr) bool { return implies(test, old) })
		if test.Op != filter.NotEqual && both.affix(test.Op) != nil {
			// Neither affix extends the other.
			return stringSet{attribute: s.attribute}
		}
		both.tests = append(both.tests, test)
	}
	return both
}

func (s stringSet) guarantees(test *filter.Expr) bool {
	return slices.ContainsFunc(s.tests, func(own *filter.Expr) bool { return implies(own, test) })
}

// implies reports whether every string that passes one test passes another.
func implies(given, then *filter.Expr) bool {
	if then.Op == filter.NotEqual {
		return !given.Accepts(then.Operands[0])
	}
	t := trie{then.Attribute, then.Op == filter.EndsWith}
	path := func(e *filter.Expr) string { return t.encode(t.AffixParts(e.Operands[0].Text, t.fromEnd)) }
	return given.Op == then.Op && strings.HasPrefix(path(given), path(then))
}

func (s stringSet) within(set valueSet) bool {
	other := set.(stringSet)
	if len(s.tests) == 0 {
		return every(s.listed, other.has)
	}
	return len(other.tests) > 0 && every(other.tests, s.guarantees)
}

// pieces takes from an endless set only the strings that others leave out by !=. The rest
// stays whole: one string of it escapes all the lists and affixes that do not each contain it.
func (s stringSet) pieces(others []valueSet) (pieces []valueSet) {
	if len(s.tests) == 0 {
		return s.singles()
	}
	s.tests = slices.Clone(s.tests)
	for _, other := range others {
		for _, test := range other.(stringSet).tests {
			if test.Op == filter.NotEqual && s.has(test.Operands[0]) {
				pieces, s.tests = append(pieces, stringSet{attribute: s.attribute, listed: test.Operands}), append(s.tests, test)
			}
		}
	}
	return append(pieces, s)
}

func (s stringSet) singles() []valueSet {
	pieces := make([]valueSet, len(s.listed))
	for i := range s.listed {
		pieces[i] = stringSet{attribute: s.attribute, listed: s.listed[i : i+1]}
	}
	return pieces
}

func (s stringSet) expr() *filter.Expr {
	if len(s.tests) == 0 {
		return oneOf(s.attribute, s.listed)
	}
	return filter.Combine(filter.And, s.tests...)
}

func (s stringSet) patternParts() (equalities []*wire.Equality, others []*filter.Expr) {
	if len(s.tests) == 0 {
		return []*wire.Equality{equalityOf(s.attribute, s.listed)}, nil
	}
	for _, op := range []filter.Op{filter.StartsWith, filter.EndsWith} {
		if test := s.affix(op); test != nil {
			equalities = append(equalities, affixEquality(test))
		}
	}
	others = slices.DeleteFunc(slices.Clone(s.tests), func(test *filter.Expr) bool { return test.Op != filter.NotEqual })
	slices.SortFunc(others, func(a, b *filter.Expr) int { return byText(a.Operands[0], b.Operands[0]) })
	return equalities, others
}
