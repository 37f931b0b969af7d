package node_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
)

// whole reads a stream until the node closes it, and checks the kinds of its envelopes.
func (f *httpFixture) whole(query, kinds string) (envelopes []api.Envelope) {
	f.Helper()
	_, body := f.open("GET", "/v1/subscribe/quakes?"+query, "")
	var got []string
	for decoder := json.NewDecoder(body); ; {
		var e api.Envelope
		err := decoder.Decode(&e)
		if errors.Is(err, io.EOF) {
			break
		}
		f.must(err)
		if e.Kind != api.KindHeartbeat {
			envelopes, got = append(envelopes, e), append(got, e.Kind)
		}
	}
	if strings.Join(got, " ") != kinds {
		f.Fatalf("%s: got %+v, want %s", query, envelopes, kinds)
	}
	if catchingUp := envelopes[0].CatchingUp; catchingUp != strings.Contains(kinds, api.KindCaughtUp) {
		f.Errorf("%s: ready has catching_up: %v", query, catchingUp)
	}
	return envelopes
}

func (s *eventSource) getsKind(kind string) {
	s.Helper()
	if e := s.next(); e.Kind != kind {
		s.Fatalf("got %+v, want %s", e, kind)
	}
}

// isToldToStop checks that the response ends, and that the next has the status at which a browser gives up.
func (s *eventSource) isToldToStop() {
	s.Helper()
	if rest, err := io.ReadAll(s.lines); len(rest) > 0 || err != nil {
		s.Errorf("after the end came %q, %v", rest, err)
	}
	status, _ := s.open("GET", "/v1/subscribe/quakes?"+s.query, "", "Accept", "text/event-stream", "Last-Event-ID", s.lastID)
	if status != http.StatusNoContent {
		s.Errorf("reconnecting after the end gave status %d", status)
	}
}

func TestAnHTTPStreamEndsAtUntil(t *testing.T) {
	f := newHTTPFixture(t)
	f.publish(2)
	f.whole("until=now", "ready end")
	f.whole("since=all&until=now", "ready event event caught_up end")
	f.whole("since=2h&until=1h", "ready caught_up end")

	f.whole("since=all&until=now&durable=written&ack=false", "ready event event caught_up end")
	f.whole("since=all&until=now&durable=written&ack=false", "ready caught_up end")

	// A client may read the whole response before it deals with any of it.
	const acked = "since=all&until=now&durable=d&ack=true"
	first := f.whole(acked, "ready event event caught_up end")[1]
	f.answers(http.StatusNoContent, "POST", fmt.Sprint("/v1/durable/d/ack/", first.Ack))
	if again := f.whole(acked, "ready event caught_up end")[1]; again.Seq != 2 {
		t.Errorf("resumed with %+v", again)
	}
}

func TestAStreamThatIsKeptOpenKeepsItsName(t *testing.T) {
	f := newHTTPFixture(t)
	f.publish(1)
	next, hangUp := f.stream("since=all&until=now&durable=d&ack=true&keep_open=true")
	event, _, end := next(), next(), next()
	if end.Kind != api.KindEnd {
		t.Fatalf("got %+v, want the end", end)
	}
	f.answers(http.StatusConflict, "DELETE", "/v1/durable/d")
	f.answers(http.StatusNoContent, "POST", fmt.Sprint("/v1/durable/d/ack/", event.Ack))
	hangUp()
	f.whole("until=now&durable=d&ack=true", "ready caught_up end")
}

func TestAnEventSourceGetsCaughtUpAndTheEndOnce(t *testing.T) {
	for _, query := range []string{"since=all&until=now", "since=all&until=now&durable=d&ack=true"} {
		t.Run(query, func(t *testing.T) {
			f := newHTTPFixture(t)
			f.publish(2)
			source := f.eventSource(query)
			source.gets(1, 2)
			if !source.connect().ready.CatchingUp {
				t.Error("before caught_up, ready does not announce it")
			}
			source.getsKind(api.KindCaughtUp)
			if source.connect().ready.CatchingUp {
				t.Error("after caught_up, ready announces it")
			}
			source.getsKind(api.KindEnd)
			source.isToldToStop()

			f.must(f.node.Close())
			f.startNode()
			source.isToldToStop()
		})
	}
}

func TestReconnectingAfterTheEndAcknowledges(t *testing.T) {
	const query = "since=all&until=now&durable=d&ack=true"
	f := newHTTPFixture(t)
	f.publish(1)
	source := f.eventSource(query)
	source.gets(1)
	source.getsKind(api.KindCaughtUp)
	source.getsKind(api.KindEnd)
	source.isToldToStop()
	f.whole(query, "ready caught_up end")
}

func TestAStreamOfThePastThatCannotBeResumedEndsAfterAPossibleGap(t *testing.T) {
	source := &eventSource{httpFixture: newHTTPFixture(t), query: "since=2h&until=1h", lastID: "17"}
	source.connect().getsPossibleGap()
	source.getsKind(api.KindEnd)
	source.isToldToStop()
}
