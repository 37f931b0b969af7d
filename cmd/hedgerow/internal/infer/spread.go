package infer

import (
	"math"
	"strconv"
	"strings"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
)

// sampleSize is how many numbers of a column are kept to find its bulk.
const sampleSize = 2048

// A spread sums up the numbers of a column.
type spread struct {
	fractions bool
	// unordered says that a number was not above the one before.
	unordered   bool
	least, most float64
	sample      []float64
}

func newSpread() spread { return spread{least: math.Inf(1), most: math.Inf(-1)} }

// add takes in a JSON number, and reports whether an attribute could hold it.
// Once the sample is full, the number replaces the one at slot, if that is within it.
func (s *spread) add(number string, slot int) bool {
	v, err := (&schema.Attribute{Kind: schema.Number}).ParseLiteral(number)
	if err != nil {
		return false
	}
	// Who writes 12.0 may write 12.5.
	s.fractions = s.fractions || !v.IsInteger() || strings.Contains(number, ".")
	n, _ := strconv.ParseFloat(number, 64) // Beyond a float's range it is infinite, and gets no cells.
	s.unordered = s.unordered || n <= s.most
	s.least, s.most = min(s.least, n), max(s.most, n)
	if len(s.sample) < sampleSize {
		s.sample = append(s.sample, n)
	} else if slot < sampleSize {
		s.sample[slot] = n
	}
	return true
}
