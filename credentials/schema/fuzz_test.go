package schema_test

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/shopspring/decimal"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
)

func fuzzedType(f *testing.F) *schema.Type {
	parsed, err := schema.Parse(`[types.t.attributes]
n = { type = "number", min = -2.5, max = 10, step = 0.3 }
i = { type = "integer", min = -999999999, max = 999999999, step = 100000 }
s = { type = "string", use = "filter" }`)
	if err != nil {
		f.Fatal(err)
	}
	return parsed.Types[0]
}

// The quick arithmetic must agree with that of decimals.
func FuzzNumbers(f *testing.F) {
	numbers := strings.Fields(`0 -0 1. .5 -.5 -2.5 -2.500000001 -2.2 -2.2000000001 9.8 10 10.000000001 0.1e1 007 +1 --1 1.2.3
		999999999.999999999 -999999999.999999999 1000000000 -899999999 -900000000 1e400 - 1_0`)
	for i, a := range numbers {
		f.Add(a, numbers[(i+1)%len(numbers)])
	}
	typ := fuzzedType(f)
	f.Fuzz(func(t *testing.T, a, b string) {
		x, errX := typ.Attributes[0].ParseLiteral(a)
		y, errY := typ.Attributes[0].ParseLiteral(b)
		if errX != nil {
			return
		}
		want, err := decimal.NewFromString(a)
		if err != nil || !want.Equal(x.Number()) || x.IsInteger() != want.IsInteger() {
			t.Fatalf("%q was read as %s; want %s, %v", a, x.Number(), want, err)
		}
		for _, attribute := range typ.Attributes[:2] {
			if got := attribute.CellOf(x); got != attribute.Cell(want) {
				t.Errorf("%s = %s is in cell %d, not %d", attribute.Name, a, attribute.Cell(want), got)
			}
		}
		if errY == nil && x.Compare(y) != want.Cmp(y.Number()) {
			t.Errorf("%s and %s compare as %d", a, b, x.Compare(y))
		}
	})
}

// A subscriber's program may read the payload with encoding/json, and must see
// what the grant was checked against.
func FuzzReadEvent(f *testing.F) {
	for _, event := range []string{
		`{}`, ` { "n" : 1.5 , "s" : "a\u00e9\n" } `, `{"\u006e": 2, "x": [{"n": 3}]}`, `{"n": 1, "\u006e": 2}`, `{"n": 01}`,
		`{"n": 1} {`, `{"n": 1} 2`, `{"n": 1,}`, `[1]`, `null`, `{"x": "\ud800"}`, `{"x": tru}`, `{"n": "1"}`, `{"x": 1e}`, "{\"x\": \"\t\"}",
	} {
		f.Add([]byte(event))
	}
	typ := fuzzedType(f)
	f.Fuzz(func(t *testing.T, event []byte) {
		values, err := typ.ReadEvent(event)
		var members map[string]json.RawMessage
		valid := utf8.Valid(event) && json.Unmarshal(event, &members) == nil && members != nil
		if _, badField := errors.AsType[*schema.FieldError](err); valid != (err == nil || badField) {
			t.Fatalf("valid is %t, and the error %v", valid, err)
		}
		if raw := string(members["n"]); err == nil && values[0].Text != raw && raw != "null" {
			t.Errorf("n was read as %q, not %q", values[0].Text, raw)
		}
	})
}
