package node_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/node"
)

// An eventSource reads server-sent events, and reconnects as a browser does.
type eventSource struct {
	*httpFixture
	query  string
	lastID string
	body   io.Closer
	lines  *bufio.Reader
	// ready is the latest connection's first envelope.
	ready api.Envelope
}

func (f *httpFixture) eventSource(query string) *eventSource {
	f.Helper()
	return (&eventSource{httpFixture: f, query: query}).connect()
}

// connect returns once the subscription is ready.
func (s *eventSource) connect() *eventSource {
	s.Helper()
	status, body := s.open("GET", "/v1/subscribe/quakes?"+s.query, "", "Accept", "text/event-stream", "Last-Event-ID", s.lastID)
	if status != http.StatusOK {
		text, _ := io.ReadAll(body)
		s.Fatalf("got %d %s", status, text)
	}
	s.body, s.lines = body.(io.Closer), bufio.NewReader(body)
	s.ready = s.next()
	if s.ready.Kind != api.KindReady {
		s.Fatalf("got %+v before ready", s.ready)
	}
	return s
}

func (s *eventSource) hangUp() { s.must(s.body.Close()) }

func (s *eventSource) next() (e api.Envelope) {
	s.Helper()
	for {
		line, err := s.lines.ReadString('\n')
		s.must(err)
		switch field, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ": "); {
		case field == "id":
			s.lastID = value
		case field == "data":
			e = api.Envelope{}
			s.must(json.Unmarshal([]byte(value), &e))
		case field == "" && e.Kind != api.KindHeartbeat:
			return e
		}
	}
}

// gets checks that the next envelopes are the events with these numbers.
func (s *eventSource) gets(numbers ...uint64) {
	s.Helper()
	for _, seq := range numbers {
		if e := s.next(); e.Kind != api.KindEvent || e.Seq != seq {
			s.Fatalf("got %s number %d, want event %d", e.Kind, e.Seq, seq)
		}
	}
}

func (s *eventSource) getsPossibleGap() {
	s.Helper()
	if e := s.next(); e.Kind != api.KindGap || !e.Possible {
		s.Fatalf("got %s number %d, want a possible gap", e.Kind, e.Seq)
	}
}

func TestAServerSentEventIsOnOneLine(t *testing.T) {
	f := newHTTPFixture(t)
	source := f.eventSource("")
	f.must(f.node.Publish(f.ctx, "quakes", node.Event{Payload: []byte("{\r\n\"mag\": 5\n}")}))
	if e := source.next(); string(e.Data) != `{"mag":5}` {
		t.Errorf("got %s", e.Data)
	}
}

func TestLastEventIDResumesExactly(t *testing.T) {
	for _, query := range []string{"", "since=1m", "durable=d&ack=true", "durable=d&ack=false"} {
		t.Run(query, func(t *testing.T) {
			f := newHTTPFixture(t)
			source := f.eventSource(query)
			if source.ready.CatchingUp {
				source.getsKind(api.KindCaughtUp)
			}
			// The first cut comes before any event.
			source.hangUp()
			f.publish(4)
			source.connect().gets(1, 2)

			source.hangUp()
			f.publish(1)
			source.connect().gets(3, 4)

			// The node has not noticed that this connection is dead.
			source.connect().gets(5)
			f.publish(1)
			source.gets(6)
		})
	}
}

func TestAStreamThatCannotBeResumedStartsWithAPossibleGap(t *testing.T) {
	f := newHTTPFixture(t)
	source := f.eventSource("since=1m")
	source.getsKind(api.KindCaughtUp)
	f.publish(2)
	source.gets(1)
	f.must(f.node.Close())
	f.startNode()

	// A cut between ready and the gap must not lose the gap.
	source.connect().hangUp()
	source.connect().getsPossibleGap()
	source.hangUp()
	f.must(f.node.Publish(f.ctx, "quakes", node.Event{Payload: []byte(`{"mag":9}`)}))
	if e := source.connect().next(); string(e.Data) != `{"mag":9}` {
		t.Errorf("got %+v with %s, and not just the new event", e, e.Data)
	}

	source.query = "filter=mag%3E6"
	source.connect().getsPossibleGap()
	source.lastID = "not a number"
	source.connect().getsPossibleGap()
}

func TestMoreThanAStreamKeepsEndsInAPossibleGap(t *testing.T) {
	f := newHTTPFixture(t)
	source := f.eventSource("")
	beforeEvents := source.lastID
	large := fmt.Appendf(nil, `{"mag":5,"pad":"%s"}`, strings.Repeat("x", 100<<10))
	for seq := range uint64(170) {
		f.must(f.node.Publish(f.ctx, "quakes", node.Event{Payload: large}))
		source.gets(seq + 1)
	}
	source.lastID = beforeEvents
	source.connect().getsPossibleGap()
}

func TestLastEventIDAcknowledges(t *testing.T) {
	f := newHTTPFixture(t)
	source := f.eventSource("durable=d&ack=true")
	f.publish(4)
	source.gets(1, 2)
	source.hangUp()
	source.connect().hangUp()

	// The stream that waits for its client gives the name up to whoever asks.
	next, hangUp := f.stream("durable=d&ack=true")
	if e := next(); e.Seq != 3 {
		t.Errorf("resumed with %+v", e)
	}
	hangUp()
	source.connect().getsPossibleGap()
	source.gets(3, 4)
	source.hangUp()
	f.answers(http.StatusNoContent, "DELETE", "/v1/durable/d")
}

func TestOnlySoManyStreamsWaitForTheirClients(t *testing.T) {
	const limit = 64
	f := newHTTPFixture(t)
	running := func(want int) {
		t.Helper()
		eventually(t, func() error {
			if got := len(f.node.Status().Subscriptions); got != want {
				return fmt.Errorf("%d subscriptions run, want %d", got, want)
			}
			return nil
		})
	}
	durable, plain := f.eventSource("durable=d&ack=true"), f.eventSource("")
	f.publish(3)
	durable.gets(1, 2)
	durable.hangUp()
	plain.hangUp()
	eventually(t, func() error {
		if f.node.WaitingStreams() != 2 {
			return fmt.Errorf("%d streams wait", f.node.WaitingStreams())
		}
		return nil
	})
	if f.node.Status().Durable[0].InUse {
		t.Error("a name that anyone may take is said to be in use")
	}
	for range limit {
		f.eventSource("filter=mag%3D9").hangUp() // The keys of one cell are the cheapest.
	}
	running(limit)

	plain.connect().getsPossibleGap()
	// A durable name needs no waiting stream, since its cursor knows the id.
	durable.connect().gets(3)
}
