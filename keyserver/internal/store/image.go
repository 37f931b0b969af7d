package store

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"go.etcd.io/bbolt"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
)

// progressBucket holds a replica's Progress under progressKey, a time under archiveLostKey and a succession under pinnedKey.
const (
	progressBucket = "progress"
	progressKey    = "primary"
	pinnedKey      = "pinned"
	archiveLostKey = "archive lost"
)

// localBuckets are each server's own. Every other bucket is replicated, whatever it holds, so a new one needs no code
// here. Buckets may not be nested.
var localBuckets = []string{progressBucket, issuesBucket}

// A Version orders the states of the primary. Within one revision it goes by bbolt's count of writes. That count goes
// back in a restore, but the revision then rises, because it follows the clock.
type Version struct {
	Revision    uint64 `json:"revision"`
	Transaction uint64 `json:"transaction"`
}

// Before reports whether v is the older of the two.
func (v Version) Before(other Version) bool {
	return cmp.Or(cmp.Compare(v.Revision, other.Revision), cmp.Compare(v.Transaction, other.Transaction)) < 0
}

// Version returns the version of the state that the transaction sees, given the revision of its settings.
func (t Tx) Version(revision uint64) Version { return Version{revision, uint64(t.tx.ID())} }

// Progress says how far a replica has followed the primary.
type Progress struct {
	Version Version `json:"version"`
	// Heard is when the replica last made a request that the primary answered. It is zero before the first.
	Heard time.Time `json:"heard"`
	// Removed is set once the primary has said that it no longer knows the replica.
	Removed bool `json:"removed,omitempty"`
}

// Progress returns the stored progress, which is zero in a database that has never been a replica's.
func (t Tx) Progress() (Progress, error) {
	p, err := getLocal[Progress](t, progressKey)
	return *cmp.Or(p, &Progress{}), err
}

// PutProgress stores a replica's progress.
func (t Tx) PutProgress(p Progress) error { return putLocal(t, progressKey, p) }

// Pinned returns the latest succession that this server has met, or nil. It may be ahead of the settings, and no state
// that a replica is sent can take it back.
func (t Tx) Pinned() (*cert.Succession, error) { return getLocal[cert.Succession](t, pinnedKey) }

// PutPinned sets what Pinned returns.
func (t Tx) PutPinned(s *cert.Succession) error { return putLocal(t, pinnedKey, s) }

// ArchiveLost returns when a replica last found the directory's archive missing or damaged, or zero.
func (t Tx) ArchiveLost() (time.Time, error) {
	at, err := getLocal[time.Time](t, archiveLostKey)
	return *cmp.Or(at, &time.Time{}), err
}

// PutArchiveLost sets what ArchiveLost returns.
func (t Tx) PutArchiveLost(at time.Time) error { return putLocal(t, archiveLostKey, at.UTC()) }

// getLocal returns nil if there is no such record. Its bucket is not made until the first is put.
func getLocal[T any](t Tx, key string) (*T, error) {
	if t.bucket(progressBucket) == nil {
		return nil, nil
	}
	return get[T](t, progressBucket, key)
}

func putLocal[T any](t Tx, key string, record T) error {
	if _, err := t.tx.CreateBucketIfNotExists([]byte(progressBucket)); err != nil {
		return err
	}
	return put(t, progressBucket, key, record)
}

// An Image is a copy of the replicated buckets, sorted by bucket and key. An entry without a key stands for the bucket
// itself, and its value is the bucket's sequence number.
type Image []*wire.StoreEntry

func compareEntries(a, b *wire.StoreEntry) int {
	return cmp.Or(cmp.Compare(a.GetBucket(), b.GetBucket()), bytes.Compare(a.GetKey(), b.GetKey()))
}

// ImageAfter returns the present image, and the changes that turn an earlier one into it. The new image shares the
// unchanged entries of the earlier one, because copying them would hold up other transactions.
func (t Tx) ImageAfter(earlier Image) (present Image, changes []*wire.StoreEntry, err error) {
	present = make(Image, 0, len(earlier))
	deleteFirst := func() {
		gone := earlier[0]
		changes = append(changes, &wire.StoreEntry{Bucket: gone.GetBucket(), Key: gone.GetKey(), Deleted: true})
		earlier = earlier[1:]
	}
	// Both sides are sorted, so one pass over them finds every difference.
	var position wire.StoreEntry
	visit := func(key, value []byte) error {
		position.Key = key
		for len(earlier) > 0 && compareEntries(earlier[0], &position) < 0 {
			deleteFirst()
		}
		var entry *wire.StoreEntry
		if len(earlier) > 0 && compareEntries(earlier[0], &position) == 0 {
			entry, earlier = earlier[0], earlier[1:]
		}
		if entry == nil || !bytes.Equal(entry.GetValue(), value) {
			entry = &wire.StoreEntry{Bucket: position.GetBucket(), Key: bytes.Clone(key), Value: bytes.Clone(value)}
			changes = append(changes, entry)
		}
		present = append(present, entry)
		return nil
	}
	err = t.tx.ForEach(func(name []byte, bucket *bbolt.Bucket) error {
		position.Bucket = string(name)
		if slices.Contains(localBuckets, position.GetBucket()) {
			return nil
		}
		_ = visit(nil, binary.BigEndian.AppendUint64(nil, bucket.Sequence()))
		return bucket.ForEach(visit)
	})
	for len(earlier) > 0 {
		deleteFirst()
	}
	return present, changes, err
}

// ClearReplicated deletes the replicated buckets, to make way for a whole image.
func (t Tx) ClearReplicated() error {
	if err := t.keepOwnChanges(); err != nil {
		return err
	}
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

// Apply makes one of the changes that ImageAfter returned on the primary. It refuses a change to a local bucket.
func (t Tx) Apply(e *wire.StoreEntry) error {
	name, bucket := []byte(e.GetBucket()), t.bucket(e.GetBucket())
	switch isBucket := len(e.GetKey()) == 0; {
	case slices.Contains(localBuckets, e.GetBucket()):
	case e.GetDeleted() && bucket == nil:
		return nil // The record was deleted along with its bucket.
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

// ChangedMembers returns the members whose records some applied changes have written.
func (t Tx) ChangedMembers(changes []*wire.StoreEntry) (members []*policy.Member, err error) {
	for _, e := range changes {
		if e.GetBucket() != membersBucket || len(e.GetKey()) == 0 {
			continue
		}
		m, err := t.Member(string(e.GetKey()))
		if err != nil {
			return nil, err
		}
		if m != nil {
			members = append(members, m)
		}
	}
	return members, nil
}
