package store

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"

	"go.etcd.io/bbolt"

	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
)

// A record is stored as JSON, followed by a CRC of its key and the JSON. bbolt checks only its first two pages, so
// without the CRC one changed byte could undo a revocation unnoticed.
const checksumBytes = 4

// A Tx reads and writes records during one transaction.
type Tx struct{ tx *bbolt.Tx }

func (t Tx) bucket(name string) *bbolt.Bucket { return t.tx.Bucket([]byte(name)) }

func (t Tx) path() string { return t.tx.DB().Path() }

// CheckBuckets returns an error if a bucket that every database has is missing.
func (t Tx) CheckBuckets() error {
	for _, name := range requiredBuckets {
		if t.bucket(name) == nil {
			return fmt.Errorf("it has no %s", name)
		}
	}
	return nil
}

// WriteTo writes a copy of the whole database, as the transaction sees it.
func (t Tx) WriteTo(w io.Writer) (int64, error) { return t.tx.WriteTo(w) }

func checksum(key, data []byte) uint32 {
	return crc32.Update(crc32.ChecksumIEEE(key), crc32.IEEETable, data)
}

// checked returns the JSON of a stored record, if its checksum is right.
func checked(key, stored []byte) ([]byte, error) {
	end := len(stored) - checksumBytes
	if end < 0 || binary.BigEndian.Uint32(stored[end:]) != checksum(key, stored[:end]) {
		return nil, errors.New("a record fails its checksum")
	}
	return stored[:end], nil
}

func decode[T any](key, stored []byte) (*T, error) {
	data, err := checked(key, stored)
	if err != nil {
		return nil, err
	}
	record := new(T)
	return record, json.Unmarshal(data, record)
}

// get returns nil if there is no such record.
func get[T any](t Tx, bucket, key string) (*T, error) {
	stored := t.bucket(bucket).Get([]byte(key))
	if stored == nil {
		return nil, nil
	}
	record, err := decode[T]([]byte(key), stored)
	if err != nil {
		return nil, t.damagedIn(bucket, err)
	}
	return record, nil
}

func put[T any](t Tx, bucket, key string, record T) error {
	data, err := json.Marshal(record)
	if err != nil {
		return err
	}
	return t.bucket(bucket).Put([]byte(key), binary.BigEndian.AppendUint32(data, checksum([]byte(key), data)))
}

// Verify checks every record, so that damage shows before the state is relied on.
func (t Tx) Verify() error {
	return t.tx.ForEach(func(name []byte, bucket *bbolt.Bucket) error {
		return bucket.ForEach(func(key, stored []byte) error {
			if _, err := checked(key, stored); err != nil {
				return t.damagedIn(string(name), err)
			}
			return nil
		})
	})
}

func (t Tx) damagedIn(bucket string, cause error) error {
	return fault.Damaged(t.path(), fmt.Errorf("in its %s: %w", bucket, cause))
}
