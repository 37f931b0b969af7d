package records

import (
	"cmp"
	"io"
	"iter"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
)

// maxNesting is how deep fields and arrays of records are looked for in JSON.
const maxNesting = 8

// A Form is how a field is written.
type Form int

// The forms. A CSV cell has no type of its own; the others are JSON's.
const (
	Null Form = iota
	Cell
	Text
	Number
	Boolean
	Array
	Object
)

// A Field is one value of a record that is read without a schema.
type Field struct {
	Line int
	// Name is a heading, or a dotted path.
	Name, Text string
	Form       Form
	// Number is what Read gives for it in a number's column, if it is a number.
	Number string
	// WithComma is set for a number that has two readings, such as 1,234. Number is
	// then the one with a decimal point, and [Scan.DecimalCommas] says which holds.
	WithComma string
	// Missing says that Read gives null for it in any column but a string's.
	Missing bool
}

// A Scan reads one input as [Options.Read] reads a file, but without a schema.
type Scan struct {
	options Options
	r       io.Reader
	// rows is nil unless the input is a table.
	rows *table
	log  markLog
}

// Scan returns a scan of r. It reads ahead even if r is a pipe.
func (o Options) Scan(r io.Reader) *Scan {
	o.Whole = true
	return &Scan{options: o, r: r}
}

// Fields yields the fields of each record, in a slice that it uses again. Its
// errors are those of Read.
func (s *Scan) Fields() iter.Seq2[[]Field, error] {
	return each(func() (func() ([]Field, error), error) {
		objects, rows, err := s.options.open(s.r, nil)
		if err != nil {
			return nil, err
		}
		var fields []Field
		if rows == nil {
			return func() ([]Field, error) {
				record, err := objects.next()
				fields = appendMembers(fields[:0], record.Line, "", gjson.ParseBytes(record.JSON), maxNesting)
				return fields, err
			}, nil
		}
		s.rows = rows
		for row := range rows.ahead() {
			s.log.learn(row)
		}
		return func() (_ []Field, err error) {
			fields, err = s.appendRow(fields[:0])
			return fields, err
		}, nil
	})
}

// ExpectsDecimalComma reports whether the options say that numbers have a decimal
// comma, or the table has the semicolons that go with one.
func (s *Scan) ExpectsDecimalComma() bool {
	return s.options.Decimal == "comma" || s.rows != nil && string(s.rows.rows.delimiter) == ";"
}

// DecimalCommas returns the fields in which Read would give a number with two
// readings its decimal comma, under a schema that has these kinds for its fields.
// If Read would refuse a number for its decimal mark, it returns that error.
func (s *Scan) DecimalCommas(kinds map[string]schema.Kind) (map[string]bool, error) {
	if s.rows == nil {
		return nil, nil
	}
	byColumn := make([]schema.Kind, len(s.rows.names))
	for i, name := range s.rows.names {
		byColumn[i] = kinds[name]
	}
	m := s.rows.newMarks(byColumn)
	if err := s.log.replay(m, s.rows.names); err != nil {
		return nil, err
	}
	commas := map[string]bool{}
	for i, name := range s.rows.names {
		commas[name] = m.columns[i].comma
	}
	return commas, nil
}

func (s *Scan) appendRow(fields []Field) ([]Field, error) {
	t := s.rows
	row, err := t.next()
	s.log.learn(row)
	for i, cell := range row {
		f := Field{Line: t.line, Name: t.names[i], Text: strings.TrimSpace(cell), Form: Cell}
		f.Missing = isMissing(f.Text)
		switch {
		case f.Text == "" && t.headings[i] == "":
			continue
		case f.Text == "":
			f.Form = Null
		case !f.Missing:
			point, comma, _ := readings(f.Text, t.Decimal) // Text has neither.
			f.Number = cmp.Or(point, comma)
			if point != "" && comma != "" {
				f.WithComma = comma
			}
			s.log.number(i, t.line, f.Text, point, comma)
		}
		fields = append(fields, f)
	}
	return fields, err
}

func appendMembers(fields []Field, line int, prefix string, object gjson.Result, depth int) []Field {
	for key, value := range object.ForEach {
		f := Field{Line: line, Name: prefix + key.Str, Text: value.Raw}
		switch {
		case value.Type == gjson.String:
			f.Form, f.Text = Text, value.Str
		case value.Type == gjson.Number:
			f.Form, f.Number = Number, value.Raw
		case value.IsBool():
			f.Form = Boolean
		case value.IsArray():
			f.Form = Array
		case value.IsObject():
			f.Form = Object
		}
		fields = append(fields, f)
		if f.Form == Object && f.Name != "" && depth > 1 {
			fields = appendMembers(fields, line, f.Name+".", value, depth-1)
		}
	}
	return fields
}
