package requirement

import (
	"slices"
	"strings"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/credentials"
)

func TestMatches(t *testing.T) {
	member := credentials.Attributes{"role": {"nurse", "admin"}, "site": {"Zu\u0308rich"}, "level": {"3.0", "high"}, "staff": {"TRUE"}}
	for text, want := range map[string]bool{
		`role = "nurse"`:                     true,
		`role = "Nurse"`:                     false,
		`role = "nurse" and role = "admin"`:  true,
		`role != "nurse"`:                    true,
		`site != "Zürich"`:                   false,
		`missing != "x"`:                     false,
		`missing = "x" or site = 'Zürich'`:   true,
		`role in ("cook", "admin")`:          true,
		`site starts_with "Z" and level = 3`: true,
		`level = "3"`:                        false,
		`level != 3`:                         false,
		`level between 2 and 4`:              true,
		`level in (1, 2) or role > 0`:        false,
		`staff = true`:                       true,
	} {
		e, err := Parse(text)
		if err != nil {
			t.Fatalf("%s: %v", text, err)
		}
		again, err := Parse(e.String())
		if err != nil || e.Matches(member) != want || again.Matches(member) != want || e.Matches(nil) {
			t.Errorf("%s, printed as %s: want %v (%v)", text, e, want, err)
		}
	}
}

func TestParseErrors(t *testing.T) {
	for text, want := range map[string]string{
		` `:                    "empty",
		`role`:                 "column 5",
		`role = nurse`:         "column 8: expected a string in quotes",
		`role > "a"`:           "column 6",
		`a = "1") and b = "2"`: "column 8",
		`a in (1, "2")`:        "column 10: expected a number",
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: error = %v, want %q", text, err, want)
		}
	}
}

func TestNames(t *testing.T) {
	e, err := Parse(`b = 1 and (a = "x" or b = 2)`)
	if err != nil || !slices.Equal(e.Names(), []string{"a", "b"}) {
		t.Errorf("names = %v, %v", e.Names(), err)
	}
}

func TestAttributes(t *testing.T) {
	if name, value, err := ParseAttribute("site=a=u\u0308"); name != "site" || value != "a=ü" || err != nil {
		t.Errorf("got %q, %q, %v", name, value, err)
	}
	for _, bad := range []string{"role", "=x", "role=", "my role=x", " a=x", "1a=x", "not=x", "a=\x1b", "a=\xff", "a=" + strings.Repeat("x", maxValueLength+1)} {
		if _, _, err := ParseAttribute(bad); err == nil {
			t.Errorf("%q was accepted", bad)
		}
	}
	full := credentials.Attributes{"a": slices.Repeat([]string{"x"}, maxValues)}
	if err := CheckAttributes(full); err != nil {
		t.Error(err)
	}
	full["b"] = []string{"x"}
	if CheckAttributes(full) == nil {
		t.Error("one value too many was accepted")
	}
}
