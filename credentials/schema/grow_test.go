package schema

import (
	"slices"
	"strings"
	"testing"
	"time"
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
		s, _, err = s.Grow(sources[i], uint32(10*(i+1)), time.UnixMilli(int64(i+1)))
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

func TestGrowRefusesWhatWouldBreak(t *testing.T) {
	for _, c := range [][3]string{
		{"[types.b]", "", "types.b is missing"},
		{`s = { type = "string" }`, "", "attributes.s is missing"},
		{"step = 1", "step = 2", "step would change from 1 to 2"},
		{"max = 8", "max = 9", "max would change from 8 to 9"},
		{`"number"`, `"integer"`, "type would change from number to integer"},
		{`"string"`, `"string", use = "route"`, "use would change from access to route"},
		{`"string"`, `"string", match = ["suffix"]`, "match would change"},
		{`"string"`, `"string", field = "S"`, "field would change"},
		{`"string"`, `"string", required = true`, "required would change"},
		{"[types.b]", "[types.b.attributes]\nx = { type = \"boolean\", required = true }", "leave out required"},
		{"[types.b]", "[types.b]\nforwarders = \"relays\"", "forwarders would change"},
	} {
		if _, _, err := grown(t).Grow(strings.Replace(sapling, c[0], c[1], 1), 1, time.Time{}); err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%q for %q: got %v, want %q", c[1], c[0], err, c[2])
		}
	}
}

func TestGrowSaysWhatChanges(t *testing.T) {
	s := grown(t)
	if same, changes, err := s.Grow("# a comment\n"+sapling, 1, time.Time{}); same != s || changes != nil || err != nil {
		t.Errorf("a comment gave %q, %v", changes, err)
	}
	_, changes, err := s.Grow(sapling+"retain = \"2h\"\n[types.c.attributes]\nx = { type = \"boolean\", required = true }", 1, time.Time{})
	if want := []string{"retain b for 2h0m0s, not 168h0m0s", "add type c", "add attribute x to c (boolean, access)"}; !slices.Equal(changes, want) {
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
