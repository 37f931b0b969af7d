package credentials_test

import (
	"testing"
)

func TestTimesAreShownAsTimes(t *testing.T) {
	f := newFixture(t, `types.t.attributes.at = { type = "time", min = 2024-01-01, max = 2024-01-05, step = "12h" }`)
	carried := f.space.Carried(f.values(t, `{"at": "2024-01-03T01:00:00+02:00"}`))[0]
	if got := f.space.Label(carried[len(carried)-1]); got != "at 2024-01-02T12:00:00Z to 2024-01-03" {
		t.Errorf("the leaf is %s", got)
	}
	plan, err := f.plan(t, `at < "2024-01-03 06:00"`, `t: at >= "2024-01-02"`)
	if err != nil || plan.NarrowedTo != `at >= "2024-01-02" and at < "2024-01-03T06:00:00Z"` {
		t.Errorf("narrowed to %s, %v", plan.NarrowedTo, err)
	}
	// Two spellings of one instant give one pattern.
	list := f.list(t, f.grants(t, `t: at >= "2024-01-02T01:00:00.250Z"`, `t: at >= "2024-01-02 02:00:00.25+01:00"`)...)
	if got := spellAll(list); got != `at >= "2024-01-02T01:00:00.25Z"` {
		t.Errorf("grants inside a cell gave %s", got)
	}
}
