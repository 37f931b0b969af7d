package node_test

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"mime"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// A contract holds a node's answers to the OpenAPI file that it serves.
type contract struct {
	*httpFixture
	doc        *openapi3.T
	operations map[string]*openapi3.Operation
	routes     http.ServeMux
	// unproven has the routes that have not yet answered with success.
	unproven map[string]*openapi3.Operation
}

func newContract(t *testing.T) *contract {
	c := &contract{httpFixture: newHTTPFixture(t), operations: map[string]*openapi3.Operation{}}
	_, body := c.open("GET", "/v1/openapi.yaml", "")
	var err error
	c.doc, err = openapi3.NewLoader().LoadFromIoReader(body)
	c.must(err)
	c.must(c.doc.Validate(c.ctx))
	for path, item := range c.doc.Paths.Map() {
		for method, operation := range item.Operations() {
			c.operations[method+" "+path] = operation
			c.routes.Handle(method+" "+path, http.NotFoundHandler())
		}
	}
	c.unproven = maps.Clone(c.operations)
	return c
}

// ask checks an answer's status and media type. Each call of next validates
// one more JSON value of the body.
func (c *contract) ask(status int, line, body string, headers ...string) (next func() []byte) {
	c.Helper()
	method, path, _ := strings.Cut(line, " ")
	return c.validate(status, c.request(method, path, strings.NewReader(body), headers...))
}

func (c *contract) validate(status int, response http.Response) (next func() []byte) {
	c.Helper()
	line := response.Request.Method + " " + response.Request.URL.RequestURI()
	_, route := c.routes.Handler(response.Request)
	described := c.operations[route].Responses.Status(response.StatusCode)
	if response.StatusCode != status || described == nil {
		c.Fatalf("%s: got %d, want %d and the file to list it", line, response.StatusCode, status)
	}
	if status < 300 {
		delete(c.unproven, route)
	}
	if response.Header.Get("Retry-After") != "" && described.Value.Headers["Retry-After"] == nil {
		c.Errorf("%s: the file does not list Retry-After", line)
	}
	mediaType, _, _ := mime.ParseMediaType(response.Header.Get("Content-Type"))
	content := described.Value.Content[mediaType]
	if content == nil && status != http.StatusNoContent {
		c.Fatalf("%s: the file does not list %s", line, mediaType)
	}
	lines := bufio.NewReader(response.Body)
	next = func() (text []byte) {
		c.Helper()
		for len(bytes.TrimSpace(text)) == 0 || bytes.HasPrefix(text, []byte("id: ")) ||
			bytes.HasPrefix(text, []byte("retry: ")) {
			var err error
			text, err = lines.ReadBytes('\n')
			c.must(err)
		}
		text = bytes.TrimPrefix(text, []byte("data: "))
		var value any
		c.must(json.Unmarshal(text, &value))
		if err := content.Schema.Value.VisitJSON(value); err != nil {
			c.Errorf("%s: %.600v", line, err)
		}
		return text
	}
	if mediaType != "application/json" {
		return next
	}
	answer := next()
	return func() []byte { return answer }
}

func (c *contract) until(kind string, next func() []byte) (envelope api.Envelope) {
	c.Helper()
	for envelope.Kind != kind {
		envelope = api.Envelope{}
		c.must(json.Unmarshal(next(), &envelope))
	}
	return envelope
}

func TestOpenAPIDescribesTheHandlers(t *testing.T) {
	c := newContract(t)
	file, served := slices.Sorted(maps.Keys(c.operations)), slices.Sorted(slices.Values(c.node.Routes()))
	if !slices.Equal(file, served) {
		t.Fatalf("the file has\n%q\nand the node has\n%q", file, served)
	}
	c.checkParameters()
	c.checkWhoMayAsk()
	for name, shape := range map[string]reflect.Type{
		"Status": reflect.TypeFor[report.Status](), "Schema": reflect.TypeFor[api.Schema](),
		"Topology": reflect.TypeFor[report.Topology](),
		"Envelope": reflect.TypeFor[api.Envelope](), "PublishResult": reflect.TypeFor[api.PublishResult](),
		"AudienceMember": reflect.TypeFor[report.AudienceMember](), "Diagnosis": reflect.TypeFor[report.Diagnosis](),
		"Token": reflect.TypeFor[report.Token](), "NewToken": reflect.TypeFor[api.NewToken](), "Edited": reflect.TypeFor[api.Count](),
	} {
		checkKeys(t, name, shape, c.doc.Components.Schemas[name].Value)
	}

	lines := c.ask(200, "GET /v1/subscribe/quakes?durable=all&ack=true", "")
	events := c.ask(200, "GET /v1/subscribe/quakes?filter=mag%3E1", "", "Accept", "text/event-stream")
	c.until(api.KindReady, lines)
	c.until(api.KindReady, events)
	c.ask(200, "POST /v1/publish/quakes", `{"mag": 5}`)
	c.ask(200, "POST /v1/publish/quakes?attrs="+url.QueryEscape(`{"mag": 6}`), "\xff")
	c.until(api.KindEvent, events)
	c.until(api.KindEvent, lines)
	ack, _ := json.Marshal(c.until(api.KindEvent, lines).Ack)
	c.ask(204, "POST /v1/durable/all/ack/"+string(ack), "")
	c.ask(409, "POST /v1/durable/none/ack/1", "")
	c.ask(409, "GET /v1/subscribe/quakes?durable=all&ack=true", "")
	c.ask(409, "DELETE /v1/durable/all", "")
	c.ask(404, "DELETE /v1/durable/none", "")
	unused, err := c.node.Subscribe(c.ctx, "quakes", "", node.Durable("unused"))
	c.must(err)
	unused.Close()
	c.ask(204, "DELETE /v1/durable/unused", "")

	c.proveGroups()
	c.proveTokens()
	c.until(api.KindCaughtUp, c.ask(200, "GET /v1/subscribe/quakes?latest=mag", ""))
	c.ask(200, "POST /v1/publish/quakes?more=true", `{"mag": 5}`, api.IdempotencyKey, "k")
	c.ask(200, "POST /v1/publish/quakes", `{"mag": 5}`, api.IdempotencyKey, "k")
	c.ask(422, "POST /v1/publish/quakes", `{"mag": 6}`, api.IdempotencyKey, "k")

	c.ask(422, "POST /v1/publish/quakes", `{"mag": "big"}`)
	c.ask(403, "POST /v1/publish/quakes", `{"mag": 1}`)
	c.ask(400, "POST /v1/publish/quakes?attrs=null", "")
	c.ask(413, "POST /v1/publish/quakes?attrs={}", strings.Repeat("x", 16<<20+1))
	c.ask(404, "POST /v1/publish/quake", "")
	c.ask(403, "GET /v1/subscribe/alerts", "")
	c.ask(200, "GET /v1/audience/quakes", "")
	c.ask(200, "PUT /v1/audience/quakes/alice", "")
	c.ask(200, "GET /v1/audience/quakes", "")
	c.ask(200, "GET /v1/status?refresh=true", "")
	c.ask(204, "DELETE /v1/audience/quakes/alice", "")
	c.ask(400, "DELETE /v1/audience/quakes/alice", "")
	for _, path := range []string{
		"/v1/status", "/v1/schema", "/v1/lease", "/v1/openapi.yaml", "/healthz",
		"/metrics", "/v1/doctor?type=quakes&filter=mag%3E1&wait=1ms", "/v1/doctor?type=alerts",
		"/debug/", "/debug/topology", "/debug/topology?format=dot", "/debug/topology?format=text",
	} {
		c.ask(200, "GET "+path, "")
	}
	c.must(c.node.Close())
	c.until(api.KindError, lines)
	if len(c.unproven) > 0 {
		t.Errorf("no success was validated for %q", slices.Sorted(maps.Keys(c.unproven)))
	}
}

func (c *contract) proveGroups() {
	worker := c.ask(200, "GET /v1/subscribe/quakes?group=g&max_deliver=1", "")
	ready := c.until(api.KindReady, worker)
	c.publish(6)
	for _, answer := range []string{"park", "ack", "nak"} {
		first, second := c.until(api.KindEvent, worker), c.until(api.KindEvent, worker)
		c.ask(204, fmt.Sprintf("POST /v1/durable/g/%s/%d,%d", answer, first.Ack, second.Ack), "")
	}
	letter := c.until(api.KindEvent, c.ask(200, "GET /v1/durable/g/dead", ""))
	c.ask(200, fmt.Sprint("POST /v1/durable/g/retry?id=", letter.ID), "")
	c.ask(200, "DELETE /v1/durable/g/dead", "")
	c.ask(204, fmt.Sprint("POST /v1/durable/g/leave/", ready.Worker), "")
	c.until(api.KindError, worker)
	c.ask(409, "POST /v1/durable/g/leave/1", "")
	c.ask(409, "POST /v1/durable/g/nak/1", "")
	c.ask(400, "POST /v1/durable/g/nak/x", "")
	c.ask(404, "GET /v1/durable/none/dead", "")
}

func (c *contract) proveTokens() {
	const wanted = `{"name": "app", "subscribe": ["quakes: mag >= 6"], "expires": "2200-01-01T00:00:00Z"}`
	var token api.NewToken
	c.must(json.Unmarshal(c.ask(200, "POST /v1/tokens", wanted)(), &token))
	c.ask(409, "POST /v1/tokens", wanted)
	c.ask(403, "POST /v1/tokens", `{"name": "wide", "subscribe": ["quakes"]}`)
	c.ask(400, "POST /v1/tokens", `{"name": "app", "expire": 1}`)
	c.ask(200, "GET /v1/tokens", "")
	for line, status := range map[string]int{
		"GET /v1/status": 200, "GET /v1/schema": 200, "GET /healthz": 200, "GET /metrics": 403, "POST /v1/publish/quakes": 403,
	} {
		c.ask(status, line, "", "Authorization", "Bearer "+token.Secret)
	}
	c.ask(204, "DELETE /v1/tokens/app", "")
	c.ask(404, "DELETE /v1/tokens/app", "")
}

// requestFor returns a method and a path that reach a route.
func requestFor(route string) string {
	return strings.NewReplacer("{type}", "quakes", "{name}", "x", "{ticket}", "1", "{worker}", "1").Replace(route)
}

// checkWhoMayAsk tries each route with no token, a wrong one, and one that has every right that a token can have.
func (c *contract) checkWhoMayAsk() {
	strong := []string{"quakes: mag >= 4.5"}
	secret, err := c.node.AddToken(c.ctx, report.Token{Name: "all", Subscribe: strong, Publish: strong, Metrics: true})
	c.must(err)
	for route, operation := range c.operations {
		method, path, _ := strings.Cut(requestFor(route), " ")
		as := func(secret string) http.Response {
			return c.request(method, path, nil, "Authorization", "Bearer "+secret)
		}
		security := *cmp.Or(operation.Security, &c.doc.Security)
		listed := len(security) == 0 || slices.ContainsFunc(security, func(way openapi3.SecurityRequirement) bool { return way["token"] != nil })
		if response := as(secret); !listed {
			c.validate(403, response)
		} else if status := response.StatusCode; status == 401 || status == 403 || operation.Responses.Status(status) == nil {
			c.Errorf("%s: the file lets a token in, and it got %d", route, status)
		}
		if len(security) == 0 {
			continue
		}
		c.validate(401, as(""))
		refusal := as("wrong")
		for tries := 0; refusal.StatusCode == http.StatusUnauthorized && tries < 100; tries++ {
			refusal = as("wrong")
		}
		if c.validate(429, refusal); refusal.Header.Get("Retry-After") == "" {
			c.Errorf("%s: no Retry-After came with the 429", route)
		}
	}
}

// checkParameters learns a route's parameters from how it refuses an unknown one.
func (c *contract) checkParameters() {
	for route, operation := range c.operations {
		if !strings.Contains(route, "{type}") && !slices.Contains([]string{"doctor", "dead", "retry"}, route[strings.LastIndex(route, "/")+1:]) {
			continue
		}
		var refusal struct{ Error string }
		c.must(json.Unmarshal(c.ask(400, requestFor(route)+"?zzzzzzzz=1", "")(), &refusal))
		_, list, _ := strings.Cut(refusal.Error, "choose from ")
		heeded := strings.Fields(strings.ReplaceAll(list, ",", ""))
		var described []string
		for _, p := range operation.Parameters {
			if p.Value.In == openapi3.ParameterInQuery {
				described = append(described, p.Value.Name)
			}
		}
		slices.Sort(heeded)
		slices.Sort(described)
		if !slices.Equal(heeded, described) {
			c.Errorf("%s takes %q, and the file has %q", route, heeded, described)
		}
	}
}

// checkKeys covers the keys that the answers above happen to leave out.
func checkKeys(t *testing.T, where string, shape reflect.Type, described *openapi3.Schema) {
	switch kind := shape.Kind(); {
	case kind == reflect.Pointer:
		checkKeys(t, where, shape.Elem(), described)
	case kind == reflect.Slice && described.Items != nil:
		checkKeys(t, where, shape.Elem(), described.Items.Value)
	case kind == reflect.Map && described.AdditionalProperties.Schema != nil:
		checkKeys(t, where, shape.Elem(), described.AdditionalProperties.Schema.Value)
	case kind == reflect.Struct && shape.PkgPath() != "time":
		unmatched := maps.Clone(described.Properties)
		for _, field := range reflect.VisibleFields(shape) {
			key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			if property := described.Properties[key]; property != nil {
				delete(unmatched, key)
				checkKeys(t, where+"."+key, field.Type, property.Value)
			} else if key != "" && key != "-" {
				t.Errorf("the file lacks %s.%s", where, key)
			}
		}
		for key := range unmatched {
			t.Errorf("only the file has %s.%s", where, key)
		}
	}
}

func TestHTTPPublishesAnyPayload(t *testing.T) {
	f := newHTTPFixture(t)
	next := f.subscribe("")
	next(api.KindReady)
	// Together these are more than a stream's backlog holds.
	for _, payload := range []string{"", strings.Repeat("\xff\n", 300<<10), strings.Repeat("{", 600<<10)} {
		if status, _ := f.open("POST", "/v1/publish/quakes?attrs="+url.QueryEscape(`{"mag": 5.10}`), payload); status != 200 {
			t.Fatalf("got %d", status)
		}
		if e := next(api.KindEvent); string(e.Attrs) != `{"mag":5.10}` || string(e.DataBase64) != payload {
			t.Errorf("got %s and %d bytes, want %d", e.Attrs, len(e.DataBase64), len(payload))
		}
	}
	for _, c := range []struct {
		method, path string
		status       int
		want         string
	}{
		{"POST", `/v1/publish/quakes?attrs={"mgg":5}`, 422, "did you mean"},
		{"POST", `/v1/publish/quakes?readers=a="1"&readers=b="2"`, 200, "accepted"},
		{"HEAD", "/v1/subscribe/quakes?durable=all", 405, ""},
		{"GET", "/v1/publish/quakes", 405, `takes POST"}`},
		{"GET", "/v2/status", 404, `{"error":"there is no route`},
	} {
		status, body := f.open(c.method, c.path, "")
		if got, _ := io.ReadAll(body); status != c.status || !strings.Contains(string(got), c.want) {
			t.Errorf("%s %s: got %d %s", c.method, c.path, status, got)
		}
	}
}
