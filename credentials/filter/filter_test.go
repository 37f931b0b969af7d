package filter_test

import (
	"strings"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
)

func quakes(t testing.TB) *schema.Type {
	t.Helper()
	s, err := schema.Parse(`[types.quakes.attributes]
		mag  = { type = "number", min = 0, max = 8 }
		net  = { type = "string" }
		site = { type = "string", match = ["prefix"], separator = "/" }
		ok   = { type = "boolean" }`)
	if err != nil {
		t.Fatal(err)
	}
	return s.Types[0]
}

func TestMatches(t *testing.T) {
	typ := quakes(t)
	for _, test := range []struct {
		filter, event string
		want          bool
	}{
		{` `, `{}`, true},
		{`mag != 1`, `{}`, false},
		{`mag = 4.50`, `{"mag": 45e-1}`, true},
		{`mag > 0.3`, `{"mag": 0.30000000000000000001}`, true},
		{`mag BETWEEN -1 And +2`, `{"mag": 2}`, true},
		{`ok = TRUE or mag > 1 and mag < 0`, `{"ok": true}`, true},
		{`(ok = true or mag > 1) and mag < 0`, `{"ok": true}`, false},
		{`net = 'it\'s "\\"'`, `{"net": "it's \"\\\""}`, true},
		{"net = 'e\u0301'", `{"net": "\u00e9"}`, true},
		{`net = "AK"`, `{"net": "ak"}`, false},
		{`site starts_with "plant-2"`, `{"site": "plant-22/a"}`, false},
		{`site starts_with "plant-2/"`, `{"site": "plant-2/a"}`, true},
		{`site starts_with "/"`, `{"site": "/usr/bin"}`, true},
		{`site ends_with "/b"`, `{"site": "a/ab"}`, false},
	} {
		e, err := filter.Parse(typ, test.filter)
		if err != nil {
			t.Fatal(err)
		}
		values, err := typ.ReadEvent([]byte(test.event))
		if err != nil {
			t.Fatal(err)
		}
		if e.Matches(values) != test.want {
			t.Errorf("%s should be %t for %s", test.filter, test.want, test.event)
		}
	}
}

func TestParseErrors(t *testing.T) {
	typ := quakes(t)
	for source, want := range map[string]string{
		`magg > 1`:                `column 1: unknown attribute "magg"; did you mean "mag"?`,
		`mag == 1`:                "column 5: write = in place of ==",
		`mag > 1 && ok = true`:    "column 9: write and in place of &&",
		`mag >`:                   "column 6: expected a number, without quotes, found the end",
		`mag > 1.2.3`:             `column 7: "1.2.3" is not a number`,
		`mag > .-5`:               "not a number",
		`mag > 1e999`:             "exponent",
		`mag > 1 ok = true`:       `column 9: expected "and" or "or"`,
		`mag between 2 and 1`:     "between 1 and 2",
		`mag between 2`:           "the upper bound",
		`net = ak`:                "column 7: expected a string in quotes",
		`net = "ak`:               "column 7: this string has no closing quote",
		`net = “ak”`:              "straight quotes",
		`net < "a"`:               "column 5: expected one of",
		`net in "a"`:              "a list of values",
		`net in ("a" "b")`:        `column 13: expected "," or ")"`,
		`net starts_with ""`:      "at least one character",
		`ok = yes`:                "not true or false",
		`not ok = true`:           `there is no "not"`,
		`(ok = true`:              `column 11: expected "and", "or" or ")"`,
		"net = '\xff'":            "not UTF-8",
		strings.Repeat("(", 17):   "column 17: brackets may nest at most 16 deep",
		strings.Repeat(" ", 4097): "the limit is 4096",
	} {
		if _, err := filter.Parse(typ, source); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40s: got %v, want %q", source, err, want)
		}
	}
}

func TestErrorPointsAtTheCharacter(t *testing.T) {
	_, err := filter.Parse(quakes(t), "net = 'é\x1b' or ?")
	const want = "column 15: unexpected '?'\n" +
		"    net = 'é ' or ?\n" +
		"                  ^"
	if err == nil || err.Error() != want {
		t.Errorf("got\n%v\nwant\n%s", err, want)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(`(mag between 1 and 2e0 or net in ('a\'', "\\")) and site starts_with "a//" and ok != true`)
	typ := quakes(f)
	f.Fuzz(func(t *testing.T, source string) {
		e, err := filter.Parse(typ, source)
		if err != nil {
			_ = err.Error()
			return
		}
		if printed := e.String(); len(printed) <= 4096 {
			if again, err := filter.Parse(typ, printed); err != nil || again.String() != printed {
				t.Errorf("%q prints as %q, which gives %v, %v", source, printed, again, err)
			}
		}
	})
}
