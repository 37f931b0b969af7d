// Package judge decides by brute force what a subscriber should receive, and
// compares that with what it did receive.
//
// It is a second opinion, so it imports nothing of Hedgerow. It parses no
// filter either: a condition is data, from which the filter's text is written.
package judge

import (
	"encoding/json"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/text/unicode/norm"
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

// An Attribute is what the judge knows of a schema.
type Attribute struct {
	// Name stands in filters, and Field is the key in events.
	Name, Field string
	IsString    bool
	Separator   string
	// IsTime is for strings in the form of RFC 3339.
	IsTime bool
}

// A Condition is a comparison, or an And or Or of terms. The zero Condition
// holds for every event.
type Condition struct {
	op        Op
	terms     []Condition
	attribute Attribute
	operands  []string
}

// Compare returns a comparison. Strings among the operands have no quotes.
func Compare(a Attribute, op Op, operands ...string) Condition {
	return Condition{op: op, attribute: a, operands: operands}
}

// Both returns a condition that holds where a and b do.
func Both(a, b Condition) Condition {
	switch {
	case a.IsZero():
		return b
	case b.IsZero():
		return a
	}
	return Condition{op: And, terms: []Condition{a, b}}
}

// Either returns a condition that holds where a or b does.
func Either(a, b Condition) Condition {
	if a.IsZero() || b.IsZero() {
		return Condition{}
	}
	return Condition{op: Or, terms: []Condition{a, b}}
}

// IsZero reports whether c is the empty filter.
func (c Condition) IsZero() bool { return c.op == "" }

// String returns c in the language of filters.
func (c Condition) String() string {
	switch c.op {
	case "":
		return ""
	case And, Or:
		terms := make([]string, len(c.terms))
		for i, term := range c.terms {
			terms[i] = term.String()
			if c.op == And && term.op == Or {
				terms[i] = "(" + terms[i] + ")"
			}
		}
		return strings.Join(terms, " "+string(c.op)+" ")
	}
	operands := slices.Clone(c.operands)
	if c.attribute.IsString || c.attribute.IsTime {
		for i, operand := range operands {
			operands[i] = `"` + escaper.Replace(operand) + `"`
		}
	}
	if c.op == In {
		return c.attribute.Name + " in (" + strings.Join(operands, ", ") + ")"
	}
	return c.attribute.Name + " " + string(c.op) + " " + strings.Join(operands, " and ")
}

var escaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// Holds reports whether the event meets the condition.
func (c Condition) Holds(e Event) bool {
	switch c.op {
	case "":
		return true
	case And:
		return c.terms[0].Holds(e) && c.terms[1].Holds(e)
	case Or:
		return c.terms[0].Holds(e) || c.terms[1].Holds(e)
	}
	switch value := lookUp(e.fields, c.attribute.Field).(type) {
	case json.Number:
		return c.holdsInOrder(func(operand string) int { return rational(string(value)).Cmp(rational(operand)) })
	case string:
		if c.attribute.IsTime {
			return c.holdsInOrder(func(operand string) int { return instant(value).Compare(instant(operand)) })
		}
		return c.holdsForText(norm.NFC.String(value))
	case bool:
		return c.holdsForText(strconv.FormatBool(value))
	}
	return false
}

// lookUp returns the decoded JSON at a dotted path, trying longer keys first.
func lookUp(within any, path string) any {
	fields, _ := within.(map[string]any)
	if list, ok := within.([]any); ok {
		fields = map[string]any{}
		for i, item := range list {
			fields[strconv.Itoa(i)] = item
		}
	}
	if value, ok := fields[path]; ok || fields == nil {
		return value
	}
	for end := strings.LastIndex(path, "."); end >= 0; end = strings.LastIndex(path[:end], ".") {
		if value := lookUp(fields[path[:end]], path[end+1:]); value != nil {
			return value
		}
	}
	return nil
}

// holdsInOrder is for a number or a time, which compare sets against an operand.
func (c Condition) holdsInOrder(compare func(operand string) int) bool {
	signs := make([]int, len(c.operands))
	for i, operand := range c.operands {
		signs[i] = compare(operand)
	}
	switch c.op {
	case Less:
		return signs[0] < 0
	case AtMost:
		return signs[0] <= 0
	case Greater:
		return signs[0] > 0
	case AtLeast:
		return signs[0] >= 0
	case Between:
		return signs[0] >= 0 && signs[1] <= 0
	case NotEqual:
		return signs[0] != 0
	default:
		return slices.Contains(signs, 0)
	}
}

func rational(number string) *big.Rat {
	r, ok := new(big.Rat).SetString(number)
	if !ok {
		panic("judge: not a number: " + number)
	}
	return r
}

func instant(text string) time.Time {
	t, err := time.Parse(time.RFC3339, text)
	if err != nil {
		panic("judge: not a time: " + text)
	}
	return t
}

func (c Condition) holdsForText(text string) bool {
	operands := make([]string, len(c.operands))
	for i, operand := range c.operands {
		operands[i] = norm.NFC.String(operand)
	}
	// With a separator added to both sides, only whole segments match.
	separator := c.attribute.Separator
	switch c.op {
	case StartsWith:
		return strings.HasPrefix(text+separator, operands[0]+separator)
	case EndsWith:
		return strings.HasSuffix(separator+text, separator+operands[0])
	case NotEqual:
		return text != operands[0]
	default:
		return slices.Contains(operands, text)
	}
}
