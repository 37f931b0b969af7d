package records

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"
)

// A table reads the rows below a header as text. It knows no schema.
type table struct {
	Options
	in   *textReader
	rows *rowReader
	// headings are as in the file, and may be empty. names never are.
	headings, names []string
	// line is where the latest row starts.
	line int
	// begun says that a row has followed the header.
	begun bool
	// Each of these notes is given only once.
	notedRepeat, notedQuote bool
}

// openTable reads up to the end of the header.
func (o Options) openTable(in *textReader, l layout) (*table, error) {
	above, _ := in.Peek(l.first.offset)
	if o.HeaderLine == 0 && len(bytes.Trim(above, delimiters+" \r\n")) > 0 {
		o.note("line %d is taken as the header, and what is above it is left out; "+
			"if that is wrong, give --header-line or --no-header", l.first.number)
	}
	_, _ = in.Discard(len(above)) // The bytes are in the buffer.
	delimiter := string(l.delimiter)
	spaced := strings.Count(l.first.bare, delimiter+" ")
	padded := l.delimiter != '\t' && spaced > 0 && spaced >= len(l.first.cells(l.delimiter))-1
	t := &table{Options: o, in: in, line: l.first.number}
	t.rows = &rowReader{in: in, delimiter: []byte(delimiter), padded: padded, line: l.first.number}
	if o.NoHeader {
		for i := range l.width {
			t.names = append(t.names, columnName(i, ""))
		}
		t.headings = slices.Clone(t.names)
	} else if err := t.readHeader(); err != nil {
		return nil, err
	}
	return t, nil
}

func (t *table) readHeader() error {
	header, err := t.nextRow()
	if bad, ok := errors.AsType[*Error](err); ok {
		return fmt.Errorf("line %d is neither JSON nor a CSV header: %w", bad.Line, bad.Err)
	}
	if err != nil {
		return err
	}
	named := map[string]bool{}
	for i, heading := range header {
		heading = strings.TrimSpace(heading)
		name := columnName(i, heading)
		if named[name] {
			return fmt.Errorf("line %d: two columns are called %.40q: rename one, or give --header-line or --no-header "+
				"if this is not the header", t.line, name)
		}
		named[name] = true
		t.headings, t.names = append(t.headings, heading), append(t.names, name)
	}
	return nil
}

// ahead yields the rows that have already come, without consuming them.
func (t *table) ahead() iter.Seq[[]string] {
	return func(yield func([]string) bool) {
		text := t.in.atHand()
		text = text[:bytes.LastIndexAny(text, "\r\n")+1]
		rows := rowReader{in: bytes.NewReader(text), delimiter: t.rows.delimiter, padded: t.rows.padded}
		for row, err := rows.next(); err == nil || errors.Is(err, errQuote); row, err = rows.next() {
			if err == nil && t.fits(row) && !yield(row) {
				return
			}
		}
	}
}

// unnamedPrefix and its position name a column that has no heading.
const unnamedPrefix = "column "

func columnName(index int, heading string) string {
	return cmp.Or(strings.TrimSpace(heading), unnamedPrefix+strconv.Itoa(index+1))
}

// nextRow returns the next row that is not blank.
func (t *table) nextRow() ([]string, error) {
	for {
		row, err := t.rows.next()
		if errors.Is(err, errEndlessRow) || errors.Is(err, errWideRow) {
			return nil, fmt.Errorf("after line %d: %w", t.line, err)
		}
		t.line = t.rows.first
		if errors.Is(err, errQuote) {
			return nil, t.badRow(t.nameOf(len(row)), err)
		}
		if err != nil {
			return nil, err
		}
		for i, cell := range row {
			if err := t.in.check([]byte(cell)); err != nil {
				return nil, t.badRow(t.nameOf(i), err)
			}
		}
		if !allBlank(row) {
			return row, nil
		}
	}
}

func (t *table) badRow(field string, err error) error {
	return &Error{Line: t.line, Field: field, Err: through(t.line, t.rows.last, err)}
}

func (t *table) nameOf(index int) string {
	if index < len(t.names) {
		return t.names[index]
	}
	return ""
}

func allBlank(cells []string) bool {
	// DOS ends a file with 0x1a.
	return !slices.ContainsFunc(cells, func(cell string) bool { return strings.TrimSpace(cell) != "" && cell != "\x1a" })
}

// repeats finds the header again where files were joined end to end.
func repeats(row, headings []string) bool {
	return len(row) > 1 && slices.EqualFunc(row, headings, func(cell, heading string) bool {
		// A byte-order mark keeps the quotes after it from being read as such.
		if rest, marked := strings.CutPrefix(cell, byteOrderMark); marked {
			cell = strings.Trim(rest, `"`)
		}
		return strings.TrimSpace(cell) == strings.TrimSpace(heading)
	})
}

// isTotal finds a row of sums: a label, then numbers and the gaps where there
// was nothing to add up.
func isTotal(row []string) bool {
	switch strings.ToLower(strings.Trim(row[0], " :")) {
	case "total", "totals", "subtotal", "grand total", "sum":
		return slices.Contains(row, "") && !slices.ContainsFunc(row[1:], func(cell string) bool {
			return !plainNumber.MatchString(strings.Replace(cell, ",", ".", 1))
		})
	}
	return false
}

// fits allows for empty cells at the end of the header. A row with one too many
// does not fit, since a stray delimiter may have moved its cells along.
func (t *table) fits(row []string) bool {
	return len(row) <= len(t.headings) && allBlank(t.headings[len(row):])
}

// next returns the next row of data. It has a cell for each column with a heading.
func (t *table) next() ([]string, error) {
	row, err := t.nextRow()
	for err == nil && !t.NoHeader && repeats(row, t.headings) {
		if !t.notedRepeat {
			t.notedRepeat = true
			t.note("line %d repeats the header, so it is left out, as any other such line will be", t.line)
		}
		row, err = t.nextRow()
	}
	if err != nil {
		return nil, err
	}
	underHeader := !t.begun && !t.NoHeader
	t.begun = true
	switch {
	case !t.fits(row):
		return nil, t.badRow("", t.errWidth(row))
	case underHeader && len(row) > 1 && strings.Trim(strings.Join(row, ""), "- ") == "":
		return nil, t.badRow("", errors.New("the row looks like units or a rule under the header: remove it"))
	case isTotal(row):
		return nil, t.badRow("", errors.New("the row looks like a spreadsheet's total: "+
			"remove it or, if it is an event, send it as JSON"))
	}
	if !t.notedQuote && t.rows.last > t.line && slices.ContainsFunc(row, t.holdsRows) {
		t.notedQuote = true
		t.note("lines %d to %d are read as one row, since quotes join them, but each would be a whole row: "+
			"is a quote on line %[1]d not closed?", t.line, t.rows.last)
	}
	return row, nil
}

func (t *table) errWidth(row []string) error {
	model := "the header"
	if t.NoHeader {
		model = "the table"
	}
	err := fmt.Errorf("%s has %d cells, but this row %d", model, len(t.names), len(row))
	switch {
	case len(t.names) == 1:
		return fmt.Errorf("%w: if there is just one column, give a --delimiter that it does not contain, such as tab", err)
	case len(row) > len(t.names):
		return fmt.Errorf("%w: put quotes around a cell that has a %q in it", err, t.rows.delimiter)
	case len(row) == 1:
		return fmt.Errorf("%w, %.40q", err, row[0])
	}
	return err
}

// holdsRows reports whether a cell has a row's worth of delimiters for each of its
// line ends. That is valid CSV, but is also what two stray quotes make of the
// rows between them.
func (t *table) holdsRows(cell string) bool {
	count := strings.Count(cell, string(t.rows.delimiter))
	return count > 0 && count == (len(t.names)-1)*(t.rows.last-t.line)
}
