package filter

import (
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
)

const (
	maxLength  = 4096
	maxNesting = 16
)

// operators lists the comparisons that each kind of attribute allows.
var operators = map[schema.Kind][]Op{
	schema.Number:  {Equal, NotEqual, Less, AtMost, Greater, AtLeast, Between, In},
	schema.Integer: {Equal, NotEqual, Less, AtMost, Greater, AtLeast, Between, In},
	schema.Time:    {Equal, NotEqual, Less, AtMost, Greater, AtLeast, Between, In},
	schema.String:  {Equal, NotEqual, In, StartsWith, EndsWith},
	schema.Boolean: {Equal, NotEqual, In},
}

// Parse reads a filter over a type's attributes.
func Parse(t *schema.Type, source string) (*Expr, error) { return ParseFrom(t, source, 0) }

// ParseUntyped reads a filter without a schema. Any word is an attribute, whose
// kind in each comparison is that of what it is compared with.
func ParseUntyped(source string) (*Expr, error) { return ParseFrom(nil, source, 0) }

// CheckLength refuses a filter that is too long under any schema.
func CheckLength(source string) error {
	if len(source) > maxLength {
		return fmt.Errorf("it has %d bytes; the limit is %d", len(source), maxLength)
	}
	return nil
}

// ParseFrom reads the filter in source[offset:]. Columns in errors count from
// the start of source.
func ParseFrom(t *schema.Type, source string, offset int) (*Expr, error) {
	return (&parser{typ: t, source: source}).parse(offset)
}

// ParseTemplate is like ParseFrom, but an operand may be a variable, written $name.
func ParseTemplate(t *schema.Type, source string, offset int) (*Expr, error) {
	return (&parser{typ: t, source: source, template: true}).parse(offset)
}

func (p *parser) parse(offset int) (*Expr, error) {
	source := p.source
	if err := CheckLength(source); err != nil {
		return nil, err
	}
	if !utf8.ValidString(source) {
		return nil, errors.New("it is not UTF-8 text")
	}
	tokens, err := scan(source, offset)
	if err != nil {
		return nil, err
	}
	p.tokens = tokens
	if i := slices.IndexFunc(tokens, func(t token) bool { return t.kind == variable }); i >= 0 && !p.template {
		return nil, p.fail(tokens[i], fmt.Sprintf("%.70s stands for a member's own values only in what a rule grants "+
			"(`hedgerow keyserver grant --if`); write the value itself here, or put quotes around text with a $",
			tokens[i].text))
	}
	if p.peek().kind == end {
		return Combine(And), nil
	}
	e, err := p.or()
	if err == nil && p.peek().kind != end {
		return nil, p.expected(`"and" or "or"`)
	}
	return e, err
}

type parser struct {
	// typ is nil if there is no schema.
	typ     *schema.Type
	source  string
	tokens  []token
	nesting int
	// template allows variables.
	template bool
}

func (p *parser) peek() token { return p.tokens[0] }
func (p *parser) skip()       { p.tokens = p.tokens[1:] }

func (p *parser) accept(text string) bool {
	found := p.peek().is(text)
	if found {
		p.skip()
	}
	return found
}

func (p *parser) fail(at token, message string) error {
	return &Error{Source: p.source, Offset: at.offset, Message: message}
}

func (p *parser) expected(what string) error {
	return p.fail(p.peek(), fmt.Sprintf("expected %s, found %s", what, p.peek()))
}

func (p *parser) or() (*Expr, error)  { return p.series(Or, p.and) }
func (p *parser) and() (*Expr, error) { return p.series(And, p.factor) }

func (p *parser) series(op Op, parseTerm func() (*Expr, error)) (*Expr, error) {
	var terms []*Expr
	for more := true; more; more = p.accept(string(op)) {
		term, err := parseTerm()
		if err != nil {
			return nil, err
		}
		terms = append(terms, term)
	}
	return Combine(op, terms...), nil
}

func (p *parser) factor() (*Expr, error) {
	open := p.peek()
	if !p.accept("(") {
		return p.comparison()
	}
	p.nesting++
	if p.nesting > maxNesting {
		return nil, p.fail(open, fmt.Sprintf("brackets may nest at most %d deep", maxNesting))
	}
	e, err := p.or()
	if err == nil && !p.accept(")") {
		return nil, p.expected(`"and", "or" or ")"`)
	}
	p.nesting--
	return e, err
}

func (p *parser) comparison() (*Expr, error) {
	name := p.peek()
	if name.is("not") {
		return nil, p.fail(name, `there is no "not"; use != or the opposite comparison`)
	}
	if name.kind != word {
		return nil, p.expected("an attribute")
	}
	a, err := p.attribute()
	if err != nil {
		return nil, p.fail(name, err.Error())
	}
	p.skip()
	allowed := operators[a.Kind]
	found := slices.IndexFunc(allowed, func(op Op) bool { return p.peek().is(string(op)) })
	if found < 0 {
		return nil, p.expected(fmt.Sprintf("one of %v after the %s %s", allowed, a.Kind, a.Name))
	}
	p.skip()
	e := &Expr{Op: allowed[found], Attribute: a, Offset: name.offset}
	switch e.Op {
	case In:
		err = p.list(e)
	case Between:
		err = p.bounds(e)
	default:
		err = p.operand(e)
	}
	return e, err
}

// attribute returns the attribute that the next token names.
func (p *parser) attribute() (*schema.Attribute, error) {
	name := p.peek().text
	if p.typ != nil {
		return p.typ.Attribute(name)
	}
	a := &schema.Attribute{Name: name, Kind: schema.String, Use: schema.Filter}
	// The operand follows the operator and, in a list, a bracket.
	for _, t := range p.tokens[1:min(4, len(p.tokens))] {
		switch {
		case t.kind == quoted:
			return a, nil
		case t.kind == number:
			a.Kind = schema.Number
			return a, nil
		case t.is("true"), t.is("false"):
			a.Kind = schema.Boolean
			return a, nil
		}
	}
	return a, nil
}

func (p *parser) list(e *Expr) error {
	if !p.accept("(") {
		return p.expected(`"(" and a list of values`)
	}
	for more := true; more; more = p.accept(",") {
		if err := p.operand(e); err != nil {
			return err
		}
	}
	if !p.accept(")") {
		return p.expected(`"," or ")"`)
	}
	return nil
}

func (p *parser) bounds(e *Expr) error {
	first := p.peek()
	if err := p.operand(e); err != nil {
		return err
	}
	if !p.accept("and") {
		return p.expected(`"and" and the upper bound`)
	}
	if err := p.operand(e); err != nil {
		return err
	}
	if low, high := e.Operands[0], e.Operands[1]; e.Variables == nil && low.Compare(high) > 0 {
		return p.fail(first, fmt.Sprintf("the lower bound comes first: between %s and %s", high.Text, low.Text))
	}
	return nil
}

func (p *parser) operand(e *Expr) error {
	a, next := e.Attribute, p.peek()
	switch {
	case next.kind == variable:
		p.skip()
		if e.Variables == nil {
			e.Variables = make([]string, len(e.Operands))
		}
		e.Operands, e.Variables = append(e.Operands, schema.Value{}), append(e.Variables, next.text[1:])
		return nil
	case p.template && (next.kind == end || slices.ContainsFunc([]string{"and", "or", ")", ","}, next.is)):
		return p.fail(next, fmt.Sprintf("expected a value or a $name, found %s; a shell removes a $name from between "+
			"double quotes, so put single quotes around the grant", next))
	case a.Kind == schema.String && next.kind != quoted:
		return p.expected("a string in quotes")
	case a.Kind == schema.Time && next.kind != quoted:
		return p.expected(`a time in quotes, such as "2024-01-31T14:30:00Z"`)
	case a.Kind == schema.Boolean && next.kind != word:
		return p.expected("true or false, without quotes")
	case a.Kind.Numeric() && next.kind != number:
		return p.expected("a number, without quotes")
	}
	if next.text == "" && (e.Op == StartsWith || e.Op == EndsWith) {
		return p.fail(next, fmt.Sprintf("%s needs at least one character", e.Op))
	}
	v, err := a.ParseLiteral(next.text)
	if err != nil {
		return p.fail(next, err.Error())
	}
	p.skip()
	e.Operands = append(e.Operands, v)
	if e.Variables != nil {
		e.Variables = append(e.Variables, "")
	}
	return nil
}
