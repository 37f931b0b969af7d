package records

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
)

// A look is what a cell seems to be, when no schema says.
type look int

const (
	blankLook look = iota
	wordLook
	numberLook
	// figureLook is that of dates, addresses, truth values and the like.
	figureLook
)

func lookOf(cell string) look {
	cell = strings.TrimSpace(cell)
	if isMissing(cell) {
		return blankLook
	}
	if _, _, err := readings(cell, ""); err == nil {
		return numberLook
	}
	_, notTime := (&schema.Attribute{Kind: schema.Time}).ParseLiteral(cell)
	_, notBoolean := (&schema.Attribute{Kind: schema.Boolean}).ParseLiteral(cell)
	if notTime == nil || notBoolean == nil || schema.LayoutsFor(cell) != nil ||
		strings.ContainsFunc(cell, unicode.IsDigit) && !strings.ContainsFunc(cell, unicode.IsLetter) {
		return figureLook
	}
	return wordLook
}

func allWords(row []string) bool {
	return !slices.ContainsFunc(row, func(cell string) bool { return strings.TrimSpace(cell) != "" && lookOf(cell) != wordLook })
}

// headerAmong returns the index of the header in a table of some width, or -1.
// Spreadsheets pad a title to that width, so it goes by the cells that are filled.
func headerAmong(rows [][]string, width int) int {
	filled, words, full := make([]int, len(rows)), make([]int, len(rows)), 0
	for i, row := range rows {
		for _, cell := range row {
			if cell = strings.TrimSpace(cell); cell != "" {
				filled[i]++
				if strings.ContainsFunc(cell, unicode.IsLetter) && !plainNumber.MatchString(cell) {
					words[i]++
				}
			}
		}
		if len(row) == width {
			full = max(full, filled[i])
		}
	}
	if full == 0 {
		return -1
	}
	firstFull := slices.IndexFunc(filled, func(n int) bool { return n == full })
	// With two columns, a label and its value, such as the day of the export, fill a row too.
	i := firstFull
	for full == 2 && i < min(len(rows), maxTitleLines) && (filled[i] < full || !allWords(rows[i])) {
		i++
	}
	// A full row of words, above one with figures, leaves little doubt.
	if i+1 < len(rows) && words[i] == full && words[i+1] < filled[i+1] {
		return i
	}
	for i, row := range rows[:firstFull+1] {
		// A column of row labels often has no heading.
		labelled := len(row) == width && width > 1 && row[0] == "" && words[i] == width-1
		if labelled || (len(row) == width || i == firstFull) && 2*words[i] >= full && 2*filled[i] > full {
			return i
		}
	}
	return -1
}

// A vicinity is a line that was taken for the header, with the lines around it.
// It shows whether taking that line would lose a row of data.
type vicinity struct {
	layout
	above    []headLine
	headings []string
	// below has the rows that are as wide as the header and do not repeat it.
	below [][]string
}

// vicinityOf waits for the first row below the header, before which no record
// could go out anyway.
func (o Options) vicinityOf(in *input, l layout) vicinity {
	v := vicinity{layout: l, headings: l.first.cells(l.delimiter)}
	for _, line := range o.head(in, l.first.number) {
		row := line.cells(l.delimiter)
		switch {
		case line.number < l.first.number:
			v.above = append(v.above, line)
		case line.number > l.first.number && len(row) == len(v.headings) && !allBlank(row) && !repeats(row, v.headings):
			v.below = append(v.below, row)
		}
	}
	return v
}

// check refuses a table that has a row of data above its header or, if the header
// is in doubt, one whose header has a number or date like those below it.
func (v vicinity) check(inDoubt bool) error {
	for i, heading := range v.headings {
		if seems := lookOf(heading); inDoubt && seems >= numberLook && v.fitsColumn(i, seems) {
			return v.errData(heading)
		}
	}
	for _, line := range v.above {
		if v.isRow(line.cells(v.delimiter)) {
			return fmt.Errorf("line %d looks like a row of data, but the header seems to be line %d: give --header-line %[2]d "+
				"to leave out what is above it, or --no-header if there is no header", line.number, v.first.number)
		}
	}
	return nil
}

// checkByShape is check for a header that no schema vouches for. Such a line is
// taken without a note only if it has a word above a column of figures.
func (v vicinity) checkByShape(o Options) error {
	if err := v.check(true); err != nil {
		return err
	}
	standsOut, familiar := false, ""
	for i, heading := range v.headings {
		if lookOf(heading) != wordLook {
			continue
		}
		figures := v.count(i, func(cell string) bool { return lookOf(cell) >= numberLook })
		standsOut = standsOut || figures > v.count(i, func(cell string) bool { return lookOf(cell) == wordLook })
		if v.count(i, func(cell string) bool { return resembles(cell, heading) }) > 0 {
			familiar = heading
		}
	}
	if familiar != "" && !standsOut {
		return v.errData(familiar)
	}
	if familiar != "" || !standsOut {
		o.note("line %d is taken as the header, though it could be a row of data; if it is one, give --no-header", v.first.number)
	}
	return nil
}

func (v vicinity) errData(cell string) error {
	return fmt.Errorf("line %d looks like data and not like a header, since it has %.40q: "+
		"give --no-header if there is no header, or --header-line %[1]d if this is it", v.first.number, strings.TrimSpace(cell))
}

// count returns how many cells of a column pass a test.
func (v vicinity) count(column int, test func(cell string) bool) (n int) {
	for _, row := range v.below {
		if test(row[column]) {
			n++
		}
	}
	return n
}

// fitsColumn reports whether a column has a cell of some look, or only blank ones.
func (v vicinity) fitsColumn(column int, seems look) bool {
	return v.count(column, func(cell string) bool { return lookOf(cell) == seems }) > 0 ||
		v.count(column, func(cell string) bool { return lookOf(cell) != blankLook }) == 0
}

// isRow reports whether a line above the header is like the rows below it.
func (v vicinity) isRow(cells []string) bool {
	if len(cells) != len(v.headings) || len(v.below) == 0 {
		return false
	}
	// Exports often begin with a label and a value, such as the day they were made.
	if len(cells) > 2 && allBlank(cells[2:]) || strings.HasSuffix(strings.TrimSpace(cells[0]), ":") {
		return false
	}
	filled, figures := 0, 0
	for i, cell := range cells {
		seems := lookOf(cell)
		if seems == blankLook {
			continue
		}
		if !v.fitsColumn(i, seems) {
			return false
		}
		filled++
		if seems >= numberLook {
			figures++
		}
	}
	return figures > 0 && 2*filled > len(cells)
}

var letterRun, digitRun = regexp.MustCompile(`\pL+`), regexp.MustCompile(`\d+`)

// resembles reports whether two cells are the same word, or codes of one form
// such as A17 and B2.
func resembles(a, b string) bool {
	a, b = strings.TrimSpace(a), strings.TrimSpace(b)
	form := func(code string) string { return digitRun.ReplaceAllString(letterRun.ReplaceAllString(code, "a"), "0") }
	return a == b || strings.ContainsFunc(b, unicode.IsDigit) && form(a) == form(b)
}
