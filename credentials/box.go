package credentials

import (
	"fmt"
	"maps"
	"slices"

	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// These bound the work of multiplying out brackets, which is exponential.
const (
	maxBoxes = 256
	// maxValues counts the values and ranges in all the boxes.
	maxValues = 8192
)

// A valueSet is an exact set of the present values of one attribute. The
// arguments of its methods are sets of the same attribute.
type valueSet interface {
	// size counts the values, ranges or tests that define it: 0 if it is empty.
	size() int
	intersect(valueSet) valueSet
	within(valueSet) bool
	// pieces splits the set so that some of the others hold a piece between
	// them only if one of them holds it alone.
	pieces(others []valueSet) []valueSet
	expr() *filter.Expr
	// patternParts returns the set as a pattern has it: equalities with their operands, and other comparisons. Equal sets
	// that are written with the same kinds of comparison get the same result.
	patternParts() ([]*wire.Equality, []*filter.Expr)
	// singles returns a set for each value of one that lists its values.
	singles() []valueSet
}

func valuesOf(comparison *filter.Expr) valueSet {
	if comparison.Attribute.Kind == schema.String {
		return stringsOf(comparison)
	}
	return numbersOf(comparison)
}

// A box is the events whose values lie in one set each, by Attribute.Index.
// An attribute without a set may have any value, or none.
type box map[int]valueSet

// A union collects boxes within the limits.
type union struct {
	boxes  []box
	values int
}

func (u *union) add(b box) error {
	u.boxes = append(u.boxes, b)
	for _, set := range b {
		u.values += set.size()
	}
	switch {
	case len(u.boxes) > maxBoxes:
		return fmt.Errorf(`it multiplies out to more than %d alternatives; use "in", or fewer "or"s`, maxBoxes)
	case u.values > maxValues:
		return fmt.Errorf(`it multiplies out to more than %d values and ranges; use shorter lists, or fewer "or"s`, maxValues)
	}
	return nil
}

// boxesOf rewrites a filter as a union of boxes, none of them empty.
func boxesOf(e *filter.Expr) ([]box, error) {
	switch e.Op {
	case filter.And:
		return boxesOfAll(e.Terms)
	case filter.Or:
		return boxesOfAny(e.Terms)
	}
	if set := valuesOf(e); set.size() > 0 {
		return []box{{e.Attribute.Index: set}}, nil
	}
	return nil, nil
}

func boxesOfAny(terms []*filter.Expr) ([]box, error) {
	var all union
	for _, term := range terms {
		boxes, err := boxesOf(term)
		if err != nil {
			return nil, err
		}
		for _, b := range boxes {
			if err := all.add(b); err != nil {
				return nil, err
			}
		}
	}
	return all.boxes, nil
}

func boxesOfAll(terms []*filter.Expr) ([]box, error) {
	product := []box{{}}
	for _, term := range terms {
		factor, err := boxesOf(term)
		if err != nil {
			return nil, err
		}
		product, err = intersections(product, factor)
		if err != nil {
			return nil, err
		}
	}
	return product, nil
}

func intersections(left, right []box) ([]box, error) {
	var all union
	for _, l := range left {
		for _, r := range right {
			both, ok := l.intersect(r)
			if !ok {
				continue
			}
			if err := all.add(both); err != nil {
				return nil, err
			}
		}
	}
	return all.boxes, nil
}

func (b box) intersect(other box) (both box, ok bool) {
	both = maps.Clone(b)
	for index, set := range other {
		if own, ok := b[index]; ok {
			set = own.intersect(set)
		}
		if set.size() == 0 {
			return nil, false
		}
		both[index] = set
	}
	return both, true
}

func (b box) within(other box) bool {
	for index, set := range other {
		if own, ok := b[index]; !ok || !own.within(set) {
			return false
		}
	}
	return true
}

// withinUnion reports whether the others hold all of b between them.
func (b box) withinUnion(others []box) bool {
	// The box has events that lack any attribute for which it has no set.
	others = slices.DeleteFunc(slices.Clone(others), func(other box) bool {
		return !every(other.attributes(), func(index int) bool { return b[index] != nil })
	})
	return b.heldAlong(b.attributes(), others)
}

// heldAlong is withinUnion for the given attributes alone. It cuts along the
// first, and asks the same of the rest for each piece and the boxes around it.
func (b box) heldAlong(attributes []int, others []box) bool {
	if len(attributes) == 0 || len(others) == 0 {
		return len(others) > 0
	}
	index := attributes[0]
	var sets []valueSet
	for _, other := range others {
		if set, ok := other[index]; ok {
			sets = append(sets, set)
		}
	}
	asked := map[string]bool{}
	for _, piece := range b[index].pieces(sets) {
		var around []box
		which := make([]byte, len(others))
		for i, other := range others {
			if set, ok := other[index]; !ok || piece.within(set) {
				around, which[i] = append(around, other), 1
			}
		}
		if !asked[string(which)] && !b.heldAlong(attributes[1:], around) {
			return false
		}
		asked[string(which)] = true
	}
	return true
}

func (b box) attributes() []int { return slices.Sorted(maps.Keys(b)) }

func (b box) expr() *filter.Expr {
	var terms []*filter.Expr
	for _, index := range b.attributes() {
		terms = append(terms, b[index].expr())
	}
	return filter.Combine(filter.And, terms...)
}

func comparison(a *schema.Attribute, op filter.Op, operands ...schema.Value) *filter.Expr {
	return &filter.Expr{Op: op, Attribute: a, Operands: operands}
}

func oneOf(a *schema.Attribute, values []schema.Value) *filter.Expr {
	if len(values) == 1 {
		return comparison(a, filter.Equal, values...)
	}
	return comparison(a, filter.In, values...)
}

func every[T any](items []T, test func(T) bool) bool {
	return !slices.ContainsFunc(items, func(item T) bool { return !test(item) })
}
