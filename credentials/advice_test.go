package credentials_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/credentials"
)

func TestAdviceNeverWidensAGrantWithoutSayingByHowMuch(t *testing.T) {
	const none, within = "the grant needs another condition", "the nearest valid grant that allows no more is "
	f := newFixture(t, quakes)
	for condition, want := range map[string]string{
		`net != "ak"`:                  none,
		`id = "x"`:                     none,
		`place = "x" and mag >= 4`:     none,
		`id = "x" and mag > 4.5`:       none,
		`place = "x" or mag >= 4`:      within + "`quakes: mag >= 4`",
		`net starts_with "a"`:          within + "`quakes: net = \"a\"`",
		`site starts_with "a/b/c"`:     within + "`quakes: site = \"a/b/c\"`",
		`mag >= 0`:                     within + "`quakes: mag >= 0.5`",
		`mag != 3`:                     within + "`quakes: mag < 3 or mag >= 3.5`",
		`mag > 4.5 or mag = 4.5`:       within + "`quakes: mag >= 4.5 or mag >= 4.5 and mag < 5`",
		`mag > 4.5`:                    within + "`quakes: mag >= 5`; `quakes: mag >= 4.5` would also allow `mag = 4.5`",
		`nst between 0 and 3`:          within + "`quakes: nst >= 1 and nst < 4`; `quakes: nst < 4` would also allow `nst < 0`",
		`net = "a" and mag = 3`:        "`quakes: net = \"a\" and mag >= 3 and mag < 3.5` would also allow `mag > 3 and mag < 3.5`",
		`mag > 4.5 and nst in (0, 15)`: "would also allow `mag = 4.5 or nst < 0 or nst >= 16`",
	} {
		_, err := credentials.ParseGrant(f.schema, "quakes: "+condition)
		if err == nil || !strings.Contains(err.Error(), want+"\n") || strings.Contains(err.Error(), "`quakes`") {
			t.Errorf("%s: got %v, want advice that ends with %s", condition, err, want)
		}
	}
}

func TestAdvisedGrantsAreValidAndAllowWhatTheySay(t *testing.T) {
	advised := regexp.MustCompile("`(t(?:: [^`]*)?)`(?: would also allow `([^`]*)`)?")
	inEachWorld(t, func(t *testing.T, w *world) {
		asked := w.condition(1)
		_, refusal := credentials.ParseGrant(w.schema, "t: "+asked.source)
		if refusal == nil {
			return
		}
		for _, found := range advised.FindAllStringSubmatch(refusal.Error(), -1) {
			grant := w.grants(t, found[1])[0]
			unasked := func(e event) bool { return grant.Filter.Matches(e.values) && !asked.holds(e.record) }
			untold := unasked
			if found[2] != "" {
				excess := w.filter(t, found[2])
				untold = func(e event) bool { return unasked(e) && !excess.Matches(e.values) }
			}
			if w.some(untold) {
				t.Fatalf("%s allows more than this says: %v", grant, refusal)
			}
		}
	})
}
