package node_test

import (
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/node"
)

// nested returns an event that has this many levels.
func nested(depth int) string {
	return `{"mag":5,"x":` + strings.Repeat("[", depth-1) + strings.Repeat("]", depth-1) + "}"
}

func TestAJSONPayloadBesideAttributesArrivesAsData(t *testing.T) {
	f := newHTTPFixture(t)
	next := f.subscribe("")
	next(api.KindReady)
	for _, c := range []struct{ payload, data, base64 string }{
		{`{"place": "Adak"}`, `{"place": "Adak"}`, ""},
		// One line cannot hold these byte for byte, and a signature may depend on that.
		{"{\n\"a\": 1\n}", `{"a":1}`, "{\n\"a\": 1\n}"},
		{` {"a":1}`, `{"a":1}`, ` {"a":1}`},
		{`12`, "", `12`},
		{`{"a":1} {}`, "", `{"a":1} {}`},
		{"{\"a\":\"\xff\"}", "", "{\"a\":\"\xff\"}"},
		{nested(10000), "", nested(10000)},
		{`{"a":"\ud83c"}`, "", `{"a":"\ud83c"}`},
	} {
		f.must(f.node.Publish(f.ctx, "quakes", node.Event{Attrs: map[string]any{"mag": 7}, Payload: []byte(c.payload)}))
		if e := next(api.KindEvent); string(e.Attrs) != `{"mag":7}` || string(e.Data) != c.data || string(e.DataBase64) != c.base64 {
			t.Errorf("%.40q came with attrs %s, data %.40q and data_base64 %.40q", c.payload, e.Attrs, e.Data, e.DataBase64)
		}
	}
}

func TestAnEventNestedTooDeepIsRefused(t *testing.T) {
	const limit = 120
	f := newHTTPFixture(t)
	next := f.subscribe("")
	next(api.KindReady)
	for _, depth := range []int{limit + 1, 10000, 10001} {
		err := f.node.Publish(f.ctx, "quakes", node.Event{Payload: []byte(nested(depth))})
		if _, refused := errors.AsType[*node.EventError](err); !refused || !strings.Contains(err.Error(), "120") {
			t.Errorf("%d levels gave %v", depth, err)
		}
	}
	status, body := f.open("POST", "/v1/publish/quakes", nested(10000))
	if got, _ := io.ReadAll(body); status != 422 || !strings.Contains(string(got), "120") {
		t.Errorf("got %d %s", status, got)
	}

	brackets := `{"mag":5,"text":"\\\"` + strings.Repeat("[{", limit) + `","list":[` + strings.Repeat("[],", limit) + `{}]}`
	for _, event := range []string{nested(limit), brackets} {
		f.must(f.node.Publish(f.ctx, "quakes", node.Event{Payload: []byte(event)}))
		if e := next(api.KindEvent); string(e.Data) != event {
			t.Errorf("got %.60s", e.Data)
		}
	}
}

func TestADeepEventThatWasPublishedAllTheSameBlocksNobody(t *testing.T) {
	f := newHTTPFixture(t)
	next, _ := f.stream("durable=d&ack=true")
	f.must(f.node.PublishUnchecked(f.ctx, "quakes", []byte(nested(10000))))
	f.publish(1)
	if e := next(); string(e.Attrs) != `{"mag":5}` || string(e.DataBase64) != nested(10000) {
		t.Errorf("got %s with attrs %s and %d bytes", e.Kind, e.Attrs, len(e.DataBase64))
	}
	if e := next(); e.Seq != 2 {
		t.Errorf("got %+v", e)
	}
}
