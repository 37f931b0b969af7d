package store

import (
	"bytes"
	"encoding/binary"
	"time"

	bolt "go.etcd.io/bbolt"
)

// The bucket is made with the first request that has an idempotency key.
var requestsBucket = []byte("requests")

// A RequestID stands for an idempotency key.
type RequestID [24]byte

// A Request is what has been published under one idempotency key. Its events are numbered from 1.
type Request struct {
	Type string    `json:"type"`
	Used time.Time `json:"used"`
	// Schema is a hash of the one under which the request began.
	Schema []byte `json:"schema"`
	// Count is how many events the node has seen, and Digest a hash of them all. Complete is set if there are no more.
	Count    uint64 `json:"count"`
	Digest   []byte `json:"digest"`
	Complete bool   `json:"complete,omitempty"`
	// Unpublished has those of them that were rejected, or are under way.
	Unpublished []Unpublished `json:"unpublished,omitempty"`
	// Spans say where the others went.
	Spans []Span `json:"spans,omitempty"`
	// Underway is set from just before some events are sealed until they are known to be in the log.
	Underway *Underway `json:"underway,omitempty"`
}

// An Unpublished event has the digest that the request had just after it.
type Unpublished struct {
	Number uint64 `json:"n"`
	Digest []byte `json:"d"`
}

// A Span is the numbers after After, up to and including Through, in one of the node's feeds.
type Span struct {
	Feed    []byte    `json:"feed"`
	Started time.Time `json:"started"`
	After   uint64    `json:"after"`
	Through uint64    `json:"through"`
}

// Underway says which of a request's events get the numbers of a span, in order.
type Underway struct {
	Span
	Events []uint64 `json:"events"`
}

type requestHeader struct {
	// Used is in Unix seconds.
	Used     int64
	Underway bool
}

var requestHeaderSize = binary.Size(requestHeader{})

// Requests are those that had an idempotency key.
type Requests struct{ store *Store }

// Requests returns those that had an idempotency key.
func (s *Store) Requests() Requests { return Requests{s} }

// Get returns a request and its size on disk, or nil if there is none.
func (r Requests) Get(id RequestID) (request *Request, size int, err error) {
	err = r.store.db.View(func(tx *bolt.Tx) (err error) {
		if bucket := tx.Bucket(requestsBucket); bucket != nil {
			if record := bucket.Get(id[:]); record != nil {
				size = len(record)
				request, err = openRecord[*Request](r.store.records, id[:], record, requestHeaderSize)
			}
		}
		return err
	})
	return request, size, err
}

// Put returns once a request is on disk, and says how large it is there.
func (r Requests) Put(id RequestID, request *Request) (size int, err error) {
	header, err := binary.Append(nil, binary.BigEndian, requestHeader{request.Used.Unix(), request.Underway != nil})
	if err != nil {
		return 0, err
	}
	record, err := sealRecord(r.store.records, id[:], header, request)
	if err != nil {
		return 0, err
	}
	return len(record), r.store.db.Update(func(tx *bolt.Tx) error {
		bucket, err := tx.CreateBucketIfNotExists(requestsBucket)
		if err != nil {
			return err
		}
		return bucket.Put(id[:], record)
	})
}

// A RequestSummary is what can be known of a request without decrypting it.
type RequestSummary struct {
	ID       RequestID
	Used     time.Time
	Underway bool
	Size     int
}

// Each calls visit, which must not use the store, for every request whose header can be read.
func (r Requests) Each(visit func(RequestSummary)) error {
	return r.store.db.View(func(tx *bolt.Tx) error {
		bucket := tx.Bucket(requestsBucket)
		if bucket == nil {
			return nil
		}
		return bucket.ForEach(func(id, record []byte) error {
			if summary, ok := summarize(id, record); ok {
				visit(summary)
			}
			return nil
		})
	})
}

func summarize(id, record []byte) (summary RequestSummary, ok bool) {
	var header requestHeader
	encoded, _, err := splitRecord(record, requestHeaderSize)
	if err == nil {
		_, err = binary.Decode(encoded, binary.BigEndian, &header)
	}
	if err != nil || len(id) != len(RequestID{}) {
		return summary, false
	}
	return RequestSummary{ID: RequestID(bytes.Clone(id)), Used: time.Unix(header.Used, 0), Underway: header.Underway, Size: len(record)}, true
}

// Delete deletes requests that have been saved.
func (r Requests) Delete(ids []RequestID) error {
	return r.store.db.Update(func(tx *bolt.Tx) error {
		for _, id := range ids {
			if err := tx.Bucket(requestsBucket).Delete(id[:]); err != nil {
				return err
			}
		}
		return nil
	})
}
