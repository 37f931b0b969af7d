package keyserver

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"

	"go.etcd.io/bbolt"
)

// A record is JSON and a CRC of it and its key. bbolt checks only its first two
// pages, and one changed byte could else undo a revocation unnoticed.
const checksumBytes = 4

func checksum(key, data []byte) uint32 {
	return crc32.Update(crc32.ChecksumIEEE(key), crc32.IEEETable, data)
}

// checked returns a record's JSON.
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
func get[T any](t transaction, bucket, key string) (*T, error) {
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

func put[T any](t transaction, bucket, key string, record T) error {
	data, err := json.Marshal(record)
	if err != nil {
		return err
	}
	return t.bucket(bucket).Put([]byte(key), binary.BigEndian.AppendUint32(data, checksum([]byte(key), data)))
}

// verify checks every record, so that damage shows before it is relied on.
func (t transaction) verify() error {
	return t.tx.ForEach(func(name []byte, bucket *bbolt.Bucket) error {
		return bucket.ForEach(func(key, stored []byte) error {
			if _, err := checked(key, stored); err != nil {
				return t.damagedIn(string(name), err)
			}
			return nil
		})
	})
}

func (t transaction) damagedIn(bucket string, cause error) error {
	return damaged(t.tx.DB().Path(), fmt.Errorf("in its %s: %w", bucket, cause))
}
