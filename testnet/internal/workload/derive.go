package workload

import (
	"math/rand/v2"
	"slices"
	"strings"
	"unicode"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/testnet/internal/judge"
)

// maxOperand keeps the longest derived filter within a filter's limit.
const maxOperand = 128

// A deriver draws conditions from the values in events. Each is built to hold
// for a given row, so that those of one row can be combined without ever
// contradicting each other. Operands are values that occur, which puts events
// right on the boundaries.
type deriver struct {
	random     *rand.Rand
	attributes []*schema.Attribute
	rows       []schema.Values
}

func (d *deriver) row() schema.Values { return pick(d.random, d.rows) }

func usable(v schema.Value) bool {
	return v.Present && len(v.Text) <= maxOperand && !strings.ContainsFunc(v.Text, unicode.IsControl)
}

// attribute picks one for which row has a usable value and that has one of the
// uses, or returns nil.
func (d *deriver) attribute(row schema.Values, uses ...schema.Use) *schema.Attribute {
	choices := slices.DeleteFunc(slices.Clone(d.attributes), func(a *schema.Attribute) bool {
		// The judge reads no times.
		return a.Kind == schema.Time || !usable(row[a.Index]) || !slices.Contains(uses, a.Use)
	})
	if len(choices) == 0 {
		return nil
	}
	return pick(d.random, choices)
}

// values returns the attribute's value in row, and its value in some other row.
func (d *deriver) values(a *schema.Attribute, row schema.Values) (own, other schema.Value) {
	own, other = row[a.Index], d.row()[a.Index]
	if !usable(other) {
		other = own
	}
	return own, other
}

func compare(a *schema.Attribute, op judge.Op, operands ...string) judge.Condition {
	attribute := judge.Attribute{Name: a.Name, Field: a.Field, IsString: a.Kind == schema.String, Separator: a.Separator}
	return judge.Compare(attribute, op, operands...)
}

// comparison returns one that holds for row, or the empty filter if the row
// has nothing to compare.
func (d *deriver) comparison(row schema.Values) judge.Condition {
	a := d.attribute(row, schema.Access, schema.Route, schema.Filter)
	if a == nil {
		return judge.Condition{}
	}
	own, other := d.values(a, row)
	choices := []judge.Condition{compare(a, judge.In, other.Text, own.Text)}
	switch {
	case a.Kind.Numeric():
		choices = append(choices, ranges(a, own, other)...)
	case a.Kind == schema.String:
		choices = append(choices, d.affixes(a, own.Text)...)
		fallthrough
	default:
		choices = append(choices, compare(a, judge.Equal, own.Text))
	}
	if own.Text != other.Text && !a.Kind.Numeric() {
		choices = append(choices, compare(a, judge.NotEqual, other.Text))
	}
	return pick(d.random, choices)
}

// ranges returns comparisons that hold for own and have other as a bound.
func ranges(a *schema.Attribute, own, other schema.Value) []judge.Condition {
	switch own.Compare(other) {
	case -1:
		return []judge.Condition{
			compare(a, judge.Less, other.Text),
			compare(a, judge.AtMost, other.Text),
			compare(a, judge.Between, own.Text, other.Text),
		}
	case 1:
		return []judge.Condition{
			compare(a, judge.Greater, other.Text),
			compare(a, judge.AtLeast, other.Text),
			compare(a, judge.Between, other.Text, own.Text),
			compare(a, judge.NotEqual, other.Text),
		}
	}
	return []judge.Condition{compare(a, judge.Equal, other.Text)}
}

// affixes returns comparisons with a start and an end of text. Some go deeper
// than the attribute's tries do, or need a trie that it lacks.
func (d *deriver) affixes(a *schema.Attribute, text string) []judge.Condition {
	parts := strings.Split(text, a.Separator)
	if len(parts) == 0 || slices.Contains(parts, "") {
		return nil
	}
	count := 1 + d.random.IntN(min(len(parts), a.Depth+2))
	prefix := compare(a, judge.StartsWith, strings.Join(parts[:count], a.Separator))
	suffix := compare(a, judge.EndsWith, strings.Join(parts[len(parts)-count:], a.Separator))
	choices := []judge.Condition{prefix, suffix}
	if a.Prefix {
		choices = append(choices, prefix, prefix)
	}
	if a.Suffix {
		choices = append(choices, suffix, suffix)
	}
	return choices
}

// grant returns a condition that holds for row and that credentials express
// exactly. It is empty if the row has no access attribute.
func (d *deriver) grant(row schema.Values) judge.Condition {
	a := d.attribute(row, schema.Access)
	if a == nil {
		return judge.Condition{}
	}
	own, other := d.values(a, row)
	switch a.Kind {
	case schema.Boolean:
		return compare(a, judge.Equal, own.Text)
	case schema.String:
		return compare(a, judge.In, slices.Compact([]string{own.Text, other.Text})...)
	}
	edge := a.Edge(max(1, a.CellOf(other)))
	if own.Number().LessThan(edge) {
		return compare(a, judge.Less, edge.String())
	}
	return compare(a, judge.AtLeast, edge.String())
}

// nestedPair returns two filters, the second within the first: the top fifth
// and the top twentieth of the first routed number, if there is one.
func (d *deriver) nestedPair() (wide, narrow judge.Condition) {
	for _, a := range d.attributes {
		if !a.Kind.Numeric() || a.Use == schema.Filter {
			continue
		}
		var column []schema.Value
		for _, row := range d.rows {
			if usable(row[a.Index]) {
				column = append(column, row[a.Index])
			}
		}
		if len(column) > 0 {
			slices.SortFunc(column, func(x, y schema.Value) int { return y.Compare(x) })
			return compare(a, judge.AtLeast, column[len(column)/5].Text), compare(a, judge.AtLeast, column[len(column)/20].Text)
		}
	}
	row := d.row()
	wide = d.comparison(row)
	return wide, judge.Both(wide, d.comparison(row))
}
