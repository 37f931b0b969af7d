package credentials_test

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
)

// The judge makes up filters together with what they mean. It shares no code
// with the product: its numbers are whole thousandths, and it tries every value.

const judgeSchema = `
[types.t.attributes]
x = { type = "number", min = -0.3, max = 0.4, step = 0.1 }
n = { type = "integer", min = 0, max = 9, step = 2 }
b = { type = "boolean" }
s = { type = "string", match = ["prefix", "suffix"], depth = 2 }
p = { type = "string", match = ["prefix", "suffix"], depth = 2, separator = "/" }
e = { type = "string" }
r = { type = "integer", min = 0, max = 2, use = "route" }
f = { type = "integer", use = "filter" }
`

// A literal is a value as JSON and filters both write it.
type literal struct {
	source      string
	thousandths int
	text        string
}

// A record lacks the keys of its missing values.
type record map[string]literal

func (r record) json() []byte {
	var fields []string
	for name, v := range r {
		fields = append(fields, strconv.Quote(name)+":"+v.source)
	}
	slices.Sort(fields)
	return []byte("{" + strings.Join(fields, ",") + "}")
}

// A domain has enough values to tell any two filters over its operands apart.
type domain struct {
	operators        []string
	operands, values []literal
	separator        string
}

var domains = map[string]domain{
	"x": numbers(between(-400, 500, 50), between(-425, 525, 25)),
	"n": numbers(between(-1000, 11000, 500), between(-2000, 12000, 1000)),
	"r": numbers(between(0, 2000, 1000), between(-1000, 3000, 1000)),
	"f": numbers(between(0, 1000, 1000), between(-1000, 2000, 1000)),
	"b": {operators: []string{"=", "!=", "in"}, operands: booleans, values: booleans},
	"s": texts("", "a", "é", "aa", "aé", "éa", "aéa", "aaé"),
	"e": texts("", "a", "aa", "b"),
	"p": texts("/", "a", "aa", "a/", "/", "/a", "a/a", "a/aa", "a//", "a/a/aa"),
}

var booleans = []literal{{source: "false"}, {source: "true", thousandths: 1}}

func between(low, high, step int) (literals []literal) {
	for n := low; n <= high; n += step {
		literals = append(literals, literal{source: strconv.FormatFloat(float64(n)/1000, 'f', 3, 64), thousandths: n})
	}
	return literals
}

func numbers(operands, values []literal) domain {
	return domain{operators: strings.Fields("= != < < < <= > >= >= >= between in"), operands: operands, values: values}
}

func texts(separator string, operands ...string) domain {
	quote := func(text string) literal { return literal{source: strconv.Quote(text), text: text} }
	d := domain{operators: strings.Fields("= != in starts_with starts_with ends_with"), separator: separator}
	for _, text := range operands {
		d.operands = append(d.operands, quote(text))
	}
	d.values = append(slices.Clone(d.operands), quote(""))
	starts, ends := []string{""}, []string{""}
	for _, text := range operands {
		starts = append(starts, strings.TrimSuffix(text, separator)+separator)
		ends = append(ends, separator+strings.TrimPrefix(text, separator))
	}
	for _, start := range starts {
		for _, end := range ends {
			d.values = append(d.values, quote(start+"z"+end))
		}
	}
	return d
}

// allRecords returns every combination of the attributes' values and absences.
func allRecords(names []string) []record {
	records := []record{{}}
	for _, name := range names {
		for _, without := range records {
			for _, v := range domains[name].values {
				with := maps.Clone(without)
				with[name] = v
				records = append(records, with)
			}
		}
	}
	return records
}

type condition struct {
	source string
	holds  func(record) bool
}

var always = condition{holds: func(record) bool { return true }}

func pick[T any](random *rand.Rand, items []T) T { return items[random.IntN(len(items))] }

func randomCondition(random *rand.Rand, names []string, depth int) condition {
	if depth == 0 || random.IntN(4) == 0 {
		return randomComparison(random, pick(random, names))
	}
	a, b := randomCondition(random, names, depth-1), randomCondition(random, names, depth-1)
	if random.IntN(2) == 0 {
		return condition{a.source + " and " + b.source, func(r record) bool { return a.holds(r) && b.holds(r) }}
	}
	return condition{"(" + a.source + " or " + b.source + ")", func(r record) bool { return a.holds(r) || b.holds(r) }}
}

func randomComparison(random *rand.Rand, name string) condition {
	d := domains[name]
	op, a, b := pick(random, d.operators), pick(random, d.operands), pick(random, d.operands)
	source := fmt.Sprintf("%s %s %s", name, op, a.source)
	switch op {
	case "in":
		source = fmt.Sprintf("%s in (%s, %s)", name, a.source, b.source)
	case "between":
		if a.thousandths > b.thousandths {
			a, b = b, a
		}
		source = fmt.Sprintf("%s between %s and %s", name, a.source, b.source)
	}
	return condition{source, func(r record) bool {
		v, present := r[name]
		return present && d.judge(v, op, a, b)
	}}
}

func (d domain) judge(v literal, op string, a, b literal) bool {
	switch order := cmp.Compare(v.thousandths, a.thousandths); op {
	case "=":
		return v == a
	case "!=":
		return v != a
	case "in":
		return v == a || v == b
	case "<":
		return order < 0
	case "<=":
		return order <= 0
	case ">":
		return order > 0
	case ">=":
		return order >= 0
	case "between":
		return order >= 0 && v.thousandths <= b.thousandths
	case "starts_with":
		return strings.HasPrefix(v.text+d.separator, strings.TrimSuffix(a.text, d.separator)+d.separator)
	default:
		return strings.HasSuffix(d.separator+v.text, d.separator+strings.TrimPrefix(a.text, d.separator))
	}
}
