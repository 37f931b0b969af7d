package records

import (
	"errors"
	"io"
	"iter"
	"strings"

	"github.com/tidwall/gjson"
)

// maxNesting is how deep Fields looks into JSON.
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
	// Number is what Read gives for it in a number's column, if that succeeds.
	Number string
	// Missing says that Read gives null for it in any column but a string's.
	Missing bool
	// Ambiguous is Read's error for a number that has two readings.
	Ambiguous error
}

// Fields is Read without a schema. It yields the fields of each record, in a
// slice that it uses again, and waits for enough input to see a table's shape.
func (o Options) Fields(r io.Reader) iter.Seq2[[]Field, error] {
	return each(func() (func() ([]Field, error), error) {
		objects, rows, err := o.open(r, nil)
		var fields []Field
		return func() (_ []Field, err error) {
			if rows != nil {
				fields, err = rows.appendFields(fields[:0])
				return fields, err
			}
			record, err := objects.next()
			fields = appendMembers(fields[:0], record.Line, "", gjson.ParseBytes(record.JSON), maxNesting)
			return fields, err
		}, err
	})
}

func (t *table) appendFields(fields []Field) ([]Field, error) {
	row, err := t.next()
	for i, cell := range row {
		f := Field{Line: t.line, Name: t.names[i], Text: strings.TrimSpace(cell), Form: Cell}
		switch f.Missing = isMissing(f.Text); {
		case f.Text == "" && t.headings[i] == "":
			continue
		case f.Text == "":
			f.Form = Null
		case !f.Missing:
			var notNumber error
			if f.Number, notNumber = t.number(i, f.Text); errors.Is(notNumber, errAmbiguous) {
				f.Ambiguous = &Error{Line: t.line, Field: f.Name, Err: notNumber}
			}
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
		if fields = append(fields, f); f.Form == Object && f.Name != "" && depth > 1 {
			fields = appendMembers(fields, line, f.Name+".", value, depth-1)
		}
	}
	return fields
}
