package filter

import (
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
)

func TestWithinBindsByName(t *testing.T) {
	first, err := schema.Parse(`[types.t.attributes]
gone = { type = "boolean" }
n = { type = "integer", use = "filter" }
code = { type = "integer", use = "filter" }`)
	if err != nil {
		t.Fatal(err)
	}
	second, _, err := first.Change(`[types.t.attributes]
n = { type = "number", use = "filter" }
code = { type = "string" }
added = { type = "boolean" }`, 1, time.Time{}, "gone")
	if err != nil {
		t.Fatal(err)
	}
	latest := second.Types[0]
	events := [2]string{`{"gone": true, "n": 2, "code": 7}`, `{"gone": true, "n": 2, "code": "7", "added": true}`}
	for source, want := range map[string][2]string{
		"n > 1.5":                    {"n > 1.5", "n > 1.5"},
		"gone = true":                {"gone = true", "nothing"},
		`code = "7" or n = 2`:        {"n = 2", `code = "7" or n = 2`},
		"added = true and n = 2":     {"nothing", "added = true and n = 2"},
		"added = true or gone=true":  {"gone = true", "added = true"},
		"added = true and gone=true": {"nothing", "nothing"},
		"":                           {"", ""},
	} {
		f, err := Parse(latest, source)
		if err != nil {
			t.Fatal(err)
		}
		for generation, event := range events {
			then, got := latest.At(uint32(generation)), "nothing"
			if bound := f.Within(then); bound != nil {
				got = bound.String()
				if values, err := then.ReadEvent([]byte(event)); err != nil || !bound.Matches(values) {
					t.Errorf("%#q does not match %s: %v", got, event, err)
				}
			}
			if got != want[generation] {
				t.Errorf("%#q in generation %d is %#q, want %#q", source, generation, got, want[generation])
			}
		}
	}
}
