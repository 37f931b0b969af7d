package credentials

import (
	"iter"
	"math/bits"
	"slices"

	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
)

// A rangeIndex finds the patterns whose bounds an event lies within. For each attribute it cuts the line at all their
// bounds, and keeps the set of patterns that hold each piece. An event then costs a search and an intersection of bit
// sets for each attribute.
type rangeIndex struct {
	// numbers has the number of the pattern that each bit stands for.
	numbers []int
	axes    []*axis
}

// An axis is one attribute of a rangeIndex.
type axis struct {
	attribute *schema.Attribute
	// bounds has the comparisons on it, by bit.
	bounds map[int][]*filter.Expr
	// cuts are their distinct operands, in order. Piece 2i lies below cut i, and piece 2i+1 is that cut itself.
	cuts   []schema.Value
	pieces []bitSet
	// unbounded has the patterns with no bound here, which alone hold an event that lacks the attribute.
	unbounded bitSet
}

type bitSet []uint64

const wordBits = 64

func (set bitSet) flip(bit int) { set[bit/wordBits] ^= 1 << (bit % wordBits) }

// add takes a pattern and the comparisons of its condition. It returns those that are no bounds.
func (r *rangeIndex) add(number int, comparisons []*filter.Expr) (others []*filter.Expr) {
	bit := len(r.numbers)
	r.numbers = append(r.numbers, number)
	for _, c := range comparisons {
		if !slices.Contains([]filter.Op{filter.Less, filter.AtMost, filter.Greater, filter.AtLeast}, c.Op) {
			others = append(others, c)
			continue
		}
		i := slices.IndexFunc(r.axes, func(a *axis) bool { return a.attribute == c.Attribute })
		if i < 0 {
			i, r.axes = len(r.axes), append(r.axes, &axis{attribute: c.Attribute, bounds: map[int][]*filter.Expr{}})
		}
		a := r.axes[i]
		a.bounds[bit], a.cuts = append(a.bounds[bit], c), append(a.cuts, c.Operands[0])
	}
	return others
}

// build must follow the last add.
func (r *rangeIndex) build() {
	for _, a := range r.axes {
		a.build(len(r.numbers))
	}
}

func (a *axis) build(patterns int) {
	slices.SortFunc(a.cuts, schema.Value.Compare)
	a.cuts = slices.CompactFunc(a.cuts, func(v, w schema.Value) bool { return v.Compare(w) == 0 })
	a.unbounded = make(bitSet, (patterns+wordBits-1)/wordBits)
	// changes has, for each piece, the patterns that begin there or ended just before.
	changes := make([][]int, 2*len(a.cuts)+2)
	for bit := range patterns {
		if a.bounds[bit] == nil {
			a.unbounded.flip(bit)
		} else if first, end := a.run(a.bounds[bit]); first < end {
			changes[first], changes[end] = append(changes[first], bit), append(changes[end], bit)
		}
	}
	holding := a.unbounded
	for _, changed := range changes[:len(changes)-1] {
		if len(changed) > 0 {
			holding = slices.Clone(holding)
		}
		for _, bit := range changed {
			holding.flip(bit)
		}
		a.pieces = append(a.pieces, holding)
	}
	a.bounds = nil
}

// run returns the pieces that lie within all the bounds: those from first up to, but not including, end.
func (a *axis) run(bounds []*filter.Expr) (first, end int) {
	end = 2*len(a.cuts) + 1
	for _, bound := range bounds {
		switch at := a.piece(bound.Operands[0]); bound.Op {
		case filter.Less:
			end = min(end, at)
		case filter.AtMost:
			end = min(end, at+1)
		case filter.Greater:
			first = max(first, at+1)
		default:
			first = max(first, at)
		}
	}
	return first, end
}

func (a *axis) piece(v schema.Value) int {
	i, isCut := slices.BinarySearchFunc(a.cuts, v, schema.Value.Compare)
	if isCut {
		return 2*i + 1
	}
	return 2 * i
}

// candidates yields the numbers of the patterns within whose bounds an event lies, in the order in which they were added.
func (r *rangeIndex) candidates(values schema.Values) iter.Seq[int] {
	return func(yield func(int) bool) {
		sets := make([]bitSet, 0, 8)
		for _, a := range r.axes {
			set := a.unbounded
			if v := values[a.attribute.Index]; v.Present {
				set = a.pieces[a.piece(v)]
			}
			sets = append(sets, set)
		}
		for first := 0; first < len(r.numbers); first += wordBits {
			word := ^uint64(0) >> max(0, first+wordBits-len(r.numbers))
			for _, set := range sets {
				word &= set[first/wordBits]
			}
			for ; word != 0; word &= word - 1 {
				if !yield(r.numbers[first+bits.TrailingZeros64(word)]) {
					return
				}
			}
		}
	}
}
