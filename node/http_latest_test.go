package node_test

import (
	"fmt"
	"net/url"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
)

func TestHTTPLatestValues(t *testing.T) {
	f := newHTTPFixture(t)
	quake := func(mag, id int) string { return fmt.Sprintf(`{"mag":%d,"id":%d}`+"\n", mag, id) }
	resume := func(f *httpFixture, query, lastID string) *httpStream {
		return f.follow("latest=mag"+query, "Accept", "text/event-stream", "Last-Event-ID", lastID)
	}
	f.publishLines(quake(5, 1) + quake(6, 2) + quake(7, 3) + quake(5, 4))
	between := url.QueryEscape(time.Now().Format(time.RFC3339Nano))

	f.run("a stream resumes before and after it has caught up", func(f *httpFixture) {
		s := resume(f, "", "")
		s.gets(quake(6, 2), 0)
		s.hangUp()
		f.publishLines(quake(7, 5))

		if s = resume(f, "", s.lastID); !s.ready.CatchingUp {
			f.Error("ready does not say that a backlog follows")
		}
		s.gets(quake(7, 3)+quake(5, 4), 0)
		s.next(api.KindCaughtUp)
		s.hangUp()
		f.publishLines(quake(7, 6))

		if s = resume(f, "", s.lastID); s.ready.CatchingUp {
			f.Error("ready announces a second backlog")
		}
		s.gets(quake(7, 5)+quake(7, 6), 0)
	})

	f.run("a stream that cannot be resumed gets the values again", func(f *httpFixture) {
		s := resume(f, "", "1")
		s.next(api.KindGap)
		s.gets(quake(6, 2)+quake(5, 4)+quake(7, 6), 0)
		s.next(api.KindCaughtUp)
		if views := f.node.Status().Views; len(views) != 1 || views[0].Keys != 3 || views[0].Read > 6 {
			f.Errorf("the six events were not read once, into one view: %+v", views)
		}
	})

	f.run("and they are still those of its since and until", func(f *httpFixture) {
		s := resume(f, "&since="+between, "1")
		s.next(api.KindGap)
		s.gets(quake(7, 6), 0)
		s.next(api.KindCaughtUp)

		s = resume(f, "&until=1m", "1")
		s.next(api.KindGap)
		s.next(api.KindCaughtUp)
		s.next(api.KindEnd)
	})

	f.run("bad requests say what is wrong", func(f *httpFixture) {
		f.says(400, "did you mean", "GET /v1/subscribe/quakes?latest=mug", "")
		f.says(400, "needs an attribute", "GET /v1/subscribe/quakes?latest=", "")
		f.says(400, "give one of them", "GET /v1/subscribe/quakes?latest=mag&durable=d&ack=true", "")
	})
}
