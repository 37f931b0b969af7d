package records

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"
)

var (
	// plainNumber captures the sign, the whole part less its leading zeros, the
	// fraction and the exponent.
	plainNumber = regexp.MustCompile(`^(?:\+|(-))?0*([0-9]*)(?:(\.[0-9]+)|\.)?([eE][-+]?[0-9]+)?$`)
	// The groups of these two are the thousands separator and the decimal mark.
	groupedPoint = regexp.MustCompile(`^[-+]?[1-9]\d{0,2}(?:([, '’\x{a0}\x{202f}])\d{3})+(\.\d+)?$`)
	groupedComma = regexp.MustCompile(`^[-+]?[1-9]\d{0,2}(?:([. '’\x{a0}\x{202f}])\d{3})+(,\d+)?$`)

	errAmbiguous = errors.New("give --decimal comma or --decimal point")
)

// withMark returns a cell as a JSON number, if it is one under a decimal mark.
// It keeps the digits, and changes only what JSON forbids: +1, .5, 5. and 007.
func withMark(cell string, mark byte) (number string, grouped bool) {
	if cell == "" || strings.IndexByte("+-.,0123456789\xe2", cell[0]) < 0 {
		return "", false
	}
	cell = strings.Replace(cell, "−", "-", 1)
	pattern := groupedPoint
	if mark == ',' {
		pattern = groupedComma
	}
	if found := pattern.FindStringSubmatch(cell); found != nil {
		cell, grouped = strings.ReplaceAll(cell, found[1], ""), true
	}
	if mark == ',' {
		if strings.Contains(cell, ".") {
			return "", false
		}
		cell = strings.Replace(cell, ",", ".", 1)
	}
	parts := plainNumber.FindStringSubmatch(cell)
	if parts == nil || !strings.ContainsAny(strings.TrimSuffix(cell, parts[4]), "0123456789") {
		return "", false
	}
	return parts[1] + cmp.Or(parts[2], "0") + parts[3] + parts[4], grouped
}

// A habit is what the numbers that have only one reading show of a column or file.
type habit struct{ point, comma, grouping bool }

// habitOf returns what one cell shows.
func habitOf(cell string) habit {
	if !strings.ContainsAny(cell, ".,") {
		return habit{}
	}
	cell = strings.TrimSpace(cell)
	point, pointGrouped := withMark(cell, '.')
	comma, commaGrouped := withMark(cell, ',')
	if (point == "") == (comma == "") {
		return habit{}
	}
	grouping := pointGrouped && strings.Contains(cell, ",") || commaGrouped && strings.Contains(cell, ".")
	return habit{point != "", comma != "", grouping}
}

func (h *habit) add(other habit) {
	*h = habit{h.point || other.point, h.comma || other.comma, h.grouping || other.grouping}
}

// learn notes how a row writes its numbers. It goes by all columns, so that
// what a cell means does not depend on the schema.
func (t *table) learn(row []string) {
	for i, cell := range row[:min(len(row), len(t.habits))] {
		shown := habitOf(cell)
		t.habits[i].add(shown)
		t.habit.add(shown)
	}
}

// number returns a cell of a column as a JSON number.
func (t *table) number(column int, cell string) (string, error) {
	point, _ := withMark(cell, '.')
	var comma string
	if t.Decimal == "comma" || t.Decimal == "" && strings.ContainsAny(cell, ".,") {
		comma, _ = withMark(cell, ',')
	}
	if t.Decimal == "comma" {
		point = ""
	}
	switch {
	case point == "" && comma == "" && t.Decimal != "":
		return "", fmt.Errorf("%.40q is not a number with a decimal %s, as --decimal has it", cell, t.Decimal)
	case point == "" && comma == "":
		return "", fmt.Errorf("%.40q is not a number: write it like -1234.5, or leave the cell empty", cell)
	case point == "" || comma == "":
		return point + comma, nil
	}
	// It is like 1,234 or 1.234. Thousands are read only where others were seen.
	hasComma, h := strings.Contains(cell, ","), t.habits[column]
	switch {
	case h != habit{}:
	case t.rows.Comma != ',':
		h = t.habit
	case !hasComma:
		// Between commas, another column's "1,2" may well be a list.
		h = habit{point: t.habit.point, comma: !t.habit.point && t.habit.comma}
	}
	switch {
	case h.point && !h.comma && (!hasComma || h.grouping), h == habit{} && !hasComma && t.rows.Comma != ';':
		return point, nil
	case h.comma && !h.point && (hasComma || h.grouping):
		return comma, nil
	}
	return "", fmt.Errorf("%q is %s with a decimal comma, but %s with a decimal point: %w", cell, comma, point, errAmbiguous)
}
