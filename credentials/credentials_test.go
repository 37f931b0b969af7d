package credentials_test

import (
	"cmp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
)

const quakes = `
[types.quakes.attributes]
mag      = { type = "number", min = 0, max = 8, step = 0.5 }
net      = { type = "string" }
nst      = { type = "integer", min = 0, max = 15 }
site     = { type = "string", match = ["prefix", "suffix"], separator = "/", depth = 2 }
reviewed = { type = "boolean" }
place    = { type = "string", match = ["suffix"], depth = 3, use = "route" }
id       = { type = "string", use = "filter" }

[types.notes]
`

// A fixture is a schema and the space of its first type.
type fixture struct {
	schema *schema.Schema
	space  *credentials.Space
}

func newFixture(t testing.TB, source string) fixture {
	t.Helper()
	s, err := schema.Parse(source)
	if err != nil {
		t.Fatal(err)
	}
	return fixture{s, credentials.NewSpace(credentials.Network{}, s.Types[0])}
}

func (f fixture) values(t *testing.T, object string) schema.Values {
	t.Helper()
	values, err := f.space.Type.ReadEvent([]byte(object))
	if err != nil {
		t.Fatalf("%s: %v", object, err)
	}
	return values
}

func (f fixture) filter(t *testing.T, source string) *filter.Expr {
	t.Helper()
	e, err := filter.Parse(f.space.Type, source)
	if err != nil {
		t.Fatal(err)
	}
	return e
}

func (f fixture) grants(t *testing.T, sources ...string) (grants []credentials.Grant) {
	t.Helper()
	for _, source := range sources {
		g, err := credentials.ParseGrant(f.schema, source)
		if err != nil {
			t.Fatal(err)
		}
		grants = append(grants, g)
	}
	return grants
}

func (f fixture) plan(t *testing.T, source string, grants ...string) (credentials.Plan, error) {
	t.Helper()
	parsed := f.grants(t, grants...)
	return f.space.Plan(f.filter(t, source), parsed, f.list(t, parsed...))
}

// list returns one to which each grant has added a version.
func (f fixture) list(t *testing.T, grants ...credentials.Grant) *credentials.List {
	t.Helper()
	list := credentials.NewList(nil, 0)
	for i, g := range grants {
		if _, err := list.Add(f.space, g, uint64(2+i)); err != nil {
			t.Fatal(err)
		}
	}
	return list
}

func (f fixture) labels(plan credentials.Plan, list []credentials.Credential) string {
	var labels []string
	for _, c := range list {
		labels = append(labels, cmp.Or(plan.Labels[c], f.space.Label(c)))
	}
	// The grant tree's credentials are in the order of their hashes.
	if len(list) > 0 && list[0].Dimension == credentials.GrantTree {
		slices.Sort(labels)
		return "grant " + strings.Join(labels, ", ")
	}
	return strings.Join(labels, ", ")
}

// show puts each term in brackets, and a bar between clauses.
func (f fixture) show(plan credentials.Plan) string {
	var clauses []string
	for _, clause := range plan.Clauses {
		var terms string
		for _, term := range clause.Terms {
			var list []credentials.Credential
			for _, path := range term.Paths {
				list = append(list, credentials.Credential{Dimension: term.Dimension, Path: path})
			}
			terms += "[" + f.labels(plan, list) + "]"
		}
		clauses = append(clauses, terms)
	}
	return strings.Join(clauses, " | ")
}

func TestCarried(t *testing.T) {
	f := newFixture(t, quakes)
	for object, want := range map[string]string{
		`{}`:                  ``,
		`{"mag": 4.5}`:        `mag >= 4, mag 4 to 6, mag 4 to 5, mag 4.5 to 5`,
		`{"mag": -70}`:        `mag < 4, mag < 2, mag < 1, mag < 0.5`,
		`{"nst": 5}`:          `nst < 8, nst 4 to 7, nst 4 to 5, nst = 5`,
		`{"net": ""}`:         `net = ""`,
		`{"reviewed": false}`: `reviewed = false`,
		`{"place": "Perú"}`:   `place ends_with "ú", place ends_with "rú", place ends_with "erú", place = "Perú"`,
		`{"site": "/a/b"}`: `site starts_with "/", site starts_with "/a", site = "/a/b", ` +
			`site ends_with "b", site ends_with "a/b", site = "/a/b"`,
	} {
		if got := f.labels(credentials.Plan{}, slices.Concat(f.space.Carried(f.values(t, object))...)); got != want {
			t.Errorf("%s carries\n%s, want\n%s", object, got, want)
		}
	}
}

func TestDimensions(t *testing.T) {
	f := newFixture(t, quakes)
	var names []string
	var levels []int
	for d := range f.space.Dimensions() {
		names, levels = append(names, f.space.DimensionName(d)), append(levels, f.space.Levels(d))
	}
	if got, want := strings.Join(names, ", "), "mag, net, nst, site, site (suffix), reviewed, place"; got != want {
		t.Errorf("dimensions %s, want %s", got, want)
	}
	if want := []int{4, 1, 4, 3, 3, 1, 4}; !slices.Equal(levels, want) {
		t.Errorf("levels %v, want %v", levels, want)
	}
}

func TestTypeWithoutRoutedAttributes(t *testing.T) {
	f := newFixture(t, "[types.notes]")
	plan, err := f.plan(t, "", "notes")
	if err != nil {
		t.Fatal(err)
	}
	if got := f.labels(credentials.Plan{}, plan.Clauses[0].Seats); got != "any event" || f.space.Dimensions() != 1 || f.space.Levels(0) != 0 {
		t.Errorf("seats %q in %d dimensions", got, f.space.Dimensions())
	}
}

func TestIdentities(t *testing.T) {
	const base = `[types.t.attributes]
		s = { type = "string", match = ["prefix", "suffix"] }
		`
	identity := func(source string, network byte, d int, path string) string {
		space := credentials.NewSpace(credentials.Network{network}, newFixture(t, source).space.Type)
		return string(space.Identity(credentials.Credential{Dimension: d, Path: path}))
	}
	first := identity(base, 0, 0, "a")
	for difference, other := range map[string]string{
		"network":    identity(base, 1, 0, "a"),
		"dimension":  identity(base, 0, 1, "a"),
		"path":       identity(base, 0, 0, "b"),
		"type":       identity(strings.Replace(base, ".t.", ".u.", 1), 0, 0, "a"),
		"attribute":  identity(strings.Replace(base, "s =", "z =", 1), 0, 0, "a"),
		"definition": identity(strings.Replace(base, " }", ", depth = 3 }", 1), 0, 0, "a"),
	} {
		if other == first {
			t.Errorf("an identity ignores its %s", difference)
		}
	}
	if identity(strings.Replace(base, "s =", "b = { type = 'boolean' }\ns =", 1), 0, 1, "a") != first {
		t.Error("adding an attribute changed another's identities")
	}
}

func TestCalendar(t *testing.T) {
	c := credentials.Calendar{Length: time.Hour}
	noon := time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	slot := c.Slot(noon)
	if !c.Start(slot).Equal(noon) || !c.End(slot).Equal(noon.Add(time.Hour)) || c.Slot(noon.Add(-1)) != slot-1 {
		t.Errorf("slot %d runs from %s to %s", slot, c.Start(slot), c.End(slot))
	}
}

func TestEpochOrder(t *testing.T) {
	ordered := []credentials.Epoch{{Slot: 1}, {Slot: 2}, {Slot: 1, Generation: 5}}
	for i, a := range ordered {
		for j, b := range ordered {
			if credentials.EpochFrom(a.Wire()).Before(b) != (i < j) {
				t.Errorf("%v before %v should be %t", a, b, i < j)
			}
		}
	}
}
