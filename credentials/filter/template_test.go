package filter_test

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
)

func template(t *testing.T, source string) *filter.Expr {
	t.Helper()
	e, err := filter.ParseTemplate(quakes(t), source, 0)
	if err != nil {
		t.Fatal(err)
	}
	if e.String() != source {
		t.Fatalf("%s is written back as %s", source, e)
	}
	return e
}

func TestSeveralValuesNeverAllowMoreThanWasMeant(t *testing.T) {
	values := map[string][]string{
		"one": {"a"}, "two": {"b", "a"}, "low": {"10", "2"}, "high": {"30", "20"}, "same": {"1", "1.0"},
		"mixed": {"1", "1 or mag > 0"}, "empty": {"a", ""}, "yes": {"true"},
	}
	for source, want := range map[string]string{
		`net = $one`:                           `net = "a"`,
		`net = $two`:                           `net in ("a", "b")`,
		`net in ("c", $two, "a")`:              `net in ("c", "a", "b")`,
		`net = "$one"`:                         `net = "$one"`,
		`mag = $same and ok = $yes`:            `mag = 1 and ok = true`,
		`net != $two or ok = true`:             `net != "a" and net != "b" or ok = true`,
		`site starts_with $two and mag > 1`:    `(site starts_with "a" or site starts_with "b") and mag > 1`,
		`mag < $low or mag <= $high`:           `mag < 2 or mag <= 20`,
		`mag > $low or mag >= $high`:           `mag > 10 or mag >= 30`,
		`mag between $low and $high`:           `mag between 10 and 20`,
		`mag between 5 and $high`:              `mag between 5 and 20`,
		`mag between $high and 5`:              `nothing`,
		`mag between $high and 5 or ok = true`: `ok = true`,
		`ok = true or net = $absent`:           `it has no absent`,
		`mag != $mixed`:                        `its mixed cannot be compared with mag: "1 or mag > 0" is not a number`,
		`ok = $one`:                            `its one cannot be compared with ok: "a" is not true or false`,
		`net ends_with $empty`:                 `its empty cannot be compared with net: ends_with needs at least one character`,
	} {
		got := "nothing"
		switch filled, err := template(t, source).Fill(values, values); {
		case errors.Is(err, filter.ErrUnfilled):
			got = err.Error()
		case filled != nil:
			got = filled.String()
		}
		if got != want {
			t.Errorf("%s gives %s, want %s", source, got, want)
		}
	}
}

func FuzzAValueIsNeverReadAsFilterText(f *testing.F) {
	for _, value := range []string{
		`a" or net != "a`, `a' or net != 'a`, `a\`, `\" or mag > 0 or net = \"`, `\u0061`, `or`, `$x`, "a\nb", "e\u0301", `)`,
		"1", "1e2", "-.5", "1 or ok = true", "true", "\xff", "",
	} {
		f.Add(value)
	}
	typ := quakes(f)
	f.Fuzz(func(t *testing.T, value string) {
		values := map[string][]string{"x": {value}}
		for _, source := range []string{`net = $x`, `mag = $x`, `ok = $x`} {
			filled, err := template(t, source).Fill(values, values)
			if err != nil {
				continue
			}
			read, err := filter.Parse(typ, filled.String())
			if err != nil || read.Op != filter.Equal || read.String() != filled.String() {
				t.Fatalf("%s with %q reads back as %v, %v", source, value, read, err)
			}
			if read.Attribute.Name != "net" {
				continue
			}
			for net, want := range map[string]bool{value: true, value + "x": false} {
				event, _ := json.Marshal(map[string]string{"net": net})
				if attributes, err := typ.ReadEvent(event); err == nil && read.Matches(attributes) != want {
					t.Errorf("%s matches %s: got %v", read, event, !want)
				}
			}
		}
	})
}

func TestATemplateMatchesNothingUntilItIsFilled(t *testing.T) {
	event, err := quakes(t).ReadEvent([]byte(`{"net": "ak", "site": "a", "mag": 1}`))
	if err != nil {
		t.Fatal(err)
	}
	if template(t, `net != $x or site starts_with $x or mag > $x`).Matches(event) {
		t.Error("a variable was taken for an empty value")
	}
}

func TestMistakesWithVariablesAreExplained(t *testing.T) {
	for source, want := range map[string]string{
		`net = `:                "put single quotes around the grant",
		`net in () and mag > 1`: "put single quotes around the grant",
		`mag >  and ok = true`:  "put single quotes around the grant",
		`net = ${x}`:            "such as $airline",
		`net = $`:               "such as $airline",
		`$x = "a"`:              `expected an attribute, found "$x"`,
	} {
		if _, err := filter.ParseTemplate(quakes(t), source, 0); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", source, err, want)
		}
	}
	_, typed := filter.Parse(quakes(t), `net = $x`)
	_, untyped := filter.ParseUntyped(`net = $x`)
	for _, err := range []error{typed, untyped} {
		if err == nil || !strings.Contains(err.Error(), "column 7: $x stands for a member's own values only in") {
			t.Errorf("got %v", err)
		}
	}
}

func TestSamplesDifferAndSuitTheComparisonsAroundThem(t *testing.T) {
	for source, want := range map[string]string{
		`net = $x`:                             `net = "x" | net = "yy"`,
		`ok = $x`:                              `ok = true | ok = false`,
		`ok != $x and ok = true`:               `ok != false and ok = true | ok != false and ok = true`,
		`net = $x and net in ("a", "b")`:       `net = "a" and net in ("a", "b") | net = "b" and net in ("a", "b")`,
		`net = $x and net != $y`:               `net = "x" and net != "not x" | net = "yy" and net != "not yy"`,
		`site = $x and site starts_with "a"`:   `site = "a/x" and site starts_with "a" | site = "a/yy" and site starts_with "a"`,
		`mag > $a and mag < $b and mag >= 100`: `mag > 99 and mag < 101 and mag >= 100 | mag > 100 and mag < 102 and mag >= 100`,
	} {
		samples := template(t, source).Samples()
		if got := samples[0].String() + " | " + samples[1].String(); got != want {
			t.Errorf("%s gives %s, want %s", source, got, want)
		}
	}
}
