package infer

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/internal/records"
)

// shortList matches a list of one or two whole numbers, which have no leading zeros.
var shortList = regexp.MustCompile(`^(0|[1-9]\d*)(,(0|[1-9]\d*))?$`)

// pairs gathers what tells numbers with a decimal comma from lists such as 22,80.
type pairs struct {
	// example is the first cell that can be a number only with a decimal comma.
	example string
	// point says that a cell can be a number only with a decimal point.
	point bool
	// notList says that a cell cannot be a list, as -1,5 and 1,05 cannot.
	notList bool
	// digits is how many followed the latest comma, and uneven says that this has varied.
	digits int
	uneven bool
	// padded says that the digits after a comma ended in a needless zero, as in 5,10.
	padded bool
}

func (p *pairs) add(f records.Field) {
	p.notList = p.notList || !shortList.MatchString(f.Text)
	mark := strings.LastIndexAny(f.Text, ".,")
	if mark < 0 {
		return
	}
	isComma, fraction := f.Text[mark] == ',', f.Text[mark+1:]
	if f.WithComma == "" && strings.Contains(f.Number, ".") {
		p.point = p.point || !isComma
		if isComma && p.example == "" {
			p.example = excerptOf(f.Text)
		}
	}
	p.uneven = p.uneven || p.digits > 0 && p.digits != len(fraction)
	p.padded = p.padded || len(fraction) > 1 && strings.HasSuffix(fraction, "0")
	p.digits = len(fraction)
}

// doubtDecimalCommas warns of each attribute whose numbers could all be lists,
// unless another column proves that the table has decimal commas. It makes strings
// of those that a program would not have written as numbers.
func (d *draft) doubtDecimalCommas(columns []*column) {
	points := false
	for _, c := range columns {
		if kind, _, _ := c.kind(); kind.Numeric() { // A column with an error has no kind.
			if c.pairs.example != "" && c.pairs.notList {
				return
			}
			points = points || c.pairs.point
		}
	}
	for _, a := range d.attributes {
		switch p := a.pairs; {
		case !a.kind.Numeric() || p.example == "":
		case points, p.padded && p.uneven:
			// A program writes one decimal mark, and pads either all its numbers or none.
			a.kind = schema.String
			a.remark = fmt.Sprintf(`%q may be a list, so it is text. `+
				`If it is a quantity, set type = "number" or give --decimal comma.`, p.example)
		default:
			a.remark = fmt.Sprintf(`%q is read with a decimal comma, but may be a list. `+
				`If it is one, set type = "string"; if not, --decimal comma says so.`, p.example)
			d.warnings = append(d.warnings, a.name+": "+a.remark)
		}
	}
}
