package journal

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	bolt "go.etcd.io/bbolt"

	"github.com/hedgerow-p2p/hedgerow/dissemination"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
)

// A record that is changed and given a new checksum gets past bbolt's pages, to
// our own parsers. They never panic, and serve only what the publisher sealed.
func FuzzRecords(f *testing.F) {
	w := newWorld(f, f.TempDir(), MinLimit)
	s := w.source(lasting)
	stores := []dissemination.Store{s.batch(2, 10, false), s.batch(1, partBytes, false), s.batch(1, 10, true)}
	w.append(stores...)
	w.Close()
	sealed := map[uint64][]byte{}
	for _, store := range stores {
		for _, e := range store.Batches[0].Events {
			sealed[e.Seq] = e.Ciphertext
		}
	}
	segment := w.files(segmentSuffix)[0]
	sound, err := os.ReadFile(segment)
	check(f, err)

	f.Add(uint8(0), uint16(0), []byte{}, false)
	for which := range uint8(8) {
		f.Add(which, uint16(0), []byte{0xff, 0xff, 0xff, 0xff}, false)
		f.Add(which, uint16(25), []byte{0x7f}, which%2 == 0)
	}
	f.Fuzz(func(t *testing.T, which uint8, offset uint16, patch []byte, cut bool) {
		w := &world{t: t, network: w.network, self: w.self, dir: t.TempDir(), limit: w.limit, now: w.now}
		path := filepath.Join(w.dir, filepath.Base(segment))
		check(t, os.WriteFile(path, sound, 0o600))
		changeRecord(t, path, int(which), func(value []byte) []byte {
			at := int(offset) % (len(value) + 1)
			if end := min(at+len(patch), len(value)); !cut {
				return slices.Concat(value[:at], patch, value[end:])
			}
			return slices.Concat(value[:at], patch)
		})
		j, err := w.open()
		if err != nil {
			return // such as for a later format
		}
		defer j.Close()
		page, err := j.List(feed.Query{Type: lasting, Newest: true}, w.now)
		check(t, err)
		if len(page.Feeds) > 0 && page.Feeds[0].ID != s.Feed().ID {
			t.Fatalf("feed %s was never started", page.Feeds[0].ID)
		}
		fetched, err := j.Fetch(dissemination.Fetch{Feed: s.Feed()}, w.now)
		check(t, err)
		for _, b := range fetched.Batches {
			for _, e := range b.Events {
				if !bytes.Equal(e.Ciphertext, sealed[e.Seq]) {
					t.Fatalf("event %d was never sealed", e.Seq)
				}
			}
		}
		if untouched := len(patch) == 0 && !cut; untouched && len(fetched.Batches) != len(stores) || strings.Contains(w.warnings.String(), "unreadable:") {
			t.Fatalf("%d batches, and the warnings %s", len(fetched.Batches), &w.warnings)
		}
	})
}

func changeRecord(t *testing.T, path string, which int, change func(value []byte) []byte) {
	db, err := bolt.Open(path, 0o600, &bolt.Options{NoSync: true, NoGrowSync: true})
	check(t, err)
	defer db.Close()
	check(t, db.Update(func(tx *bolt.Tx) error {
		var edits []func() error
		for _, name := range segmentBuckets {
			check(t, each(tx.Bucket(name), func(key, value []byte) error {
				edits = append(edits, func() error { return put(tx.Bucket(name), key, change(value)) })
				return nil
			}))
		}
		return edits[which%len(edits)]()
	}))
}
