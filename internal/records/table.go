package records

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
)

// maxRowRead is the most that is read in search of a row's end. It is more than
// maxRecord so that a row that is merely too large does not end the input.
const maxRowRead = 2 * maxRecord

// maxCells bounds a row's memory: an empty cell is one byte to read and 40 to hold.
const maxCells = 1 << 16

var (
	errEndlessRow = errors.New("no end of the row within 32 MiB: is a quote not closed? The limit for a record is 16 MiB")
	errWideRow    = errors.New("a row has over 65,536 cells: are the ends of its lines missing?")
)

// A table reads the rows below a header as text. It knows no schema.
type table struct {
	mender
	rows   *csv.Reader
	budget *budgetReader
	// headings are as in the file, and may be empty. names never are.
	headings, names []string
	// line is where the latest row starts, and above how many precede the header.
	line, above int
	// begun says that a row has followed the header.
	begun bool
	// habit is that of all columns together.
	habit  habit
	habits []habit
}

// budgetReader keeps a csv.Reader from gathering a row without end.
type budgetReader struct {
	r    io.Reader
	left int
	// delimiter is the last byte of one.
	delimiter byte
	// cells counts those of the latest row. begun is set within one, where a quote opens nothing.
	cells         int
	quoted, begun bool
}

func (b *budgetReader) count(c byte) {
	switch {
	case c == '"' && !b.begun:
		b.quoted = !b.quoted
	case b.quoted:
	case c == '\n':
		b.cells, b.begun = 0, false
	case c == b.delimiter:
		b.cells, b.begun = b.cells+1, false
	case c != ' ':
		b.begun = true
	}
}

func (b *budgetReader) Read(p []byte) (int, error) {
	if b.left <= 0 {
		return 0, errEndlessRow
	}
	if b.cells >= maxCells {
		return 0, errWideRow
	}
	n, err := b.r.Read(p)
	b.left -= n
	for i, c := range p[:n] {
		if b.count(c); b.cells >= maxCells {
			return i + 1, errWideRow
		}
	}
	return n, err
}

// openTable reads up to the end of the header.
func (o Options) openTable(text *bufio.Reader, l layout) (*table, error) {
	above, _ := text.Peek(l.header.offset)
	if o.Note != nil && o.HeaderLine == 0 && len(bytes.Trim(above, delimiters+" \r\n")) > 0 {
		o.Note(fmt.Sprintf("line %d is taken as the header, and what is above it is left out; if that is wrong, give --header-line", l.header.number))
	}
	_, _ = text.Discard(len(above))
	atHand, _ := text.Peek(text.Buffered())
	ahead := l.reader(l.newlines(bytes.NewReader(bytes.Clone(atHand[:bytes.LastIndexAny(atHand, "\r\n")+1]))))

	delimiter := string(l.delimiter)
	budget := &budgetReader{r: l.newlines(text), delimiter: delimiter[len(delimiter)-1]}
	t := &table{mender: mender{Options: o}, budget: budget, above: l.header.number - 1}
	t.rows = l.reader(t.budget)
	header, err := t.nextRow()
	if bad, ok := errors.AsType[*Error](err); ok {
		return nil, fmt.Errorf("line %d is neither JSON nor a CSV header: %w", bad.Line, bad.Err)
	}
	if err != nil {
		return nil, err
	}
	named := map[string]bool{}
	for i, heading := range header {
		heading = strings.TrimSpace(heading)
		name := columnName(i, heading)
		if named[name] {
			return nil, fmt.Errorf("line %d: two columns are called %.40q: rename one, or give --header-line if this is not the header", t.line, name)
		}
		named[name] = true
		t.headings, t.names = append(t.headings, heading), append(t.names, name)
	}
	// Later rows may settle what a 1,234 in the first one means.
	t.habits = make([]habit, len(header))
	_, _ = ahead.Read()
	for row, err := ahead.Read(); !errors.Is(err, io.EOF); row, err = ahead.Read() {
		if err == nil && t.fits(row) {
			t.learn(row)
		}
	}
	return t, nil
}

// unnamedPrefix and its position name a column that has no heading.
const unnamedPrefix = "column "

func columnName(index int, heading string) string {
	return cmp.Or(strings.TrimSpace(heading), unnamedPrefix+strconv.Itoa(index+1))
}

func (l layout) newlines(r io.Reader) io.Reader {
	if l.header.oldMac {
		return returnsAsNewlines{r}
	}
	return r
}

func (l layout) reader(r io.Reader) *csv.Reader {
	rows := csv.NewReader(r)
	rows.Comma, rows.FieldsPerRecord, rows.ReuseRecord = l.delimiter, -1, true
	spaced := strings.Count(l.header.text, string(l.delimiter)+" ")
	rows.TrimLeadingSpace = l.delimiter != '\t' && spaced > 0 && spaced >= len(l.header.cells(l.delimiter))-1
	return rows
}

// nextRow returns the next row that is not blank.
func (t *table) nextRow() ([]string, error) {
	for {
		t.budget.left = maxRowRead
		row, err := t.rows.Read()
		bad, malformed := errors.AsType[*csv.ParseError](err)
		switch {
		case t.budget.left <= 0:
			return nil, fmt.Errorf("after line %d: %w", t.line, errEndlessRow)
		case errors.Is(err, errWideRow):
			return nil, fmt.Errorf("after line %d: %w", t.line, err)
		case malformed:
			t.line = t.above + bad.StartLine
			err = errors.New(`a quote is out of place: put the whole cell in quotes, and write "" for each one inside it`)
			return nil, &Error{Line: t.line, Field: t.nameOf(len(row)), Err: through(t.line, t.above+bad.Line, err)}
		case err != nil:
			return nil, err
		}
		t.line, _ = t.rows.FieldPos(0)
		t.line += t.above
		for i, cell := range row {
			if row[i], err = t.mend(t.line, cell); err != nil {
				return nil, &Error{Line: t.line, Field: t.nameOf(i), Err: err}
			}
		}
		if !allBlank(row) {
			return row, nil
		}
	}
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

// isHeader finds the header again where files were joined end to end.
func (t *table) isHeader(row []string) bool {
	return len(row) > 1 && slices.EqualFunc(row, t.headings, func(cell, heading string) bool {
		return strings.TrimSpace(strings.TrimPrefix(cell, byteOrderMark)) == heading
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
	for err == nil && t.isHeader(row) {
		row, err = t.nextRow()
	}
	if err != nil {
		return nil, err
	}
	first := !t.begun
	t.begun = true
	if !t.fits(row) {
		err := fmt.Errorf("the header has %d cells, but this row %d", len(t.names), len(row))
		if len(row) > len(t.names) {
			err = fmt.Errorf("%w: put quotes around a cell that has a %q in it", err, t.rows.Comma)
		} else if len(row) == 1 {
			err = fmt.Errorf("%w, %.40q", err, row[0])
		}
		last, _ := t.rows.FieldPos(len(row) - 1)
		return nil, &Error{Line: t.line, Err: through(t.line, t.above+last, err)}
	}
	if first && len(row) > 1 && strings.Trim(strings.Join(row, ""), "- ") == "" {
		return nil, &Error{Line: t.line, Err: errors.New("the row looks like units or a rule under the header: remove it")}
	}
	if isTotal(row) {
		return nil, &Error{Line: t.line, Err: errors.New("the row looks like a spreadsheet's total: remove it or, if it is an event, send it as JSON")}
	}
	t.learn(row)
	return row, nil
}
