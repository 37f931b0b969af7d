package records

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
)

// A habit is how a number, a column or a file uses points and commas. grouping
// says that the mark that is not the decimal one separates thousands.
type habit struct{ point, comma, grouping bool }

// habitOf returns what a cell shows, which is nothing unless it has just one reading.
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

// marks decides whether the numbers of a table that have two readings, such as
// 1,234, have a decimal point or a decimal comma. Only number columns are evidence.
type marks struct {
	decimal, delimiter string
	columns            []columnMarks
	// all is what the number columns have shown together.
	all habit
	// commaElsewhere says that a column that the schema does not name has had the
	// likes of 4,5. That may be text, so it settles nothing, but it forbids assuming a point.
	commaElsewhere bool
	// assumed is a number that was given a decimal point, while nothing has shown one.
	assumed *decision
}

type columnMarks struct {
	// kind is empty if the schema does not name the column.
	kind schema.Kind
	habit
	// decided is the column's first number with two readings. Once that has gone
	// out, the column's mark cannot change.
	decided *decision
}

type decision struct {
	line       int
	cell, mark string
}

func (t *table) newMarks(kinds []schema.Kind) *marks {
	m := &marks{decimal: t.Decimal, delimiter: string(t.rows.delimiter), columns: make([]columnMarks, len(kinds))}
	for i, kind := range kinds {
		m.columns[i].kind = kind
	}
	return m
}

// setKinds follows a change of the schema. What a column has shown counts for as long as it holds numbers.
func (m *marks) setKinds(kinds []schema.Kind) {
	m.all = habit{}
	for i, kind := range kinds {
		c := &m.columns[i]
		if !kind.Numeric() {
			if m.assumed == c.decided {
				m.assumed = nil
			}
			*c = columnMarks{}
		}
		c.kind = kind
		m.all.add(c.habit)
	}
}

// learn notes how a cell writes its number.
func (m *marks) learn(column int, cell string) {
	switch c := &m.columns[column]; {
	case m.decimal != "":
	case c.kind == "":
		m.commaElsewhere = m.commaElsewhere || strings.Contains(cell, ",") && habitOf(cell).comma
	case c.kind.Numeric():
		shown := habitOf(cell)
		if m.contradicted(c, shown) != nil {
			return
		}
		c.add(shown)
		m.all.add(shown)
		if shown.point {
			m.assumed = nil
		}
	}
}

// contradicted returns an earlier decision on which a cell casts doubt, if any.
func (m *marks) contradicted(c *columnMarks, shown habit) *decision {
	switch {
	case c.decided != nil && (shown.point && !c.point || shown.comma && !c.comma):
		return c.decided
	case shown.comma:
		return m.assumed
	}
	return nil
}

// number returns a cell of a number column as a JSON number.
func (m *marks) number(column, line int, cell string) (string, error) {
	c := &m.columns[column]
	point, comma, err := readings(cell, m.decimal)
	switch {
	case err != nil:
		return "", err
	case point != "" && comma != "":
		return m.decide(c, line, cell, point, comma)
	case m.decimal == "" && strings.ContainsAny(cell, ".,"):
		if earlier := m.contradicted(c, habit{point: point != "", comma: comma != ""}); earlier != nil {
			return "", fmt.Errorf("%.40q has a decimal %s, but %q on line %d was read with a decimal %s: "+
				"check what has been published, and give --decimal", cell, markName(comma != ""), earlier.cell, earlier.line, earlier.mark)
		}
	}
	return cmp.Or(point, comma), nil
}

// decide picks one of a cell's two readings. It reads thousands only where other
// numbers have been seen to have them.
func (m *marks) decide(c *columnMarks, line int, cell, point, comma string) (string, error) {
	hasComma, h := strings.Contains(cell, ","), c.habit
	switch {
	case h != habit{}:
	case m.delimiter != ",":
		h = m.all
	case !hasComma:
		// Between commas, numbers rarely have commas of their own, so other columns count for less.
		h = habit{point: m.all.point, comma: !m.all.point && m.all.comma}
	}
	// Without evidence a point is a decimal point, except where it may well separate thousands.
	assume := h == habit{} && !hasComma && m.delimiter != ";" && !m.commaElsewhere && c.kind != schema.Integer
	h.point = h.point || assume
	if h.point == h.comma || h.comma != hasComma && !h.grouping {
		return "", fmt.Errorf("%q is %s with a decimal comma, but %s with a decimal point: "+
			"give --decimal comma or --decimal point", cell, comma, point)
	}
	if c.decided == nil {
		c.habit, c.decided = h, &decision{line, strings.Clone(cell), markName(h.comma)}
	}
	if assume {
		m.assumed = cmp.Or(m.assumed, c.decided)
	}
	if h.comma {
		return comma, nil
	}
	return point, nil
}

func markName(comma bool) string {
	if comma {
		return "comma"
	}
	return "point"
}

// A markLog keeps the calls to [marks] that reading a table would make, so that
// they can be made once it is known which columns hold numbers. It stays small,
// since only the first call of each sort in a column can change the outcome.
type markLog struct {
	calls []markCall
	seen  map[markSort]bool
}

type markSort struct {
	column int
	// reads tells a call of number from one of learn.
	reads, hasComma bool
	shown           habit
}

type markCall struct {
	markSort
	line int
	cell string
}

func (l *markLog) learn(row []string) {
	for i, cell := range row {
		if shown := habitOf(cell); shown != (habit{}) {
			l.add(markSort{column: i, shown: shown}, 0, cell)
		}
	}
}

// number is given a cell together with its readings.
func (l *markLog) number(column, line int, cell, point, comma string) {
	if (point != "" || comma != "") && strings.ContainsAny(cell, ".,") {
		l.add(markSort{column: column, reads: true, shown: habit{point: point != "", comma: comma != ""}}, line, cell)
	}
}

func (l *markLog) add(sort markSort, line int, cell string) {
	sort.hasComma = strings.Contains(cell, ",")
	if l.seen[sort] {
		return
	}
	if l.seen == nil {
		l.seen = map[markSort]bool{}
	}
	l.seen[sort] = true
	l.calls = append(l.calls, markCall{sort, line, strings.Clone(cell)})
}

// replay makes the calls, and returns the first refusal.
func (l *markLog) replay(m *marks, names []string) error {
	for _, call := range l.calls {
		if !call.reads {
			m.learn(call.column, call.cell)
		} else if m.columns[call.column].kind.Numeric() {
			if _, err := m.number(call.column, call.line, call.cell); err != nil {
				return &Error{Line: call.line, Field: names[call.column], Err: err}
			}
		}
	}
	return nil
}
