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
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
)

// maxRowRead is the most that is read in search of a row's end. It is more than
// maxRecord so that a row that is merely too large does not end the input.
const maxRowRead = 2 * maxRecord

var errEndlessRow = errors.New("no end of the row within 32 MiB: is a quote not closed? The limit for a record is 16 MiB")

// csvSource turns rows into objects keyed by the header.
type csvSource struct {
	rows    *csv.Reader
	budget  *budgetReader
	columns []column
	// line is where the latest row starts.
	line int
}

type column struct {
	// heading is as in the file, and may be empty. name never is.
	heading, name string
	// attribute is nil if the schema does not name the column.
	attribute *schema.Attribute
}

// budgetReader keeps a csv.Reader from gathering a row without end.
type budgetReader struct {
	r    io.Reader
	left int
}

func (b *budgetReader) Read(p []byte) (int, error) {
	if b.left <= 0 {
		return 0, errEndlessRow
	}
	n, err := b.r.Read(p)
	b.left -= n
	return n, err
}

func newCSVSource(text *bufio.Reader, t *schema.Type) (*csvSource, error) {
	s := &csvSource{budget: &budgetReader{r: text}}
	s.rows = csv.NewReader(s.budget)
	s.rows.FieldsPerRecord, s.rows.ReuseRecord = -1, true
	for header := range peekLines(text) {
		if err := s.setDialect(header, t); err != nil {
			return nil, err
		}
		break
	}
	header, err := s.nextRow()
	if bad, ok := errors.AsType[*Error](err); ok {
		return nil, fmt.Errorf("line %d is neither JSON nor a CSV header: %w", bad.Line, bad.Err)
	}
	if err != nil {
		return nil, err
	}
	if s.columns, err = columnsOf(header, t); err != nil {
		return nil, fmt.Errorf("line %d: %w", s.line, err)
	}
	return s, nil
}

func (s *csvSource) setDialect(header []byte, t *schema.Type) error {
	if bytes.ContainsRune(header, '\r') {
		return errors.New("lines end with a carriage return alone: save the file with Unix or Windows line endings")
	}
	switch delimiter := delimiterOf(header, t); delimiter {
	case ';', '|':
		// Such files tend to write 1.234 for a thousand and more.
		return fmt.Errorf("the columns are separated by %q: save the file with commas or tabs, and with decimal points", delimiter)
	case '\t':
		s.rows.Comma = delimiter
	default:
		s.rows.TrimLeadingSpace = bytes.Count(header, []byte(", ")) == max(1, bytes.Count(header, []byte(",")))
	}
	return nil
}

// delimiterOf returns the delimiter under which a line names the most of a
// type's fields, or 0 if it names none.
func delimiterOf(line []byte, t *schema.Type) rune {
	var best rune
	most := 0
	for _, delimiter := range ",\t;|" {
		r := csv.NewReader(bytes.NewReader(line))
		r.Comma, r.LazyQuotes, r.TrimLeadingSpace = delimiter, true, true
		headings, _ := r.Read()
		headings = slices.DeleteFunc(headings, func(h string) bool { return resembled(h, t) == nil })
		if len(headings) > most {
			best, most = delimiter, len(headings)
		}
	}
	return best
}

// resembled returns the attribute whose field a heading is, but for case,
// spacing and punctuation.
func resembled(heading string, t *schema.Type) *schema.Attribute {
	if a := t.ByField(heading); a != nil {
		return a
	}
	for _, a := range t.Attributes {
		if strings.EqualFold(skeleton(heading), skeleton(a.Field)) {
			return a
		}
	}
	return nil
}

func skeleton(name string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) || strings.ContainsRune(`_-"'#`, r) {
			return -1
		}
		return r
	}, norm.NFC.String(name))
}

func columnsOf(header []string, t *schema.Type) ([]column, error) {
	columns := make([]column, len(header))
	named := map[string]bool{}
	for i, heading := range header {
		name := heading
		if t.ByField(name) == nil {
			name = cmp.Or(strings.TrimSpace(name), "column "+strconv.Itoa(i+1))
		}
		switch {
		case !utf8.ValidString(name):
			return nil, errors.New("the header is not UTF-8 text: save the file as UTF-8")
		case named[name]:
			return nil, fmt.Errorf("two columns are called %.40q: rename one", name)
		}
		named[name] = true
		columns[i] = column{heading: strings.TrimSpace(heading), name: name, attribute: t.ByField(name)}
	}
	for _, c := range columns {
		if a := resembled(c.name, t); a != nil && !named[a.Field] {
			return nil, fmt.Errorf("the column %.40q is spelt %q in the schema: rename it", c.name, a.Field)
		}
	}
	return columns, checkFields(named, t)
}

func checkFields(named map[string]bool, t *schema.Type) error {
	var absent []string
	for _, a := range t.Attributes {
		if !named[a.Field] {
			absent = append(absent, a.Field)
		}
	}
	if len(absent) > 0 && len(absent) == len(t.Attributes) {
		return fmt.Errorf("expected JSON, or a CSV header that names a field of %s (%s)", t.Name, strings.Join(absent, ", "))
	}
	for _, a := range t.Attributes {
		if a.Required && !named[a.Field] {
			return fmt.Errorf("the header lacks the column %q, which %s requires", a.Field, t.Name)
		}
	}
	return nil
}

// nextRow returns the next row that is not blank.
func (s *csvSource) nextRow() ([]string, error) {
	for {
		s.budget.left = maxRowRead
		row, err := s.rows.Read()
		bad, malformed := errors.AsType[*csv.ParseError](err)
		switch {
		case s.budget.left <= 0:
			return nil, fmt.Errorf("after line %d: %w", s.line, errEndlessRow)
		case malformed:
			s.line = bad.StartLine
			err = errors.New(`a quote is out of place: put the whole cell in quotes, and write "" for each one inside it`)
			return nil, &Error{Line: s.line, Field: s.nameOf(len(row)), Err: through(s.line, bad.Line, err)}
		case err != nil:
			return nil, err
		}
		s.line, _ = s.rows.FieldPos(0)
		if !allBlank(row) {
			return row, nil
		}
	}
}

func (s *csvSource) nameOf(index int) string {
	if index < len(s.columns) {
		return s.columns[index].name
	}
	return ""
}

func allBlank(cells []string) bool {
	// DOS ends a file with 0x1a.
	return !slices.ContainsFunc(cells, func(cell string) bool { return strings.TrimSpace(cell) != "" && cell != "\x1a" })
}

// isHeader finds the header again where files were joined end to end.
func (s *csvSource) isHeader(row []string) bool {
	return len(row) > 1 && slices.EqualFunc(row, s.columns, func(cell string, c column) bool {
		return strings.TrimSpace(strings.TrimPrefix(cell, byteOrderMark)) == c.heading
	})
}

// isTotal finds a row of sums: a label, then numbers and the gaps where there
// was nothing to add up.
func isTotal(row []string) bool {
	switch strings.ToLower(strings.Trim(row[0], " :")) {
	case "total", "totals", "subtotal", "grand total", "sum":
		return slices.Contains(row, "") && !slices.ContainsFunc(row[1:], func(cell string) bool { return !number.MatchString(cell) })
	}
	return false
}

func (s *csvSource) next() (Record, error) {
	row, err := s.nextRow()
	for err == nil && s.isHeader(row) {
		row, err = s.nextRow()
	}
	if err != nil {
		return Record{}, err
	}
	if len(row) != len(s.columns) {
		err := fmt.Errorf("the header has %d cells, but this row %d", len(s.columns), len(row))
		last, _ := s.rows.FieldPos(len(row) - 1)
		return Record{}, &Error{Line: s.line, Err: through(s.line, last, err)}
	}
	if isTotal(row) {
		return Record{}, &Error{Line: s.line, Err: errors.New("the row looks like a spreadsheet's total: remove it or, if it is an event, send it as JSON")}
	}
	object := []byte{'{'}
	for i, c := range s.columns {
		if c.heading == "" && row[i] == "" {
			continue
		}
		if len(object) > 1 {
			object = append(object, ',')
		}
		object = append(appendString(object, c.name), ':')
		if object, err = c.appendCell(object, row[i]); err != nil {
			return Record{}, &Error{Line: s.line, Field: c.name, Err: err}
		}
	}
	if object = append(object, '}'); len(object) > maxRecord {
		return Record{}, &Error{Line: s.line, Err: errTooLarge}
	}
	return Record{Line: s.line, JSON: object}, nil
}
