package judge

import (
	"slices"
	"testing"
)

var (
	mag      = Attribute{Name: "mag", Field: "Magnitude (M)"}
	place    = Attribute{Name: "place", Field: "place", IsString: true}
	site     = Attribute{Name: "site", Field: "site", IsString: true, Separator: "/"}
	reviewed = Attribute{Name: "reviewed", Field: "reviewed"}
)

func event(t *testing.T, object string) Event {
	t.Helper()
	e, err := ParseEvent([]byte(object))
	if err != nil {
		t.Fatal(err)
	}
	return e
}

func TestConditions(t *testing.T) {
	full := event(t, `{"Magnitude (M)": 45e-1, "place": "Cafe\u0301 \"A\\B\"", "site": "plant-2/line-4/oven", "reviewed": true}`)
	yes, no := Compare(reviewed, Equal, "true"), Compare(mag, Less, "0")
	for _, test := range []struct {
		condition Condition
		text      string
		holds     bool
	}{
		{Compare(mag, AtLeast, "4.5"), `mag >= 4.5`, true},
		{Compare(mag, Greater, "4.5"), `mag > 4.5`, false},
		{Compare(mag, AtMost, "4.50"), `mag <= 4.50`, true},
		{Compare(mag, Less, "4.5"), `mag < 4.5`, false},
		{Compare(mag, Less, "4.50000000000000000001"), `mag < 4.50000000000000000001`, true},
		{Compare(mag, Between, "4.5", "4.5"), `mag between 4.5 and 4.5`, true},
		{Compare(mag, Between, "1", "4.4"), `mag between 1 and 4.4`, false},
		{Compare(mag, Between, "4.6", "9"), `mag between 4.6 and 9`, false},
		{Compare(mag, In, "1", "4.500"), `mag in (1, 4.500)`, true},
		{Compare(mag, Equal, "4"), `mag = 4`, false},
		{Compare(mag, NotEqual, "4"), `mag != 4`, true},
		{Compare(place, Equal, `Café "A\B"`), `place = "Café \"A\\B\""`, true},
		{Compare(place, NotEqual, "Café"), `place != "Café"`, true},
		{Compare(place, StartsWith, "Café"), `place starts_with "Café"`, true},
		{Compare(place, StartsWith, "Cafe"), `place starts_with "Cafe"`, false},
		{Compare(place, EndsWith, "Café"), `place ends_with "Café"`, false},
		{Compare(site, StartsWith, "plant-2/line-4"), `site starts_with "plant-2/line-4"`, true},
		{Compare(site, StartsWith, "plant-2/line"), `site starts_with "plant-2/line"`, false},
		{Compare(site, EndsWith, "plant-2/line-4/oven"), `site ends_with "plant-2/line-4/oven"`, true},
		{Compare(site, EndsWith, "ven"), `site ends_with "ven"`, false},
		{Compare(reviewed, NotEqual, "true"), `reviewed != true`, false},
		{Both(yes, no), `reviewed = true and mag < 0`, false},
		{Both(Condition{}, yes), `reviewed = true`, true},
		{Both(Either(no, yes), yes), `(mag < 0 or reviewed = true) and reviewed = true`, true},
		{Either(no, Both(yes, no)), `mag < 0 or reviewed = true and mag < 0`, false},
	} {
		if got := test.condition.String(); got != test.text {
			t.Errorf("%s is written %s", test.text, got)
		}
		if got := test.condition.Holds(full); got != test.holds {
			t.Errorf("%s: holds = %v, want %v", test.text, got, test.holds)
		}
		for _, missing := range []string{`{}`, `{"Magnitude (M)": null, "place": null, "site": null, "reviewed": null}`} {
			if test.condition.Holds(event(t, missing)) {
				t.Errorf("%s holds for %s", test.text, missing)
			}
		}
	}
}

func TestLedger(t *testing.T) {
	const (
		once  = `{"reviewed": true, "n": 1.0, "note": "<"}`
		twice = `{"reviewed": true, "n": 2}`
		never = `{"reviewed": false}`
	)
	ledgerAfter := func(publisher string, delivered ...string) *Ledger {
		ledger := NewLedger(Compare(reviewed, Equal, "true"))
		for _, object := range []string{once, twice, twice, never} {
			ledger.Published("alice", event(t, object))
		}
		for _, object := range delivered {
			ledger.Delivered(publisher, event(t, object))
		}
		return ledger
	}
	for _, test := range []struct {
		name                            string
		ledger                          *Ledger
		missing, duplicates, unexpected int
	}{
		{"in any order", ledgerAfter("alice", twice, once, twice), 0, 0, 0},
		{"respelt", ledgerAfter("alice", `{"note":"\u003c","n":1.0,"reviewed":true}`, twice, twice), 0, 0, 0},
		{"nothing", ledgerAfter("alice"), 3, 0, 0},
		{"one of two equal rows", ledgerAfter("alice", once, twice), 1, 0, 0},
		{"repeated", ledgerAfter("alice", once, twice, twice, twice), 0, 1, 0},
		{"a repeat in place of a loss", ledgerAfter("alice", once, once, twice), 1, 1, 0},
		{"outside the filter", ledgerAfter("alice", once, twice, twice, never), 0, 0, 1},
		{"digits lost", ledgerAfter("alice", `{"reviewed": true, "n": 1, "note": "<"}`, twice, twice), 1, 0, 1},
		{"wrong publisher", ledgerAfter("bob", once, twice, twice), 3, 0, 3},
	} {
		want := Verdict{3, 3 - test.missing + test.duplicates + test.unexpected, test.missing, test.duplicates, test.unexpected}
		exact := want == Verdict{Expected: 3, Delivered: 3}
		if got := test.ledger.Verdict(); got != want || got.Exact() != exact {
			t.Errorf("%s: got %+v, want %+v", test.name, got, want)
		}
		if got := test.ledger.Differences(); (len(got) == 0) != exact {
			t.Errorf("%s: the differences are %q", test.name, got)
		}
	}
	want := []string{"due 2, delivered 1, in a gap 0, from alice: `{\"n\":2,\"reviewed\":true}`"}
	if got := ledgerAfter("alice", once, twice).Differences(); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
