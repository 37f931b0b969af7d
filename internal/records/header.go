package records

import (
	"fmt"
	"slices"
	"strings"
)

// A tally counts the cells of a row that are filled, and those of them that could be names.
type tally struct{ filled, names int }

func tallyOf(row []string) (t tally) {
	for _, cell := range row {
		if strings.TrimSpace(cell) == "" {
			continue
		}
		t.filled++
		if !isFigure(cell) {
			t.names++
		}
	}
	return t
}

// headerAmong returns the index of the header in a table of some width, or -1.
// Spreadsheets pad a title to that width, so it goes by the cells that are filled.
func headerAmong(rows [][]string, width int) int {
	tallies, full := make([]tally, len(rows)), 0
	for i, row := range rows {
		tallies[i] = tallyOf(row)
		if len(row) == width {
			full = max(full, tallies[i].filled)
		}
	}
	if full == 0 {
		return -1
	}
	firstFull := slices.IndexFunc(tallies, func(t tally) bool { return t.filled == full })
	// A full row of names, above one with figures, leaves little doubt.
	if i := slices.Index(tallies, tally{full, full}); 0 <= i && i+1 < len(rows) && tallies[i+1].names < tallies[i+1].filled {
		// With two columns, a label and its value, such as the day of the export, may fill
		// a row above it. One that looks like the row below shows that the table has begun.
		begun := slices.ContainsFunc(rows[:i], func(row []string) bool { return slices.EqualFunc(row, rows[i+1], sameLook) })
		if i == firstFull || full == 2 && i <= maxTitleLines && !begun {
			return i
		}
	}
	for i, row := range rows[:firstFull+1] {
		// A column of row labels often has no heading.
		t := tallies[i]
		labelled := len(row) == width && width > 1 && row[0] == "" && t.names == width-1
		if labelled || (len(row) == width || i == firstFull) && 2*t.names >= full && 2*t.filled > full {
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
func (o Options) vicinityOf(in *textReader, l layout) vicinity {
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

// check refuses a table that has a row of data above its header, or whose header
// has a number or date like those below it. It passes over the headings that are trusted.
func (v vicinity) check(trusted func(column int) bool) error {
	for i, heading := range v.headings {
		if isFigure(heading) && !trusted(i) && v.fitsColumn(i, lookOf(heading)) {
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
// taken without a note only if it has a name above a column of figures, and
// nothing that could be a value.
func (v vicinity) checkByShape(o Options) error {
	if err := v.check(v.isYear); err != nil {
		return err
	}
	standsOut, doubtful, typical := false, false, ""
	for i, heading := range v.headings {
		if lookOf(heading) != wordLook {
			doubtful = doubtful || v.isYear(i)
			continue
		}
		aboveFigures := v.count(i, isFigure) > v.count(i, func(cell string) bool { return lookOf(cell) == wordLook })
		standsOut = standsOut || aboveFigures && !placeholder.MatchString(strings.TrimSpace(heading))
		doubtful = doubtful || v.count(i, func(cell string) bool { return resembles(cell, heading, letterRun) }) > 0
		alike := v.count(i, func(cell string) bool { return resembles(cell, heading, letter) })
		if alike > 1 && 2*alike > len(v.below) && !inSeries(heading, v.headings) {
			typical = heading
		}
	}
	if typical != "" && !standsOut {
		return v.errData(typical)
	}
	if doubtful || !standsOut {
		o.note("line %d is taken as the header, though it could be a row of data; if it is one, give --no-header", v.first.number)
	}
	return nil
}

// isYear reports whether a column has a year for its heading, and no such number below it.
func (v vicinity) isYear(column int) bool {
	return year.MatchString(strings.TrimSpace(v.headings[column])) && v.count(column, fourDigits.MatchString) == 0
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
