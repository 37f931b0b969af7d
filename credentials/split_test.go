package credentials_test

import (
	"slices"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/credentials"
)

func TestSplit(t *testing.T) {
	const optional = `
[types.t.attributes]
x = { type = "integer", min = 0, max = 15 }
s = { type = "string", required = true }
`
	const required = optional + `
b = { type = "boolean", required = true }
y = { type = "integer", min = 0, max = 7, required = true }
`
	for _, test := range []struct {
		schema, filter string
		n              int
		seats          string
	}{
		{optional, "x >= 8", 0, "x >= 8"},
		{optional, "x >= 8", 1, "x >= 8"},
		{optional, "x >= 8", 3, "x 8 to 9, x 10 to 11, x >= 12"},
		{optional, "x >= 6", 2, "x 6 to 7, x >= 8"},
		{optional, "x >= 6", 3, "x 6 to 7, x 8 to 11, x >= 12"},
		{optional, "x between 4 and 5", 4, "x = 4, x = 5"},
		{optional, `s = "a"`, 4, `s = "a"`},
		{optional, "", 4, "any x"},
		{required, "", 1, "any x"},
		{required, "", 3, "y < 2, y 2 to 3, y >= 4"},
	} {
		f := newFixture(t, test.schema)
		plan, err := f.plan(t, test.filter, "t")
		if err != nil {
			t.Fatal(err)
		}
		if got := f.labels(credentials.Plan{}, f.space.Split(plan, test.n).Clauses[0].Seats); got != test.seats {
			t.Errorf("%q split %d: seats %s, want %s", test.filter, test.n, got, test.seats)
		}
	}
}

func TestSplitStopsAtTheLimitOnCredentials(t *testing.T) {
	f := newFixture(t, `
[types.t.attributes]
x = { type = "integer", min = 0, max = 65535, step = 1 }
s = { type = "string" }
`)
	plan, err := f.plan(t, `x < 64 and s in (`+repeat(credentials.MaxCredentials-5, `"%d"`, ", ")+`)`, "t")
	if err != nil {
		t.Fatal(err)
	}
	if got := len(f.space.Split(plan, credentials.MaxSplit).Clauses[0].Seats); got != 5 {
		t.Errorf("got %d seats, where 5 fit", got)
	}
}

func TestSplitKeepsEachEventAtOneSeatOfItsClause(t *testing.T) {
	inEachWorld(t, func(t *testing.T, w *world) {
		c := w.condition(2)
		whole, err := w.plan(t, c.source, "t")
		if err != nil {
			return
		}
		before := w.show(whole)
		split := w.space.Split(whole, 1+w.random.IntN(6))
		if w.show(whole) != before {
			t.Fatalf("%s: Split changed its argument", c.source)
		}
		for i, clause := range split.Clauses {
			for _, e := range w.events {
				seats := slices.DeleteFunc(slices.Clone(clause.Seats), func(seat credentials.Credential) bool {
					return seat.Path != "" && !e.carriesOneOf(seat.Dimension, seat.Path)
				})
				if want := e.matches(whole.Clauses[i]); e.matches(clause) != want || want && len(seats) != 1 {
					t.Fatalf("%s split into %s puts %s at %d seats", before, w.show(split), e.record.json(), len(seats))
				}
			}
		}
	})
}
