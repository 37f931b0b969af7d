package journal

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/hedgerow-p2p/hedgerow/credentials/issuer"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
)

// firstRelease returns a world with a copy of a publisher's log that the first release wrote, not yet opened.
func firstRelease(t *testing.T, name string) *world {
	saved := filepath.Join("../../../internal/conformance/testdata", name)
	var notes struct {
		Seed    []byte
		Written time.Time
	}
	for _, file := range []string{"keyserver/master.key", "notes.json"} {
		data, err := os.ReadFile(filepath.Join(saved, file))
		check(t, err)
		check(t, json.Unmarshal(data, &notes))
	}
	w := newWorld(t, t.TempDir(), 1<<30)
	w.network.Authority, w.now = issuer.New([32]byte(notes.Seed)).Authority(), notes.Written
	check(t, os.CopyFS(w.dir, os.DirFS(filepath.Join(saved, "publisher/log"))))
	check(t, viewFile(w.files(segmentSuffix)[0], func(tx *bolt.Tx) error {
		return eachSummary(tx, func(s *summary) { w.self.Peer = s.publisher })
	}))
	return w
}

func TestALogOfTheFirstReleaseOpensWhole(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"state", "access"} {
		t.Run(name, func(t *testing.T) {
			w := firstRelease(t, name)
			w.reopen()
			types := w.OwnTypes()
			if len(types) != 1 {
				t.Fatal(types)
			}
			var named feed.Predecessor
			w.beforeAndAfterRestart(func() {
				f, end, previous := w.Own(types[0], w.now)
				if f == nil || f.Number != 0 || end.Last == 0 || end.Abandoned || previous.ID != f.ID {
					t.Fatalf("the last feed is %v, which ended as %+v", f, end)
				}
				named = previous
				feeds := w.list(feed.Query{Type: f.Type, Publisher: f.Publisher}).Feeds
				if len(feeds) == 0 || feeds[len(feeds)-1].ID != f.ID || feeds[len(feeds)-1].Head.Last() != end.Last {
					t.Fatalf("listed %v", feeds)
				}
				for _, listed := range feeds {
					w.wantServed(listed.Feed, between(0, listed.Head.Last()+1))
				}
			})
			check(t, w.segments[0].resume())
			if !w.ledger.sound || w.warnings.Len() > 0 {
				t.Fatalf("the ledger was not replaced, or: %s", &w.warnings)
			}

			// Without the segment, only what the old ledger had is known.
			w = firstRelease(t, name)
			check(t, os.Remove(w.files(segmentSuffix)[0]))
			w.reopen()
			w.beforeAndAfterRestart(func() {
				want := feed.Predecessor{ID: named.ID, Ended: named.Ended}
				if f, _, previous := w.Own(types[0], w.now); f != nil || previous != want {
					t.Fatalf("the last feed is %v, and the next would name %+v, want %+v", f, previous, want)
				}
			})
		})
	}
}
