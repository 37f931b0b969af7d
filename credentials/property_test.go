package credentials_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/credentials"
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
	// readers are the identities that it was last locked to.
	readers []credentials.Credential
}

func inEachWorld(t *testing.T, trial func(*testing.T, *world)) {
	for seed, names := range []string{"x", "n", "s", "p", "x n", "x b r", "s b", "p b", "e b f", "e r", "n e"} {
		t.Run(names, func(t *testing.T) {
			w := &world{fixture: newFixture(t, judgeSchema), random: rand.New(rand.NewPCG(1, uint64(seed))), names: strings.Fields(names)}
			for _, r := range allRecords(w.names) {
				values := w.values(t, string(r.json()))
				w.events = append(w.events, event{record: r, values: values, carried: w.space.Carried(values)})
			}
			for range trials {
				trial(t, w)
			}
		})
	}
}

func (w *world) condition(depth int) condition { return randomCondition(w.random, w.names, depth) }

// grant returns the first condition that some event could match. Any such is a grant.
func (w *world) grant(depth int) (credentials.Grant, condition) {
	for {
		c := w.condition(depth)
		if g, err := credentials.ParseGrant(w.schema, "t: "+c.source); err == nil {
			return g, c
		} else if w.some(func(e event) bool { return c.holds(e.record) }) {
			panic(c.source + " is refused: " + err.Error())
		}
	}
}

func (w *world) some(test func(event) bool) bool { return slices.ContainsFunc(w.events, test) }

func (e event) carriesOneOf(d int, paths ...string) bool {
	carried := e.readers
	if d != credentials.GrantTree {
		carried = e.carried[d]
	}
	return slices.ContainsFunc(carried, func(c credentials.Credential) bool { return slices.Contains(paths, c.Path) })
}

func (e event) matches(clause credentials.Clause) bool {
	return !slices.ContainsFunc(clause.Terms, func(term credentials.Term) bool { return !e.carriesOneOf(term.Dimension, term.Paths...) })
}

func (e event) in(plan credentials.Plan) bool { return slices.ContainsFunc(plan.Clauses, e.matches) }

// opensWith reports whether a plan has a key for one of the identities that the event is locked to.
func (e event) opensWith(plan credentials.Plan) bool {
	return slices.ContainsFunc(plan.Readers, func(reader credentials.Credential) bool { return slices.Contains(e.readers, reader) })
}

// lock has a publisher lock each event under a list.
func (w *world) lock(t *testing.T, list *credentials.List) {
	index, err := credentials.NewIndex(w.space, list.Patterns())
	if err != nil {
		t.Fatal(err)
	}
	for i := range w.events {
		e := &w.events[i]
		e.readers = nil
		for name := range credentials.Names(string(index.AppendMatches(nil, e.values, e.carried))) {
			e.readers = append(e.readers, index.Reader(name))
		}
	}
}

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
		w.lock(t, w.list(t, g))
		for _, e := range w.events {
			if want := c.holds(e.record); e.in(plan) != want || e.opensWith(plan) != want {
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
		// Other members' grants come first. In every other trial they use up the patterns that may have blanks.
		others, _ := w.grant(2)
		list := w.list(t, append(w.crowd(t, w.random.IntN(2)*16), others, first, second)...)
		w.lock(t, list)
		plan, err := w.space.Plan(w.filter(t, wanted.source), []credentials.Grant{first, second}, list)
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
		if plan.Unserved {
			fail("a pattern is missing")
		}
		narrowed := w.filter(t, plan.NarrowedTo)
		for _, e := range w.events {
			switch {
			case due(e) && (!e.in(plan) || !e.opensWith(plan)), e.in(plan) && !e.opensWith(plan):
				fail("misses " + string(e.record.json()))
			case (e.in(plan) || e.opensWith(plan)) && !granted(e):
				fail("opens " + string(e.record.json()))
			case plan.NarrowedTo != "" && narrowed.Matches(e.values) != due(e):
				fail("the warning is wrong about " + string(e.record.json()))
			}
		}
	})
}

// crowd returns grants that each need another pattern with a blank.
func (w *world) crowd(t *testing.T, count int) (grants []credentials.Grant) {
	for i := range count {
		grants = append(grants, w.grants(t, fmt.Sprintf(`t: e = "a" and n > %d`, 100+i))...)
	}
	return grants
}

// A token tests every event, whether or not its holder can open it.
func TestNoTokenMatchesOutsideItsGrant(t *testing.T) {
	inEachWorld(t, func(t *testing.T, w *world) {
		g, c := w.grant(2)
		wanted := w.condition(2)
		plan, _ := w.plan(t, wanted.source, g.String())
		w.lock(t, w.list(t, g))
		for _, clause := range plan.Clauses {
			for _, term := range clause.Terms {
				routes := term.Dimension != credentials.GrantTree && !w.space.Access(term.Dimension)
				if !routes && w.some(func(e event) bool { return e.carriesOneOf(term.Dimension, term.Paths...) && !c.holds(e.record) }) {
					t.Fatalf("%s under %s gets tokens outside the grant: %s", wanted.source, g, w.show(plan))
				}
			}
		}
	})
}

// A list of an earlier time may have some of a grant's patterns, for other grants.
func TestAPlanUnderAnotherListOpensNoMoreAndSaysIfItOpensLess(t *testing.T) {
	inEachWorld(t, func(t *testing.T, w *world) {
		g, c := w.grant(1)
		first, _ := w.grant(1)
		second, _ := w.grant(2)
		list := w.list(t, first, second)
		w.lock(t, list)
		plan, err := w.space.Plan(w.filter(t, ""), []credentials.Grant{g}, list)
		if err != nil {
			t.Fatal(err)
		}
		switch {
		case w.some(func(e event) bool { return (e.in(plan) || e.opensWith(plan)) && !c.holds(e.record) }):
			t.Fatalf("%s opens too much under the list of %s and %s: %s", g, first, second, w.show(plan))
		case plan.Unserved != w.some(func(e event) bool { return c.holds(e.record) && (!e.in(plan) || !e.opensWith(plan)) }):
			t.Fatalf("%s under the list of %s and %s: unserved is %t: %s", g, first, second, plan.Unserved, w.show(plan))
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
