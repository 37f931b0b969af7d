package credentials_test

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
)

const trials = 120

// A world is every event over a few of the judge's attributes.
type world struct {
	fixture
	random *rand.Rand
	names  []string
	events []event
}

type event struct {
	record  record
	values  schema.Values
	carried [][]credentials.Credential
}

func inEachWorld(t *testing.T, trial func(*testing.T, *world)) {
	for seed, names := range []string{"x", "n", "s", "p", "x n", "x b r", "s b", "p b", "e b f", "e r"} {
		t.Run(names, func(t *testing.T) {
			w := &world{fixture: newFixture(t, judgeSchema), random: rand.New(rand.NewPCG(1, uint64(seed))), names: strings.Fields(names)}
			for _, r := range allRecords(w.names) {
				values := w.values(t, string(r.json()))
				w.events = append(w.events, event{r, values, w.space.Carried(values)})
			}
			for range trials {
				trial(t, w)
			}
		})
	}
}

func (w *world) condition(depth int) condition { return randomCondition(w.random, w.names, depth) }

// grant tries conditions until ParseGrant accepts one.
func (w *world) grant(depth int) (credentials.Grant, condition) {
	for {
		c := w.condition(depth)
		if g, err := credentials.ParseGrant(w.schema, "t: "+c.source); err == nil {
			return g, c
		}
	}
}

func (w *world) some(test func(event) bool) bool { return slices.ContainsFunc(w.events, test) }

func (e event) carriesOneOf(d int, paths ...string) bool {
	return slices.ContainsFunc(e.carried[d], func(c credentials.Credential) bool { return slices.Contains(paths, c.Path) })
}

func (e event) matches(clause credentials.Clause) bool {
	return !slices.ContainsFunc(clause.Terms, func(term credentials.Term) bool { return !e.carriesOneOf(term.Dimension, term.Paths...) })
}

func (e event) in(plan credentials.Plan) bool { return slices.ContainsFunc(plan.Clauses, e.matches) }

func TestFiltersMeanWhatTheJudgeSays(t *testing.T) {
	inEachWorld(t, func(t *testing.T, w *world) {
		c := w.condition(3)
		parsed := w.filter(t, c.source)
		reparsed := w.filter(t, parsed.String())
		for _, e := range w.events {
			if want := c.holds(e.record); parsed.Matches(e.values) != want || reparsed.Matches(e.values) != want {
				t.Fatalf("%s, printed as %s, should be %t for %s", c.source, parsed, want, e.record.json())
			}
		}
	})
}

func TestCoverHoldsEveryMatch(t *testing.T) {
	inEachWorld(t, func(t *testing.T, w *world) {
		c := w.condition(3)
		plan, err := w.plan(t, c.source, "t")
		if possible := w.some(func(e event) bool { return c.holds(e.record) }); possible != (err == nil) {
			t.Fatalf("%s: can match is %t, but the error is %v", c.source, possible, err)
		}
		for _, e := range w.events {
			if c.holds(e.record) && !e.in(plan) {
				t.Fatalf("%s matches %s, but its cover does not: %s", c.source, e.record.json(), w.show(plan))
			}
		}
	})
}

func TestGrantsAreCoveredExactly(t *testing.T) {
	inEachWorld(t, func(t *testing.T, w *world) {
		g, c := w.grant(2)
		plan, err := w.plan(t, "", g.String())
		if err != nil {
			t.Fatalf("%s: %v", g, err)
		}
		for _, e := range w.events {
			if want := c.holds(e.record); e.in(plan) != want {
				t.Fatalf("grant %s should be %t for %s; it gives %s", c.source, want, e.record.json(), w.show(plan))
			}
		}
	})
}

func TestPlanIsTheFilterWithinTheGrants(t *testing.T) {
	inEachWorld(t, func(t *testing.T, w *world) {
		wanted := always
		if w.random.IntN(10) > 0 {
			wanted = w.condition(2)
		}
		first, a := w.grant(1)
		second, b := w.grant(1)
		granted := func(e event) bool { return a.holds(e.record) || b.holds(e.record) }
		due := func(e event) bool { return wanted.holds(e.record) && granted(e) }
		withheld := func(e event) bool { return wanted.holds(e.record) && !granted(e) }
		plan, err := w.space.Plan(w.filter(t, wanted.source), []credentials.Grant{first, second})
		fail := func(problem string) {
			t.Fatalf("%s under %s and %s: %s\nplan %s, narrowed to %q, error %v",
				wanted.source, first, second, problem, w.show(plan), plan.NarrowedTo, err)
		}

		if !w.some(due) {
			if err == nil || errors.Is(err, credentials.ErrDenied) != w.some(withheld) {
				fail("wrong refusal")
			}
			return
		}
		if (plan.NarrowedTo != "") != w.some(withheld) {
			fail("wrong about narrowing")
		}
		narrowed := w.filter(t, plan.NarrowedTo)
		for _, e := range w.events {
			switch {
			case due(e) && !e.in(plan):
				fail("misses " + string(e.record.json()))
			case e.in(plan) && !granted(e):
				fail("opens " + string(e.record.json()))
			case plan.NarrowedTo != "" && narrowed.Matches(e.values) != due(e):
				fail("the warning is wrong about " + string(e.record.json()))
			}
		}
	})
}

// A token tests every event, so each must test for something that the grant's
// own credentials in that dimension already hold.
func TestTokensAreRationed(t *testing.T) {
	inEachWorld(t, func(t *testing.T, w *world) {
		g, _ := w.grant(1)
		if g.Filter.Op == filter.Or {
			return // the rule is per alternative; TestPlan has such a grant
		}
		whole, _ := w.plan(t, "", g.String())
		wanted := w.condition(2)
		plan, _ := w.plan(t, wanted.source, g.String())
		own := map[int][]string{}
		for _, clause := range whole.Clauses {
			for _, term := range clause.Terms {
				own[term.Dimension] = append(own[term.Dimension], term.Paths...)
			}
		}
		for _, clause := range plan.Clauses {
			for _, term := range clause.Terms {
				d := term.Dimension
				if w.space.Access(d) && w.some(func(e event) bool { return e.carriesOneOf(d, term.Paths...) && !e.carriesOneOf(d, own[d]...) }) {
					t.Fatalf("%s under %s gets tokens outside the grant: %s", wanted.source, g, w.show(plan))
				}
			}
		}
	})
}

func TestEachMatchHasOneSeatInItsClause(t *testing.T) {
	inEachWorld(t, func(t *testing.T, w *world) {
		c := w.condition(3)
		plan, _ := w.plan(t, c.source, "t")
		for _, clause := range plan.Clauses {
			for _, e := range w.events {
				seats := 0
				for _, seat := range clause.Seats {
					if seat.Path == "" || e.carriesOneOf(seat.Dimension, seat.Path) {
						seats++
					}
				}
				if seats > 1 || seats == 0 && e.matches(clause) {
					t.Fatalf("%s: %s reaches %d of the seats %v", c.source, e.record.json(), seats, clause.Seats)
				}
			}
		}
	})
}

func TestCarriedCredentialsNest(t *testing.T) {
	inEachWorld(t, func(t *testing.T, w *world) {
		a, b := pick(w.random, w.events), pick(w.random, w.events)
		for d, lineage := range a.carried {
			level := 0
			for _, c := range lineage {
				if next := w.space.Level(c); next <= level || next > w.space.Levels(d) {
					t.Fatalf("%s has level %d after %d", w.space.Label(c), next, level)
				}
				level = w.space.Level(c)
				for _, other := range b.carried[d] {
					if c.Contains(other) != slices.Contains(w.space.Lineage(other), c) {
						t.Fatalf("Contains and Lineage disagree on %s and %s", w.space.Label(c), w.space.Label(other))
					}
				}
			}
		}
	})
}
