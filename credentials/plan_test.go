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
		{name: "two attributes", filter: `mag >= 6 and nst < 8`, grants: `quakes: net = "ak" and mag >= 4 or net = "ci" and nst < 8`,
			clauses:  `[grant mag >= 4 and net = "ak", net = "ci" and nst < 8]`,
			narrowed: `mag >= 6 and net = "ak" and nst < 8 or mag >= 6 and net = "ci" and nst < 8`},
		{name: "off the cell edges", filter: `place ends_with "a"`, grants: "quakes: mag > 4.7", clauses: "[grant mag > 4.7]",
			narrowed: `mag > 4.7 and place ends_with "a"`},
		{name: "only the identities that the filter can meet", filter: `net != "b" and mag >= 5`,
			grants: `quakes: net in ("a", "b", "c") and mag >= 4`, clauses: `[grant mag >= 4 and net = "a", mag >= 4 and net = "c"]`,
			narrowed: `mag >= 5 and net in ("a", "c")`},
		{name: "neighbouring integers are values", grants: "quakes: nst in (3, 4) and mag < 1",
			clauses: "[grant mag < 1 and nst = 3, mag < 1 and nst = 4]", narrowed: "mag < 1 and nst >= 3 and nst < 5"},
		{name: "both kinds", grants: `quakes: mag >= 6; quakes: id = "x"`, clauses: `[grant id = "x"] | [mag >= 6]`,
			narrowed: `mag >= 6 or id = "x"`},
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
			if got := f.labels(plan, plan.Clauses[0].Seats); test.seats != "" && got != test.seats {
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

// Durable cursors of the first release are kept by these seats.
func TestPlansOfTheFirstReleaseStayAsTheyWere(t *testing.T) {
	f := newFixture(t, quakes)
	for _, test := range []struct {
		filter, grant, clauses string
		unserved               bool
	}{
		{`mag >= 6 and nst < 8`, `net = "ak" and mag >= 4 or net = "ci" and nst < 8`, `[mag >= 6][net = "ak"] | [net = "ci"][nst < 8]`, false},
		{`place ends_with "a"`, `site = "a/b"`, `[site = "a/b"][site = "a/b"][place ends_with "a"]`, false},
		{``, `site starts_with "a" and site ends_with "b"`, `[site starts_with "a"][site ends_with "b"]`, false},
		{``, `mag > 4.5`, ``, true},
		{``, `net != "ak"`, ``, true},
		{``, `site starts_with "a/b/c"`, ``, true},
		{``, `place ends_with "a" or mag >= 6`, `[mag >= 6]`, true},
	} {
		plan, err := f.space.PlanFEASE(f.filter(t, test.filter), f.grants(t, "quakes: "+test.grant))
		if got := f.show(plan); err != nil || got != test.clauses || plan.Unserved != test.unserved || len(plan.Readers) > 0 {
			t.Errorf("under %s: got %s, unserved %t, %v", test.grant, got, plan.Unserved, err)
		}
	}
}

func TestGrantRefusals(t *testing.T) {
	f := newFixture(t, quakes)
	for source, want := range map[string][]string{
		`quake`:                             {`did you mean "quakes"`},
		`quakes mag >= 4`:                   {"TYPE or TYPE: FILTER"},
		`quakes: `:                          {"column 9", "leave the colon out"},
		`quakes: magg >= 4`:                 {"column 9", `did you mean "mag"`},
		`quakes: mag < 1e200 and net = "a"`: {"written out in full", "fewer digits"},
		`quakes: net = "a" and net = "b"`:   {"no event can match it"},
		`quakes: (mag > 1 or mag < 0) and net in (` + repeat(257, `"%d"`, ",") + ")": {"the limit is 512"},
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
		if _, err := credentials.NewIndex(fix.space, fix.list(t, g).Patterns()); err != nil {
			t.Fatalf("publishers cannot read the patterns of %s: %v", g, err)
		}
		if wanted, err := filter.Parse(fix.space.Type, filterSource); err == nil {
			plan, _ := fix.space.Plan(wanted, []credentials.Grant{g}, fix.list(t, g))
			fix.show(plan)
			_, _ = fix.space.PlanFEASE(wanted, []credentials.Grant{g})
		}
	})
}
