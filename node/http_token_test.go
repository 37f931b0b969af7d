package node_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/internal/clock"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// addToken returns the header by which a request uses the new token. The token is withdrawn when the test ends.
func (f *httpFixture) addToken(wanted string) (header []string) {
	f.Helper()
	var token struct{ Name, Secret string }
	f.must(json.Unmarshal([]byte(wanted), &token))
	f.must(json.Unmarshal([]byte(f.says(200, "", "POST /v1/tokens", wanted)), &token))
	f.Cleanup(func() { _ = f.node.RemoveToken(token.Name) })
	return []string{"Authorization", "Bearer " + token.Secret}
}

// addStrongToken is addToken with all the member's grants.
func (f *httpFixture) addStrongToken(name string) (header []string) {
	f.Helper()
	return f.addToken(fmt.Sprintf(`{"name": %q, "subscribe": [%q], "publish": [%[2]q]}`, name, "quakes: mag >= 4.5"))
}

// isDenied checks that a stream ends with a refusal, and for a reason.
func (s *httpStream) isDenied(reason string) {
	s.Helper()
	if e := s.next(api.KindError); e.Code != api.CodeDenied || !strings.Contains(e.Error, reason) {
		s.Errorf("got %+v, want a refusal with %q", e, reason)
	}
}

func TestHTTPTokensKeepToTheirOwn(t *testing.T) {
	f := newHTTPFixture(t)
	f.follow("durable=owners&ack=true")
	const weak, strong = `{"mag":5}` + "\n", `{"mag":7}` + "\n"

	f.run("grants narrow and refuse", func(f *httpFixture) {
		reader := f.addToken(`{"name": "reader", "subscribe": ["quakes: mag >= 6"]}`)
		writer := f.addToken(`{"name": "writer", "publish": ["quakes: mag >= 6"]}`)
		f.publishLines(strong + weak)
		w, live, latest := f.witness(), f.follow("", reader...), f.follow("latest=mag", reader...)
		if !strings.Contains(live.ready.NarrowedTo, "6") {
			f.Errorf("got %+v", live.ready)
		}
		latest.gets(strong, 0)
		latest.next(api.KindCaughtUp)
		f.publishLines(weak)
		f.says(403, `"accepted":1`, "POST /v1/publish/quakes", weak+strong, writer...)
		f.says(403, "token's grant", `POST /v1/publish/quakes?attrs={"mag":5}`, strong, writer...)
		f.says(403, "may not publish", "POST /v1/publish/quakes", strong, reader...)
		f.says(403, "may not subscribe", "GET /v1/subscribe/quakes", "", writer...)
		f.says(403, "token's grant", "GET /v1/subscribe/quakes?filter=mag<6", "", reader...)
		live.gets(strong, 0)
		w.seesOnly(weak + strong)
	})

	f.run("a mistake is not taken for a route of the owner's", func(f *httpFixture) {
		app := f.addStrongToken("app")
		f.says(405, "takes POST", "GET /v1/publish/quakes", "", app...)
		f.says(404, "no route", "GET /v1/subscribe", "", app...)
		f.says(403, "node's folder", "GET /v1/tokens", "", app...)
	})

	f.run("durable names are its own", func(f *httpFixture) {
		one, other := f.addStrongToken("one"), f.addStrongToken("other")
		owners, ones := f.follow("group=g"), f.follow("group=g", one...)
		others := f.follow("group=g&max_deliver=1", other...)
		f.publishLines(quakesWithIDs(1, 2))
		owned, own, held := owners.gets(quakesWithIDs(1, 2), 1), ones.gets(quakesWithIDs(1, 2), 1), others.gets(quakesWithIDs(1, 2), 1)
		f.reply("nak", "other%2Fg", held[0])

		for _, name := range []string{"g", "other%2Fg", "%2Fg", "one%2Fother%2Fg", "..%2Fg"} {
			for _, path := range []string{
				fmt.Sprint("ack/", held[1].Ack), fmt.Sprint("nak/", held[1].Ack), fmt.Sprint("leave/", others.ready.Worker),
				fmt.Sprint("ack/", owned[0].Ack), fmt.Sprint("leave/", owners.ready.Worker),
			} {
				f.says(409, "", "POST /v1/durable/"+name+"/"+path, "", one...)
			}
		}
		for _, line := range []string{
			"GET /v1/subscribe/quakes?group=other/g", "GET /v1/subscribe/quakes?ack=true&durable=one/other/g", "DELETE /v1/durable/other%2Fg",
			"GET /v1/durable/other%2Fg/dead", "DELETE /v1/durable/other%2Fg/dead", "POST /v1/durable/other%2Fg/retry",
		} {
			f.says(400, "letters, digits", line, "", one...)
		}
		f.says(404, "", "GET /v1/durable/other/g/dead", "", one...)
		f.says(404, "", "DELETE /v1/durable/owners", "", one...)
		f.says(200, `{"count":0}`, "DELETE /v1/durable/g/dead", "", one...)
		f.says(204, "", fmt.Sprint("POST /v1/durable/g/ack/", own[0].Ack), "", one...)
		f.groupHas("g", 1, 2, 0)
		f.groupHas("one/g", 1, 1, 0)
		f.groupHas("other/g", 1, 1, 1)

		// The status has only the token's own name, grants and durable names.
		var got, want report.Status
		f.must(json.Unmarshal([]byte(f.says(200, "", "GET /v1/status?refresh=true", "", one...)), &got))
		bare, err := json.Marshal(report.Status{
			Role: "node", Token: "one", SubscribeGrants: []string{"quakes: mag >= 4.5"}, PublishGrants: []string{"quakes: mag >= 4.5"},
		})
		f.must(err)
		f.must(json.Unmarshal(bare, &want))
		if want.Durable = got.Durable; !reflect.DeepEqual(got, want) || len(got.Durable) != 1 || got.Durable[0].Name != "g" {
			f.Errorf("got %+v", got)
		}

		// A narrower token with the same name must not read what the wider one has left.
		f.must(f.client.RemoveToken(f.ctx, "other"))
		narrower := f.addToken(`{"name": "other", "subscribe": ["quakes: mag >= 6"]}`)
		f.says(403, "outside the token's grant", "GET /v1/durable/g/dead", "", narrower...)
		f.says(400, "filter", "GET /v1/subscribe/quakes?group=g", "", narrower...)
	})

	f.run("idempotency keys are its own", func(f *httpFixture) {
		f.publishOnce("", weak, 200, 1, 0)
		f.publishOnce("", weak, 200, 1, 0, f.addStrongToken("app")...)
	})

	f.run("other types and the node's state are hidden", func(f *httpFixture) {
		app, scraper := f.addStrongToken("app"), f.addToken(`{"name": "scraper", "metrics": true}`)
		exists := f.says(403, "", "GET /v1/subscribe/alerts", "", app...)
		if missing := f.says(403, "", "GET /v1/subscribe/alert", "", app...); strings.Replace(exists, "alerts", "alert", 1) != missing {
			f.Errorf("a type that exists gives %s and one that does not %s", exists, missing)
		}
		f.says(403, "--metrics", "GET /metrics", "", app...)
		f.says(200, "hedgerow_", "GET /metrics", "", scraper...)
		if health := f.says(200, "ok", "GET /healthz", "", app...); strings.Contains(health, "keys_until") {
			f.Errorf("got %s", health)
		}
		if described := f.says(200, "", "GET /v1/schema", "", scraper...); strings.Contains(described, "quakes") {
			f.Errorf("a token without grants got %s", described)
		}

		var visible api.Schema
		described := f.says(200, "quakes", "GET /v1/schema", "", app...)
		f.must(json.Unmarshal([]byte(described), &visible))
		if strings.Contains(described, "alerts") {
			f.Errorf("got %s", described)
		}
		f.says(200, "", "POST /v1/publish/quakes?schema="+api.SchemaDigest(visible.Source), weak, app...)
		// The digest of the whole schema would let a token test guesses about the rest of it.
		var conflict api.PublishResult
		f.must(json.Unmarshal([]byte(f.says(409, "", "POST /v1/publish/quakes?schema="+api.SchemaDigest(f.node.Schema()), weak, app...)), &conflict))
		if conflict.Schema != visible.Source || conflict.Accepted != 0 {
			f.Errorf("got %+v", conflict)
		}
		f.says(200, "alerts", "GET /v1/schema", "")
	})

	f.run("it may have 1,024 requests open", func(f *httpFixture) {
		busy, other := f.addStrongToken("busy"), f.addStrongToken("idle")
		worker := f.follow("group=busy", busy...)
		var last httpWire
		for range 1023 {
			last = f.upload(busy...)
		}
		f.says(429, "1024 requests", "POST /v1/publish/quakes", weak, busy...)
		f.says(200, "", "POST /v1/publish/quakes", weak, other...)
		f.says(204, "", fmt.Sprint("POST /v1/durable/busy/ack/", worker.gets(weak, 1)[0].Ack), "", busy...)
		last.send("")
		last.result(200)
		f.says(200, "", "POST /v1/publish/quakes", weak, busy...)
	})
}

func TestHTTPTokensEnd(t *testing.T) {
	f := newHTTPFixture(t)
	var ahead atomic.Int64
	f.must(f.node.Close())
	f.config.Env.Clock = clock.New(func() time.Time { return time.Now().Add(time.Duration(ahead.Load())) })
	f.startNode()
	f.witness() // This keeps the seats, which each subtest would otherwise take anew.
	withdraw := func(f *httpFixture) { f.must(f.client.RemoveToken(f.ctx, "app")) }

	f.run("every kind of stream is told why", func(f *httpFixture) {
		app := f.addStrongToken("app")
		latest := f.follow("latest=mag", app...)
		latest.next(api.KindCaughtUp)
		streams := []*httpStream{latest, f.follow("durable=d&ack=true", app...), f.follow("group=idle", app...)}
		// With this many, a refusal that only mostly comes before the end of the connection would be missed by one.
		for range 16 {
			streams = append(streams, f.follow("group=idle", append(app, "Accept", "text/event-stream")...))
		}
		withdraw(f)
		for _, s := range streams {
			s.isDenied("withdrawn")
		}
		f.says(401, "withdrawn", "GET /v1/status", "", app...)
	})

	f.run("a worker's events keep their tries", func(f *httpFixture) {
		worker := f.follow("group=g", f.addStrongToken("app")...)
		f.publishLines(quakesWithIDs(1))
		worker.gets(quakesWithIDs(1), 1)
		withdraw(f)
		worker.isDenied("withdrawn")
		f.follow("group=g", f.addStrongToken("app")...).gets(quakesWithIDs(1), 1)
	})

	f.run("a proxy can use the connection for its next client", func(f *httpFixture) {
		wire := f.dial()
		read := func() *httpStream { return &httpStream{httpFixture: f, lines: bufio.NewReader(wire.answer(200))} }
		wire.begin("GET /v1/subscribe/quakes", f.addStrongToken("app")...)
		first := read()
		first.next(api.KindReady)
		withdraw(f)
		first.isDenied("withdrawn")
		_, err := io.ReadAll(first.lines)
		f.must(err)

		wire.begin("GET /v1/subscribe/quakes")
		second := read()
		second.next(api.KindReady)
		f.publishLines(quakesWithIDs(1))
		second.gets(quakesWithIDs(1), 0)
	})

	for name, headers := range map[string][]string{"a": nil, "a keyed": {api.IdempotencyKey, "k"}} {
		f.run(name+" publish whose body has stalled is refused", func(f *httpFixture) {
			w, upload := f.witness(), f.upload(append(f.addStrongToken("app"), headers...)...)
			upload.send(quakesWithIDs(1) + `{"mag":5,`)
			w.sees(quakesWithIDs(1))
			withdraw(f)
			if result := upload.result(403); result.Accepted != 1 || len(result.Rejected) > 0 || !strings.Contains(result.Error, "withdrawn") {
				f.Errorf("got %+v", result)
			}
			w.seesOnly("")
		})
	}

	f.run("a publish keeps its connection while the token lasts", func(f *httpFixture) {
		wire, app := f.dial(), f.addStrongToken("app")
		for range 2 {
			wire.begin("POST /v1/publish/quakes", append(app, "Transfer-Encoding", "chunked")...)
			wire.send(quakesWithIDs(1))
			wire.send("")
			_, err := io.ReadAll(wire.answer(200))
			f.must(err)
		}
	})

	f.run("a stream that waits is not resumed by a new token with the name", func(f *httpFixture) {
		waiting := func(want int) {
			eventually(f.T, func() error {
				if got := f.node.WaitingStreams(); got != want {
					return fmt.Errorf("%d streams wait, want %d", got, want)
				}
				return nil
			})
		}
		old := f.follow("", append(f.addStrongToken("app"), "Accept", "text/event-stream")...)
		old.hangUp()
		waiting(1)
		f.publishLines(quakesWithIDs(1))
		resume := []string{"Accept", "text/event-stream", "Last-Event-ID", old.lastID}
		f.follow("", append(f.addStrongToken("other"), resume...)...).next(api.KindGap)
		withdraw(f)
		waiting(0)
		renewed := f.follow("", append(f.addStrongToken("app"), resume...)...)
		renewed.next(api.KindGap)
		f.publishLines(quakesWithIDs(2))
		renewed.gets(quakesWithIDs(2), 0)
	})

	f.run("a token expires", func(f *httpFixture) {
		expires := time.Now().Add(2 * time.Minute).Format(time.RFC3339)
		app := f.addToken(`{"name": "app", "subscribe": ["quakes: mag >= 4.5"], "expires": "` + expires + `"}`)
		s := f.follow("", app...)
		ahead.Store(int64(2 * time.Minute))
		defer ahead.Store(0)
		f.says(401, "expired", "GET /v1/status", "", app...)
		s.isDenied("expired")
	})

	// This comes last, since a node that has drained takes no more clients.
	f.run("a client that has stopped reading is cut off", func(f *httpFixture) {
		wire := f.dial()
		f.must(wire.conn.SetReadBuffer(4 << 10))
		wire.begin("GET /v1/subscribe/quakes", f.addStrongToken("app")...)
		s := &httpStream{httpFixture: f, lines: bufio.NewReader(wire.answer(200))}
		s.next(api.KindReady)
		// As base64 this is more than the kernel holds for a connection, so once it has begun the node cannot finish it.
		f.says(200, "", `POST /v1/publish/quakes?attrs={"mag":5}`, strings.Repeat("x", 5<<20))
		_, err := s.lines.Peek(1 << 10)
		f.must(err)
		withdraw(f)
		f.must(f.node.Drain(f.ctx))
	})
}
