package filter

import (
	"errors"
	"fmt"
	"slices"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
)

// A template is a filter in which some operands are variables, written $name. It matches nothing by those comparisons
// until Fill has put values in their place.

// ErrUnfilled is the kind of error for values that cannot stand for a template's variables.
var ErrUnfilled = errors.New("the values do not fill the template")

type unfilled string

func (u unfilled) Error() string { return string(u) }
func (unfilled) Unwrap() error   { return ErrUnfilled }

// Names returns the names of the filter's variables, sorted. Only a template has any.
func (e *Expr) Names() []string { return e.names(func(*Expr) bool { return true }) }

// NarrowingNames returns the names of the variables of which a further value makes a comparison allow less.
func (e *Expr) NarrowingNames() []string {
	return e.names(func(c *Expr) bool { return !c.Op.widens() })
}

func (e *Expr) names(wanted func(comparison *Expr) bool) (names []string) {
	for c := range e.Comparisons() {
		if wanted(c) {
			names = append(names, c.Variables...)
		}
	}
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return name == "" })
}

// widens reports whether one of several values is enough to pass the comparison. Any other must hold for all of them.
func (op Op) widens() bool { return op == Equal || op == In || op == StartsWith || op == EndsWith }

// variable returns the name that stands in an operand's place, or "" if the operand is a value.
func (e *Expr) variable(i int) string {
	if e.Variables == nil {
		return ""
	}
	return e.Variables[i]
}

// Fill returns the template with values in place of its variables, or nil if that can match nothing. A comparison by
// =, in, starts_with or ends_with passes for any one of a variable's values in anyOf. Every other comparison must pass
// for all of its values in allOf. Each variable needs a value, and each value must suit the attribute.
func (e *Expr) Fill(anyOf, allOf map[string][]string) (*Expr, error) {
	var failure error
	filled := e.rewrite(func(c *Expr) *Expr {
		values := allOf
		if c.Op.widens() {
			values = anyOf
		}
		choices, err := c.choices(values)
		if err != nil {
			if failure == nil {
				failure = err
			}
			return nil
		}
		return c.with(choices)
	})
	if failure != nil {
		return nil, failure
	}
	return filled, nil
}

// choices returns the values for each of a comparison's operands.
func (e *Expr) choices(values map[string][]string) ([][]schema.Value, error) {
	choices := make([][]schema.Value, len(e.Operands))
	for i, name := range e.Variables {
		if name == "" {
			choices[i] = e.Operands[i : i+1]
			continue
		}
		if len(values[name]) == 0 {
			return nil, unfilled("it has no " + name)
		}
		for _, text := range slices.Sorted(slices.Values(values[name])) {
			v, err := e.readValue(text)
			if err != nil {
				return nil, unfilled(fmt.Sprintf("its %s cannot be compared with %s: %v", name, e.Attribute.Name, err))
			}
			choices[i] = append(choices[i], v)
		}
	}
	return choices, nil
}

func (e *Expr) readValue(text string) (schema.Value, error) {
	if text == "" && (e.Op == StartsWith || e.Op == EndsWith) {
		return schema.Value{}, fmt.Errorf("%s needs at least one character", e.Op)
	}
	v, err := e.Attribute.ParseLiteral(text)
	if err == nil && e.Attribute.Kind.Numeric() {
		// String writes a number without quotes, so it must read back as one token.
		if t, size, _ := scanToken(text); t.kind != number || size != len(text) {
			err = fmt.Errorf("%.40q is not a number", text)
		}
	}
	return v, err
}

// with returns what a comparison says of several values for each operand.
func (e *Expr) with(choices [][]schema.Value) *Expr {
	least := func(i int) schema.Value { return slices.MinFunc(choices[i], schema.Value.Compare) }
	greatest := func(i int) schema.Value { return slices.MaxFunc(choices[i], schema.Value.Compare) }
	switch e.Op {
	case Less, AtMost:
		return e.like(e.Op, least(0))
	case Greater, AtLeast:
		return e.like(e.Op, greatest(0))
	case Between:
		if greatest(0).Compare(least(1)) > 0 {
			return nil
		}
		return e.like(Between, greatest(0), least(1))
	}
	var distinct []schema.Value
	for _, v := range slices.Concat(choices...) {
		if !slices.ContainsFunc(distinct, func(other schema.Value) bool { return e.equal(v, other) }) {
			distinct = append(distinct, v)
		}
	}
	switch {
	case len(distinct) == 1:
		return e.like(e.Op, distinct...)
	case e.Op == Equal || e.Op == In:
		return e.like(In, distinct...)
	}
	terms := make([]*Expr, len(distinct))
	for i, v := range distinct {
		terms[i] = e.like(e.Op, v)
	}
	if e.Op == NotEqual {
		return Combine(And, terms...)
	}
	return Combine(Or, terms...)
}

// like returns another comparison of the same attribute.
func (e *Expr) like(op Op, operands ...schema.Value) *Expr {
	return &Expr{Op: op, Attribute: e.Attribute, Operands: operands, Offset: e.Offset}
}

// rewrite returns the filter with each comparison that has variables replaced. In a replacement and in the result, nil
// matches nothing and the empty filter matches everything.
func (e *Expr) rewrite(replace func(comparison *Expr) *Expr) *Expr {
	switch {
	case e.Variables != nil:
		return replace(e)
	case e.Attribute != nil:
		return e
	}
	terms := make([]*Expr, len(e.Terms))
	for i, term := range e.Terms {
		terms[i] = term.rewrite(replace)
	}
	return simplest(e.Op, terms)
}

// simplest joins terms, of which some may match nothing or everything, and leaves no such term inside the result.
func simplest(op Op, terms []*Expr) *Expr {
	never := func(e *Expr) bool { return e == nil }
	always := func(e *Expr) bool { return e != nil && e.Op == And && len(e.Terms) == 0 }
	switch {
	case op == And && slices.ContainsFunc(terms, never):
		return nil
	case op == And:
		return Combine(And, slices.DeleteFunc(terms, always)...)
	case slices.ContainsFunc(terms, always):
		return Combine(And)
	}
	if terms = slices.DeleteFunc(terms, never); len(terms) == 0 {
		return nil
	}
	return Combine(Or, terms...)
}

// Assume returns what is left of a template once each comparison with one variable is known to pass or to fail, or nil
// if that matches nothing. Lists and ranges are first taken apart into comparisons with one operand each.
func (e *Expr) Assume(passes func(comparison *Expr) bool) *Expr {
	return e.rewrite(func(c *Expr) *Expr {
		join, parts := Or, make([]*Expr, len(c.Operands))
		for i, name := range c.Variables {
			op := c.Op
			switch op {
			case In:
				op = Equal
			case Between:
				join, op = And, []Op{AtLeast, AtMost}[i]
			}
			parts[i] = c.like(op, c.Operands[i])
			if name == "" {
				continue
			}
			parts[i].Variables = []string{name}
			if passes(parts[i]) {
				parts[i] = Combine(And)
			} else {
				parts[i] = nil
			}
		}
		return simplest(join, parts)
	})
}
