package node_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/keyserver"
	"github.com/hedgerow-p2p/hedgerow/node"
)

// addDepth gives quakes another attribute. The node hears of it in its own time.
func (f *httpFixture) addDepth() (source string) {
	source = strings.Replace(f.node.Schema(), "mag =", `depth = { type = "integer", use = "filter" }`+"\nmag =", 1)
	admin, err := keyserver.OpenAdmin(f.serverDir)
	f.must(err)
	_, err = admin.ChangeSchema(source)
	f.must(err)
	return source
}

func TestEachRowOfACSVStreamIsTypedByTheSchemaThatItIsPublishedUnder(t *testing.T) {
	f := newHTTPFixture(t)
	sub, err := f.node.Subscribe(f.ctx, "quakes", "", node.Ordered())
	f.must(err)
	body, rows := io.Pipe()
	defer rows.Close()
	request, err := http.NewRequestWithContext(f.ctx, http.MethodPost, f.client.URL+"/v1/publish/quakes", body)
	f.must(err)
	request.Header = http.Header{"Authorization": {"Bearer " + f.client.Token}, "Content-Type": {"text/csv"}}
	answered := make(chan api.PublishResult)
	go func() {
		var result api.PublishResult
		if response, err := http.DefaultClient.Do(request); err == nil {
			_ = json.NewDecoder(response.Body).Decode(&result)
			_ = response.Body.Close()
		}
		answered <- result
	}()

	fmt.Fprintln(rows, "mag,depth")
	sent := 0
	for typed := 0; typed < 3; sent++ {
		fmt.Fprintf(rows, "5,%d\n", sent)
		if sent == 1 {
			f.addDepth()
		}
		event, err := sub.Next(f.ctx)
		f.must(err)
		// Only an event of the new schema has the attribute.
		want := fmt.Sprintf(`{"mag":5,"depth":"%d"}`, sent)
		if event.Attrs["depth"] != nil {
			want = fmt.Sprintf(`{"mag":5,"depth":%d}`, sent)
			typed++
		}
		if string(event.Payload) != want {
			t.Fatalf("got %s, want %s", event.Payload, want)
		}
	}
	f.must(rows.Close())
	if result := <-answered; result.Accepted != sent || len(result.Rejected) > 0 || result.Error != "" {
		t.Errorf("%d rows gave %+v", sent, result)
	}
}

func TestEventsForAnotherSchemaAreNotPublished(t *testing.T) {
	f := newHTTPFixture(t)
	old, event := f.node.Schema(), []byte(`{"mag":5,"depth":"1"}`)
	publish := func(source string) api.PublishResult {
		result, err := f.client.PublishWith(f.ctx, "quakes", event, api.PublishOptions{Digest: api.SchemaDigest(source), Flush: true})
		f.must(err)
		return result
	}
	if result := publish(old); result.Accepted != 1 || result.Schema != "" {
		t.Errorf("before the change, got %+v", result)
	}
	grown := f.addDepth()
	eventually(t, func() error {
		if result := publish(old); result.Schema != grown || result.Accepted+len(result.Rejected) > 0 {
			return fmt.Errorf("after the change, got %+v", result)
		}
		return nil
	})
	if result := publish(grown); len(result.Rejected) != 1 || result.Schema != "" {
		t.Errorf("under the new schema, got %+v", result)
	}
}
