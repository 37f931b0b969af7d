package node_test

import (
	"io"
	"strings"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/testnet"
)

// posts checks the answer to publishing a body.
func (f *httpFixture) posts(query, contentType, body string, status int, want string) {
	f.Helper()
	got, answer := f.open("POST", "/v1/publish/quakes?"+query, body, "Content-Type", contentType)
	if text, _ := io.ReadAll(answer); got != status || !strings.Contains(string(text), want) {
		f.Errorf("?%s, %s, %.40q: got %d %s; want %d with %s", query, contentType, body, got, text, status, want)
	}
}

func TestHTTPWarnsOfAFieldThatGoesByAnotherName(t *testing.T) {
	s := realSite(t, `types.quakes.attributes.operator = { type = "string", field = "Airline Operator" }`)
	t.Parallel()
	f := &httpFixture{T: t, ctx: limited(t), config: s.invite("alice", testnet.Publish("quakes"))}
	f.config.HTTP = "127.0.0.1:0"
	f.startNode()
	f.posts("", "application/json", `{"operator": "X"}`, 200,
		`"warnings":["no record had a value for \"Airline Operator\"; perhaps rename \"operator\" to \"Airline Operator\""]`)
	f.posts("", "application/json", `{"Airline Operator": "X"}`, 200, `{"accepted":1,"rejected":[],"roots":0}`)
	f.posts("", "text/csv", "Strikes of 2024\nAirline Operator,n\nX,1\n", 200, `"warnings":["line 2 is taken as the header`)
}

func TestHTTPReadsBodiesAsPubDoes(t *testing.T) {
	f := newHTTPFixture(t)
	next := f.subscribe("")
	next(api.KindReady)
	const lodz = "\xa3\xf3d\x9f"
	f.posts("", "text/csv", "mag,at\n5,"+lodz+"\n", 422, "encoding")
	f.posts("", "text/csv; charset=klingon", "mag\n5\n", 400, "charset")
	f.posts("no_header=perhaps", "text/csv", "5\n", 400, "true or false")
	f.posts("no_header=true", "application/json", "{}", 400, "text/csv")
	f.posts("records=a&attrs={}", "application/json", "{}", 400, "attrs")
	f.posts("", "application/json", `{"data":{"list":[{"mag":5},{"mag":6}]}}`, 422, "records data.list")
	f.posts("", "text/csv", "mag,at5,Adak6,Anza", 422, "--data-binary")
	f.posts("", "text/csv", "mag,at\n", 200, `"accepted":0`)
	f.posts("no_header=true", "text/csv", "5\n", 422, "column 1")

	for _, c := range []struct{ query, contentType, body, want string }{
		{"", "text/csv; charset=windows-1250", "mag,at\n5," + lodz + "\n", `{"mag":5,"at":"Łódź"}`},
		{"", "application/json; charset=windows-1250", `{"mag":5,"at":"` + lodz + `"}`, `{"mag":5,"at":"Łódź"}`},
		{"encoding=windows-1250", "application/json; charset=utf-8", `{"mag":5,"at":"` + lodz + `"}`, `{"mag":5,"at":"Łódź"}`},
		{"records=data.list", "application/json", `{"data":{"list":[{"mag":6}]}}`, `{"mag":6}`},
	} {
		f.posts(c.query, c.contentType, c.body, 200, `"accepted":1`)
		if e := next(api.KindEvent); string(e.Data) != c.want {
			t.Errorf("%.40q came as %s", c.body, e.Data)
		}
	}
}
