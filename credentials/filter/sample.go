package filter

import (
	"slices"

	"github.com/shopspring/decimal"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
)

// Samples returns a template filled in twice, with different made-up values. They are chosen so that the comparisons
// around each variable can still pass. If only one value allows that, both samples have it.
func (e *Expr) Samples() [2]*Expr { return [2]*Expr{e.sample(0, nil), e.sample(1, nil)} }

// sample makes the nth sample. An event must pass the filters in around as well as e.
func (e *Expr) sample(n int, around []*Expr) *Expr {
	if e.Attribute == nil {
		if e.Op == And {
			around = append(slices.Clip(around), e)
		}
		terms := make([]*Expr, len(e.Terms))
		for i, term := range e.Terms {
			terms[i] = term.sample(n, around)
		}
		return Combine(e.Op, terms...)
	}
	if e.Variables == nil {
		return e
	}
	whole := Combine(And, append(slices.Clip(around), e)...).Assume(func(*Expr) bool { return true })
	passing := whole.witness(e.Attribute, n)
	operands := slices.Clone(e.Operands)
	for i, name := range e.Variables {
		if name != "" {
			operands[i] = e.operandPassing(passing)
		}
	}
	return e.like(e.Op, operands...)
}

// witness returns the nth value of an attribute that it can find with which an event could pass the filter.
func (e *Expr) witness(a *schema.Attribute, n int) schema.Value {
	var found []schema.Value
	candidates := e.candidates(a)
	for _, text := range candidates {
		v, err := a.ParseLiteral(text)
		if err != nil || !e.admits(a, v) || len(found) > 0 && found[0].Text == v.Text {
			continue
		}
		if found = append(found, v); len(found) > n {
			break
		}
	}
	if len(found) == 0 {
		return literal(a, candidates[0]) // No value passes, so the sample matches nothing, as the template does.
	}
	return found[len(found)-1]
}

// admits reports whether a value of one attribute passes the filter, if the comparisons of all others do.
func (e *Expr) admits(a *schema.Attribute, v schema.Value) bool {
	switch e.Op {
	case And:
		return !slices.ContainsFunc(e.Terms, func(term *Expr) bool { return !term.admits(a, v) })
	case Or:
		return slices.ContainsFunc(e.Terms, func(term *Expr) bool { return term.admits(a, v) })
	}
	return e.Attribute != a || e.Accepts(v)
}

// candidates returns some ordinary values of an attribute, and then those at and beside the filter's own operands.
func (e *Expr) candidates(a *schema.Attribute) []string {
	own := slices.DeleteFunc(slices.Collect(e.Comparisons()), func(c *Expr) bool { return c.Attribute != a })
	switch a.Kind {
	case schema.Boolean:
		return []string{"true", "false"}
	case schema.String:
		return stringCandidates(a, own)
	}
	numbers := []decimal.Decimal{decimal.NewFromInt(1), decimal.NewFromInt(2)}
	if a.Cells > 2 {
		numbers = []decimal.Decimal{a.Edge(1), a.Edge(2)}
	}
	steps := []int64{0, 1e9, -1e9, 2e9, -2e9, 1, -1} // They are in billionths.
	if a.Kind == schema.Integer {
		steps = steps[:5]
	}
	for _, c := range own {
		for _, operand := range c.Operands {
			for _, step := range steps {
				n := operand.Number().Add(decimal.New(step, -9))
				if a.Kind == schema.Integer {
					n = n.Floor()
				}
				numbers = append(numbers, n)
			}
		}
	}
	texts := make([]string, len(numbers))
	for i, n := range numbers {
		texts[i] = a.Format(n)
	}
	return texts
}

func stringCandidates(a *schema.Attribute, own []*Expr) (texts []string) {
	starts, ends := []string{""}, []string{""}
	var listed []string
	for _, c := range own {
		for _, operand := range c.Operands {
			switch c.Op {
			case StartsWith:
				starts = append(starts, operand.Text+a.Separator)
			case EndsWith:
				ends = append(ends, a.Separator+operand.Text)
			default:
				listed = append(listed, operand.Text)
			}
		}
	}
	for _, start := range starts {
		for _, end := range ends {
			// The lengths differ, since nothing is known of how long a member's affix will be.
			texts = append(texts, start+"x"+end, start+"yy"+end, start+"sample"+end)
		}
	}
	return append(texts, listed...)
}

// operandPassing returns an operand with which a value passes the comparison.
func (e *Expr) operandPassing(v schema.Value) schema.Value {
	a := e.Attribute
	switch {
	case e.Op == NotEqual && a.Kind == schema.String:
		return literal(a, "not "+v.Text)
	case e.Op == NotEqual && a.Kind == schema.Boolean && v.Bool:
		return literal(a, "false")
	case e.Op == NotEqual && a.Kind == schema.Boolean:
		return literal(a, "true")
	case e.Op == NotEqual || e.Op == Less:
		return literal(a, a.Format(v.Number().Add(decimal.NewFromInt(1))))
	case e.Op == Greater:
		return literal(a, a.Format(v.Number().Sub(decimal.NewFromInt(1))))
	}
	return v
}

// literal reads a made-up value. One that is out of range keeps its text, so that the sample fails to parse.
func literal(a *schema.Attribute, text string) schema.Value {
	v, err := a.ParseLiteral(text)
	if err != nil {
		return schema.Value{Text: text}
	}
	return v
}
