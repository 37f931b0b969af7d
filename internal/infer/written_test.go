package infer

import (
	"strings"
	"testing"
)

func TestTextThatLooksLikeANumberStaysText(t *testing.T) {
	for values, want := range map[string]string{
		"192.168.100.200|192.168.100.201": "string",
		"10.0.0.1|192.168.100.201":        "string",
		"1.100.200|1.101.300":             "string",
		"1.100.200|2.5":                   "string",
		"1.2.3|1.10":                      "string",
		"1.9|1.10|1.11":                   "string",
		"+4930123|+4930124":               "string",
		"555 123 456|112":                 "string",
		"110 001|560 034":                 "string",
		"255,128,100|100,200,250":         "string",
		"007|12":                          "string",
		"01|12":                           "string",
		"00.5|1.5":                        "string",
		"1E5|2E3":                         "string",
		"1e5|2e3":                         "string",
		"12E3|1234":                       "string",
		"1.|2.":                           "string",
		"12345678901234567890|1":          "string",
		"1,23,456|1,000":                  "string",
		"1234-5-6|4321-1-2":               "string",
		"1.10|2.50":                       "number",
		"4.50|5.1":                        "number",
		"0|0.5|-0.25":                     "number",
		"1E3|1012.5":                      "number",
		"1.234.567,5|2.345.678":           "number",
		"+1.5|+2":                         "number",
		"+5|-3":                           "integer",
		"1e3|1012":                        "integer",
		"83.200.000|645.000":              "integer",
		"1 234 567|12 345":                "integer",
		"1,234,567|2,345,678":             "integer",
		"2016-12-31T23:59:60Z|9999-12-31": "time",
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

func TestDataIsNotTakenForAHeader(t *testing.T) {
	const refused, warned, taken = "refused", "warned of", "taken"
	for input, want := range map[string]string{
		"2024-01-01T00:00:00Z,north,4.5\n2024-01-01T01:00:00Z,south,5\n": refused,
		"north,up,4.5\nsouth,down,5\n":                                   refused,
		"north,10.0.0.1\nsouth,10.0.0.2\n":                               refused,
		"north,true\nsouth,false\n":                                      refused,
		"A17,north\nB22,south\n":                                         refused,
		"Ann,Paris\nBob,Rome\nCy,Paris\n":                                refused,
		"a,,1\nb,c,d\ne,f,2\n":                                           refused,
		"Ann,Paris\nBob,Rome\n":                                          warned,
		"north,NA\nsouth,4.5\n":                                          warned,
		"north,failed\nsouth,4.5\nnorth,5\n":                             warned,
		"site\nnorth\nsouth\n":                                           warned,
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
		`{"rows":[{"v":1}]}` + "\n" + `{"rows":[{"v":2}]}`:                                     "give --records rows ",
		`{"features":[{"type":"Feature","properties":{"v":1}}],"type":"FeatureCollection"}`:    `field = "properties.v"`,
		`{"a":1,"b":1,"c":1,"d":1,"e":1,"f":1,"g":1,"h":1,"i":1,"j":1,"k":1,"tags":[{"v":1}]}`: `k = { type = "integer"`,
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
