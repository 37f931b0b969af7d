package infer

import (
	"strings"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/internal/records"
)

func TestTextThatLooksLikeANumberStaysText(t *testing.T) {
	for values, want := range map[string]string{
		"192.168.100.200|192.168.100.201":   "string",
		"10.0.0.1|192.168.100.201":          "string",
		"1.100.200|1.101.300":               "string",
		"1.100.200|2.5":                     "string",
		"1.2.3|1.10":                        "string",
		"1.9|1.10|1.11":                     "string",
		"+4930123|+4930124":                 "string",
		"555 123 456|112":                   "string",
		"110 001|560 034":                   "string",
		"255,128,100|100,200,250":           "string",
		"007|12":                            "string",
		"01|12":                             "string",
		"00.5|1.5":                          "string",
		"1E5|2E3":                           "string",
		"1e5|2e3":                           "string",
		"12E3|1234":                         "string",
		"1.|2.":                             "string",
		"12345678901234567890|1":            "string",
		"1,23,456|1,000":                    "string",
		"1234-5-6|4321-1-2":                 "string",
		"+49|+44|1":                         "string",
		"+4930123|0":                        "string",
		"9007199254740993|1":                "string",
		"3.8|3.10|2.7":                      "string",
		"1.10|2.5|3":                        "number",
		"1.1|2.10|3.25":                     "number",
		"1500|1E6|2000":                     "integer",
		"+5|+3|0":                           "integer",
		"100,000,000|250,000,000":           "integer",
		"100,050,200|250,125,300":           "integer",
		"3.645.000|1.841.000":               "integer",
		"1700000000000000|1700000000000001": "integer",
		"1.10|2.50":                         "number",
		"4.50|5.1":                          "number",
		"0|0.5|-0.25":                       "number",
		"1E3|1012.5":                        "number",
		"1.234.567,5|2.345.678":             "number",
		"+1.5|+2":                           "number",
		"+5|-3":                             "integer",
		"1e3|1012":                          "integer",
		"83.200.000|645.000":                "integer",
		"1 234 567|12 345":                  "integer",
		"1,234,567|2,345,678":               "integer",
		"2016-12-31T23:59:60Z|9999-12-31":   "time",
	} {
		got, err := propose(t, "x\tn\n"+strings.ReplaceAll(values, "|", "\t1\n")+"\t1\n")
		if !strings.Contains(got, `x = { type = "`+want) {
			t.Errorf("%s is no %s: %v", values, want, err)
		}
	}
	if got, err := propose(t, "App version,n\n1.10,1\n2.20,2\n"); !strings.Contains(got, `app_version = { type = "string"`) {
		t.Errorf("got %s%v", got, err)
	}
}

func TestOnlyNumberAttributesShowTheDecimalMark(t *testing.T) {
	for _, c := range []struct{ input, only, want string }{
		{"host\ttemp\n192.168.100.200\t21.375\n", "host,temp", "Always 21.375."},
		{"note;temp\n4,5;21,375\nnone;1\n", "note,temp", "give --decimal"},
		{"load;temp\n4,5;21,375\n", "load,temp", "Always 21.375."},
		{"load;temp\n4,5;21,375\n", "temp", "give --decimal"},
		{"load;temp\n1.234,5;21.375\n", "load,temp", "Always 21375."},
		// pub would meet the first number long before the one that explains it.
		{"a;b\n1,234;1\n" + strings.Repeat("1;1\n", 1<<14) + "4,5;1\n", "a,b", "give --decimal"},
	} {
		got, err := propose(t, c.input, c.only)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%.60q gave %s, want %s", c.input, got, c.want)
		}
	}
}

func TestListsAreNotTakenForDecimalsInSilence(t *testing.T) {
	for _, c := range []struct {
		decimal, input, kind string
		warned               bool
	}{
		{"", "k,x\na,\"80,443\"\nb,\"22,80\"\nc,\"8080\"\n", "string", true},
		{"", "k\tx\na\t1,2\nb\t3,4\nc\t5,10\n", "string", true},
		{"", "load\tx\n4.5\t1,2\n5.5\t3,4\n", "string", true},
		{"", "k,x\na,\"1,2\"\nb,\"3,4\"\n", "number", true},
		{"", "y\tx\n5,6\t1,2\n7,8\t3,4\n", "number", true},
		{"", "k\tx\na\t1,20\nb\t3,45\n", "number", true},
		{"", "k\tx\na\t1,2\nb\t3,04\n", "number", false},
		{"", "y\tx\n-5,6\t1,2\n7,8\t5,10\n", "number", false},
		{"", "k;x\na;1,2\nb;5,10\n", "number", false},
		{"comma", "k\tx\na\t1,2\nb\t5,10\n", "number", false},
		{"point", "k\tx\na\t1,200\nb\t5,100\n", "integer", false},
	} {
		p, err := proposeWith(records.Options{Decimal: c.decimal}, c.input)
		warned := strings.Contains(strings.Join(p.Warnings, "\n"), "--decimal comma")
		if !strings.Contains(p.TOML, `x = { type = "`+c.kind) || warned != c.warned {
			t.Errorf("%q gave the warnings %q, the error %v and\n%s", c.input, p.Warnings, err, p.TOML)
		}
	}
}

func TestDataIsNotTakenForAHeader(t *testing.T) {
	const refused, warned, taken = "refused", "warned of", "taken"
	for input, want := range map[string]string{
		"2024-01-01T00:00:00Z,north,4.5\n2024-01-01T01:00:00Z,south,5\n": refused,
		"north,up,4.5\nsouth,down,5\n":                                   refused,
		"north,10.0.0.1\nsouth,10.0.0.2\n":                               refused,
		"north,true\nsouth,false\n":                                      refused,
		"A17,north\nB22,south\nC5,east\n":                                refused,
		"Ann,Paris\nBob,Rome\nCy,Paris\nDi,Paris\n":                      refused,
		"a,,1\nb,c,d\ne,f,2\n":                                           refused,
		"Ann,Paris\nBob,Rome\n":                                          warned,
		"north,NA\nsouth,4.5\n":                                          warned,
		"north,failed\nsouth,4.5\nnorth,5\n":                             warned,
		"site\nnorth\nsouth\n":                                           warned,
		"north,2023\nsouth,1999\n":                                       refused,
		"north,None\nsouth,4.5\neast,4.7\n":                              warned,
		"north,ND\nsouth,4.5\neast,4.7\n":                                warned,
		"north,-inf\nsouth,4.5\neast,4.7\n":                              warned,
		"north,\\N\nsouth,4.5\neast,4.7\n":                               warned,
		"north,<LOD\nsouth,4.5\neast,4.7\n":                              warned,
		"north,#DIV/0!\nsouth,4.5\neast,4.7\n":                           warned,
		"north,unknown\nsouth,4.5\neast,4.7\n":                           warned,
		"ann@x.org,withheld\nbo@x.org,34\ncy@x.org,41\n":                 warned,
		"name,address2,city\nAnn,Flat 2,Leeds\nBo,4B,York\nCy,A4,Hull\n": warned,
		"host,ec2,owner\nweb,m5,ann\ndb,t3,bo\n":                         warned,
		"respondent,Q1,Q2\nann,A1,B2\nbo,A3,B1\n":                        warned,
		"name,type,owner\nid,type,ann\nlabel,string,bo\n":                warned,
		"name,type,owner\nid,type,ann\n":                                 warned,
		"name,2023\nann,5\nbo,absent\ncy,6\n":                            warned,
		"country,code,2022,2023\nUK,GB,1.5,2.5\n":                        warned,
		"site,#visits\nnorth,4\n":                                        taken,
		"temp\n4.5\n5\n":                                                 taken,
		"site,pm25,NA\nnorth,4.5,1\n":                                    taken,
		"id,n\n{0A1B-22},1\n":                                            taken,
		"id,n\n{0A1B-22},1\nid,n\n{0A1B-23},2\n":                         taken,
	} {
		schema, err := propose(t, input)
		got := taken
		switch {
		case err != nil && strings.Contains(err.Error(), "--no-header"):
			got = refused
		case err != nil:
			got = err.Error()
		case strings.Contains(schema, "--no-header"):
			got = warned
		}
		if got != want {
			t.Errorf("the first line of %q was %s, not %s", input, got, want)
		}
	}
}

func TestAWrapperGetsNoSchema(t *testing.T) {
	const order = `{"id":1,"items":[{"sku":"a"},{"sku":"b"}]}` + "\n"
	for input, want := range map[string]string{
		`{"ttl":5,"data":{"stations":[{"v":1},{"v":2}]}}`:                                      "give --records data.stations ",
		`{"rows":[{"v":1}]}` + "\n" + `{"rows":[{"v":2}]}`:                                     `no field can be an attribute: "rows"`,
		`{"features":[{"type":"Feature","properties":{"v":1}}],"type":"FeatureCollection"}`:    `field = "properties.v"`,
		`{"a":1,"b":1,"c":1,"d":1,"e":1,"f":1,"g":1,"h":1,"i":1,"j":1,"k":1,"tags":[{"v":1}]}`: `k = { type = "integer"`,
		`{"v":1,"errors":[]}` + "\n" + `{"errors":[]}`:                                         `v = { type = "integer"`,
		`{"id":1,"items":[{"id":5,"sku":"a"}]}` + "\n" + `{"id":2,"sku":"b","items":[]}`:       `sku = { type = "string"`,
		`[{"page":1,"total":2,"data":[{"v":1},{"v":2}]}]`:                                      "give --records data ",
		`{"page":1,"data":[{"v":1}]}` + "\n" + `{"page":2,"data":[{"v":2}]}`:                   "give --records data ",
		order + order: `--records "items"`,
		`{"v":1,"deep":` + strings.Repeat(`{"a":`, 100) + "1" + strings.Repeat("}", 101):         `v = { type = "integer"`,
		`{"v":1,"deep":` + strings.Repeat(`[{"a":`, 1e5) + "1" + strings.Repeat("}]", 1e5) + "}": "line 1: ",
	} {
		got, err := propose(t, input)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("%.80s gave %s, want %s", input, got, want)
		}
	}
}
