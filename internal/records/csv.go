package records

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
)

const headlessNames = `with --no-header, columns go by number, so give an attribute field = "column 1" and so on in the schema`

// csvSource turns rows into objects keyed by the header.
type csvSource struct {
	*table
	// attributes has nil for each column that the schema does not name.
	attributes []*schema.Attribute
	marks      *marks
}

// newCSVSource gives each attribute the column with its field's name or, failing
// that, the one that differs only in case, spacing and punctuation.
func newCSVSource(rows *table, t *schema.Type) (*csvSource, error) {
	s := &csvSource{table: rows, attributes: make([]*schema.Attribute, len(rows.names))}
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
				return nil, fmt.Errorf("line %d: both %.40q and %.40q could be the column %q: rename one", s.line, s.names[found], name, a.Field)
			}
			found = i
		}
		if found >= 0 {
			s.attributes[found], s.names[found] = a, a.Field
		} else if a.Required && s.NoHeader {
			return nil, fmt.Errorf("line %d: there is no column %q, which %s requires; %s", s.line, a.Field, t.Name, headlessNames)
		} else if a.Required {
			return nil, fmt.Errorf("line %d: the header lacks the column %q, which %s requires", s.line, a.Field, t.Name)
		}
	}
	if len(t.Attributes) > 0 && !slices.ContainsFunc(s.attributes, func(a *schema.Attribute) bool { return a != nil }) {
		if s.NoHeader {
			return nil, fmt.Errorf("no column is a field of %s (%s); %s", t.Name, fieldList(t), headlessNames)
		}
		return nil, errNoHeader(s.line, t)
	}
	kinds := make([]schema.Kind, len(s.attributes))
	for i, a := range s.attributes {
		if a != nil {
			kinds[i] = a.Kind
		}
	}
	s.marks = s.newMarks(kinds)
	// Later rows may settle what a 1,234 in the first one means.
	for row := range s.ahead() {
		s.learn(row)
	}
	return s, nil
}

func (s *csvSource) learn(row []string) {
	for i, cell := range row {
		s.marks.learn(i, cell)
	}
}

func (s *csvSource) next() (Record, error) {
	row, err := s.table.next()
	if err != nil {
		return Record{}, err
	}
	s.learn(row)
	object := []byte{'{'}
	for i, cell := range row {
		if s.headings[i] == "" && strings.TrimSpace(cell) == "" {
			continue
		}
		if len(object) > 1 {
			object = append(object, ',')
		}
		object = append(appendString(object, s.names[i]), ':')
		if object, err = s.appendCell(object, i, cell); err != nil {
			return Record{}, &Error{Line: s.line, Field: s.names[i], Err: err}
		}
	}
	object = append(object, '}')
	if len(object) > maxRecord {
		return Record{}, &Error{Line: s.line, Err: errTooLarge}
	}
	return Record{Line: s.line, JSON: object}, nil
}

// appendCell appends a cell as a JSON value of its column's kind.
func (s *csvSource) appendCell(dst []byte, column int, cell string) ([]byte, error) {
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
		number, err := s.marks.number(column, s.line, cell)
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
