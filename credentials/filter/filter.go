// Package filter parses and evaluates the language of filters and grants.
package filter

import (
	"slices"
	"strings"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
)

// An Op is an operator, as a filter spells it.
type Op string

// The operators.
const (
	And        Op = "and"
	Or         Op = "or"
	Equal      Op = "="
	NotEqual   Op = "!="
	Less       Op = "<"
	AtMost     Op = "<="
	Greater    Op = ">"
	AtLeast    Op = ">="
	Between    Op = "between"
	In         Op = "in"
	StartsWith Op = "starts_with"
	EndsWith   Op = "ends_with"
)

// An Expr is a comparison, or an And or Or of Terms. An And of no terms is the
// empty filter, which matches everything.
type Expr struct {
	Op    Op
	Terms []*Expr

	Attribute *schema.Attribute
	Operands  []schema.Value
	// Variables is nil except in a template's comparison. There it has, for each operand, the name that stands in its
	// place, or "" if the operand is a value.
	Variables []string
	// Offset is the byte at which a comparison starts in its source.
	Offset int
}

// Matches reports whether an event passes the filter.
func (e *Expr) Matches(values schema.Values) bool {
	switch e.Op {
	case And:
		return !slices.ContainsFunc(e.Terms, func(term *Expr) bool { return !term.Matches(values) })
	case Or:
		return slices.ContainsFunc(e.Terms, func(term *Expr) bool { return term.Matches(values) })
	}
	// A retired attribute has no place among the values.
	return e.Attribute.Index < len(values) && e.Accepts(values[e.Attribute.Index])
}

// Accepts reports whether a value passes e, which must be a comparison.
func (e *Expr) Accepts(v schema.Value) bool { return v.Present && e.Variables == nil && e.compare(v) }

func (e *Expr) compare(v schema.Value) bool {
	operand := e.Operands[0]
	switch e.Op {
	case Equal, In:
		return slices.ContainsFunc(e.Operands, func(o schema.Value) bool { return e.equal(v, o) })
	case NotEqual:
		return !e.equal(v, operand)
	case Less:
		return v.Compare(operand) < 0
	case AtMost:
		return v.Compare(operand) <= 0
	case Greater:
		return v.Compare(operand) > 0
	case AtLeast:
		return v.Compare(operand) >= 0
	case Between:
		return v.Compare(operand) >= 0 && v.Compare(e.Operands[1]) <= 0
	default:
		return e.hasAffix(v.Text, operand.Text)
	}
}

func (e *Expr) equal(a, b schema.Value) bool {
	switch e.Attribute.Kind {
	case schema.String:
		return a.Text == b.Text
	case schema.Boolean:
		return a.Bool == b.Bool
	default:
		return a.Compare(b) == 0
	}
}

func (e *Expr) hasAffix(text, affix string) bool {
	a, fromEnd := e.Attribute, e.Op == EndsWith
	switch {
	case a.Separator != "":
		have, want := a.Parts(text, fromEnd), a.AffixParts(affix, fromEnd)
		return len(have) >= len(want) && slices.Equal(have[:len(want)], want)
	case fromEnd:
		return strings.HasSuffix(text, affix)
	default:
		return strings.HasPrefix(text, affix)
	}
}

// String returns the filter in a form that parses to the same meaning.
func (e *Expr) String() string {
	if e.Op == And || e.Op == Or {
		parts := make([]string, len(e.Terms))
		for i, term := range e.Terms {
			parts[i] = term.String()
			if e.Op == And && len(e.Terms) > 1 && term.Op == Or {
				parts[i] = "(" + parts[i] + ")"
			}
		}
		return strings.Join(parts, " "+string(e.Op)+" ")
	}
	operands := make([]string, len(e.Operands))
	for i, operand := range e.Operands {
		operands[i] = operand.Text
		if name := e.variable(i); name != "" {
			operands[i] = "$" + name
		} else if e.Attribute.Kind == schema.String || e.Attribute.Kind == schema.Time {
			operands[i] = `"` + escaper.Replace(operand.Text) + `"`
		}
	}
	head := e.Attribute.Name + " " + string(e.Op) + " "
	if e.Op == In {
		return head + "(" + strings.Join(operands, ", ") + ")"
	}
	return head + strings.Join(operands, " and ")
}

// Combine joins terms by And or Or. A single term stands for itself.
func Combine(op Op, terms ...*Expr) *Expr {
	if len(terms) == 1 {
		return terms[0]
	}
	return &Expr{Op: op, Terms: terms}
}
