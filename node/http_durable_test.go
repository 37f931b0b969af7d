package node_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
)

// stream subscribes as curl would, and returns once the subscription is ready.
func (f *httpFixture) stream(query string) (next func() api.Envelope, hangUp func()) {
	f.Helper()
	status, body := f.open("GET", "/v1/subscribe/quakes?"+query, "")
	if status != http.StatusOK {
		text, _ := io.ReadAll(body)
		f.Fatalf("%s: got %d %s", query, status, text)
	}
	decoder := json.NewDecoder(body)
	next = func() (e api.Envelope) {
		f.Helper()
		for e.Kind == "" || e.Kind == api.KindHeartbeat {
			f.must(decoder.Decode(&e))
		}
		return e
	}
	if e := next(); e.Kind != api.KindReady {
		f.Fatalf("%s: got %+v before ready", query, e)
	}
	return next, func() { f.must(body.(io.Closer).Close()) }
}

func (f *httpFixture) publish(count int) {
	f.Helper()
	_, err := f.client.Publish(f.ctx, "quakes", []byte(strings.Repeat(`{"mag":5}`+"\n", count)), true)
	f.must(err)
}

func (f *httpFixture) answers(want int, method, path string) {
	f.Helper()
	if status, _ := f.open(method, path, ""); status != want {
		f.Errorf("%s %s: got %d, want %d", method, path, status, want)
	}
}

func TestHTTPCursorMovesOnlyAsFarAsIsAcknowledged(t *testing.T) {
	const window = 4096
	f := newHTTPFixture(t)
	ack := func(e api.Envelope) string { return fmt.Sprint("/v1/durable/d/ack/", e.Ack) }
	next, hangUp := f.stream("durable=d&ack=true")
	f.publish(window + 2)
	first, second := next(), next()
	var last api.Envelope
	for range window - 2 {
		last = next()
	}
	if got := f.node.Status().Subscriptions[0].Delivered; got != window {
		t.Errorf("%d events went out without an acknowledgement", got)
	}
	f.answers(http.StatusConflict, "POST", ack(api.Envelope{Ack: last.Ack + 1}))
	f.answers(http.StatusNoContent, "POST", ack(second))
	f.answers(http.StatusNoContent, "POST", ack(first))
	next()
	hangUp()

	next, _ = f.stream("durable=d&ack=true")
	if e := next(); e.Seq != 3 {
		t.Errorf("resumed with %+v", e)
	}
	f.answers(http.StatusConflict, "POST", ack(last))
	f.answers(http.StatusConflict, "DELETE", "/v1/durable/d")
}

func TestHTTPCursorWithoutAcknowledgementsFollowsTheSocket(t *testing.T) {
	f := newHTTPFixture(t)
	f.publish(2)
	next, hangUp := f.stream("durable=d&ack=false&since=1m&ordered")
	if a, b := next(), next(); a.Seq != 1 || b.Seq != 2 || b.Ack != 0 {
		t.Errorf("got %+v and %+v", a, b)
	}
	// The node may hear of a hang-up before it has noted its last write.
	f.publish(1)
	next()
	hangUp()
	// Until it hears of it, it writes new events to the socket, and they count as read.
	eventually(t, func() error {
		if got := len(f.node.Status().Subscriptions); got > 0 {
			return fmt.Errorf("%d subscriptions still run", got)
		}
		return nil
	})
	f.publish(1)
	next, hangUp = f.stream("durable=d&ack=false&since=1m")
	if e := next(); e.Seq < 3 {
		t.Errorf("resumed with %+v", e)
	}
	hangUp()
	f.answers(http.StatusNoContent, "DELETE", "/v1/durable/d")
	f.answers(http.StatusNotFound, "DELETE", "/v1/durable/d")
}

func TestADurableStreamMustSayWhoMovesItsCursor(t *testing.T) {
	f := newHTTPFixture(t)
	for _, accept := range []string{"*/*", "text/event-stream"} {
		status, body := f.open("GET", "/v1/subscribe/quakes?durable=w", "", "Accept", accept)
		if status != http.StatusBadRequest {
			t.Fatalf("got status %d", status)
		}
		if got, _ := io.ReadAll(body); !strings.Contains(string(got), "ack=true") || !strings.Contains(string(got), "ack=false") {
			t.Errorf("%s does not explain both choices", got)
		}
	}
}

func TestAnAckNumberNeverMeansTwoEvents(t *testing.T) {
	f := newHTTPFixture(t)
	ack := func(e api.Envelope) string { return fmt.Sprint("/v1/durable/d/ack/", e.Ack) }
	next, _ := f.stream("durable=d&ack=true")
	f.publish(3)
	_, second, third := next(), next(), next()
	f.answers(http.StatusNoContent, "POST", ack(second))
	f.must(f.node.Close())

	f.startNode()
	next, hangUp := f.stream("durable=d&ack=true")
	nextOfOther, _ := f.stream("durable=other&ack=true")
	f.publish(2)
	repeated, _, last := next(), next(), next()
	ofOther := nextOfOther()
	if last.Ack >= 1<<53 {
		t.Errorf("JavaScript cannot hold the number %d", last.Ack)
	}
	f.answers(http.StatusConflict, "POST", ack(third))
	f.answers(http.StatusConflict, "POST", ack(ofOther))
	hangUp()

	next, _ = f.stream("durable=d&ack=true")
	if e := next(); e.Feed != repeated.Feed || e.Seq != repeated.Seq {
		t.Errorf("resumed with %+v, want %+v", e, repeated)
	}
}

func TestHTTPRefusesBadSubscriptionOptions(t *testing.T) {
	f := newHTTPFixture(t)
	for query, want := range map[string]string{
		"since=yesterday":                 "how long ago",
		"since=-5m":                       "how long ago",
		"since=9999-01-01T00:00:00+02:00": "in the future",
		"since=everything":                `nor \"all\"`,
		"until=soon":                      `nor \"now\"`,
		"until=1h":                        "has passed",
		"since=1h&until=2h":               "before the start",
		"keep_open=true":                  "needs until",
		"ordered=perhaps":                 "true or false",
		"durable=&ack=true":               "cannot be a durable name",
		"ack=true":                        "needs durable",
	} {
		status, body := f.open("GET", "/v1/subscribe/quakes?"+query, "")
		if got, _ := io.ReadAll(body); status != http.StatusBadRequest || !strings.Contains(string(got), want) {
			t.Errorf("%s: got %d %s; want 400 with %s", query, status, got, want)
		}
	}
}
