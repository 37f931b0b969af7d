package schema

import (
	"strconv"
	"strings"

	"github.com/shopspring/decimal"
)

// A fixed is a number of up to fixedDigits on each side of the point, counted in
// its smallest units. The difference of two cannot overflow.
type fixed int64

const (
	fixedDigits       = 9
	fixedOne    fixed = 1e9
)

// parseFixed reports false unless text is plain digits that fit, with perhaps a
// minus and a point.
func parseFixed(text string) (n fixed, fits bool) {
	digits, negative := strings.CutPrefix(text, "-")
	whole, fraction, _ := strings.Cut(digits, ".")
	if whole == "" || len(whole) > fixedDigits || len(fraction) > fixedDigits {
		return 0, false
	}
	unit := fixedOne
	for i, digit := range []byte(digits) {
		switch {
		case i == len(whole):
		case digit < '0' || digit > '9':
			return 0, false
		case i < len(whole):
			n = n*10 + fixed(digit-'0')*fixedOne
		default:
			unit /= 10
			n += fixed(digit-'0') * unit
		}
	}
	if negative {
		n = -n
	}
	return n, true
}

func (n fixed) decimal() decimal.Decimal { return decimal.New(int64(n), -fixedDigits) }

// AppendNumber appends the Number in decimal, with no exponent and no needless zeros.
func (v Value) AppendNumber(dst []byte) []byte {
	if v.wide == nil && v.IsInteger() {
		return strconv.AppendInt(dst, int64(v.fixed/fixedOne), 10)
	}
	return append(dst, v.Number().String()...)
}

// A grid is an attribute's Min and Step. It is zero unless both fit.
type grid struct{ min, step fixed }

func newGrid(a *Attribute) grid {
	first, firstFits := parseFixed(a.Min.String())
	step, stepFits := parseFixed(a.Step.String())
	if !firstFits || !stepFits {
		return grid{}
	}
	return grid{first, step}
}

// CellOf returns the cell that holds a number, time or boolean.
func (a *Attribute) CellOf(v Value) int {
	if v.Bool {
		return 1
	}
	if v.wide != nil || a.grid.step == 0 {
		return a.Cell(v.Number())
	}
	return int(min(max(0, (v.fixed-a.grid.min)/a.grid.step), fixed(a.Cells-1)))
}
