package workload

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/testnet/internal/judge"
)

const otherTypes = `
[types.plant.attributes]
site  = { type = "string", match = ["prefix", "suffix"], separator = "/", depth = 2 }
ok    = { type = "boolean" }
heat  = { type = "number", min = -0.3, max = 1.25, step = 0.1, field = "Heat (°C)" }
count = { type = "integer", min = 0, max = 10, step = 3 }
rms   = { type = "number", use = "filter" }

[types.notes.attributes]
text = { type = "string", match = ["prefix"], depth = 3 }

[types.bare]
`

func derive(t *testing.T, source, name string, members int, lines ...string) (*schema.Schema, *Workload) {
	t.Helper()
	s, err := schema.Parse(source)
	if err != nil {
		t.Fatal(err)
	}
	typ, err := s.Type(name)
	if err != nil {
		t.Fatal(err)
	}
	objects := Generate(typ)
	if name == "quakes" {
		objects = Quakes()
	}
	if lines != nil {
		objects = nil
		for _, line := range lines {
			objects = append(objects, []byte(line))
		}
	}
	w, err := New(typ, objects, members)
	if err != nil {
		t.Fatal(err)
	}
	return s, w
}

// The product must take every derived filter and grant, and agree with the
// judge on what each means.
func TestDerivedConditionsAreValid(t *testing.T) {
	for _, test := range []struct {
		source, typ string
		lines       []string
	}{
		{source: QuakesSchema, typ: "quakes"},
		{source: otherTypes, typ: "plant"},
		{source: otherTypes, typ: "notes"},
		{source: otherTypes, typ: "bare"},
		{otherTypes, "plant", []string{`{"Heat (°C)": 1e3}`}},
		{otherTypes, "plant", []string{`{"site": "/a//b/"}`, `{"site": "", "count": 3.0}`, `{"site": "a"}`, `{"count": -1}`, `{}`}},
		{otherTypes, "notes", []string{
			`{"text": "a \"b\" \\"}`, `{"text": "e\u0301e"}`, `{"text": "\u001b[2J"}`, `{"text": "` + strings.Repeat("x", 1000) + `"}`,
		}},
	} {
		s, w := derive(t, test.source, test.typ, 120, test.lines...)
		space := credentials.NewSpace(credentials.Network{}, w.Type)
		rows := make([]schema.Values, len(w.Events))
		for i, e := range w.Events {
			rows[i], _ = w.Type.ReadEvent(e.JSON)
			if p := w.Members[e.Publisher]; !p.Publishes || !p.MayPublish.Holds(e.Parsed) {
				t.Fatalf("%s may not publish %s", p.Name, e.JSON)
			}
		}
		for _, m := range w.Members {
			parsed, err := filter.Parse(w.Type, m.Filter.String())
			if err != nil {
				t.Fatal(err)
			}
			grant, err := credentials.ParseGrant(s, w.Grant(m.MayRead))
			if err != nil {
				t.Fatal(err)
			}
			if _, err := space.Plan(parsed, []credentials.Grant{grant}, nil); err != nil {
				t.Errorf("%s under %s: %v", parsed, grant, err)
			}
			matches := 0
			for i, e := range w.Events {
				holds := judge.Both(m.Filter, m.MayRead).Holds(e.Parsed)
				if holds != (parsed.Matches(rows[i]) && grant.Filter.Matches(rows[i])) {
					t.Fatalf("%s under %s: only the judge says %v for %s", parsed, grant, holds, e.JSON)
				}
				if holds {
					matches++
				}
			}
			if matches == 0 {
				t.Errorf("%s under %s matches nothing", parsed, grant)
			}
		}
	}
}

func TestFiftyMembersAreVariedAndRepeat(t *testing.T) {
	_, w := derive(t, QuakesSchema, "quakes", 50)
	copies, publishers := map[string]int{}, map[int]bool{}
	var all strings.Builder
	for _, m := range w.Members {
		copies[m.Filter.String()]++
		fmt.Fprintf(&all, "%s under %s\n", m.Filter, w.Grant(m.MayRead))
	}
	for _, e := range w.Events {
		publishers[e.Publisher] = true
	}
	for _, want := range []string{" >= ", " < ", " between ", " in (", " ends_with ", ` = "`, " or ", " and (", "quakes: mag", "quakes: net"} {
		if !strings.Contains(all.String(), want) {
			t.Errorf("nobody has %q in:\n%s", want, &all)
		}
	}
	if popular := copies[w.Members[0].Filter.String()]; len(copies) < 25 || popular < 6 || len(publishers) != maxPublishers {
		t.Errorf("%d different filters, %d copies of the first, %d publishers", len(copies), popular, len(publishers))
	}
	if _, again := derive(t, QuakesSchema, "quakes", 50); !reflect.DeepEqual(w.Members, again.Members) {
		t.Error("a second run has other members")
	}
}
