package api

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/internal/display"
	"github.com/hedgerow-p2p/hedgerow/internal/endpoint"
)

func TestEnvelopeKeepsDataAsSent(t *testing.T) {
	for data, want := range map[string]string{
		`{"a": 1.50, "b": "<"}`: `{"kind":"event","data":{"a": 1.50, "b": "<"}}`,
		"{\r\n\"a\": \"<\"\n}":  `{"kind":"event","data":{"a":"<"}}`,
		"":                      `{"kind":"event"}`,
	} {
		if got, err := (Envelope{Kind: KindEvent, Data: json.RawMessage(data)}).AppendJSON(nil); string(got) != want {
			t.Errorf("got %s, %v; want %s", got, err, want)
		}
	}
}

func TestSchemaOfFillsInDefaults(t *testing.T) {
	s, err := schema.Parse("[types.t.attributes]\nn = { type = \"number\", min = 0, max = 1, step = 0.1 }")
	if err != nil {
		t.Fatal(err)
	}
	got, _ := display.JSON(SchemaOf(s).Types["t"])
	want := `{"retain":"168h0m0s","forwarders":"members","attributes":{"n":` +
		`{"type":"number","use":"access","field":"n","required":false,"min":0,"max":1,"step":0.1}}}`
	if string(got) != want {
		t.Errorf("got %s", got)
	}
}

func TestASubscriptionNeverEndsWithoutAnError(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, `{"kind":"ready"}`+"\n"+r.URL.Query().Get("filter"))
	}))
	defer server.Close()
	client := &Client{Client: &endpoint.Client{Info: endpoint.Info{URL: server.URL}}}
	ending := func(tail string) (last error) {
		for _, last = range client.Subscribe(t.Context(), "quakes", tail) {
			continue
		}
		return last
	}
	for _, tail := range []string{"", `{"kind":"ev`} {
		if err := ending(tail); !errors.Is(err, ErrStopped) {
			t.Errorf("after %q: got %v, want ErrStopped", tail, err)
		}
	}
	refusal, ok := errors.AsType[*endpoint.StatusError](ending(`{"kind":"error","code":"denied","error":"no"}`))
	if !ok || refusal.Status != http.StatusForbidden {
		t.Errorf("got %#v, want status 403", refusal)
	}
}
