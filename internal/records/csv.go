package records

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
)

const headlessNames = `with --no-header, columns go by number, so give an attribute field = "column 1" and so on in the schema`

// columns turns the rows of a table into objects keyed by the header.
type columns struct {
	// line, headings and given are the table's line, headings and names, as it had them after the header.
	line            int
	headings, given []string
	noHeader        bool
	marks           *marks

	typ *schema.Type
	// names has the type's spelling for each column that is a field of it.
	names []string
	// attributes has nil for each column that the type does not name.
	attributes []*schema.Attribute
}

func newColumns(rows *table, t *schema.Type) (*columns, error) {
	s := &columns{line: rows.line, headings: rows.headings, given: rows.names, noHeader: rows.NoHeader}
	s.marks = rows.newMarks(make([]schema.Kind, len(rows.names)))
	if err := s.bind(t); err != nil {
		return nil, err
	}
	rows.names = s.names
	// Later rows may settle what a 1,234 in the first one means.
	for row := range rows.ahead() {
		s.learn(row)
	}
	return s, nil
}

// bind gives each attribute the column with its field's name or, failing
// that, the one that differs only in case, spacing and punctuation.
func (s *columns) bind(t *schema.Type) error {
	s.typ, s.names, s.attributes = nil, slices.Clone(s.given), make([]*schema.Attribute, len(s.given))
	for i, name := range s.names {
		s.attributes[i] = t.ByField(name)
	}
	for _, a := range t.Attributes {
		found := slices.Index(s.attributes, a)
		if found >= 0 {
			continue
		}
		for i, name := range s.names {
			if s.attributes[i] != nil || skeleton(name) != skeleton(a.Field) {
				continue
			}
			if found >= 0 {
				return fmt.Errorf("line %d: both %.40q and %.40q could be the column %q: rename one", s.line, s.names[found], name, a.Field)
			}
			found = i
		}
		if found >= 0 {
			s.attributes[found], s.names[found] = a, a.Field
		} else if a.Required && s.noHeader {
			return fmt.Errorf("line %d: there is no column %q, which %s requires; %s", s.line, a.Field, t.Name, headlessNames)
		} else if a.Required {
			return fmt.Errorf("line %d: the header lacks the column %q, which %s requires", s.line, a.Field, t.Name)
		}
	}
	if len(t.Attributes) > 0 && !slices.ContainsFunc(s.attributes, func(a *schema.Attribute) bool { return a != nil }) {
		if s.noHeader {
			return fmt.Errorf("no column is a field of %s (%s); %s", t.Name, fieldList(t), headlessNames)
		}
		return errNoHeader(s.line, t)
	}
	kinds := make([]schema.Kind, len(s.attributes))
	for i, a := range s.attributes {
		if a != nil {
			kinds[i] = a.Kind
		}
	}
	s.typ = t
	s.marks.setKinds(kinds)
	return nil
}

func (s *columns) learn(row []string) {
	for i, cell := range row {
		s.marks.learn(i, cell)
	}
}

func (s *columns) object(line int, row []string) (_ []byte, err error) {
	s.learn(row)
	size := len("{}")
	for i, cell := range row {
		size += len(s.names[i]) + len(cell) + len(`"":"",`)
	}
	object := append(make([]byte, 0, size), '{')
	for i, cell := range row {
		if s.headings[i] == "" && strings.TrimSpace(cell) == "" {
			continue
		}
		if len(object) > 1 {
			object = append(object, ',')
		}
		object = append(appendString(object, s.names[i]), ':')
		if object, err = s.appendCell(object, line, i, cell); err != nil {
			return nil, &Error{Line: line, Field: s.names[i], Err: err}
		}
	}
	object = append(object, '}')
	if len(object) > maxRecord {
		return nil, &Error{Line: line, Err: errTooLarge}
	}
	return object, nil
}

// appendCell appends a cell as a JSON value of its column's kind.
func (s *columns) appendCell(dst []byte, line, column int, cell string) ([]byte, error) {
	a := s.attributes[column]
	if a != nil {
		cell = strings.TrimSpace(cell)
	}
	isText := a == nil || a.Kind == schema.String
	switch {
	case cell == "", !isText && isMissing(cell):
		return append(dst, "null"...), nil
	case isText:
		return appendString(dst, cell), nil
	case a.Kind.Numeric():
		number, err := s.marks.number(column, line, cell)
		return append(dst, number...), err
	}
	v, err := a.ParseLiteral(cell)
	if a.Kind == schema.Boolean {
		return strconv.AppendBool(dst, v.Bool), err
	}
	return appendString(dst, v.Text), err
}

// isMissing knows what people and programs write where they have no value.
func isMissing(cell string) bool {
	switch strings.ToLower(cell) {
	case "", "na", "n/a", "#n/a", "nan", "null", "-", "–", "—":
		return true
	}
	return false
}

// appendString appends valid UTF-8 as a JSON string.
func appendString(dst []byte, text string) []byte {
	dst = append(dst, '"')
	for _, c := range []byte(text) {
		switch {
		case c == '"', c == '\\':
			dst = append(dst, '\\', c)
		case c == '\n':
			dst = append(dst, `\n`...)
		case c < ' ':
			dst = fmt.Appendf(dst, `\u%04x`, c)
		default:
			dst = append(dst, c)
		}
	}
	return append(dst, '"')
}
