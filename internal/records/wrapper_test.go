package records

import (
	"fmt"
	"io"
	"runtime"
	"strings"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/internal/fixture"
)

const (
	feature1 = `{"type":"Feature","properties":{"mag":1},"geometry":{"type":"Point","coordinates":[1,2]}}`
	feature2 = `{"geometry":null,"properties":{"mag":2},"type":"Feature"}`
	features = `"features": [` + feature1 + ",\n" + feature2 + "," + feature1 + "]"
)

func TestAFeatureCollectionGivesItsFeatures(t *testing.T) {
	three := []string{"1 " + feature1, "2 " + feature2, "2 " + feature1}
	checkCases(t, []readCase{
		{"type first", `{"type":"FeatureCollection","metadata":{"features":[{}]},` + features + `,"bbox":[1,2]}`, three},
		{"type last", `{"bbox":[1,2],` + features + `,"type":"FeatureCollection"}`, three},
		{"type last, after a title", `{"about":"x",` + features + `,"type":"FeatureCollection"}`, three},
		{"empty", `{"features":[],"type":"FeatureCollection"}`, nil},
		{"then an event", `{"type":"FeatureCollection",` + features + "}\n{}", append(three[:3:3], "3 {}")},
		{"in an array", `[{"type":"FeatureCollection",` + features + "},\n{}]", append(three[:3:3], "3 {}")},
		{"cut off", `{"type":"FeatureCollection","features":[` + feature1, []string{three[0], "end: line 1: the input ends inside"}},
		{"an event with features", `{"mag":1,` + features + `}`, []string{`1 {"mag":1,"features":[`}},
		{"an event of another type", `{"type":"alert",` + features + `,"mag":1}`, []string{`1 {"type":"alert","features":[`}},
		{"no collection after all", `{` + features + `,"mag":1}`, append(three[:3:3], "bad: line 1: the document was read as GeoJSON")},
	})
}

func TestAWrapperIsRefusedWithItsPath(t *testing.T) {
	const refusal = "bad: line 1: the document seems only to wrap its records: give --records "
	checkCases(t, []readCase{
		{"bare", `{"rows":[{"mag":1}]}`, []string{refusal + "rows "}},
		{"pages", `{"page":1,"rows":[{"mag":1}]}{"page":2,"rows":[{"mag":1}]}`, []string{refusal + "rows ", refusal + "rows "}},
		{"an event with an empty array", `{"id":1,"tags":[]}`, []string{"1 {"}},
		{"with metadata", `{"ttl":5,"links":[{"a":1},{"a":2}],"data":{"stations":[{"mag":1}]}}`, []string{refusal + "data.stations "}},
		{"pretty", "{\n \"n\": 2,\n \"my rows\": [\n  {\"mag\": 1},\n  {}\n ]\n}\n", []string{refusal + "'my rows' "}},
		{"in an array", `[{"page":1,"rows":[{"mag":1}]}]`, []string{refusal + "rows "}},
		{"an order", `{"net":"ak","items":[{"mag":1},{"mag":2}]}`, []string{`1 {"net":"ak","items":[`}},
		{"orders without attributes", `{"id":1,"items":[{"x":1}]}` + "\n" + `{"id":2,"items":[{"x":1}]}`, []string{"1 {", "2 {"}},
	})
	checkCasesWith(t, Options{Whole: true}, []readCase{
		{"metadata named like a field", `{"net":"all","rows":[{"net":"ak","mag":1}]}`, []string{refusal + "rows "}},
		{"a file whose later events have fields", `{"items":[{"mag":1}]}` + "\n{}\n{\"mag\":2}", []string{"1 {", "2 {", "3 {"}},
		{"a file with other fields", `{"count":1,"rows":[{"x":1}]}`, []string{refusal + "rows "}},
	})
	checkCasesWith(t, Options{Records: TopLevel}, []readCase{
		{"one event", `{"rows":[{"mag":1}]}`, []string{`1 {"rows":[{"mag":1}]}`}},
		{"one collection", `{"type":"FeatureCollection",` + features + `}`, []string{`1 {"type":"FeatureCollection",`}},
	})
}

func TestAnEventMayHoldAnArrayOfObjects(t *testing.T) {
	for _, o := range []Options{{}, {Whole: true}} {
		checkCasesWith(t, o, []readCase{
			{"with more fields", `{"net":"ak","history":[{"net":"ak","mag":1}]}` + "\n{}", []string{"1 {", "2 {"}},
			{"with the only fields", "{\"mag\":1}\n" + `{"history":[{"mag":1}]}`, []string{"1 {", "2 {"}},
			{"and nothing else", `{"errors":[{"m":"x"}]}` + "\n{\"mag\":1}\n" + `{"tags":[]}`, []string{"1 {", "2 {", "3 {"}},
			{"that is empty", `{"tags":[]}`, []string{"1 {"}},
			{"that is empty but for a space", `{"tags":[ ]}`, []string{"1 {"}},
		})
	}
}

func TestAStreamIsWarnedOfADocumentThatMayBeAWrapper(t *testing.T) {
	const page = `{"count":2,"rows":[{"w":1},{"w":2}]}`
	for input, want := range map[string]int{
		page:                                  1,
		page + page:                           1,
		`{"count":0,"rows":[]}` + page + page: 1,
		`{"net":"all","rows":[{"net":"ak","mag":1}]}`: 1,
		`{"mag":1}{"rows":[{"mag":1}]}`:               1,
		`{"mag":1}` + page:                            0,
		`{"mag":1,"rows":[{"w":1},{"w":2},{"w":3}]}`:  0,
		`{"user":"ann","total":9,"rows":[{"w":1}]}`:   0,
	} {
		var notes []string
		o := Options{Note: func(note string) { notes = append(notes, note) }}
		got := transcript(o.ReadJSON(strings.NewReader(input), quakes(t)))
		if len(notes) != want || want > 0 && !strings.Contains(notes[0], "--records rows ") {
			t.Errorf("%s gave %q, with the notes %q", input, got, notes)
		}
	}
}

func TestRecordsAtAPath(t *testing.T) {
	checkCasesWith(t, Options{Records: "data.rows"}, []readCase{
		{"among others", `{"a":"]}","n":-1.5,"rows":[{}],"data":{"x":[{"y":{}}],"r\u006fws":[{"mag":1},7,{"z":[{"mag":2}]}],"b":true}}`,
			[]string{`1 {"mag":1}`, "bad: line 1: an event is a JSON object", `1 {"z":[{"mag":2}]}`}},
		{"pages", "{\"data\":{\"rows\":[{}]}}\n{\"error\":1}\n{\"data\":{\"rows\":[]}}\n{\"data.rows\":[{}]}",
			[]string{"1 {}", "bad: line 2: --records data.rows leads to no array", "4 {}"}},
		{"pages in an array", `[{"data":{"rows":[{}]}},{"data":{"rows":[{}]}}]`, []string{"1 {}", "1 {}"}},
		{"a typo", `{"data":{"rowz":[{}]}}`, []string{`bad: line 1: --records data.rows leads to no array in this document; did you mean "data.rowz"`}},
		{"no array", `{"data":{"rows":{"mag":1}}}`, []string{"bad: line 1: --records data.rows leads to no array"}},
		{"broken", `{"data" {"rows":[{}]}}`, []string{"end: line 1: the document is not JSON"}},
		{"CSV", "mag\n1\n", []string{"end: --records is for JSON"}},
	})
	checkCasesWith(t, Options{Records: "1.series.0"}, []readCase{
		{"indexes", `[{"page":1},{"series":[[{"mag":1}],[{"mag":2}]]}]`, []string{`1 {"mag":1}`}},
	})
}

func TestSlowADocumentMayBeLargerThanARecord(t *testing.T) {
	fixture.Slow(t, "240 MiB of JSON to be read")
	element := `{"type":"Feature","mag":1,"x":"` + strings.Repeat("a", 1<<16) + "\"},\n"
	const count = 3 * maxRecord >> 16
	document := func(start, end string) io.Reader {
		parts := []io.Reader{strings.NewReader(start)}
		for range count {
			parts = append(parts, strings.NewReader(element))
		}
		return io.MultiReader(append(parts, strings.NewReader(end))...)
	}
	for _, c := range []struct {
		path, start, end string
		want             int
		memory           uint64
	}{
		{"", `{"features":[`, `{}],"type":"FeatureCollection"}`, count + 1, maxRecord / 2},
		{"", `{"about":"x","features":[`, `{}],"type":"FeatureCollection"}`, count + 1, 2 * maxRecord},
		{"a.b", `{"a":{"b":[`, `{}]}}`, count + 1, maxRecord / 2},
		{"b", `{"a":[`, `{}],"b":[{}]}`, 1, maxRecord / 2},
	} {
		var before, during runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&before)
		got := 0
		for _, err := range (Options{Records: c.path}).Read(document(c.start, c.end), quakes(t)) {
			if err != nil {
				t.Fatalf("%s: %v", c.start, err)
			}
			got++
			if got == c.want {
				runtime.GC()
				runtime.ReadMemStats(&during)
			}
		}
		if got != c.want || during.HeapAlloc > before.HeapAlloc+c.memory {
			t.Errorf("%s gave %d records, and the heap went from %d to %d bytes", c.start, got, before.HeapAlloc, during.HeapAlloc)
		}
	}
	got := transcript(Options{}.Read(document(`{"n":1,"a":{"b":[`+"\n", `{}]}}`), quakes(t)))
	if len(got) != 1 || !strings.Contains(got[0], "--records a.b ") {
		t.Errorf("a large wrapper gave %d results: %.200s", len(got), fmt.Sprint(got))
	}
}
