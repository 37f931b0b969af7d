package node_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/node"
)

// run is a subtest on the same node, which saves the cost of starting one. Subtests run one after another.
func (f *httpFixture) run(name string, test func(*httpFixture)) {
	f.Run(name, func(t *testing.T) {
		shared := *f
		shared.T = t
		test(&shared)
	})
}

// says checks the status of an answer, and that its body has some text. It returns the body.
func (f *httpFixture) says(status int, text, line, body string, headers ...string) string {
	f.Helper()
	method, path, _ := strings.Cut(line, " ")
	got, answer := f.open(method, path, body, headers...)
	all, err := io.ReadAll(answer)
	f.must(err)
	if got != status || !strings.Contains(string(all), text) {
		f.Fatalf("%s: got %d %.400s; want %d with %q", line, got, all, status, text)
	}
	return string(all)
}

// quakesWithIDs returns JSON Lines of events that can be told apart.
func quakesWithIDs(ids ...int) (lines string) {
	for _, id := range ids {
		lines += fmt.Sprintf(`{"mag":5,"id":%d}`+"\n", id)
	}
	return lines
}

func (f *httpFixture) publishLines(lines string) {
	f.Helper()
	f.says(200, "", "POST /v1/publish/quakes", lines)
}

// An httpWitness sees by the Go API what has really been published, whatever the HTTP answers say.
type httpWitness struct {
	*httpFixture
	sub *node.Subscription
}

func (f *httpFixture) witness() httpWitness {
	f.Helper()
	sub, err := f.node.Subscribe(f.ctx, "quakes", "")
	f.must(err)
	f.Cleanup(func() { _ = sub.Close() })
	return httpWitness{f, sub}
}

// sees waits for the events of some JSON Lines, in their order.
func (w httpWitness) sees(lines string) {
	w.Helper()
	for line := range strings.Lines(lines) {
		event, err := w.sub.Next(w.ctx)
		w.must(err)
		if want := strings.TrimSuffix(line, "\n"); string(event.Payload) != want {
			w.Fatalf("%s was published, want %s", event.Payload, want)
		}
	}
}

// seesOnly is sees, and then shows by an event of its own that no other came before that.
func (w httpWitness) seesOnly(lines string) {
	w.Helper()
	const last = `{"mag":5,"last":true}`
	w.must(w.node.Publish(w.ctx, "quakes", node.Event{Payload: []byte(last)}))
	w.sees(lines + last)
}

// An httpStream is an open subscription, in JSON Lines or server-sent events.
type httpStream struct {
	*httpFixture
	body   io.Closer
	lines  *bufio.Reader
	ready  api.Envelope
	lastID string
}

// follow returns once the subscription is ready.
func (f *httpFixture) follow(query string, headers ...string) *httpStream {
	f.Helper()
	status, body := f.open("GET", "/v1/subscribe/quakes?"+query, "", headers...)
	if status != http.StatusOK {
		text, _ := io.ReadAll(body)
		f.Fatalf("%s: got %d %s", query, status, text)
	}
	s := &httpStream{httpFixture: f, body: body.(io.Closer), lines: bufio.NewReader(body)}
	s.ready = s.next(api.KindReady)
	return s
}

// next returns the next envelope that is no heartbeat, which must be of a kind.
func (s *httpStream) next(kind string) (e api.Envelope) {
	s.Helper()
	for e.Kind == "" || e.Kind == api.KindHeartbeat {
		line, err := s.lines.ReadString('\n')
		s.must(err)
		if id, isID := strings.CutPrefix(line, "id: "); isID {
			s.lastID = strings.TrimSpace(id)
		} else if text := strings.TrimPrefix(line, "data: "); strings.HasPrefix(text, "{") {
			e = api.Envelope{}
			s.must(json.Unmarshal([]byte(text), &e))
		}
	}
	if e.Kind != kind {
		s.Fatalf("got %s %s%s, want %s", e.Kind, e.Data, e.Error, kind)
	}
	return e
}

// gets checks that the next envelopes are the events of some JSON Lines, each on the same try. That is 0 outside a group.
func (s *httpStream) gets(lines string, try int) (events []api.Envelope) {
	s.Helper()
	for line := range strings.Lines(lines) {
		e := s.next(api.KindEvent)
		if want := strings.TrimSuffix(line, "\n"); string(e.Data) != want || e.Try != try {
			s.Fatalf("got %s on try %d, want %s on try %d", e.Data, e.Try, want, try)
		}
		events = append(events, e)
	}
	return events
}

func (s *httpStream) hangUp() { s.must(s.body.Close()) }

// An httpWire is a connection that a test writes by hand, so that it can pause, cut or reuse it at an exact point.
type httpWire struct {
	*httpFixture
	conn    *net.TCPConn
	answers *bufio.Reader
}

func (f *httpFixture) dial() httpWire {
	f.Helper()
	conn, err := new(net.Dialer).DialContext(f.ctx, "tcp", strings.TrimPrefix(f.client.URL, "http://"))
	f.must(err)
	f.Cleanup(func() { _ = conn.Close() })
	deadline, _ := f.ctx.Deadline()
	f.must(conn.SetDeadline(deadline))
	return httpWire{f, conn.(*net.TCPConn), bufio.NewReader(conn)}
}

// begin sends the head of a request.
func (w httpWire) begin(line string, headers ...string) {
	w.Helper()
	header := http.Header{"Host": {"localhost"}, "Authorization": {"Bearer " + w.client.Token}}
	for pair := range slices.Chunk(headers, 2) {
		header.Set(pair[0], pair[1])
	}
	var head strings.Builder
	w.must(header.Write(&head))
	_, err := fmt.Fprintf(w.conn, "%s HTTP/1.1\r\n%s\r\n", line, &head)
	w.must(err)
}

// answer reads the head of the next response, which must have a status.
func (w httpWire) answer(status int) io.Reader {
	w.Helper()
	response, err := http.ReadResponse(w.answers, nil) //nolint:bodyclose // It ends with the connection.
	w.must(err)
	if response.StatusCode != status {
		text, _ := io.ReadAll(response.Body)
		w.Fatalf("got %d %.400s, want %d", response.StatusCode, text, status)
	}
	return response.Body
}

// upload starts to publish, and returns once the node waits for the body.
func (f *httpFixture) upload(headers ...string) httpWire {
	f.Helper()
	w := f.dial()
	w.begin("POST /v1/publish/quakes", append(headers, "Transfer-Encoding", "chunked", "Expect", "100-continue")...)
	w.answer(http.StatusContinue)
	return w
}

// send adds to the body of an upload. The empty text ends it.
func (w httpWire) send(text string) {
	w.Helper()
	_, err := fmt.Fprintf(w.conn, "%x\r\n%s\r\n", len(text), text)
	w.must(err)
}

func (w httpWire) result(status int) (result api.PublishResult) {
	w.Helper()
	w.must(json.NewDecoder(w.answer(status)).Decode(&result))
	return result
}
