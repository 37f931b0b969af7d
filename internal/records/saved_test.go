package records

import (
	"cmp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
)

func TestEveryWayOfSavingGivesTheSameEvents(t *testing.T) {
	const plain = "mag,net,note\n1.234,Köln,€\n-4.5,NA,b\n,ak,c\n"
	want := []string{`{"mag":1.234,"net":"Köln","note":"€"}`, `{"mag":-4.5,"net":"NA","note":"b"}`, `{"mag":null,"net":"ak","note":"c"}`}
	with := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(plain) }
	wide, _ := unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(with(",", "\t", "\n", "\r\n"))
	for name, input := range map[string]string{
		"plain":           plain,
		"byte-order mark": byteOrderMark + plain,
		"UTF-16":          wide,
		"CRLF":            with("\n", "\r\n"),
		"CR":              "Title\r" + with("\n", "\r"),
		"semicolons":      with(",", ";"),
		"decimal commas":  with(",", ";", ".", ","),
		"quoted commas":   with("1.234", `"1,234"`, "-4.5", `"−4,5"`),
		"bars and spaces": with(",", "| "),
		"title":           "[Draft] Quakes, by net\n\n" + plain,
		"padded title":    "Quakes,,\nnet,all,\n,,\n" + plain,
		"sep line":        "sep=;\n" + with(",", ";"),
		"empty rows":      with("\n", "\n\n,,\n"),
		"header":          with("mag,net", " MAG ,Net "),
		"stray spaces":    with("ak", " ak "),
		"NA":              with("\n,", "\nNA,"),
		"dash":            with("\n,", "\n-,"),
	} {
		t.Run(name, func(t *testing.T) {
			o := Options{Whole: true}
			var got, cells []string
			for record, err := range o.Read(strings.NewReader(input), quakes(t)) {
				if err != nil {
					t.Fatal(err)
				}
				got = append(got, string(record.JSON))
			}
			if !slices.Equal(got, want) {
				t.Errorf("Read gave %q", got)
			}
			for fields, err := range o.Scan(strings.NewReader(input)).Fields() {
				if err != nil {
					t.Fatal(err)
				}
				number := fields[0].Number
				if strings.Contains(fields[0].Text, ",") {
					number = cmp.Or(fields[0].WithComma, number)
				}
				cells = append(cells, strings.ToLower(fields[0].Name), number, fields[1].Text)
			}
			if got := strings.Join(cells, " "); got != "mag 1.234 Köln mag -4.5 NA mag  ak" {
				t.Errorf("Fields gave %q", got)
			}
		})
	}
}

func TestNothingAmbiguousIsGuessed(t *testing.T) {
	const either = `bad: line 2: field "mag": "1,234" is 1.234 with a decimal comma, but 1234 with a decimal point: give --decimal comma or`
	for _, c := range []struct {
		options     Options
		input, want string
	}{
		{Options{}, "mag;x\n1,234;a", either},
		{Options{}, "mag,x\n\"1,234\",a\n4.5,b\n", either},
		{Options{}, "mag,x\n\"1,234\",\"1,2\"", either},
		{Options{}, "mag;x\n1,234;a\n4,5;b\n4.5;c\n", either},
		{Options{}, "mag;x\n1.234;a", `bad: line 2: field "mag": "1.234" is 1234 with a decimal comma`},
		{Options{}, "mag\tx\n1.234\t4,5", `bad: line 2: field "mag": "1.234" is 1234 with a decimal comma`},
		{Options{}, "mag;x\n1,234;4,5", either},
		{Options{}, "mag;x\n0,234;a", `2 {"mag":0.234,`},
		{Options{}, "mag;x\n1.234;a\n2.345,6;b\n", `2 {"mag":1234,`},
		{Options{}, "mag;x\n-1\u202f234,5;a", `2 {"mag":-1234.5,`},
		{Options{}, "mag;x\n1,23,4;a", `bad: line 2: field "mag": "1,23,4" is not a number`},
		{Options{Decimal: "comma"}, "mag;x\n1,234;a", `2 {"mag":1.234,`},
		{Options{Decimal: "point"}, "mag;x\n1,234;a", `2 {"mag":1234,`},
		{Options{Decimal: "comma"}, "mag;x\n4.5;a", `bad: line 2: field "mag": "4.5" is not a number with a decimal comma`},
		{Options{Encoding: "windows-1251"}, "net\n\xcc\xee\xf1\xea\xe2\xe0", `2 {"net":"Москва"}`},
		{Options{}, "n\x00e\x00t\x00", "end: the input is not UTF-8 text: if it is UTF-16, give --encoding"},
		{Options{Delimiter: ":", HeaderLine: 2}, "mag:net\nx:net\n1:a", `3 {"x":"1","net":"a"}`},
		{Options{}, "mag,net\n-,-\n1,a", "bad: line 2: the row looks like units"},
	} {
		if got := transcript(c.options.Read(strings.NewReader(c.input), quakes(t))); len(got) == 0 || !strings.HasPrefix(got[0], c.want) {
			t.Errorf("%q gave %q, want %s", c.input, got, c.want)
		}
	}
}

func TestGuessesAreToldOnce(t *testing.T) {
	var notes []string
	o := Options{Note: func(note string) { notes = append(notes, note) }}
	transcript(o.Read(strings.NewReader("Title\nnet,x\na,b\nnet,x\nc,d\nnet,x\n"), quakes(t)))
	if len(notes) != 2 || !strings.HasPrefix(notes[0], "line 2 is taken as the header") || !strings.Contains(notes[1], "repeats the header") {
		t.Errorf("got %q", notes)
	}
}

func TestTimesInCellsGetOneSpelling(t *testing.T) {
	s, err := schema.Parse(`types.t.attributes.at = { type = "time", use = "filter", layout = "DD.MM.YYYY" }`)
	if err != nil {
		t.Fatal(err)
	}
	got := transcript(Options{}.Read(strings.NewReader("at\n01.07.2023 06:00\n2023-07-01 06:00:00.50+0200\n-\n"), s.Types[0]))
	if want := []string{`2 {"at":"2023-07-01T06:00:00"}`, `3 {"at":"2023-07-01T06:00:00.50+02:00"}`, `4 {"at":null}`}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}
