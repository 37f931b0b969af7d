package schema

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const sapling = `
[types.a.attributes]
n = { type = "number", min = 0, max = 8, step = 1 }
s = { type = "string" }
[types.b]
`

func grown(t *testing.T, sources ...string) *Schema {
	t.Helper()
	s, err := Load(sapling, nil)
	for i := 0; err == nil && i < len(sources); i++ {
		s, _, err = s.Change(sources[i], uint32(10*(i+1)), time.UnixMilli(int64(i+1)))
	}
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestAttributesKeepTheOrderInWhichTheyCame(t *testing.T) {
	const n, s = `n = { type = "number", min = 0, max = 8.0, step = 1 }` + "\n", `s = { type = "string" }` + "\n"
	const x, y = `x = { type = "boolean" }` + "\n", `y = { type = "boolean" }` + "\n"
	const head = "[types.b]\n[types.a.attributes]\n"
	latest := grown(t, head+x+s+n, head+s+y+n+x)
	typ, _ := latest.Type("a")
	for generation, want := range map[uint32]string{0: "ns", 9: "ns", 10: "nsx", 19: "nsx", 20: "nsxy", 99: "nsxy"} {
		got := ""
		for i, a := range typ.At(generation).Attributes {
			got += a.Name
			if a.Index != i {
				t.Errorf("%s has index %d at place %d", a.Name, a.Index, i)
			}
		}
		if version := latest.VersionAt(generation); got != want || int(version) != len(want)-1 {
			t.Errorf("generation %d has version %d with %s, want %s", generation, version, got, want)
		}
	}
	if values, err := typ.At(10).ReadEvent([]byte(`{"y": "not yet a boolean"}`)); err != nil || len(values) != 3 {
		t.Errorf("an earlier version read a later attribute: %v, %v", values, err)
	}
	if _, err := Load(sapling, latest.History); err == nil {
		t.Error("a source that lacks part of its history was loaded")
	}
}

func TestAdditionsAreListed(t *testing.T) {
	s := grown(t)
	if same, changes, err := s.Change("# a comment\n"+sapling, 1, time.Time{}); same != s || changes != nil || err != nil {
		t.Errorf("a comment gave %q, %v", changes, err)
	}
	_, changes, err := s.Change(sapling+"retain = \"2h\"\n[types.c.attributes]\nx = { type = \"boolean\", required = true }", 1, time.Time{})
	if want := []string{"retain b for 2h0m0s, not 168h0m0s", "add type c", "add attribute x to c (boolean, access, required)"}; !slices.Equal(changes, want) {
		t.Errorf("got %q, %v, want %q", changes, err, want)
	}
}

func TestATypeRemembersItsShortestRetention(t *testing.T) {
	keeping := func(retain string) string { return sapling + `retain = "` + retain + `"` }
	b, _ := grown(t, keeping("1h"), keeping("2h"), keeping("9h"), keeping("8h")).Type("b")
	if want := (Retention{time.Hour, time.UnixMilli(3)}); b.Shorter != want {
		t.Errorf("got %v, want %v", b.Shorter, want)
	}
}

func TestEachChangeHasALine(t *testing.T) {
	for _, c := range []struct{ old, next, retire, want string }{
		{"step = 1", "step = 2", "", "change step of a.n from 1 to 2"},
		{"min = 0, max = 8", "min = 1, max = 9", "", "change min of a.n from 0 to 1|change max of a.n from 8 to 9"},
		{`"number"`, `"integer"`, "", "change type of a.n from number to integer"},
		{`"number"`, `"number", use = "filter"`, "", "change use of a.n from access to filter"},
		{`"string"`, `"string", use = "route"`, "", "change use of a.s from access to route" + routeNote},
		{`"string"`, `"string", match = ["suffix"]`, "",
			"change match of a.s from [exact] to [exact, suffix]|change depth of a.s from none to 8"},
		{`"string"`, `"string", field = "S"`, "", `change field of a.s from "s" to "S"`},
		{`"string"`, `"string", separator = "/"`, "", `change separator of a.s from "" to "/"`},
		{`"string"`, `"string", required = true`, "", "change required of a.s from false to true"},
		{"[types.b]", "[types.b]\nforwarders = \"relays\"", "", "change forwarders of b from members to relays"},
		{"[types.b]", "", "b", "retire type b"},
		{`s = { type = "string" }`, "", "a.s", "retire attribute s of a"},
	} {
		source, retire := strings.Replace(sapling, c.old, c.next, 1), strings.Fields(c.retire)
		next, lines, err := grown(t).Change(source, 1, time.Time{}, retire...)
		if got := strings.Join(lines, "|"); got != c.want {
			t.Fatalf("got %q, %v, want %q", got, err, c.want)
		}
		if again, lines, err := next.Change(source, 2, time.Time{}, retire...); again != next {
			t.Errorf("%s: the second time gave %q, %v", c.want, lines, err)
		}
	}
}

func TestRetiringTakesAName(t *testing.T) {
	const x = `attributes.x = { type = "boolean" }` + "\n"
	s, err := Load("[types.a]\n"+x+"[types.b]\n"+x+"[types.x]", nil)
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ source, retire, refusal string }{
		{"[types.a]\n[types.x]\n[types.b]\n" + x, "", "a.x is missing; put it back, or give --retire a.x"},
		{"[types.a]\n[types.x]\n[types.b]\n" + x, "x", ""},
		{"[types.a]\n[types.x]\n[types.b]\n" + x, "a.x b.x", "b.x, which is still in the file"},
		{"[types.a]\n[types.x]\n[types.b]\n" + x, "a.y", "no type or attribute; did you mean"},
		{"[types.a]\n[types.x]\n[types.b]", "x", "could mean a.x or b.x"},
		{"[types.a]\n[types.x]\n[types.b]", "a.x b.x", ""},
		{"[types.x]", "a", "give --retire b"},
		{"[types.x]", "a b", ""},
		{"[types.a]\n[types.b]\n" + x, "x", "give --retire a.x"},
		{"[types.a]\n[types.b]\n" + x, "x a.x", ""},
	} {
		_, _, err := s.Change(c.source, 1, time.Time{}, strings.Fields(c.retire)...)
		if (err == nil) != (c.refusal == "") || !strings.Contains(fmt.Sprint(err), c.refusal) {
			t.Errorf("%q, retiring %q: got %v, want %q", c.source, c.retire, err, c.refusal)
		}
	}
}

func TestARetiredAttributeIsNamedButNeverRead(t *testing.T) {
	s, _, err := grown(t).Change("[types.b]\n[types.a.attributes]\ns = { type = \"string\" }", 1, time.Time{}, "n")
	if err != nil {
		t.Fatal(err)
	}
	typ, _ := s.Type("a")
	if n, err := typ.Attribute("n"); err != nil || !n.Retired || n.Index != 1 || n.Kind != Number {
		t.Errorf("got %+v, %v", n, err)
	}
	for _, read := range []func([]byte) (Values, error){typ.ReadEvent, typ.ReadAttributes} {
		if values, err := read([]byte(`{"n": "any", "s": "x"}`)); err != nil || len(values) != 1 || values[0].Text != "x" {
			t.Errorf("got %v, %v", values, err)
		}
	}
}

// describe has all that a type's keys and events rest on. Attributes that are not retired are in their order.
func describe(typ *Type) (live string, retired []string) {
	live = fmt.Sprint(typ.RelaysOnly, typ.Retired)
	for _, a := range typ.Attributes {
		live += fmt.Sprint(a.Index, a.Name, a.settings(), string(a.Definition()), a.grid, typ.ByField(a.Field) == a)
	}
	for _, name := range slices.Sorted(maps.Keys(typ.byName)) {
		if a := typ.byName[name]; a.Retired {
			retired = append(retired, fmt.Sprint(a.Index, a.Name, a.settings()))
		}
	}
	return live, retired
}

func TestEveryGenerationIsRememberedAsItWas(t *testing.T) {
	definitions := []string{
		`type = "number", min = -0.1, max = 1e3`, `type = "integer", min = 0, max = 7, step = 2, required = true`,
		`type = "number", use = "filter"`, `type = "boolean", use = "route"`, `type = "string", field = "f.NAME"`,
		`type = "string", match = ["prefix", "suffix"], separator = "/", depth = 3`, `type = "string", match = ["prefix"]`,
		`type = "time", min = 2024-01-01, max = "2025-01-01T10:00:00+02:00", step = "1d", layout = "DD.MM.YYYY"`,
	}
	random, s := rand.New(rand.NewPCG(1, 2)), grown(t)
	first, _ := s.Type("a")
	were := []*Type{first}
	for generation := uint32(1); generation <= 200; generation++ {
		source := "[types.b]\n"
		if random.IntN(6) > 0 {
			source += fmt.Sprintf("[types.a]\nforwarders = %q\n", []string{"members", "relays"}[random.IntN(2)])
			for _, i := range random.Perm(5)[:random.IntN(6)] {
				name := "nsxyz"[i : i+1]
				source += fmt.Sprintf("attributes.%s = { %s }\n", name,
					strings.ReplaceAll(definitions[random.IntN(len(definitions))], "NAME", name))
			}
		}
		file, _ := Parse(source)
		var retire []string
		for _, p := range s.partsAgainst(file) {
			if p.leaves {
				retire = append(retire, p.name)
			}
		}
		next, _, err := s.Change(source, generation, time.Time{}, retire...)
		if err != nil {
			t.Fatal(err)
		}
		typ, _ := next.Type("a")
		written, err := file.Type("a")
		if typ.Retired != (err != nil) || err == nil && len(written.Attributes) != len(typ.Attributes) {
			t.Fatalf("%s gave %+v", source, typ)
		}
		s, were = next, append(were, typ)
	}
	latest, _ := s.Type("a")
	for generation, was := range were {
		got, want := fmt.Sprint(describe(latest.At(uint32(generation)))), fmt.Sprint(describe(was))
		if got != want {
			t.Fatalf("generation %d is remembered as\n%s\nbut was\n%s", generation, got, want)
		}
	}
	if b, _ := s.Type("b"); b.At(0) != b || latest.At(200) != latest {
		t.Error("a type that has not changed is not itself")
	}
}

func TestTheHistoryIsBounded(t *testing.T) {
	withField := func(letter int) string {
		return strings.Replace(sapling, `"string"`, fmt.Sprintf(`"string", field = "%d%s"`, letter, strings.Repeat("f", 200<<10)), 1)
	}
	s := grown(t, withField(1), withField(2), withField(3))
	if _, _, err := s.Change(withField(4), 99, time.Time{}); !strings.Contains(fmt.Sprint(err), "the limit is 524288") {
		t.Errorf("got %v", err)
	}
	var many string
	for i := range maxTypes - 1 {
		many += fmt.Sprintf("[types.t%d]\n", i)
	}
	if _, _, err := grown(t).Change(many, 1, time.Time{}, "a", "b"); !strings.Contains(fmt.Sprint(err), "65 types") {
		t.Errorf("got %v", err)
	}
}

func TestADamagedHistoryIsRefused(t *testing.T) {
	for _, past := range []*wire.TypeHistory{
		{Name: "b", Retirement: &wire.Retirement{}},
		{Name: "gone"},
		{Name: "b", Attributes: []*wire.Arrival{{Name: "x"}}},
		{Name: "b", Attributes: []*wire.Arrival{{Name: "x", Former: []*wire.FormerDefinition{{Until: 1, Type: "number"}}}}},
	} {
		if _, err := Load(sapling, &wire.SchemaHistory{Types: []*wire.TypeHistory{past}}); err == nil {
			t.Errorf("%v was loaded", past)
		}
	}
}
