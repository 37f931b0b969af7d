package api

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/internal/endpoint"
)

func seat(id, parent string, local bool) Seat {
	s := Seat{ID: id, Name: id, Local: local}
	if parent != "" {
		s.Parent = &parent
	}
	return s
}

func view(seats ...Seat) Topology {
	return Topology{Trees: []Tree{{Type: "quakes", Attribute: "mag", Seats: seats}}}
}

func drawn(t *testing.T, topology Topology, format string) string {
	t.Helper()
	w := httptest.NewRecorder()
	topology.ServeHTTP(w, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/?format="+format, nil))
	return w.Body.String()
}

func TestMergeTakesEachSeatFromItsHolder(t *testing.T) {
	merged := Merge(
		view(seat("b", "", false), seat("c", "b", true)),
		view(seat("a", "", false), seat("b", "a", true), seat("c", "b", false)),
		view(seat("a", "", true)),
	)
	if got, want := drawn(t, merged, "text"), "quakes by mag\n  a  (root)\n    b\n      c\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if got := merged.MaxDepth(); got != 3 {
		t.Errorf("depth %d, want 3", got)
	}
}

func TestRolesAndTrafficAreDrawn(t *testing.T) {
	hub, leaf := seat("hub", "", true), seat("leaf", "hub", true)
	hub.Relay, leaf.Credential, leaf.Received = true, "mag 4 to 8", new(uint64(7))
	own := view(hub, leaf, Seat{ID: "lost", Detached: true, Local: true})
	own.Publishers = []Publisher{
		{Type: "quakes", Peer: "p", Name: "sensor", Local: true},
		{Type: "quakes", Name: "hearsay"},
		{Type: "alerts", Name: "siren", Local: true},
	}
	want := "quakes by mag, published by sensor\n  hub  (root, relay)\n    leaf: mag 4 to 8  (7 received)\n  unknown member  (no parent)\n"
	if got := drawn(t, Merge(own), "text"); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if got := drawn(t, Merge(own), "dot"); !strings.Contains(got, `"0/p" -> "0/hub"`) || strings.Count(got, "->") != 2 {
		t.Errorf("the publisher should feed just the root in %s", got)
	}
}

func TestCyclesAndOrphansAreDrawnOnce(t *testing.T) {
	got := drawn(t, view(seat("a", "b", true), seat("b", "a", true), seat("c", "gone", true)), "text")
	if want := "quakes by mag\n  c  (no parent)\n  a  (no parent)\n    b\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestUsersTextStaysText(t *testing.T) {
	topology := view(Seat{ID: "1", Name: "\x1b[2J\n", Credential: `net = "a\"]; x`})
	if got, want := drawn(t, topology, "text"), `\x1b[2J\n: net`; !strings.Contains(got, want) {
		t.Errorf("%q lacks %q", got, want)
	}
	if got, want := drawn(t, topology, "dot"), `[label="\\x1b[2J\\n\nnet = \"a\\\"]; x"];`; !strings.Contains(got, want) {
		t.Errorf("%s lacks %s", got, want)
	}
}

func TestEmptyListsAreNotNull(t *testing.T) {
	status, _ := json.Marshal(Status{})
	if got := string(status) + drawn(t, Topology{}, "json"); strings.Contains(got, "null") {
		t.Error(got)
	}
}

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
	got, _ := Marshal(SchemaOf(s).Types["t"])
	want := `{"retain":"1h0m0s","forwarders":"members","attributes":{"n":` +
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
