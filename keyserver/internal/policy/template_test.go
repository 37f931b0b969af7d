package policy

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
)

func hour(n int) time.Time { return time.Date(2030, time.January, 1, n, 0, 0, 0, time.UTC) }

func ruleOn(t *testing.T, filter string) (Rule, *schema.Schema) {
	t.Helper()
	types, err := schema.Parse(`[types.t.attributes]
		s = { type = "string" }
		u = { type = "string", match = ["prefix"] }
		b = { type = "boolean" }
		n = { type = "integer", min = 100, max = 150 }
		at = { type = "time", min = "2030-01-01", max = "2030-02-01", step = "1d" }`)
	if err != nil {
		t.Fatal(err)
	}
	r, err := ParseRule(Grant{Action: Subscribe, Type: "t", Filter: filter, If: `role = "r"`, Since: hour(0)}, types)
	if err != nil {
		t.Fatal(err)
	}
	return r, types
}

func TestEachValueOpensOnlyTheTimeSinceItWasGiven(t *testing.T) {
	for _, tc := range []struct {
		filter string
		// steps has the member's values in hours 1, 2 and so on.
		steps     []string
		readsFrom time.Time
		want      string
	}{
		{filter: `s = $x`, steps: []string{"", "x=a"}, want: `2 s = "a"`},
		{filter: `s = $x`, steps: []string{"x=b", "x=a x=b"}, want: `2 s in ("a", "b"); 1 s = "b"`},
		{filter: `s = $x`, steps: []string{"x=a x=b", "x=a"}, want: `1 s = "a"`},
		{filter: `s = $x`, steps: []string{"x=a", "", "x=a"}, want: `3 s = "a"`},
		{filter: `s = $x`, steps: []string{"x=a", "x=a x=b"}, readsFrom: Beginning, want: `0 s in ("a", "b")`},
		{filter: `s = $x`, steps: []string{"x=a", "x=a", "x=a x=b"}, readsFrom: hour(2), want: `2 s in ("a", "b"); 1 s = "a"`},
		{filter: `s = $x or u = $y`, steps: []string{"x=a", "x=a y=b"}, want: `2 s = "a" or u = "b"`},
		{filter: `s = $x or b = true`, steps: []string{"y=a"}, want: ``},
		{filter: `n >= $x`, steps: []string{"x=110", "x=110 x=120"}, want: `1 n >= 120`},
		{filter: `n >= $x`, steps: []string{"x=110 x=120", "x=110", "x=110 y=a"}, want: `2 n >= 110`},
		{filter: `n >= $x`, steps: []string{"x=110 x=high"}, want: ``},
		{filter: `n >= $x and n < 110`, steps: []string{"x=120"}, want: ``},
		{filter: `s = $x and s = "b"`, steps: []string{"x=a", "x=a x=b"}, want: `2 s in ("a", "b") and s = "b"`},
		{filter: `at >= $x`, steps: []string{"x=2030-01-05"}, want: `1 at >= "2030-01-05"`},
	} {
		r, _ := ruleOn(t, tc.filter)
		r.ReadsFrom = tc.readsFrom
		m := &Member{}
		for i, step := range tc.steps {
			attributes := credentials.Attributes{"role": {"r"}}
			for pair := range strings.FieldsSeq(step) {
				name, value, _ := strings.Cut(pair, "=")
				attributes[name] = append(attributes[name], value)
			}
			if err := m.SetAttributes(attributes, hour(i+1)); err != nil {
				t.Fatal(err)
			}
		}
		var got []string
		for _, g := range m.WithRules([]Rule{r}, hour(9)).Grants {
			got = append(got, fmt.Sprint(g.From().Hour(), " ", g.Filter))
		}
		if strings.Join(got, "; ") != tc.want {
			t.Errorf("%s after %q gives %q, want %s", tc.filter, tc.steps, got, tc.want)
		}
		if _, err := r.GrantTo(m); OverLimit(err) {
			t.Errorf("%s after %q is taken to be over a limit: %v", tc.filter, tc.steps, err)
		}
	}
}

func TestARulesSamplesAreDistinctGrants(t *testing.T) {
	for filter, want := range map[string]int{
		``: 1, `s = "$x"`: 1, `s = $x`: 2, `u starts_with $x`: 2, `b = $x`: 2, `n between $x and $y`: 2, `at >= $x`: 2,
		`n = $x and n >= 140 and s in ($x, "a")`: 2,
	} {
		r, types := ruleOn(t, filter)
		var filters []string
		for _, g := range r.Samples() {
			if _, err := credentials.ParseGrant(types, g.String()); err != nil {
				t.Errorf("%s: %v", g, err)
			}
			filters = append(filters, g.Filter)
		}
		if len(filters) != want || len(slices.Compact(filters)) != want {
			t.Errorf("%s has the samples %q, want %d", filter, filters, want)
		}
	}
}
