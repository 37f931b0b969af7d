package schema

import (
	"strings"
	"testing"
	"time"
)

func onlyType(t *testing.T, attributes string) *Type {
	t.Helper()
	s, err := Parse("[types.t.attributes]\n" + attributes)
	if err != nil {
		t.Fatal(err)
	}
	return s.Types[0]
}

func TestTimes(t *testing.T) {
	for _, c := range []struct{ layout, text, want string }{
		{"", "2024-02-01", "2024-02-01"},
		{"", "2024/2/1 6:30", "2024-02-01T06:30:00Z"},
		{"", "20240201T063000Z", "2024-02-01T06:30:00Z"},
		{"", "2024-02-01t06:30:00,25 UTC", "2024-02-01T06:30:00.25Z"},
		{"", "2024-02-01T06:30:00+05:30", "2024-02-01T01:00:00Z"},
		{"", "2024-02-01 06:30-08", "2024-02-01T14:30:00Z"},
		{"", "1969-12-31T23:59:59.75Z", "1969-12-31T23:59:59.75Z"},
		{"DD/MM/YYYY", "01/02/2024", "2024-02-01"},
		{"MM/DD/YYYY", "1/2/2024 12:05 AM", "2024-01-02T00:05:00Z"},
		{"MM/DD/YYYY", "2024-02-01", "2024-02-01"},
		{"", "01/02/2024", `layout = "DD/MM/YYYY" or "MM/DD/YYYY"`},
		{"DD.MM.YYYY", "01/02/2024", "with the date as DD.MM.YYYY"},
		{"", "2023-02-29", "not a date and time that exists"},
		{"", "2024-02-01 06:30 CET", "is not a time"},
	} {
		a := &Attribute{Kind: Time, Layout: c.layout}
		v, err := a.ParseLiteral(c.text)
		if err == nil && a.Format(v.Number()) != c.want || err != nil && (c.want[0] <= '9' || !strings.Contains(err.Error(), c.want)) {
			t.Errorf("%q gave %s, %v; want %s", c.text, a.Format(v.Number()), err, c.want)
		}
	}
}

func TestALeapSecondIsKeptAndCountsInItsDay(t *testing.T) {
	a := &Attribute{Kind: Time}
	for text, want := range map[string]string{
		"2016-12-31T23:59:60Z":        "2016-12-31T23:59:59Z",
		"2016-12-31T23:59:60.5":       "2016-12-31T23:59:59.5Z",
		"2017-01-01T05:29:60+05:30":   "2016-12-31T23:59:59Z",
		"2016-12-31T12:30:60Z":        "",
		"2016-12-31T23:59:61Z":        "",
		"2016-12-31T23:59:60.5+01:00": "",
	} {
		v, err := a.ParseLiteral(text)
		if (err != nil) != (want == "") || err == nil && (v.Text != text || a.Format(v.Number()) != want) {
			t.Errorf("%s gave %q, which counts as %s, and %v", text, v.Text, a.Format(v.Number()), err)
		}
	}
}

func TestTheBoundsOfATime(t *testing.T) {
	for settings, want := range map[string]string{
		`min = 2024-01-01, max = "2025-01-01"`:                                  "2024-01-01 2025-01-01 2d",
		`min = 2024-01-01T00:00:00, max = 2024-01-02T02:00:00+02:00`:            "2024-01-01 2024-01-02 15m",
		`min = "2024-01-01 06:00", max = "2024-03-01T00:00:00Z", step = "168h"`: "2024-01-01T06:00:00Z 2024-03-01 7d",
	} {
		a := onlyType(t, `at = { type = "time", `+settings+" }").Attributes[0]
		if got := a.Format(a.Min) + " " + a.Format(a.Max) + " " + a.FormatStep(); got != want {
			t.Errorf("%s gave %s", settings, got)
		}
	}
	for settings, want := range map[string]string{
		`min = 0, max = 9`: "min: expected a time",
		`min = 2024-01-01, max = 2025-01-01, step = 60`:   `step: expected whole seconds`,
		`min = 2024-01-01, max = 2025-01-01, step = "1s"`: "try step = 2d",
		`use = "filter", layout = "%d"`:                   `is not "DD/MM/YYYY"`,
	} {
		if _, err := Parse(`types.t.attributes.at = { type = "time", ` + settings + " }"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v", settings, err)
		}
	}
}

func TestATimeChangesByMeaningAndNotBySpelling(t *testing.T) {
	const added = sapling + `attributes.at = { type = "time", min = 2024-01-01, max = 2025-01-01, step = "1d" }`
	s := grown(t, added, strings.Replace(added, "1d", "24h", 1))
	if version := s.VersionAt(99); version != 2 {
		t.Errorf("another spelling of the step made version %d", version)
	}
	for change, want := range map[string]string{`"7d"`: "from 1d to 7d", `"1d", layout = "DD.MM.YYYY"`: `layout of b.at from "" to "DD.MM.YYYY"`} {
		_, lines, err := s.Change(strings.Replace(added, `"1d"`, change, 1), 99, time.Time{})
		if len(lines) != 1 || !strings.Contains(lines[0], want) {
			t.Errorf("%s gave %q, %v", change, lines, err)
		}
	}
}

func TestDottedPaths(t *testing.T) {
	typ := onlyType(t, `n = { type = "integer", use = "filter", field = "a.b.0" }`)
	for event, want := range map[string]string{
		`{"a":{"b":{"0":1}}}`:                 "1",
		`{"a":{"b":[2,9]}}`:                   "2",
		`{"a":{"b":[9]},"a.b.0":3}`:           "3",
		`{"a":{"b":[9]},"a.b":[4]}`:           "4",
		`{"a.b":{},"a":{"b.0":5}}`:            "5",
		`{"a":{"b":[9]},"a.b.0":null}`:        "",
		`{"a":7,"ab":{"0":9}}`:                "",
		`{"a":{"b":[1]},"\u0061":{"b":[2]}}`:  `field "a.b.0": it appears twice`,
		`{"a":{"b":{"0":1,"0":2}}}`:           `field "a.b.0": it appears twice`,
		`{"a":{"b":["x"]},"other":{"b":[1]}}`: `field "a.b.0": expected a JSON integer, found "x"`,
	} {
		var got string
		if values, err := typ.ReadEvent([]byte(event)); err != nil {
			got = err.Error()
		} else {
			got = values[0].Text
		}
		if got != want {
			t.Errorf("%s gave %q", event, got)
		}
	}
}
