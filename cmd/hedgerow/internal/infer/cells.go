package infer

import (
	"math"
	"slices"

	"github.com/shopspring/decimal"
)

// accessCells is about the most cells that a number gets. Each costs a publisher up to two pairings in an epoch.
const accessCells = 64

// A grid is a min, a max and a step.
type grid struct {
	min, max, step decimal.Decimal
	cells          int
}

// bulk returns the range of a column's numbers without its outliers: those
// further from the middle 98% than that is wide, and twice over.
func (c *column) bulk() (low, high float64) {
	slices.Sort(c.sample)
	tail := max(len(c.sample)/100, min(len(c.sample)/8, 1))
	low, high = c.sample[tail], c.sample[len(c.sample)-1-tail]
	if low == high {
		// Mostly one value, as rainfall is: the others are all there is to tell apart.
		others := slices.Compact(slices.Clone(c.sample))
		if len(others) < 10 {
			return c.least, c.most
		}
		low, high = others[1], others[len(others)-2]
	}
	reach := 2 * (high - low)
	floor, ceiling := low-reach, high+reach
	for _, n := range append([]float64{c.least, c.most}, c.sample...) {
		if floor <= n && n <= ceiling {
			low, high = min(low, n), max(high, n)
		}
	}
	return low, high
}

// roundGrid covers a range with about so many cells or fewer. Its step is 1, 2 or
// 5 times a power of ten. It fails if TOML's floats could not hold the bounds.
func roundGrid(low, high float64, cells int, whole bool) (grid, bool) {
	width := (high - low) / float64(cells)
	if !(width > 1e-12 && max(math.Abs(low), math.Abs(high)) < min(1e15, width*1e12)) {
		return grid{}, false
	}
	if whole {
		width = max(width, 1)
	}
	exponent, digit := int32(math.Floor(math.Log10(width))), int64(1)
	for _, digit = range []int64{1, 2, 5, 10} {
		if decimal.New(digit, exponent).InexactFloat64() >= width {
			break
		}
	}
	// The bounds are rounder than the step: multiples of 5 for 1, of 10 for 2 and 5.
	unit := decimal.New(map[int64]int64{1: 5, 2: 10, 5: 10, 10: 50}[digit], exponent)
	g := grid{
		min:  decimal.NewFromFloat(low).DivRound(unit, 20).Floor().Mul(unit),
		max:  decimal.NewFromFloat(high).DivRound(unit, 20).Ceil().Mul(unit),
		step: decimal.New(digit, exponent),
	}
	g.cells = int(g.max.Sub(g.min).Div(g.step).IntPart())
	if whole {
		g.cells++
	}
	return g, g.cells >= 2
}
