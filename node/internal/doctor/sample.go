package doctor

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
)

// maxSamples is how many different values of an attribute are shown.
const maxSamples = 5

// A comparison puts events through a filter, and remembers what that turns away.
type comparison struct {
	t       *schema.Type
	filter  *filter.Expr
	samples []*sample
	// seen counts the events, and matched those that passed.
	seen, matched uint64
}

// A sample sums up the values of one of the attributes that a filter names.
type sample struct {
	*schema.Attribute
	// values are the first few. For numbers, they are the least and the greatest.
	values []string
	more   bool
}

func newComparison(t *schema.Type, expr *filter.Expr) *comparison {
	c := &comparison{t: t, filter: expr}
	c.watch(expr)
	return c
}

// watch starts a sample for each attribute that a filter names.
func (c *comparison) watch(e *filter.Expr) {
	if e.Attribute != nil && !slices.ContainsFunc(c.samples, func(s *sample) bool { return s.Name == e.Attribute.Name }) {
		c.samples = append(c.samples, &sample{Attribute: e.Attribute})
	}
	for _, term := range e.Terms {
		c.watch(term)
	}
}

// see takes the attributes of an event that has been received.
func (c *comparison) see(attrs map[string]any) {
	c.seen++
	encoded, err := json.Marshal(attrs)
	if err != nil {
		return
	}
	values, err := c.t.ReadAttributes(encoded)
	if err != nil {
		return // The event is of a schema that has grown since the check began.
	}
	if c.filter.Matches(values) {
		c.matched++
		return
	}
	for _, s := range c.samples {
		if s.Index < len(values) && values[s.Index].Present {
			s.add(values[s.Index])
		}
	}
}

func (s *sample) add(v schema.Value) {
	text := v.Text
	switch s.Kind {
	case schema.Number, schema.Integer:
		number := func(text string) float64 {
			f, _ := strconv.ParseFloat(text, 64) // The schema has read it.
			return f
		}
		if s.values == nil {
			s.values = []string{text, text}
		} else if number(text) < number(s.values[0]) {
			s.values[0] = text
		} else if number(text) > number(s.values[1]) {
			s.values[1] = text
		}
		return
	case schema.Boolean:
		text = strconv.FormatBool(v.Bool)
	default:
		text = fmt.Sprintf("%.60q", text)
	}
	switch {
	case slices.Contains(s.values, text):
	case len(s.values) == maxSamples:
		s.more = true
	default:
		s.values = append(s.values, text)
	}
}

func (c *comparison) describe() string {
	var parts []string
	for _, s := range c.samples {
		values := strings.Join(s.values, " or ")
		switch {
		case len(s.values) == 0:
			values = "always missing"
		case s.Kind == schema.Number || s.Kind == schema.Integer:
			values = strings.Join(slices.Compact(s.values), " to ")
		case s.more:
			values += " or others"
		}
		parts = append(parts, s.Name+" is "+values)
	}
	return strings.Join(parts, ", and ")
}
