package credentials_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
)

func TestPlan(t *testing.T) {
	f := newFixture(t, quakes)
	for _, test := range []struct{ name, filter, grants, clauses, seats, narrowed string }{
		{name: "everything", grants: "quakes", seats: "any mag"},
		{name: "rounded outward", filter: "mag > 4.7", grants: "quakes",
			clauses: "[mag 4.5 to 5, mag 5 to 6, mag >= 6]"},
		{name: "present is not ε", filter: "nst >= 0", grants: "quakes", clauses: "[nst < 8, nst >= 8]"},
		{name: "seated where most selective", filter: `mag >= 4 and net = "ak"`, grants: "quakes",
			clauses: `[mag >= 4][net = "ak"]`, seats: `net = "ak"`},
		{name: "equality takes both tries", filter: `site = "a/b"`, grants: "quakes", clauses: `[site = "a/b"][site = "a/b"]`},
		{name: "cut to depth", filter: `place ends_with "Alaska"`, grants: "quakes", clauses: `[place ends_with "ska"]`},
		{name: "only after opening", filter: `id = "x" and net != "ak"`, grants: "quakes", seats: "any mag"},
		{name: "alternatives merge", filter: "nst = 4 or nst = 6 or nst = 5 or nst = 7", grants: "quakes", clauses: "[nst 4 to 7]"},
		{name: "narrowed", filter: "mag >= 2", grants: "quakes: mag >= 6", clauses: "[mag >= 6]", narrowed: "mag >= 6"},
		{name: "two grants hold it together", filter: "mag >= 4", grants: "quakes: mag < 6; quakes: mag >= 6", clauses: "[mag >= 4]"},
		{name: "rationed", filter: `mag >= 4 and net = "ak" and place ends_with "a"`, grants: `quakes: net in ("ak", "ci")`,
			clauses: `[net = "ak"][place ends_with "a"]`},
		{name: "rationed by dimension", filter: `site ends_with "b"`, grants: `quakes: site starts_with "a"`,
			clauses: `[site starts_with "a"]`, narrowed: `site ends_with "b" and site starts_with "a"`},
		{name: "rationed by clause", filter: `mag >= 6 and nst < 8`, grants: `quakes: net = "ak" and mag >= 4 or net = "ci" and nst < 8`,
			clauses:  `[mag >= 6][net = "ak"] | [net = "ci"][nst < 8]`,
			narrowed: `mag >= 6 and net = "ak" and nst < 8 or mag >= 6 and net = "ci" and nst < 8`},
		{name: "a full grant lifts rationing", filter: `mag >= 4 and net = "ak"`, grants: `quakes: net = "ak"; quakes`,
			clauses: `[mag >= 4][net = "ak"]`},
	} {
		t.Run(test.name, func(t *testing.T) {
			plan, err := f.plan(t, test.filter, strings.Split(test.grants, "; ")...)
			if err != nil {
				t.Fatal(err)
			}
			if got := f.show(plan); got != test.clauses {
				t.Errorf("clauses %s, want %s", got, test.clauses)
			}
			if got := f.labels(plan.Clauses[0].Seats); test.seats != "" && got != test.seats {
				t.Errorf("seats %s, want %s", got, test.seats)
			}
			if plan.NarrowedTo != test.narrowed {
				t.Errorf("narrowed to %q, want %q", plan.NarrowedTo, test.narrowed)
			}
		})
	}
}

func repeat(n int, format, separator string) string {
	parts := make([]string, n)
	for i := range parts {
		parts[i] = fmt.Sprintf(format, i)
	}
	return strings.Join(parts, separator)
}

func TestPlanRefusals(t *testing.T) {
	f := newFixture(t, quakes)
	for _, test := range []struct {
		filter, grant, want string
		denied              bool
	}{
		{"mag < 4.5", "quakes: mag >= 4.5", "outside what is granted (quakes: mag >= 4.5)", true},
		{"", "notes", "no grant to subscribe to quakes", true},
		{"mag > 3.2 and mag < 3.1", "quakes", "no event can match it", false},
		{"nst = 1.5", "quakes", "no event can match it", false},
		{repeat(33, `site = "%d"`, " or "), "quakes", "33 clauses; the limit is 32", false},
		{"net in (" + repeat(513, `"%d"`, ",") + ")", "quakes", "513 credentials; the limit is 512", false},
		{repeat(60, `(id != "%[1]d" or net != "%[1]d")`, " and "), "quakes", "more than 256 alternatives", false},
		{"(" + repeat(30, `id = "%d"`, " or ") + ") and net in (" + repeat(300, `"%d"`, ",") + ")", "quakes", "more than 8192 values", false},
	} {
		_, err := f.plan(t, test.filter, test.grant)
		if err == nil || !strings.Contains(err.Error(), test.want) || errors.Is(err, credentials.ErrDenied) != test.denied {
			t.Errorf("%.50s: got %v, want %q", test.filter, err, test.want)
		}
	}
}

func TestLongNarrowingIsNotMultipliedOut(t *testing.T) {
	wanted := "(" + repeat(20, `id = "%d"`, " or ") + ") and net in (" + repeat(20, `"%d"`, ", ") + ")"
	plan, err := newFixture(t, quakes).plan(t, wanted, "quakes: mag >= 6", "quakes: mag < 1")
	if want := wanted + " and (mag >= 6 or mag < 1)"; err != nil || plan.NarrowedTo != want {
		t.Errorf("got %q, %v", plan.NarrowedTo, err)
	}
}

func TestPlanNeverRoundsAGrant(t *testing.T) {
	f := newFixture(t, quakes)
	unchecked := credentials.Grant{Type: f.space.Type, Filter: f.filter(t, "mag > 4.5")}
	if plan, err := f.space.Plan(f.filter(t, ""), []credentials.Grant{unchecked}); err == nil {
		t.Errorf("got %s", f.show(plan))
	}
}

func TestGrantRefusals(t *testing.T) {
	f := newFixture(t, quakes)
	for source, want := range map[string][]string{
		`quake`:                                        {`did you mean "quakes"`},
		`quakes mag >= 4`:                              {"TYPE or TYPE: FILTER"},
		`quakes: `:                                     {"column 9", "leave the colon out"},
		`quakes: magg >= 4`:                            {"column 9", `did you mean "mag"`},
		`quakes: mag > 4.5`:                            {"column 9", "from 0.5 to 7.5, in steps of 0.5"},
		`quakes: net = "a" and mag >= 4.4`:             {"column 23"},
		`quakes: net != "ak"`:                          {"!= on a string"},
		`quakes: net starts_with "a"`:                  {`match = ["prefix"]`},
		`quakes: site starts_with "a/b/c"`:             {"depth of site, 2"},
		`quakes: place = "x" and mag >= 4`:             {`use = "route"`},
		`quakes: net = "a" and net = "b"`:              {"no event can match it"},
		"quakes: " + repeat(33, `site = "%d"`, " or "): {"the limit is 32"},
	} {
		_, err := credentials.ParseGrant(f.schema, source)
		for _, part := range want {
			if err == nil || !strings.Contains(err.Error(), part) {
				t.Errorf("%.50s: got %v, want %q", source, err, part)
			}
		}
	}
}

func FuzzPlan(f *testing.F) {
	f.Add(`mag between 1 and 2.2 or site ends_with "/"`, `quakes: nst != 3 and site starts_with "a//"`)
	f.Add(`reviewed != true and net in ("", "a")`, `quakes: mag <= 1e400`)
	fix := newFixture(f, quakes)
	f.Fuzz(func(t *testing.T, filterSource, grantSource string) {
		g, err := credentials.ParseGrant(fix.schema, grantSource)
		if err != nil {
			_ = err.Error()
			return
		}
		if wanted, err := filter.Parse(fix.space.Type, filterSource); err == nil {
			plan, _ := fix.space.Plan(wanted, []credentials.Grant{g})
			fix.show(plan)
		}
	})
}
