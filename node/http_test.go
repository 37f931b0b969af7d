package node_test

import (
	"context"
	"errors"
	"io"
	"iter"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/internal/endpoint"
	"github.com/hedgerow-p2p/hedgerow/keyserver"
	"github.com/hedgerow-p2p/hedgerow/node"
)

// httpFixture is a node that may publish and read strong quakes, and no alerts.
type httpFixture struct {
	*testing.T
	ctx    context.Context
	server *keyserver.Server
	config node.Config
	node   *node.Node
	client *api.Client

	serverDir string
}

func newHTTPFixture(t *testing.T) *httpFixture {
	t.Helper()
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	f := &httpFixture{T: t, ctx: ctx}
	serverDir, nodeDir := t.TempDir()+"/keyserver", t.TempDir()
	f.serverDir = serverDir

	f.must(keyserver.Init(serverDir, keyserver.InitOptions{Epoch: longEpoch, Schema: `
[types.quakes.attributes]
mag = { type = "number", min = -2, max = 10, step = 0.5 }
[types.alerts.attributes]
level = { type = "string" }`}))
	admin, err := keyserver.OpenAdmin(serverDir)
	f.must(err)
	strong := []string{"quakes: mag >= 4.5"}
	invite, err := admin.Invite("alice", keyserver.Grants{Publish: strong, Subscribe: strong}, time.Hour)
	f.must(err)
	f.server, err = keyserver.Start(ctx, keyserver.Config{Dir: serverDir})
	f.must(err)
	t.Cleanup(func() { _ = f.server.Close() })
	f.config = node.Config{Dir: nodeDir, Invite: invite, HTTP: "127.0.0.1:0"}
	f.startNode()
	return f
}

func (f *httpFixture) startNode() {
	f.Helper()
	n, err := node.Open(f.ctx, f.config)
	f.must(err)
	f.Cleanup(func() { _ = n.Close() })
	f.node = n
	f.client, err = api.Connect(f.ctx, f.config.Dir)
	f.must(err)
}

func (f *httpFixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

// open sends a request with pairs of header names and values.
func (f *httpFixture) open(method, path, body string, headers ...string) (int, io.Reader) {
	f.Helper()
	response := f.request(method, path, strings.NewReader(body), headers...)
	return response.StatusCode, response.Body
}

// request is open for a caller that needs the whole response. The body is closed when the test ends.
func (f *httpFixture) request(method, path string, body io.Reader, headers ...string) http.Response {
	f.Helper()
	request, err := http.NewRequestWithContext(f.ctx, method, f.client.URL+path, body)
	f.must(err)
	request.Header.Set("Authorization", "Bearer "+f.client.Token)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := http.DefaultClient.Do(request)
	f.must(err)
	f.Cleanup(func() { _ = response.Body.Close() })
	return *response
}

// subscribe returns a function that gives the next envelope of a kind.
func (f *httpFixture) subscribe(filter string) func(kind string) api.Envelope {
	next, stop := iter.Pull2(f.client.Subscribe(f.ctx, "quakes", filter))
	f.Cleanup(stop)
	return func(kind string) api.Envelope {
		f.Helper()
		for {
			envelope, err, _ := next()
			if envelope.Kind == kind {
				return envelope
			}
			if envelope.Kind != api.KindHeartbeat {
				f.Fatalf("got %+v, %v; want kind %s", envelope, err, kind)
			}
		}
	}
}

func TestHTTPAnswers(t *testing.T) {
	f := newHTTPFixture(t)
	filtered := func(filter string) string { return "/v1/subscribe/quakes?filter=" + url.QueryEscape(filter) }
	for _, c := range []struct {
		method, path, body string
		status             int
		want               string
	}{
		{"POST", "/v1/publish/quakes", "{\n \"mag\": 5\n}", 200, `{"accepted":1,"rejected":[],"roots":0}`},
		{"POST", "/v1/publish/quakes", "{\"mag\":5}\n\n{\"mag\":\"x\"}\n{\"mag\":6}", 422, `"accepted":2,"rejected":[{"line":3,"field":"mag"`},
		{"POST", "/v1/publish/quakes", `[{"mag":5},7,{"mag":6},{"mag":1}]`, 403, `"record":4,"denied":true`},
		{"POST", "/v1/publish/quakes?decimal=comma", "mag\n5", 400, "text/csv"},
		{"POST", "/v1/publish/quakes", `[{"mag":5},`, 422, `"error":"line 1: the input ends`},
		{"POST", "/v1/publish/quakes", strings.Repeat("x\n", 1002), 422, `"unlisted":2`},
		{"POST", "/v1/publish/quakes", `{"mag":1}`, 403, `"denied":true`},
		{"POST", "/v1/publish/alerts", "", 403, "alerts"},
		{"POST", "/v1/publish/quake", "{}", 404, "did you mean"},
		{"POST", "/v1/publish/quakes?flush=perhaps", "{}", 400, "flush"},
		{"POST", "/v1/publish/quakes?require_stored=true&flush=false", "{}", 400, "needs a flush"},
		{"POST", "/v1/publish/quakes?require_stored=true&timeout=2s", `{"mag":5}`, 503, "invite NAME --relay"},
		{"GET", filtered("magg > 1"), "", 400, "did you mean"},
		{"GET", filtered("mag < 2"), "", 403, "grant"},
		{"GET", "/v1/subscribe/quakes?filtr=x", "", 400, `did you mean \"filter\"`},
		{"GET", "/v1/subscribe/quakes?filter=%zz", "", 400, "not URL-encoded"},
		{"GET", "/v1/schema", "", 200, `"step":0.5`},
		{"GET", "/v1/status", "", 200, `"name":"alice"`},
		{"GET", "/debug/topology?format=dot", "", 200, "digraph"},
		{"GET", "/healthz", "", 200, "ok"},
	} {
		status, body := f.open(c.method, c.path, c.body)
		if got, _ := io.ReadAll(body); status != c.status || !strings.Contains(string(got), c.want) {
			t.Errorf("%s %.40q: got %d %.300s; want %d with %s", c.path, c.body, status, got, c.status, c.want)
		}
	}
}

func TestHTTPStreamsEventsAsSent(t *testing.T) {
	f := newHTTPFixture(t)
	next := f.subscribe("mag >= 2")
	if got := next(api.KindReady).NarrowedTo; !strings.Contains(got, "4.5") {
		t.Errorf("narrowed to %q", got)
	}

	const sent = `{"mag": 5.10, "note": "<b>"}`
	result, err := f.client.Publish(f.ctx, "quakes", []byte(sent), true)
	f.must(err)
	if e := next(api.KindEvent); string(e.Data) != sent || e.Publisher != "alice" || e.Seq != 1 || result.Roots == 0 {
		t.Errorf("got %+v with data %s, after %+v", e, e.Data, result)
	}
	f.open("POST", "/v1/publish/quakes", "mag\n6\n", "Content-Type", "text/csv")
	if e := next(api.KindEvent); string(e.Data) != `{"mag":6}` {
		t.Errorf("got %s from CSV", e.Data)
	}
	f.open("POST", "/v1/publish/quakes?decimal=comma&delimiter=:&encoding=windows-1250&header_line=2", "mag\nmag:at\n6,125:Plze\xf2\n", "Content-Type", "text/csv")
	if e := next(api.KindEvent); string(e.Data) != `{"mag":6.125,"at":"Plzeň"}` {
		t.Errorf("got %s from CSV with options", e.Data)
	}
	f.must(f.node.Publish(f.ctx, "quakes", node.Event{Attrs: map[string]any{"mag": 7}, Payload: []byte{0xff}}))
	if e := next(api.KindEvent); e.Data != nil || string(e.Attrs) != `{"mag":7}` || string(e.DataBase64) != "\xff" {
		t.Errorf("got %+v for a binary event", e)
	}

	f.must(f.node.Close())
	if e := next(api.KindError); e.Code != api.CodeClosed {
		t.Errorf("got %+v on closing", e)
	}
}

func TestHTTPSaysWhatItWaitsFor(t *testing.T) {
	f := newHTTPFixture(t)
	f.must(f.server.Close())
	if e := f.subscribe("mag >= 6")(api.KindHeartbeat); !strings.Contains(e.Waiting, "key server") {
		t.Errorf("got %+v", e)
	}
	f.client.PublishTimeout = 50 * time.Millisecond
	_, err := f.client.Publish(f.ctx, "quakes", []byte(`{"mag":5}`), true)
	if refusal, ok := errors.AsType[*endpoint.StatusError](err); !ok || refusal.Status != http.StatusServiceUnavailable {
		t.Errorf("got %v, want status 503", err)
	}
}

func TestDrainWaitsForTheLastClient(t *testing.T) {
	f := newHTTPFixture(t)
	lease, err := f.client.Lease(f.ctx)
	f.must(err)
	ended, cancel := context.WithCancel(f.ctx)
	cancel()
	if f.node.Drain(ended) == nil {
		t.Fatal("drained in spite of a lease")
	}
	_, err = f.client.Publish(f.ctx, "quakes", []byte(`{"mag":5}`), true)
	f.must(err)

	f.must(lease.Close())
	f.must(f.node.Drain(f.ctx))
	if status, _ := f.open("GET", "/v1/lease", ""); status != http.StatusServiceUnavailable {
		t.Errorf("a client after draining got status %d", status)
	}
}
