package infer

import (
	"errors"
	"fmt"
	"slices"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
)

const (
	// maxAccess is how many attributes get access unasked. Each has a tree, and with
	// accessCells it puts up to 28 bytes of tags in every event.
	maxAccess = 8
	// yearsAhead is how far the cells of a time reach past the file's last year.
	yearsAhead = 5
)

// unroutable says why routing by the attribute would be of no use, if so.
func (a *attribute) unroutable() string {
	switch {
	case a.kind == schema.Time:
		return "Later events would outrun any bounds, so it is not routed."
	case len(a.distinct) == 1:
		return "With one value, there is nothing to route by."
	case a.kind == schema.String && !a.isCategory():
		return "It is not a small set of names, so it is not routed."
	case a.kind == schema.Integer && !a.unordered && a.values >= 10:
		return "It only counts up, as an id does, so it is not routed."
	case a.kind.Numeric() && !a.cut(a.bulk()):
		return "No round cells fit it, so it is not routed."
	}
	return ""
}

// cut sets the grid, if one fits.
func (a *attribute) cut(low, high float64) (ok bool) {
	a.grid, ok = roundGrid(low, high, accessCells, a.kind == schema.Integer)
	return ok
}

// chooseUses routes the attributes that filters most likely name. Unless the
// user has ordered them, that is categories, then measurements, then counts.
func (d *draft) chooseUses(ordered bool) {
	ranked := slices.Clone(d.attributes)
	if !ordered {
		rank := map[schema.Kind]int{schema.Boolean: 1, schema.Number: 2, schema.Integer: 3}
		slices.SortStableFunc(ranked, func(a, b *attribute) int { return rank[a.kind] - rank[b.kind] })
	}
	routed := 0
	for _, a := range ranked {
		switch a.reason = a.unroutable(); {
		case a.reason != "":
		case routed == maxAccess:
			a.reason = fmt.Sprintf("Not routed, since %d others are.", maxAccess)
		default:
			a.use = schema.Access
			routed++
		}
	}
}

// imposeUses routes just the attributes that the user has named.
func (d *draft) imposeUses(access []*column) error {
	for _, a := range d.attributes {
		if !slices.Contains(access, a.column) {
			continue
		}
		if err := a.imposeAccess(); err != nil {
			return choiceErrorf("--access: %.80q cannot be routed: %w", a.field, err)
		}
	}
	return nil
}

func (a *attribute) imposeAccess() error {
	a.use = schema.Access
	switch {
	case a.kind == schema.String && a.longest > schema.MaxRoutedString:
		return fmt.Errorf("a value has %d bytes, and the limit is %d; leave it out", a.longest, schema.MaxRoutedString)
	case a.kind == schema.String && a.distinct == nil:
		a.reason = "It has many values or long ones, and each distinct one costs a publisher a pairing in every epoch."
	case a.kind == schema.Time:
		a.reason = "Times after max share the last cell."
	case a.kind.Numeric():
		// A number that hardly varies gets cells from zero to past its value.
		if !a.cut(a.bulk()) && !a.cut(min(0, 2*a.least), max(1, 2*a.most)) {
			return errors.New("no round cells fit its numbers; leave it out")
		}
	}
	return nil
}

// timeCells returns the settings that cut a time into days, or into longer steps if those would be too many.
func (a *attribute) timeCells() string {
	last := min(a.lastYear+1+yearsAhead, 9999)
	first := min(a.firstYear, last-1)
	return fmt.Sprintf(`min = %04d-01-01, max = %04d-01-01, step = "%dd"`, first, last, 1+(last-first)/100)
}
