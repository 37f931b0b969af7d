package api

import (
	"strings"
	"testing"
	"time"
)

func TestAGapSaysWhatIsMissingAndWhetherItMayCome(t *testing.T) {
	from := time.Date(2030, time.January, 1, 8, 0, 0, 500, time.UTC)
	until := from.Add(time.Hour)
	for want, gap := range map[string]Envelope{
		"gap in t: matching events may be missing from bob's feed f, numbers 3 to 9, which no reachable peer can supply": {
			Publisher: "bob", Feed: "f", First: 3, Last: 9,
		},
		"gap in t: matching events may be missing from bob's feed f, numbers 3 to 9; the gap is open": {
			Publisher: "bob", Feed: "f", First: 3, Last: 9, Open: true,
		},
		"gap in t: number 3 of bob's feed f came too late": {Publisher: "bob", Feed: "f", First: 3, Last: 3, Late: true},
		"gap in t: 100 whole feeds that bob published between 2030-01-01T08:00:00Z and 2030-01-01T09:00:01Z are missing": {
			Possible: true, Publisher: "bob", From: from, Until: until, Feeds: 100,
		},
		"possible gap in t: whole feeds that bob published before 2030-01-01T09:00:01Z may be missing": {
			Possible: true, Publisher: "bob", Until: until,
		},
		"possible gap in t: nobody knows where bob's feed f ended": {Possible: true, Publisher: "bob", Feed: "f"},
		"possible gap in t: it is not known who published":         {Possible: true, Open: true},
	} {
		gap.Type = "t"
		if got := gap.DescribeGap(); !strings.HasPrefix(got, want) || strings.Contains(got, "may still come") != gap.Open {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}
