package node_test

import (
	"encoding/json"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/keyserver"
)

// key returns the header of an idempotency key that no other test has.
func (f *httpFixture) key(headers ...string) []string {
	return append([]string{api.IdempotencyKey, f.Name()}, headers...)
}

// publishOnce publishes under the test's key, and checks the status and the counts of the answer.
func (f *httpFixture) publishOnce(query, body string, status, accepted, repeated int, headers ...string) (result api.PublishResult) {
	f.Helper()
	f.must(json.Unmarshal([]byte(f.says(status, "", "POST /v1/publish/quakes?"+query, body, f.key(headers...)...)), &result))
	if result.Accepted != accepted || result.Repeated != repeated {
		f.Fatalf("got %+v, want %d accepted of which %d are repeated", result, accepted, repeated)
	}
	return result
}

func TestHTTPIdempotencyKeys(t *testing.T) {
	f := newHTTPFixture(t)
	f.witness() // This keeps the seats, which each subtest would otherwise take anew.
	three, csv := quakesWithIDs(1, 2, 345), []string{"Content-Type", "text/csv"}

	for name, c := range map[string]struct {
		// cutAfter is the end of what a request sends of the body before it is cut off.
		body, cutAfter, events string
		headers                []string
	}{
		"JSON Lines": {three, `"id":34`, three, nil},
		"an array":   {`[{"mag":5,"id":1},{"mag":5,"id":2},{"mag":5,"id":345}]`, `"id":34`, three, nil},
		"CSV":        {"mag,id\n5,1\n5,2\n5,345\n", "5,34", strings.NewReplacer(`"id":`, `"id":"`, "}", `"}`).Replace(three), csv},
	} {
		f.run("a repeat of "+name+" publishes nothing", func(f *httpFixture) {
			w := f.witness()
			f.publishOnce("", c.body, 200, 3, 0, c.headers...)
			f.publishOnce("", c.body, 200, 3, 3, c.headers...)
			w.seesOnly(c.events)
		})
		f.run("a retry of "+name+" that was cut off in a record publishes the rest", func(f *httpFixture) {
			w, cut := f.witness(), f.upload(f.key(c.headers...)...)
			cut.send(c.body[:strings.Index(c.body, c.cutAfter)+len(c.cutAfter)])
			lines := strings.SplitAfter(c.events, "\n")
			w.sees(lines[0] + lines[1])
			f.must(cut.conn.CloseWrite())
			_, err := cut.answers.ReadString('\n') // Whatever the answer is, the node has then finished with the request.
			f.must(err)
			f.publishOnce("", c.body, 200, 3, 2, c.headers...)
			w.seesOnly(lines[2])
		})
	}

	f.run("a payload is the same only with the same attributes", func(f *httpFixture) {
		w, attrs := f.witness(), "attrs="+url.QueryEscape(`{"mag":5}`)
		f.publishOnce(attrs, "\xff", 200, 1, 0)
		f.publishOnce(attrs, "\xff", 200, 1, 1)
		f.publishOnce(attrs, "\xfe", 422, 0, 0)
		f.publishOnce("attrs="+url.QueryEscape(`{"mag":6}`), "\xff", 422, 0, 0)
		w.seesOnly("\xff\n")
	})

	f.run("another body is refused", func(f *httpFixture) {
		w := f.witness()
		f.publishOnce("", three, 200, 3, 0)
		for _, other := range []string{"", quakesWithIDs(1, 2), three + quakesWithIDs(4), quakesWithIDs(9, 2, 345), quakesWithIDs(2, 1, 345)} {
			f.says(422, "other events", "POST /v1/publish/quakes", other, f.key()...)
		}
		f.says(422, "other events", `POST /v1/publish/quakes?readers=a="1"`, three, f.key()...)
		w.seesOnly(three)
	})

	f.run("a body of several batches is repeated or refused as a whole", func(f *httpFixture) {
		const count = 1100
		w, body := f.witness(), strings.Repeat(quakesWithIDs(1), count)
		f.publishOnce("", body, 200, count, 0)
		f.publishOnce("", body, 200, count, count)
		// The node cannot tell that the first batch is another until it has seen the last. The answer must not claim it.
		f.publishOnce("", strings.Repeat(quakesWithIDs(2), count), 422, 0, 0)
		w.seesOnly(body)
	})

	f.run("two requests with one key publish each record once", func(f *httpFixture) {
		w, first, second := f.witness(), f.upload(f.key()...), f.upload(f.key()...)
		// What has come before a pause is published, and the request that pauses does not hold the key.
		first.send(quakesWithIDs(1))
		w.sees(quakesWithIDs(1))
		second.send(quakesWithIDs(1, 2))
		w.sees(quakesWithIDs(2))
		first.send(quakesWithIDs(2, 3))
		second.send(quakesWithIDs(3))
		first.send("")
		second.send("")
		if a, b := first.result(200), second.result(200); a.Accepted != 3 || b.Accepted != 3 || a.Repeated+b.Repeated != 3 {
			f.Errorf("got %+v and %+v", a, b)
		}
		w.seesOnly(quakesWithIDs(3))
	})

	f.run("parts may be cut differently in a retry", func(f *httpFixture) {
		w := f.witness()
		one := f.publishOnce("more=true", quakesWithIDs(1), 200, 1, 0)
		f.publishOnce("more=true&after="+one.Position, quakesWithIDs(2, 3), 200, 2, 0)
		two := f.publishOnce("more=true", quakesWithIDs(1, 2), 200, 2, 2)
		f.publishOnce("after="+two.Position, quakesWithIDs(9, 4), 422, 0, 0)
		f.publishOnce("after="+two.Position, quakesWithIDs(3, 4), 200, 2, 1)
		f.says(400, "earlier parts", "POST /v1/publish/quakes?after="+two.Position, three, api.IdempotencyKey, "another")
		w.seesOnly(quakesWithIDs(1, 2, 3, 4))
	})

	f.run("bad requests say what is wrong", func(f *httpFixture) {
		w := f.witness()
		f.says(400, "need an Idempotency-Key", "POST /v1/publish/quakes?more=true", three)
		f.says(400, "true or false", "POST /v1/publish/quakes?more=some", three, f.key()...)
		f.says(400, "not the position", "POST /v1/publish/quakes?after=x", three, f.key()...)
		f.says(400, "is empty", "POST /v1/publish/quakes", three, api.IdempotencyKey, "")
		f.says(400, "the limit is 255", "POST /v1/publish/quakes", three, api.IdempotencyKey, strings.Repeat("k", 256))
		w.seesOnly("")
	})

	f.run("a retry publishes what a later grant allows", func(f *httpFixture) {
		const small = `{"mag":6,"id":3}` + "\n"
		w, body := f.witness(), quakesWithIDs(1)+"broken\n"+small+quakesWithIDs(4)
		narrow := f.addToken(`{"name": "sensor", "publish": ["quakes: mag = 5"]}`)
		rejected := f.publishOnce("", body, 403, 2, 0, narrow...).Rejected
		if len(rejected) != 2 || rejected[0].Record != 2 || rejected[1].Line != 3 || !rejected[1].Denied {
			f.Errorf("got %+v", rejected)
		}
		w.seesOnly(quakesWithIDs(1, 4))
		f.must(f.client.RemoveToken(f.ctx, "sensor"))
		wide := f.addToken(`{"name": "sensor", "publish": ["quakes: mag >= 5"]}`)
		f.publishOnce("", body, 422, 3, 2, wide...)
		f.publishOnce("", body, 422, 3, 3, wide...)
		w.seesOnly(small)
	})

	f.run("and what a later grant to the member allows", func(f *httpFixture) {
		const body = `{"mag":5}` + "\n" + `{"mag":1}`
		f.publishOnce("", body, 403, 1, 0)
		admin, err := keyserver.OpenAdmin(f.serverDir)
		f.must(err)
		f.must(admin.Grant("alice", keyserver.Grants{Publish: []string{"quakes"}}))
		eventually(f.T, func() error {
			result, err := f.client.PublishWith(f.ctx, "quakes", []byte(body), api.PublishOptions{Key: f.Name()})
			if err == nil && (result.Accepted != 2 || result.Repeated != 1) {
				err = fmt.Errorf("got %+v", result)
			}
			return err
		})
		f.publishOnce("", body, 200, 2, 2)
	})

	f.run("each row is typed by the schema that it is published under", func(f *httpFixture) {
		w, upload := f.witness(), f.upload(f.key(csv...)...)
		upload.send("mag,depth\n5,0\n")
		w.sees(`{"mag":5,"depth":"0"}`)
		f.addDepth()
		f.must(f.node.Renew(f.ctx))
		sent := 1
		eventually(f.T, func() error {
			upload.send(fmt.Sprintf("5,%d\n", sent))
			event, err := w.sub.Next(f.ctx)
			f.must(err)
			want := fmt.Sprintf(`{"mag":5,"depth":%d}`, sent)
			if event.Attrs["depth"] == nil {
				want, err = fmt.Sprintf(`{"mag":5,"depth":"%d"}`, sent), fmt.Errorf("row %d is still of the old schema", sent)
			}
			if sent++; string(event.Payload) != want {
				f.Fatalf("got %s, want %s", event.Payload, want)
			}
			return err
		})
		upload.send("5,deep\n")
		upload.send("")
		if result := upload.result(422); result.Accepted != sent || len(result.Rejected) != 1 || result.Error != "" {
			f.Errorf("%d good rows and a bad one gave %+v", sent, result)
		}
		w.seesOnly("")
	})
}
