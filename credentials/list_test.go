package credentials_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// spell writes a pattern as the specification does.
func spell(p *wire.Pattern) string {
	if p.GetLevel() > 0 {
		return fmt.Sprintf("dimension %d, level %d", p.GetDimension(), p.GetLevel())
	}
	var parts []string
	for _, e := range p.GetEqualities() {
		op, operand := "=", "_"
		if e.GetPrefix()+e.GetSuffix() > 0 {
			op = fmt.Sprintf("has %d+%d parts", e.GetPrefix(), e.GetSuffix())
		}
		if values := e.GetValues(); len(values) > 3 {
			operand = fmt.Sprint(len(values), " values")
		} else if len(values) > 0 {
			operand = strings.Join(values, "|")
		}
		parts = append(parts, e.GetAttribute()+" "+op+" "+operand)
	}
	if p.GetCondition() != "" {
		parts = append(parts, p.GetCondition())
	}
	return strings.Join(parts, " and ")
}

func spellAll(list *credentials.List) string {
	var all []string
	for _, p := range list.Patterns() {
		all = append(all, spell(p))
	}
	return strings.Join(all, "; ")
}

func TestPatterns(t *testing.T) {
	f := newFixture(t, quakes)
	many := func(n int) string { return " in (" + repeat(n, `"%d"`, ",") + ")" }
	for _, test := range []struct{ grant, patterns, written string }{
		{`mag >= 4.5`, "dimension 0, level 4; dimension 0, level 3; dimension 0, level 2", ""},
		{`net in ("a", "b") or net = "c"`, "dimension 1, level 1", ""},
		{`mag > 4.7`, "mag > 4.7", ""},
		{`net != "b" and net != "a"`, `net != "a" and net != "b"`, "net"},
		{`site starts_with "a/" and site != "a/b" and id = "x"`, `site has 1+0 parts _ and id = x and site != "a/b"`, "id site"},
		{`net = "a" and mag >= 4.50 or mag >= 4.5 and net = "b"`, "net = _ and mag >= 4.5", ""},
		{`site starts_with "a/b/c/" and place ends_with "ské"`, "site has 3+0 parts _ and place has 0+3 parts _", ""},
		{`nst > 2 and nst != 5 and nst != 6 and reviewed != true`, "reviewed = _ and nst >= 3 and nst != 5 and nst != 6", "nst"},
		{`nst != 0.25 and mag = 1.50`, "mag = _ and nst != 0.5", "nst"},
		{`id in ("y", "x") and net = "a"`, "net = _ and id = x|y", "id"},
		{`net` + many(30) + ` and site` + many(20), "net = 30 values and site = _", "net"},
		{`net` + many(600), "net = 600 values", "net"},
	} {
		grant := f.grants(t, "quakes: "+test.grant)[0]
		list := f.list(t, grant)
		if got, written := spellAll(list), strings.Join(list.Written(f.space, grant), " "); got != test.patterns || written != test.written {
			t.Errorf("%.60s: got %q with %q as written, want %q with %q", test.grant, got, written, test.patterns, test.written)
		}
	}
}

func TestOperandsStayAsWrittenPastSixteenPatternsWithBlanks(t *testing.T) {
	f := newFixture(t, quakes)
	var grants []credentials.Grant
	for i := range 17 {
		grants = append(grants, f.grants(t, fmt.Sprintf(`quakes: net = "ak" and mag > %d`, i))...)
	}
	list := f.list(t, grants...)
	if got := spellAll(list); !strings.HasSuffix(got, "net = _ and mag > 15; net = ak and mag > 16") {
		t.Fatalf("got %s", got)
	}
	readers := func() []credentials.Credential {
		plan, err := f.space.Plan(f.filter(t, ""), grants[16:], list)
		if err != nil || plan.Unserved {
			t.Fatalf("unserved %t, %v", plan.Unserved, err)
		}
		return plan.Readers
	}
	before := readers()

	// Once there is room, the same pattern with its blank must not take the place of the one that is in use.
	pruning := list.Prune()
	pruning.Keep(f.space, grants[16])
	pruning.Finish()
	if _, err := list.Add(f.space, f.grants(t, `quakes: net = "ci" and mag > 16`)[0], 99); err != nil {
		t.Fatal(err)
	}
	if !slices.Equal(readers(), before) {
		t.Error("a later pattern has changed the identity of an earlier grant")
	}
}

func TestADroppedPatternStaysInForceInItsOwnGenerations(t *testing.T) {
	f := newFixture(t, quakes)
	grants := f.grants(t, "quakes: mag > 1", "quakes: mag > 2")
	first := credentials.NewList(nil, 3)
	kept, _ := first.Add(f.space, grants[0], 10)
	lost, _ := first.Add(f.space, grants[1], 11)
	second := credentials.NewList(slices.Concat(kept, lost), 5)
	pruning := second.Prune()
	pruning.Keep(f.space, grants[0])
	if dropped := pruning.Finish(); !slices.Equal(dropped, lost) {
		t.Errorf("dropped %v", dropped)
	}
	for generation, want := range map[uint32]string{2: "", 3: "mag > 1; mag > 2", 4: "mag > 1; mag > 2", 5: "mag > 1"} {
		if got := spellAll(second.At(generation)); got != want {
			t.Errorf("generation %d has %q, want %q", generation, got, want)
		}
	}
}

// fill adds grants until one is refused, and returns how many were not.
func (f fixture) fill(t *testing.T, list *credentials.List, limit int, grant func(i int) string) (int, error) {
	for i := range limit {
		g := credentials.Grant{Type: f.space.Type, Filter: f.filter(t, grant(i))}
		if _, err := list.Add(f.space, g, 2); err != nil {
			return i, err
		}
	}
	return limit, nil
}

func TestAListHoldsThousandsOfBoxesBesideTensOfThousandsOfValues(t *testing.T) {
	f, list := newFixture(t, quakes), credentials.NewList(nil, 0)
	box := func(i int) string { return fmt.Sprintf("mag > 1.%04d and mag < 7 and nst < 9", i) }
	id := func(i int) string { return fmt.Sprintf(`id = "device-%d"`, i) }
	if _, err := f.fill(t, list, 50_000, id); err != nil {
		t.Fatal(err)
	}
	// Every event falls under the empty pattern, and may fall under one id.
	if n, err := f.fill(t, list, 5000, box); n != credentials.MaxLockEntries-2 || !strings.Contains(fmt.Sprint(err), "most that a lock holds") {
		t.Fatalf("%d boxes fit, and then %v", n, err)
	}
	index, err := credentials.NewIndex(f.space, list.Patterns())
	if err != nil {
		t.Fatal(err)
	}
	values := f.values(t, `{"mag": 5, "nst": 1, "id": "device-49999"}`)
	if got := len(slices.Collect(credentials.Names(string(index.AppendMatches(nil, values, f.space.Carried(values)))))); got != credentials.MaxLockEntries {
		t.Errorf("the event has %d identities", got)
	}
	if n, err := f.fill(t, list, 70_000, id); n != 1<<16-(credentials.MaxLockEntries-2) || !strings.Contains(fmt.Sprint(err), "65536 patterns") {
		t.Errorf("%d ids fit, and then %v", n, err)
	}
}

func TestAListIsLimitedInBytesAndValues(t *testing.T) {
	f := newFixture(t, quakes)
	for name, grant := range map[string]func(i int) string{
		"bytes":  func(i int) string { return fmt.Sprintf(`id = "%04000d"`, i) },
		"values": func(i int) string { return "id in (" + repeat(300, fmt.Sprintf(`"%d.%%d"`, i), ",") + ")" },
	} {
		if n, err := f.fill(t, credentials.NewList(nil, 0), 3000, grant); n < 800 || !strings.Contains(fmt.Sprint(err), "8 MiB or 262144 values") {
			t.Errorf("%s: %d grants fit, and then %v", name, n, err)
		}
	}
}

func TestAnIndexRefusesPatternsThatTheSchemaLacks(t *testing.T) {
	f := newFixture(t, quakes)
	for _, p := range []*wire.Pattern{
		{Dimension: 99, Level: 1}, {Level: 99}, {Condition: "magg > 1"}, {Equalities: []*wire.Equality{{Attribute: "magg"}}},
	} {
		if _, err := credentials.NewIndex(f.space, []*wire.Pattern{p}); err == nil {
			t.Errorf("it took %v", p)
		}
	}
}

// There are more boxes than fit one word of a bit set, and they share some of their bounds.
func TestAnIndexOfManyBoxesFindsWhatTestingEachDoes(t *testing.T) {
	f, random := newFixture(t, quakes), rand.New(rand.NewPCG(3, 4))
	var grants []credentials.Grant
	for range 200 {
		mag, nst := float64(random.IntN(40))/5+0.1, random.IntN(12)
		grants = append(grants, f.grants(t, fmt.Sprintf("quakes: mag %s %.1f and mag %s %.1f%s",
			pick(random, []string{">", ">="}), mag, pick(random, []string{"<", "<="}), mag+2,
			pick(random, []string{"", fmt.Sprintf(" and nst between %d and %d", nst, nst+3)})))...)
	}
	list := f.list(t, grants...)
	index, err := credentials.NewIndex(f.space, list.Patterns())
	if err != nil {
		t.Fatal(err)
	}
	var readers [][]credentials.Credential
	for _, g := range grants {
		plan, _ := f.space.Plan(g.Filter, []credentials.Grant{g}, list)
		readers = append(readers, plan.Readers)
	}
	for range 300 {
		nst := pick(random, []string{"null", fmt.Sprint(random.IntN(16))})
		values := f.values(t, fmt.Sprintf(`{"mag": %.1f, "nst": %s}`, float64(random.IntN(110))/10, nst))
		found := map[credentials.Credential]bool{}
		for name := range credentials.Names(string(index.AppendMatches(nil, values, f.space.Carried(values)))) {
			found[index.Reader(name)] = true
		}
		for i, g := range grants {
			opens := slices.ContainsFunc(readers[i], func(reader credentials.Credential) bool { return found[reader] })
			if opens != g.Filter.Matches(values) {
				t.Fatalf("mag %s and nst %s: found under %s is %t", values[0].Text, nst, g, opens)
			}
		}
	}
}

// A network of the first release may have thousands of grants past the limit, and each rotation tries them all again.
func TestARefusedPatternLeavesTheListAsItWasWithoutMeasuringItAgain(t *testing.T) {
	f := newFixture(t, judgeSchema)
	var full []*credentials.Listed
	for i := range credentials.MaxLockEntries - 2 {
		full = append(full, &credentials.Listed{Pattern: &wire.Pattern{Condition: fmt.Sprint("f > ", i)}})
	}
	list := credentials.NewList(full, 0)
	fits := func(grant credentials.Grant) bool {
		_, err := list.Add(f.space, grant, 1)
		return err == nil
	}
	grants := f.grants(t, "t: f = 1", "t: f = 1 and n > 1", "t: f = 2 and n > 1", "t: f = 2")
	if !fits(grants[0]) {
		t.Fatal("the last place is refused")
	}
	allocations := testing.AllocsPerRun(3, func() {
		if fits(grants[1]) {
			t.Error("a pattern past the limit is accepted")
		}
	})
	if allocations > credentials.MaxLockEntries/4 {
		t.Errorf("a refusal takes %v allocations", allocations)
	}
	if !fits(grants[2]) || fits(grants[3]) {
		t.Error("the refusals have changed what fits")
	}
}
