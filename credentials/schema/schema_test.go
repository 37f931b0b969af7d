package schema_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
)

const header = "[types.t.attributes]\n"

func parseType(t *testing.T, attributes string) *schema.Type {
	t.Helper()
	s, err := schema.Parse(header + attributes)
	if err != nil {
		t.Fatal(err)
	}
	return s.Types[0]
}

func booleans(n int) string {
	source := header
	for i := range n {
		source += fmt.Sprintf("b%d = { type = 'boolean' }\n", i)
	}
	return source
}

func TestParseErrors(t *testing.T) {
	for _, test := range []struct{ source, want string }{
		{"", "no event types"},
		{header + "a = {", "line 2"},
		{"[typse.t]", `did you mean "types"`},
		{"[types.'a b']", "a type's name is"},
		{"[types.t]\nretain = '9000h'", `over the limit of a year`},
		{"[types.t]\nretain = '3 days'", `types.t: retain = "3 days"`},
		{"[types.t]\nforwarders = 'relay'", `did you mean "relays"`},
		{header + "a = 3", "line 2"},
		{header + "a = {}", "types.t.attributes.a: type is missing"},
		{header + "a = { type = 'numbr' }", `did you mean "number"`},
		{header + "a = { type = 'string', dept = 2 }", `types.t.attributes.a.dept: unknown setting "dept"; did you mean "depth"`},
		{header + "a = { type = 'number' }", "min and max are missing"},
		{header + "a = { type = 'number', min = '0', max = 1 }", "without quotes"},
		{header + "a = { type = 'number', min = 0, max = inf }", "not a number"},
		{header + "a = { type = 'number', min = 1, max = 1 }", "must be less than"},
		{header + "a = { type = 'number', min = 0, max = 1, step = 0 }", "greater than 0"},
		{header + "a = { type = 'number', min = 0, max = 1, step = 1e-6 }", "not 1000000; try step = 0.005"},
		{header + "a = { type = 'integer', min = 0, max = 9, step = 0.5 }", "are whole"},
		{header + "a = { type = 'string', min = 0 }", "for numbers, integers and times"},
		{header + "a = { type = 'boolean', depth = 1 }", "for strings"},
		{header + "a = { type = 'string', depth = 2 }", "depth needs match"},
		{header + "a = { type = 'string', match = ['prefix'], depth = 17 }", "from 1 to 16"},
		{header + "'RMS (s)' = { type = 'string' }", `set field = "RMS (s)"`},
		{header + "IN = { type = 'string' }", "no keyword"},
		{header + "a = { type = 'string' }\nb = { type = 'string', field = 'a' }", "already reads"},
		{booleans(17), "the limit is 16"},
		{booleans(65), "the limit is 64"},
		{strings.Repeat("#", 256<<10+1), "the limit is 262144"},
	} {
		if _, err := schema.Parse(test.source); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%.80q: got %v, want %q", test.source, err, test.want)
		}
	}
}

func TestCellCounts(t *testing.T) {
	for settings, want := range map[string]string{
		"type = 'number', min = -2, max = 10, step = 0.5": "24 of 0.5",
		"type = 'number', min = 0, max = 1, step = 0.3":   "4 of 0.3",
		"type = 'number', min = -90, max = 90":            "180 of 1",
		"type = 'number', min = 0, max = 0.001":           "200 of 0.000005",
		"type = 'integer', min = 0, max = 255":            "256 of 1",
		"type = 'integer', min = 0, max = 256":            "129 of 2",
	} {
		a := parseType(t, "a = { "+settings+" }").Attributes[0]
		if got := fmt.Sprintf("%d of %s", a.Cells, a.Step); got != want {
			t.Errorf("%s: %s, want %s", settings, got, want)
		}
	}
}

func TestCellEdgesAreDecimal(t *testing.T) {
	typ := parseType(t, "a = { type = 'number', min = 0, max = 10, step = 0.1 }")
	for number, want := range map[string]int{
		"0.3": 3, "0.29999999999999999999999": 2, "4.5": 45, "45e-1": 45, "-1e400": 0, "10": 99, "1e400": 99,
	} {
		values, err := typ.ReadEvent([]byte(`{"a":` + number + `}`))
		if err != nil {
			t.Fatal(err)
		}
		if got := typ.Attributes[0].CellOf(values[0]); got != want {
			t.Errorf("%s is in cell %d, want %d", number, got, want)
		}
	}
}

const readable = `
n = { type = "integer", use = "filter", field = "N (count)" }
s = { type = "string", required = true }
b = { type = "boolean" }`

func TestReadEvent(t *testing.T) {
	typ := parseType(t, readable)
	values, err := typ.ReadEvent([]byte(`{"other": {"s": 1}, "N (count)": 1e3, "s": "e\u0301", "b": null}`))
	if err != nil {
		t.Fatal(err)
	}
	if values[0].Number().String() != "1000" || values[1].Text != "\u00e9" || values[2].Present {
		t.Errorf("got %+v", values)
	}
	if _, err := typ.ReadAttributes([]byte(`{"s": "", "nn": 1}`)); err == nil || !strings.Contains(err.Error(), `did you mean "n"`) {
		t.Errorf("an unknown attribute gave %v", err)
	}
}

func TestReadEventErrors(t *testing.T) {
	typ := parseType(t, readable)
	for _, test := range []struct{ event, field, want string }{
		{`{"s": `, "", "not JSON"},
		{`[]`, "", "a JSON object"},
		{"{\"s\": \"\xff\"}", "", "not UTF-8"},
		{`{"s": null}`, "s", "required"},
		{`{"s": 1}`, "s", "expected a JSON string"},
		{`{"s": "a", "\u0073": "b"}`, "s", "twice"},
		{`{"s": "` + strings.Repeat("a", 1025) + `"}`, "s", "the limit is 1024"},
		{`{"b": "true"}`, "b", "expected a JSON boolean"},
		{`{"N (count)": 1.5}`, "N (count)", "not a whole number"},
		{`{"N (count)": 1e999}`, "N (count)", "exponent"},
	} {
		_, err := typ.ReadEvent([]byte(test.event))
		field := &schema.FieldError{}
		errors.As(err, &field)
		if err == nil || !strings.Contains(err.Error(), test.want) || field.Field != test.field {
			t.Errorf("%.40s: got %v, want %q in field %q", test.event, err, test.want, test.field)
		}
	}
}
