package records

import (
	"io"
	"strings"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
)

func typeOf(t *testing.T, attributes string) *schema.Type {
	t.Helper()
	s, err := schema.Parse("[types.t.attributes]\n" + attributes)
	if err != nil {
		t.Fatal(err)
	}
	return s.Types[0]
}

// readAll returns the transcript of a file, with its notes, as one text.
func readAll(o Options, input string, typ *schema.Type) string {
	var notes []string
	o.Whole, o.Note = true, func(note string) { notes = append(notes, "note: "+note) }
	lines := transcript(o.Read(strings.NewReader(input), typ))
	return strings.Join(append(lines, notes...), "\n")
}

func TestOnlyNumberColumnsShowTheDecimalMark(t *testing.T) {
	typ := typeOf(t, `host = { type = "string" }
		temp = { type = "number", use = "filter" }
		count = { type = "integer", use = "filter" }
		load = { type = "number", use = "filter" }`)
	// This many rows put what follows them beyond the part that is read ahead.
	many := strings.Repeat("1.234\t1\n", maxHead/8)
	for input, want := range map[string]string{
		"host\ttemp\n192.168.100.200\t21.375\n": `"temp":21.375}`,
		"peer\ttemp\n192.168.100.200\t21.375\n": `"temp":21.375}`,
		"host\ttemp\n1.234,5\t21.375\n":         `"temp":21.375}`,
		"count\n12.000\n":                       "give --decimal",
		"host;temp\n4,5;21,375\n":               "give --decimal",
		"load;temp\n4,5;21,375\n":               `"temp":21.375}`,
		"load;temp\n1.234,5;21.375\n":           `"temp":21375}`,
		"temp\tload\n" + many + "2.345,6\t1\n":  `"2.345,6" has a decimal comma, but "1.234" on line 2 was read with a decimal point`,
		"temp\tload\n" + many + "1\t2.345,6\n":  `"2.345,6" has a decimal comma, but "1.234" on line 2 was read with a decimal point`,
	} {
		if got := readAll(Options{}, input, typ); !strings.Contains(got, want) {
			t.Errorf("%.60q gave ...%s, want %s", input, got[max(0, len(got)-200):], want)
		}
	}
}

func TestNoEncodingIsGuessed(t *testing.T) {
	for _, c := range []struct{ encoding, input, want string }{
		{"", "net\n\xa3\xf3d\x9f\nak\n", `bad: line 2: field "net": "\xa3\xf3d\x9f" is not UTF-8 text`},
		{"", "{\"net\":\"\xa3\xf3d\x9f\"}", "--encoding"},
		{"", "net,H\xf6he\na,1\n", "--encoding"},
		{"", "H\xf6he\n1\n", "--encoding"},
		{"windows-1250", "net\n\xa3\xf3d\x9f\n", `2 {"net":"Łódź"}`},
		{"windows-1250", "\uFEFFnet\nŁódź\uFFFD\n", "2 {\"net\":\"Łódź\uFFFD\"}"},
		{"", "net\n\uFFFD\n", "2 {\"net\":\"\uFFFD\"}"},
		{"shift_jis", "net\na\x81\n", "--encoding"},
		{"shift_jis", "{\"net\":\"\xff\"}", "--encoding"},
		{"", "\xff\xfen\x00e\x00t\x00\n\x00\x00\xd8a\x00\n\x00", "--encoding"},
	} {
		if got := readAll(Options{Encoding: c.encoding}, c.input, quakes(t)); !strings.Contains(got, c.want) {
			t.Errorf("%q as %q gave %s, want %s", c.input, c.encoding, got, c.want)
		}
	}
	got := transcript(Options{Encoding: "windows-1250"}.ReadJSON(strings.NewReader("{\"net\":\"\xa3\xf3d\x9f\"}"), quakes(t)))
	if len(got) != 1 || got[0] != `1 {"net":"Łódź"}` {
		t.Errorf("ReadJSON gave %q", got)
	}
}

func TestQuotes(t *testing.T) {
	checkCases(t, []readCase{
		{"inches", "mag,net\n1,pipe 12\" wide\n2,3\"\n3,a \"b\" c", []string{
			`2 {"mag":1,"net":"pipe 12\" wide"}`, `3 {"mag":2,"net":"3\""}`, `4 {"mag":3,"net":"a \"b\" c"}`}},
		{"in the header", "size \",net\n1,a", []string{`2 {"size \"":"1","net":"a"}`}},
		{"spaces around", "net,mag\n \"a,b\" ,1", []string{`2 {"net":"a,b","mag":1}`}},
		{"closed by inches", "mag,net\n1,\"a\n2,12\" wide\n3,c", []string{`bad: line 2: field "net": a quote is out of place`, "4 {"}},
		{"text after the quotes", "net,mag\n\"a\"b,1\nc,2", []string{`bad: line 2: field "net": a quote is out of place`, "3 {"}},
		{"line ends inside", "net\r\n\"a\r\nb\nc\rd\"\r\ne", []string{`2 {"net":"a\nb\nc\u000dd"}`, `6 {"net":"e"}`}},
	})
	got := readAll(Options{}, "mag,net\n1,\"a\n2,b\n3,12\"\n", quakes(t))
	if !strings.Contains(got, "note: lines 2 to 4 are read as one row") {
		t.Errorf("a quote that took in whole rows gave %s", got)
	}
}

func TestNoRowIsLeftOutInSilence(t *testing.T) {
	unnamed := typeOf(t, `a = { type = "string", field = "column 1" }
		b = { type = "number", use = "filter", field = "column 2" }`)
	for _, c := range []struct {
		options     Options
		typ         *schema.Type
		input, want string
	}{
		{Options{}, quakes(t), "4.5,ak\n2,ci\n", "--no-header"},
		{Options{}, quakes(t), "2024-01-01,net,4.5\n2024-01-02,gross,5\n", "--no-header"},
		{Options{}, typeOf(t, ""), "2024-01-01,north\n2024-01-02,south\n", "--no-header"},
		{Options{}, unnamed, "north,4.5\nsouth,5\n", "--no-header"},
		{Options{}, unnamed, "north,,x\nsouth,5,y\n", "--no-header"},
		{Options{}, quakes(t), "4.5,ak\nmag,net\n2,ci\n", "end: line 1 looks like a row of data"},
		{Options{HeaderLine: 2}, quakes(t), "4.5,ak\nmag,net\n2,ci\n", `3 {"mag":2,"net":"ci"}`},
		{Options{}, quakes(t), "Exported,2024-01-01\nnet,mag\nci,2\n", `3 {"net":"ci","mag":2}`},
		{Options{}, quakes(t), "net,2023,2024\nci,2,3\n", "--header-line 1"},
		{Options{}, quakes(t), "mag\n4,5\n", "--delimiter"},
		{Options{}, quakes(t), "net,x\na,b\nnet,x\n", "note: line 3 repeats the header"},
		{Options{NoHeader: true}, unnamed, "north;4,5\nsouth;\n", "1 {\"column 1\":\"north\",\"column 2\":4.5}\n2 {\"column 1\":\"south\",\"column 2\":null}"},
		{Options{NoHeader: true}, unnamed, "\"a;b\",1\n", `1 {"column 1":"a;b","column 2":1}`},
		{Options{NoHeader: true}, unnamed, "a;b,1\n", "give --delimiter"},
		{Options{NoHeader: true}, unnamed, `{"a":1,"b":2}`, "end: --no-header is for CSV"},
		{Options{NoHeader: true}, quakes(t), "4.5,ak\n", `field = "column 1"`},
	} {
		if got := readAll(c.options, c.input, c.typ); !strings.Contains(got, c.want) {
			t.Errorf("%q gave %s, want %s", c.input, got, c.want)
		}
	}
}

func TestAHeaderThatTheSchemaNamesIsNotDoubted(t *testing.T) {
	typ := typeOf(t, `country = { type = "string" }
		gdp = { type = "number", use = "filter", field = "2019" }
		x = { type = "string" }
		y = { type = "string" }`)
	for _, input := range []string{
		"country,code,indicator,2019\nUK,GB,gdp,2.5\n",
		"country,2018,2019\nUK,2018,2.5\n",
		"land,2019\nUK,2.5\n",
	} {
		if got := readAll(Options{}, input, typ); !strings.HasSuffix(got, `"2019":2.5}`) {
			t.Errorf("%q gave %s", input, got)
		}
	}
}

func TestARecordGoesOutWithItsLastByte(t *testing.T) {
	unnamed := typeOf(t, `a = { type = "string", field = "column 1" }`)
	for _, c := range []struct {
		options Options
		typ     *schema.Type
		input   string
		want    int
	}{
		{Options{}, quakes(t), `{"v":1}{"v":2}`, 2},
		{Options{}, quakes(t), `{}`, 1},
		{Options{}, quakes(t), `{} `, 1},
		{Options{Encoding: "windows-1250"}, quakes(t), `{}`, 1},
		{Options{}, quakes(t), "\xff\xfe{\x00}\x00", 1},
		{Options{}, quakes(t), `[{},{}`, 2},
		{Options{}, quakes(t), `{"id":1,"items":[{"x":1}]}`, 1},
		{Options{}, quakes(t), `{"features":[` + feature2, 1},
		{Options{Records: "a"}, quakes(t), `{"a":[{}`, 1},
		{Options{}, quakes(t), "mag\r1\r", 1},
		{Options{}, quakes(t), "mag,net\n1,a \"\n", 1},
		{Options{}, typeOf(t, ""), "a,b\n1,2\n", 1},
		{Options{}, unnamed, ",b\nx,2\n", 1},
		{Options{NoHeader: true}, unnamed, "1\n", 1},
		{Options{NoHeader: true}, unnamed, "a,b\r", 1},
	} {
		t.Run(c.input, func(t *testing.T) {
			got := 0
			for _, err := range c.options.Read(io.MultiReader(strings.NewReader(c.input), stalled{t}), c.typ) {
				if err != nil {
					t.Fatal(err)
				}
				got++
				if got == c.want {
					return
				}
			}
			t.Errorf("got %d records", got)
		})
	}
}
