package records

import (
	"fmt"
	"strings"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
)

func TestARecordThatWasReadAheadIsTypedAgain(t *testing.T) {
	typeOf := func(attributes string) *schema.Type {
		s, err := schema.Parse("[types.t.attributes]\nk = { type = \"string\" }\n" + attributes)
		if err != nil {
			t.Fatal(err)
		}
		return s.Types[0]
	}
	const (
		number  = `v = { type = "number", use = "filter" }`
		text    = `v = { type = "string" }`
		missing = `w = { type = "string", required = true }`
	)
	for _, c := range []struct{ input, before, after, want string }{
		{"k,V\na,007\nb,8\n", "", number, `{"k":"a","v":7}`},
		{"k,V\na,007\nb,8\n", number, "", `{"k":"a","V":"007"}`},
		{"k,v\na,x\nb,8\n", number, text, `{"k":"a","v":"x"}`},
		{"k,v\na,x\nb,8\n", text, number, `line 2: field "v"`},
		{"k,v,w\na,1,2\nb,8,9\n", number, `v = { type = "number", use = "filter", field = "w" }`, `{"k":"a","v":"1","w":2}`},
		{"k,v\na,01/02/2024\n", `v = { type = "time", use = "filter", layout = "DD/MM/YYYY" }`,
			`v = { type = "time", use = "filter", layout = "MM/DD/YYYY" }`, `"2024-01-02`},
		// What the column has shown of its decimal mark outlasts the change.
		{"k;v\na;1,234\nb;4,5\n", number, number + "\n" + `x = { type = "string" }`, `{"k":"a","v":1.234}`},
		{"k,v\na,1\n", text, missing, `nothing from line 2 on was published: line 1: the header lacks the column "w"`},
		{`{"k":"a"}`, missing, text, `{"k":"a"}`},
		{`{"k":"a"}`, text, missing, `line 1: field "w"`},
	} {
		now := typeOf(c.before)
		reader := &Reader{Options: Options{Whole: true}, Type: func() *schema.Type { return now }}
		var read []Record
		for record := range reader.Read(strings.NewReader(c.input)) {
			read = append(read, record)
		}
		now = typeOf(c.after)
		record, err := reader.Retype(read[0])
		got := string(record.JSON)
		if err != nil {
			got = fmt.Sprint(err)
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%q from %s to %s gave %s, want %s", c.input, c.before, c.after, got, c.want)
		}
	}
}
