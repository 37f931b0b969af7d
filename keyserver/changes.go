package keyserver

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"go.etcd.io/bbolt"

	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	// progressBucket holds a replica's progress, under progressKey.
	progressBucket = "progress"
	progressKey    = "primary"
)

// localBuckets are each server's own. All others are replicated, whatever they
// hold, but may not nest.
var localBuckets = []string{progressBucket, changesBucket, issuesBucket}

// A version orders the primary's states. bbolt numbers every write, and each run
// or restore takes its revision from the clock.
type version struct {
	Revision    uint64 `json:"revision"`
	Transaction uint64 `json:"transaction"`
}

func (v version) before(other version) bool {
	return cmp.Or(cmp.Compare(v.Revision, other.Revision), cmp.Compare(v.Transaction, other.Transaction)) < 0
}

// progress is how far a replica has followed.
type progress struct {
	Version version   `json:"version"`
	Heard   time.Time `json:"heard"`
	Removed bool      `json:"removed,omitempty"`
}

func (t transaction) progress() (progress, error) {
	if t.bucket(progressBucket) == nil {
		return progress{}, nil
	}
	p, err := get[progress](t, progressBucket, progressKey)
	return *cmp.Or(p, &progress{}), err
}

func (t transaction) putProgress(p progress) error {
	if _, err := t.tx.CreateBucketIfNotExists([]byte(progressBucket)); err != nil {
		return err
	}
	return put(t, progressBucket, progressKey, p)
}

// An image is a copy of the replicated buckets, in order of bucket and key.
type image []*wire.StoreEntry

func compareEntries(a, b *wire.StoreEntry) int {
	return cmp.Or(cmp.Compare(a.GetBucket(), b.GetBucket()), bytes.Compare(a.GetKey(), b.GetKey()))
}

// imageAfter returns the present image, and the entries that turn an earlier one
// into it. It copies only those, since the store is held meanwhile.
func (t transaction) imageAfter(earlier image) (now image, changes []*wire.StoreEntry, err error) {
	now = make(image, 0, len(earlier))
	remove := func() {
		changes = append(changes, &wire.StoreEntry{Bucket: earlier[0].GetBucket(), Key: earlier[0].GetKey(), Deleted: true})
		earlier = earlier[1:]
	}
	var seen wire.StoreEntry
	see := func(key, value []byte) error {
		seen.Key = key
		for len(earlier) > 0 && compareEntries(earlier[0], &seen) < 0 {
			remove()
		}
		var entry *wire.StoreEntry
		if len(earlier) > 0 && compareEntries(earlier[0], &seen) == 0 {
			entry, earlier = earlier[0], earlier[1:]
		}
		if entry == nil || !bytes.Equal(entry.GetValue(), value) {
			entry = &wire.StoreEntry{Bucket: seen.GetBucket(), Key: bytes.Clone(key), Value: bytes.Clone(value)}
			changes = append(changes, entry)
		}
		now = append(now, entry)
		return nil
	}
	err = t.tx.ForEach(func(name []byte, bucket *bbolt.Bucket) error {
		if seen.Bucket = string(name); slices.Contains(localBuckets, seen.GetBucket()) {
			return nil
		}
		_ = see(nil, binary.BigEndian.AppendUint64(nil, bucket.Sequence()))
		return bucket.ForEach(see)
	})
	for len(earlier) > 0 {
		remove()
	}
	return now, changes, err
}

// clear deletes the replicated buckets.
func (t transaction) clear() error {
	var names []string
	err := t.tx.ForEach(func(name []byte, _ *bbolt.Bucket) error {
		names = append(names, string(name))
		return nil
	})
	for _, name := range names {
		if err == nil && !slices.Contains(localBuckets, name) {
			err = t.tx.DeleteBucket([]byte(name))
		}
	}
	return err
}

func (t transaction) apply(e *wire.StoreEntry) error {
	name, bucket := []byte(e.GetBucket()), t.bucket(e.GetBucket())
	switch isBucket := len(e.GetKey()) == 0; {
	case slices.Contains(localBuckets, e.GetBucket()):
	case e.GetDeleted() && bucket == nil:
		return nil // It went with its bucket.
	case e.GetDeleted() && isBucket:
		return t.tx.DeleteBucket(name)
	case e.GetDeleted():
		return bucket.Delete(e.GetKey())
	case isBucket && len(e.GetValue()) == 8:
		bucket, err := t.tx.CreateBucketIfNotExists(name)
		if err != nil {
			return err
		}
		return bucket.SetSequence(binary.BigEndian.Uint64(e.GetValue()))
	case !isBucket && bucket != nil:
		return bucket.Put(e.GetKey(), e.GetValue())
	}
	return fmt.Errorf("%w: a change to %.64q", wire.ErrMalformed, name)
}
