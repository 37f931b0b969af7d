package property

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/hedgerow-p2p/hedgerow/testnet/internal/judge"
)

// dice draws all that is random in a trial.
type dice struct{ *rand.Rand }

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

func oneOf[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

var kinds = []string{"number", "integer", "time", "string", "boolean"}

// An attribute is one of a random schema.
type attribute struct {
	judge.Attribute
	kind, use string
	required  bool
	settings  []string
	// values are those that events and operands take. They are few, so that the two often meet. Some lie on the edges of
	// cells, some inside and some past the bounds, and some are the same value in another spelling.
	values []string
}

func (d dice) attribute(name, kind string) *attribute {
	a := &attribute{
		Attribute: judge.Attribute{Name: name, Field: name, IsString: kind == "string", IsTime: kind == "time"},
		kind:      kind, use: oneOf(d, "access", "access", "route", "filter"), required: d.oneIn(6),
	}
	var cells string
	switch kind {
	case "number":
		cells = fmt.Sprintf("min = -1, max = %d, step = %s", oneOf(d, 2, 5), oneOf(d, "0.1", "0.5", "1", "1.5"))
		a.values = []string{"-7", "-1", "-0.0", "0", "0.3", "0.5", "0.50", "1", "1e0", "1.25", "1.999", "2", "4.7", "1e3"}
	case "integer":
		cells = fmt.Sprintf("min = %d, max = %d, step = %d", oneOf(d, 0, -4), oneOf(d, 7, 20), oneOf(d, 1, 1, 2, 4))
		a.values = []string{"-9", "-1", "0", "1", "2", "3", "4", "7", "8", "20", "9007199254740993"}
	case "time":
		cells = fmt.Sprintf("min = 2024-01-01, max = 2024-01-05, step = %q", oneOf(d, "6h", "1d"))
		a.values = []string{
			"1969-07-20T20:17:00Z", "2024-01-01T00:00:00Z", "2024-01-02T00:00:00Z", "2024-01-02T01:00:00+01:00",
			"2024-01-02T00:00:00.25Z", "2024-01-02T23:59:59Z", "2024-01-03T06:00:00Z", "2031-01-01T00:00:00Z",
		}
	case "boolean":
		a.values = []string{"true", "false"}
	case "string":
		d.shapeString(a)
	}
	if cells != "" && a.use != "filter" {
		a.settings = append(a.settings, cells)
	}
	d.Shuffle(len(a.values), func(i, j int) { a.values[i], a.values[j] = a.values[j], a.values[i] })
	a.values = a.values[:min(len(a.values), 6)]
	return a
}

func (d dice) shapeString(a *attribute) {
	if a.Separator = oneOf(d, "", "", "/", "::"); a.Separator != "" {
		a.settings = append(a.settings, fmt.Sprintf("separator = %q", a.Separator))
	}
	if match := oneOf(d, ``, `"prefix"`, `"suffix"`, `"prefix", "suffix"`); match != "" && a.use != "filter" {
		a.settings = append(a.settings, fmt.Sprintf("match = [%s], depth = %d", match, 1+d.IntN(3)))
	}
	for range 6 {
		parts := make([]string, oneOf(d, 0, 1, 1, 2, 2, 2, 3, 3, 4))
		for i := range parts {
			parts[i] = oneOf(d, "a", "a", "b", "ab", "\u00fc", "u\u0308", `"`)
		}
		a.values = append(a.values, strings.Join(parts, a.Separator))
	}
}

func (a *attribute) toml() string {
	settings := fmt.Sprintf("type = %q, use = %q, required = %t", a.kind, a.use, a.required)
	return fmt.Sprintf("%s = { %s }\n", a.Name, strings.Join(append([]string{settings}, a.settings...), ", "))
}

func (a *attribute) json(value string) string {
	if !a.IsString && !a.IsTime {
		return value
	}
	quoted, _ := json.Marshal(value) // A string always encodes.
	return string(quoted)
}

// comparison draws one of any operator that the attribute takes.
func (d dice) comparison(a *attribute) judge.Condition {
	ops := []judge.Op{judge.Equal, judge.NotEqual, judge.In}
	switch a.kind {
	case "boolean":
	case "string":
		ops = append(ops, judge.StartsWith, judge.StartsWith, judge.EndsWith, judge.EndsWith)
	default:
		ops = append(ops, judge.Less, judge.Less, judge.AtMost, judge.Greater, judge.AtLeast, judge.AtLeast, judge.Between)
	}
	op, operands := oneOf(d, ops...), []string{oneOf(d, a.values...)}
	switch op {
	case judge.Between:
		operands = append(operands, oneOf(d, a.values...))
	case judge.In:
		operands = append(operands, oneOf(d, a.values...), oneOf(d, a.values...))
	case judge.StartsWith, judge.EndsWith:
		operands[0] = d.affix(a, operands[0], op == judge.EndsWith)
	}
	return judge.Compare(a.Attribute, op, operands...)
}

func (d dice) affix(a *attribute, value string, fromEnd bool) string {
	if value == "" {
		return "a"
	}
	parts := strings.Split(value, a.Separator)
	length := 1 + d.IntN(len(parts))
	if fromEnd {
		return strings.Join(parts[len(parts)-length:], a.Separator)
	}
	return strings.Join(parts[:length], a.Separator)
}

// longList returns an "in" with all the attribute's values, and so many more that two such make over 512 combinations.
func (a *attribute) longList() judge.Condition {
	operands := slices.Clone(a.values)
	for i := range 22 {
		operand := fmt.Sprint(100 + i)
		if a.IsTime {
			operand = time.Unix(int64(i), 0).UTC().Format(time.RFC3339)
		}
		operands = append(operands, operand)
	}
	return judge.Compare(a.Attribute, judge.In, operands...)
}
