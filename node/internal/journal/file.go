package journal

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"sync"
	"sync/atomic"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/hedgerow-p2p/hedgerow/internal/boltfile"
	"github.com/hedgerow-p2p/hedgerow/internal/oserr"
	"github.com/hedgerow-p2p/hedgerow/internal/statefile"
)

const (
	// version is that of the files that are written. In firstVersion, segments have every lock and wrap in a record of
	// its own, and the ledger has other content.
	version      = "2"
	firstVersion = "1"
	// draftSuffix marks a file that is still being made, and that nothing relies on.
	draftSuffix = ".new"
)

// Numbers in keys are big-endian. bbolt has checksums only
// for its root pages, so every value here starts with a checksum of its own, and a bucket's
// sequence number counts its records so that missing ones are noticed.
var (
	metaBucket    = []byte("meta")    // versionKey, typeKey
	feedsBucket   = []byte("feeds")   // feed id: a summary
	batchesBucket = []byte("batches") // feed id, through, index: a part of a batch
	locksBucket   = []byte("locks")   // hash: a large lock or wrap that batches share
	bodiesBucket  = []byte("bodies")  // feed id, number, index: a chunk of a large event

	ownBucket      = []byte("own")      // type: this node's last feed
	outlinesBucket = []byte("outlines") // number: a segment's outline
	evictedBucket  = []byte("evicted")  // evictedKey: summaries of what was evicted

	segmentBuckets = [][]byte{metaBucket, feedsBucket, batchesBucket, locksBucket, bodiesBucket}
	ledgerBuckets  = [][]byte{metaBucket, ownBucket, outlinesBucket, evictedBucket}

	evictedKey = []byte("feeds")
	versionKey = []byte("version")
	typeKey    = []byte("type")
	// pinKey names an empty bucket within each bucket, which stops bbolt from storing the
	// outer one inline. bbolt checks a page's id and kind whenever it reads it, but does not
	// check an inline page.
	pinKey = []byte{0}
)

var errFormat = errors.New("written by a newer release")

// isDamage reports whether a file has failed a check, or has gone. Any other error,
// such as that of a write, says nothing against the events that the file holds.
func isDamage(err error) bool { return boltfile.IsDamage(err) || errors.Is(err, fs.ErrNotExist) }

// A file is an open bbolt database.
type file struct {
	db *bolt.DB
	os *os.File
	// stuck is set once bbolt has panicked, perhaps with its locks held. Any further use could wait for ever.
	stuck atomic.Bool
	// beginning lets one read begin at a time, so that none waits for the locks of one that panics.
	beginning sync.Mutex
	// shared has the hashes of some of the large locks and wraps in the file, and says whether each has a record of its
	// own. It is wrong after a failed write, but the file is never written again after that.
	shared map[[32]byte]bool
}

func openFile(path string, flags int) (*file, error) {
	if info, err := os.Stat(path); err == nil && info.Size() == 0 && flags&os.O_CREATE == 0 {
		return nil, boltfile.Damage(errors.New("it is empty")) // bbolt would take it for a new one
	}
	f := &file{}
	options := &bolt.Options{ReadOnly: flags == os.O_RDONLY, Timeout: time.Second}
	options.OpenFile = func(path string, _ int, mode os.FileMode) (_ *os.File, err error) {
		f.os, err = statefile.OpenFile(path, flags, mode)
		return f.os, err
	}
	err := boltfile.Contain(func() (err error) {
		f.db, err = bolt.Open(path, 0o600, options)
		return err
	})
	if err != nil {
		f.os.Close()
		return nil, err
	}
	return f, nil
}

func (f *file) close() {
	// All that matters was synced when it was committed.
	if f.stuck.Load() || boltfile.Contain(f.db.Close) != nil {
		f.os.Close()
	}
}

// view runs read in a transaction. It reports an error of read as damage, since read fails
// only on content that does not pass its checks.
func (f *file) view(read func(*bolt.Tx) error) error {
	return boltfile.Contain(func() error {
		tx, err := f.begin()
		if err != nil {
			return err
		}
		defer func() { _ = tx.Rollback() }() // That of a read cannot fail.
		err = read(tx)
		if err == nil || errors.Is(err, errFormat) {
			return err
		}
		return boltfile.Damage(err)
	})
}

func (f *file) begin() (tx *bolt.Tx, err error) {
	f.beginning.Lock()
	defer f.beginning.Unlock()
	err = f.unlessStuck(func() error {
		tx, err = f.db.Begin(false)
		return err
	})
	return tx, err
}

// update returns once the change is on the disk.
func (f *file) update(write func(*bolt.Tx) error) error {
	return f.unlessStuck(func() error { return f.db.Update(write) })
}

// unlessStuck makes a call in which bbolt takes its locks.
func (f *file) unlessStuck(call func() error) error {
	if f.stuck.Load() {
		return boltfile.Damage(errors.New("it has been found unreadable"))
	}
	returned := false
	err := boltfile.Contain(func() error {
		err := call()
		returned = true
		return err
	})
	if !returned {
		f.stuck.Store(true)
	}
	return err
}

// checkFile checks the pages of a file, except for the buckets in skip. It must be called
// before bbolt first reads them.
func checkFile(path string, skip ...[]byte) error {
	err := boltfile.Check(path, time.Second, skip...)
	if oserr.IsBadDisk(err) {
		// An unreadable file counts as damaged and is set aside. Otherwise one bad sector
		// would stop the node from starting.
		return boltfile.Damage(err)
	}
	return err
}

// viewFile reads a file that is not open, and maps it only for that time.
func viewFile(path string, read func(*bolt.Tx) error) error {
	f, err := openFile(path, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer f.close()
	return f.view(read)
}

// createFile puts a file at path, whole or not at all, and opens it for writing.
func createFile(path string, buckets [][]byte, fill func(*bolt.Tx) error) (*file, error) {
	draft := path + draftSuffix
	defer os.Remove(draft)
	f, err := openFile(draft, os.O_RDWR|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return nil, err
	}
	err = f.update(func(tx *bolt.Tx) error {
		for _, name := range buckets {
			bucket, err := tx.CreateBucket(name)
			if err == nil {
				_, err = bucket.CreateBucket(pinKey)
			}
			if err != nil {
				return err
			}
		}
		return errors.Join(put(tx.Bucket(metaBucket), versionKey, []byte(version)), fill(tx))
	})
	f.close()
	if err == nil {
		err = statefile.Rename(draft, path)
	}
	if err != nil {
		return nil, err
	}
	return openFile(path, os.O_RDWR)
}

// reopenFile opens an existing file for writing, once all its pages and records have passed
// their checks. Otherwise a damaged list of free pages could let new records overwrite old
// ones, or new records could be set aside for damage that was there before them.
func reopenFile(path string, buckets [][]byte) (*file, error) {
	if err := checkFile(path); err != nil {
		return nil, err
	}
	f, err := openFile(path, os.O_RDWR)
	if err != nil {
		return nil, err
	}
	var found string
	err = f.view(func(tx *bolt.Tx) error {
		found, _ = versionOf(tx) // checkLayout gives the same error.
		err := checkLayout(tx, buckets)
		for i := 0; err == nil && i < len(buckets); i++ {
			err = each(tx.Bucket(buckets[i]), func(_, _ []byte) error { return nil })
		}
		return err
	})
	if err == nil && found != version {
		// What is added from now on is of the present format, which includes the first.
		err = f.update(func(tx *bolt.Tx) error { return put(tx.Bucket(metaBucket), versionKey, []byte(version)) })
	}
	if err != nil {
		f.close()
		return nil, err
	}
	return f, nil
}

// versionOf returns a file's version, if this release can read it.
func versionOf(tx *bolt.Tx) (string, error) {
	if err := checkBucket(tx, metaBucket); err != nil {
		return "", err
	}
	found, err := get(tx.Bucket(metaBucket), versionKey)
	if err == nil && string(found) != version && string(found) != firstVersion {
		err = fmt.Errorf("%w: it has format %.8q, and this release reads up to format %s", errFormat, found, version)
	}
	return string(found), err
}

// checkLayout checks the version first, since a file of another format may lack the buckets.
func checkLayout(tx *bolt.Tx, buckets [][]byte) error {
	_, err := versionOf(tx)
	for i := 0; err == nil && i < len(buckets); i++ {
		err = checkBucket(tx, buckets[i])
	}
	return err
}

func checkBucket(tx *bolt.Tx, name []byte) error {
	if bucket := tx.Bucket(name); bucket == nil || bucket.Root() == 0 {
		return fmt.Errorf("it has no %s bucket", name)
	}
	return nil
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(key, value []byte) uint32 {
	return crc32.Update(crc32.Checksum(key, castagnoli), castagnoli, value)
}

// put stores a copy of the parts, joined.
func put(bucket *bolt.Bucket, key []byte, parts ...[]byte) error {
	return putIn(func(size int) []byte { return make([]byte, 0, size) }, bucket, key, parts...)
}

// putIn is like put, but takes the memory for the copy from reserve. That memory must outlast
// the transaction.
func putIn(reserve func(size int) []byte, bucket *bolt.Bucket, key []byte, parts ...[]byte) error {
	size := crc32.Size
	for _, part := range parts {
		size += len(part)
	}
	record := reserve(size)[:crc32.Size]
	for _, part := range parts {
		record = append(record, part...)
	}
	binary.BigEndian.PutUint32(record, checksum(key, record[crc32.Size:]))
	if bucket.Get(key) == nil {
		if _, err := bucket.NextSequence(); err != nil {
			return err
		}
	}
	return bucket.Put(key, record)
}

func drop(bucket *bolt.Bucket, key []byte) error {
	if bucket.Get(key) == nil {
		return nil
	}
	return errors.Join(bucket.SetSequence(bucket.Sequence()-1), bucket.Delete(key))
}

// checked returns a record's value, which lasts as long as the transaction.
func checked(key, record []byte) ([]byte, error) {
	if len(record) < crc32.Size || binary.BigEndian.Uint32(record) != checksum(key, record[crc32.Size:]) {
		return nil, errors.New("a record is missing or fails its checksum")
	}
	return record[crc32.Size:], nil
}

func get(bucket *bolt.Bucket, key []byte) ([]byte, error) { return checked(key, bucket.Get(key)) }

func each(bucket *bolt.Bucket, visit func(key, value []byte) error) error {
	var count uint64
	err := bucket.ForEach(func(key, record []byte) error {
		if bytes.Equal(key, pinKey) {
			return nil
		}
		value, err := checked(key, record)
		if err != nil {
			return err
		}
		count++
		return visit(key, value)
	})
	if err == nil && count != bucket.Sequence() {
		return fmt.Errorf("%d records are left of %d", count, bucket.Sequence())
	}
	return err
}
