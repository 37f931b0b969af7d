package infer

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/internal/records"
)

func proposeWith(options records.Options, input string, only ...string) (Proposal, error) {
	return proposeChoice(options, input, Choice{Only: only})
}

func proposeChoice(options records.Options, input string, choice Choice) (Proposal, error) {
	scan := options.Scan(strings.NewReader(input))
	survey := NewSurvey(scan)
	for fields, err := range scan.Fields() {
		if err != nil {
			return Proposal{}, err
		}
		survey.Add(fields)
	}
	return survey.Propose("t", choice)
}

// propose returns a schema and its warnings, and fails the test if the schema
// does not accept the input.
func propose(t *testing.T, input string, only ...string) (string, error) {
	t.Helper()
	var notes []string
	options := records.Options{Whole: true, Note: func(note string) { notes = append(notes, note) }}
	p, err := proposeWith(options, input, only...)
	if err != nil {
		return "", err
	}
	s, err := schema.Parse(p.TOML)
	if err != nil {
		t.Fatalf("%v in\n%s", err, p.TOML)
	}
	for _, err := range options.Read(strings.NewReader(input), s.Types[0]) {
		if err != nil {
			t.Fatalf("%v under\n%s", err, p.TOML)
		}
	}
	return p.TOML + strings.Join(append(p.Warnings, notes...), "\n"), nil
}

func TestChoices(t *testing.T) {
	var outlier, wide, row strings.Builder
	for i := range 3 * sampleSize {
		fmt.Fprintf(&outlier, "%d.5,%d\n", i%38, i)
	}
	for i := range 70 {
		fmt.Fprintf(&wide, "c%d,", i)
		row.WriteString("#,")
	}
	rows := func(value string) string { return "\n" + strings.ReplaceAll(row.String(), "#", value) }
	for input, wanted := range map[string][]string{
		"wind,id\n" + outlier.String() + "1048.3,99999": {
			`wind = { type = "number", use = "access", min = 0, max = 40, step = 1 }`, "outliers", `id = { type = "integer", use = "filter" }`},
		wide.String() + rows("1") + rows("9"): {
			`c7 = { type = "integer", use = "access"`, `c8 = { type = "integer", use = "filter"`, `"c64": a type has at most 64`},
		"n,land,zip,ok\n1e3,NA,01067,TRUE\nNA,NA,10115,false\n-,ZA,20095,\n2,ZA,20095,NA": {
			`n = { type = "integer"`, `land = { type = "string", use = "access" }`, `zip = { type = "string"`, `ok = { type = "boolean"`},
		"Preis [€],Höhe (m),Höhe (ft),in,2nd,%,\"a\"\"\\\nb\"\n1,1,1,1,1,1,1": {
			`preis = {`, `"höhe_m" = {`, `field_in = {`, `field_2nd = {`, `field = {`, `a_b = {`, `field = "Preis [€]"`},
		"a,b,c\n01/02/2024,01/02/2024,2024-01-01\n01/13/2024,03/04/2024,2024-01-01T10:00Z": {
			`a = { type = "time", use = "filter", layout = "MM/DD/YYYY" }`, `b = { type = "string"`, "b: No date shows", `c = { type = "time"`},
		"a,b,c,n\n$4.50,(1.5),12 %,1\n$5,(2),7 %,2":            {`a: Its numbers have units or signs, as in "$4.50"`, "b: Its numbers", "c: Its numbers"},
		"Report\nExported,2024-01-01\n\nsite,rain\nx,2.5\ny,3": {`rain = { type = "number"`},
		"town,n\nK\u00f6ln,1\nKo\u0308ln,2\nBonn,3\nBonn,4":    {"# 2 values"},
		"x,y\n1,1e400\n2,-1e400\n#DIV/0!,0":                    {`x: Most values are numbers, but line 4 has "#DIV/0!"`, `y = { type = "integer", use = "filter" }`},
		`[{"p":{"mag":1.5,"at":[1]},"m":1,"d":{"x":1},"d":{},"q":"4.5"},{"p":null,"m":"a"}]`: {
			`p_mag = { type = "number", use = "filter", field = "p.mag" }`, `field = "p.at.0"`, `"m" is left out`, `"d.x": a record has`, "q: Its numbers"},
	} {
		got, err := propose(t, input)
		for _, want := range wanted {
			if !strings.Contains(got, want) {
				t.Errorf("%.60q: no %s in\n%s%v", input, want, got, err)
			}
		}
	}
}

func TestOnly(t *testing.T) {
	const input = "a,\"b, c\",Wind speed\n1,2,3\n4,5,6"
	got, err := propose(t, input, "wind_speed,A")
	if !strings.Contains(got, `wind_speed = { type = "integer", use = "access"`) || !strings.Contains(got, "\na = ") || strings.Contains(got, "b_c") {
		t.Errorf("got %s%v", got, err)
	}
	if got, err := propose(t, input, "b, c"); !strings.Contains(got, "b_c = ") {
		t.Errorf("got %s%v", got, err)
	}
	if _, err := propose(t, input, "wind_sped"); err == nil || !strings.Contains(err.Error(), `did you mean "wind_speed"`) {
		t.Errorf("got %v", err)
	}
}

func TestCategoriesAreRoutedUpToTheirLimit(t *testing.T) {
	var input strings.Builder
	input.WriteString("few,many,n\n")
	for i := range 4 * maxCategories {
		fmt.Fprintf(&input, "a%d,b%d,%d\n", i%maxCategories, i%(maxCategories+1), i)
	}
	got, err := propose(t, input.String())
	if !strings.Contains(got, `few = { type = "string", use = "access"`) || !strings.Contains(got, `many = { type = "string", use = "filter"`) {
		t.Errorf("got %s%v", got, err)
	}
}

func TestAccessRoutesExactlyWhatItNames(t *testing.T) {
	const input = "id,Wind speed,net,at,year,old\nx1,3,ak,2024-01-31,2013,0001-01-01\nx2,6,ak,2025-06-01,2013,2024-01-01\n" +
		"x3,4,ci,2025-06-01,2013,9999-12-31\nx4,5,ci,2025-06-02,2013,2024-01-01\n"
	var header []string
	for i := range schema.MaxAttributes + 2 {
		header = append(header, fmt.Sprint("c", i))
	}
	wide := strings.Join(header, ",") + "\n" + strings.Repeat("1,", len(header)-1) + "1\n"
	for _, c := range []struct{ input, only, access, want, refusal string }{
		{input: input, access: "id,Wind speed", want: "id wind_speed"},
		{input: input, access: "wind_speed,at,year,old", want: "wind_speed at year old"},
		{input: input, only: "net", access: "id", want: "id"},
		{input: wide, access: "c65,c3", want: "c3 c65"},
		{input: input, access: "wind_sped", refusal: `--access: there is no field "wind_sped"; did you mean "wind_speed"`},
		{input: wide, access: strings.Join(header[:17], ","), refusal: "17 fields, and the limit is 16"},
		{input: `{"a":[1],"b":1}`, access: "a", refusal: "it is an array"},
		{input: `{"a":1e400}`, access: "a", refusal: "no round cells"},
		{input: `{"a":"` + strings.Repeat("x", 1025) + `"}`, access: "a", refusal: "1025 bytes"},
	} {
		options := records.Options{Whole: true}
		p, err := proposeChoice(options, c.input, Choice{Only: strings.Fields(c.only), Access: []string{c.access}})
		if _, refused := errors.AsType[ChoiceError](err); refused && c.refusal != "" && strings.Contains(err.Error(), c.refusal) {
			continue
		}
		if err != nil || c.refusal != "" {
			t.Errorf("--access %s gave %v, want %q", c.access, err, c.refusal)
			continue
		}
		s, _ := schema.Parse(p.TOML)
		var routed []string
		for _, a := range s.Types[0].Attributes {
			if a.Use != schema.Filter {
				routed = append(routed, a.Name)
			}
		}
		if strings.Join(routed, " ") != c.want {
			t.Errorf("--access %s gave\n%s", c.access, p.TOML)
		}
		for _, err := range options.Read(strings.NewReader(c.input), s.Types[0]) {
			if err != nil {
				t.Errorf("%v under\n%s", err, p.TOML)
			}
		}
	}
}

func TestRefusals(t *testing.T) {
	for input, want := range map[string]string{
		"a;b\nx;2\ny;1,234": `line 3: field "b": "1,234" is 1.234 with a decimal comma`,
		"1,2\n3,4":          "a CSV header with a name for each column",
		"a,b\n":             "no records",
	} {
		if _, err := propose(t, input); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v", input, err)
		}
	}
}

func FuzzASchemaAcceptsItsFile(f *testing.F) {
	for _, seed := range []string{
		"a,b\n1,x\n2.5,NA\n", "T\n\na;b\n1,5;01.02.2024\n", ",b\n2.5,", "0\n0,A\n0,", ";\n-\n,b", "a;\nb\nc,",
		`{"a":{"b":1},"a.b":2}`, `[{"a":"2024-01-01"},{"a":true}]`, `{"":{"a":0},"":0}`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, input string) {
		if _, err := propose(t, input); err != nil && strings.Contains(err.Error(), "types.t") {
			t.Errorf("the schema does not parse: %v", err)
		}
	})
}
