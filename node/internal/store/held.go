package store

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"iter"
	"slices"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/hedgerow-p2p/hedgerow/node/internal/message"
)

// The bucket is made with the first held message. A key is a durable name, a zero byte and an id. The bucket's sequence
// is the highest id that has been stored, so that no dead letter's id is given to a later one.
var heldBucket = []byte("held")

// A Held is an event or gap that a group's cursor has passed, and that no worker has acknowledged.
type Held struct {
	ID              uint64 `json:"id"`
	message.Message `json:"message"`
	// Tries counts the times that it has been given to a worker.
	Tries int `json:"tries,omitempty"`
	// Alone is set if it may be what kills or stalls workers, and so goes only to one that has nothing else.
	Alone bool `json:"alone,omitempty"`
	// Final is set while a worker has it alone, for its last try.
	Final bool `json:"final,omitempty"`
	// Parked is set while a worker keeps it without a time limit.
	Parked bool `json:"parked,omitempty"`
	// Retried is when it last stopped being a dead letter, if it ever has.
	Retried time.Time `json:"retried,omitzero"`
	// Died is set in a dead letter, and Reason says how its last try ended.
	Died   time.Time `json:"died,omitzero"`
	Reason string    `json:"reason,omitempty"`
}

// HeldChanges are saved with a cursor, in the same transaction.
type HeldChanges struct {
	Put    []Held
	Delete []uint64
}

// A heldHeader is enough to count and size the messages of a name without decrypting them.
type heldHeader struct {
	Dead bool
	// Time is since when the message has been waiting, in Unix nanoseconds. It is 0 for a gap, and for one that is parked.
	Time int64
	Size uint32
}

var heldHeaderSize = binary.Size(heldHeader{})

// HeldMessages are those of one durable name.
type HeldMessages struct {
	store *Store
	name  string
}

// Held returns the held messages of a durable name.
func (s *Store) Held(name string) HeldMessages { return HeldMessages{s, name} }

func (h HeldMessages) prefix() []byte { return append([]byte(h.name), 0) }

func (h HeldMessages) key(id uint64) []byte { return binary.BigEndian.AppendUint64(h.prefix(), id) }

// records yields the keys and records from an id on, in order.
func (h HeldMessages) records(tx *bolt.Tx, from uint64) iter.Seq2[[]byte, []byte] {
	return func(yield func(key, record []byte) bool) {
		bucket := tx.Bucket(heldBucket)
		if bucket == nil {
			return
		}
		cursor, prefix := bucket.Cursor(), h.prefix()
		for key, record := cursor.Seek(h.key(from)); bytes.HasPrefix(key, prefix) && yield(key, record); {
			key, record = cursor.Next()
		}
	}
}

func readHeldHeader(record []byte) (header heldHeader, err error) {
	encoded, _, err := splitRecord(record, heldHeaderSize)
	if err == nil {
		_, err = binary.Decode(encoded, binary.BigEndian, &header)
	}
	return header, err
}

func (h HeldMessages) apply(tx *bolt.Tx, changes HeldChanges) error {
	if len(changes.Put) == 0 && len(changes.Delete) == 0 {
		return nil
	}
	bucket, err := tx.CreateBucketIfNotExists(heldBucket)
	if err != nil {
		return err
	}
	for _, id := range changes.Delete {
		if err := bucket.Delete(h.key(id)); err != nil {
			return err
		}
	}
	for _, held := range changes.Put {
		if err := h.put(bucket, held); err != nil {
			return err
		}
	}
	return nil
}

func (h HeldMessages) put(bucket *bolt.Bucket, held Held) error {
	header := heldHeader{Dead: !held.Died.IsZero(), Size: uint32(held.Size())}
	if since := cmp.Or(held.Retried, held.Time); !since.IsZero() && !held.Parked {
		header.Time = since.UnixNano()
	}
	encoded, err := binary.Append(nil, binary.BigEndian, header)
	if err != nil {
		return err
	}
	key := h.key(held.ID)
	record, err := sealRecord(h.store.records, key, encoded, held)
	if err != nil {
		return err
	}
	if err := bucket.SetSequence(max(bucket.Sequence(), held.ID)); err != nil {
		return err
	}
	return bucket.Put(key, record)
}

// deleteAll deletes even the records that cannot be read.
func (h HeldMessages) deleteAll(tx *bolt.Tx) error {
	var keys [][]byte
	for key := range h.records(tx, 0) {
		keys = append(keys, bytes.Clone(key))
	}
	for _, key := range keys {
		if err := tx.Bucket(heldBucket).Delete(key); err != nil {
			return err
		}
	}
	return nil
}

// A HeldSummary counts a name's held messages.
type HeldSummary struct {
	Unfinished, Dead, DeadBytes int
	// Oldest is since when an event has been waiting for a worker to finish it, if any has.
	Oldest time.Time
	// LastID is no lower than any id that has been stored.
	LastID uint64
}

// Summary decrypts nothing.
func (h HeldMessages) Summary() (summary HeldSummary, err error) {
	err = h.store.db.View(func(tx *bolt.Tx) error {
		if bucket := tx.Bucket(heldBucket); bucket != nil {
			summary.LastID = bucket.Sequence()
		}
		for _, record := range h.records(tx, 0) {
			header, err := readHeldHeader(record)
			if err != nil {
				return err
			}
			summary.add(header)
		}
		return nil
	})
	return summary, err
}

func (s *HeldSummary) add(header heldHeader) {
	if header.Dead {
		s.Dead, s.DeadBytes = s.Dead+1, s.DeadBytes+int(header.Size)
		return
	}
	s.Unfinished++
	if at := time.Unix(0, header.Time); header.Time != 0 && (s.Oldest.IsZero() || at.Before(s.Oldest)) {
		s.Oldest = at
	}
}

// Unfinished yields the messages that are still to be tried, oldest first. An error ends them.
func (h HeldMessages) Unfinished() iter.Seq2[Held, error] { return h.each(false) }

// Dead is the same for the dead letters.
func (h HeldMessages) Dead() iter.Seq2[Held, error] { return h.each(true) }

// each reads every message in a transaction of its own, since a slow loop would otherwise keep the file from growing.
func (h HeldMessages) each(dead bool) iter.Seq2[Held, error] {
	return func(yield func(Held, error) bool) {
		for from := uint64(0); ; {
			held, found, err := h.first(from, dead)
			if !found && err == nil || !yield(held, err) || err != nil {
				return
			}
			from = held.ID + 1
		}
	}
}

func (h HeldMessages) first(from uint64, dead bool) (held Held, found bool, err error) {
	err = h.store.db.View(func(tx *bolt.Tx) error {
		for key, record := range h.records(tx, from) {
			header, err := readHeldHeader(record)
			if found = err == nil && header.Dead == dead; found {
				held, err = openRecord[Held](h.store.records, key, record, heldHeaderSize)
			}
			if found || err != nil {
				return err
			}
		}
		return nil
	})
	return held, found, err
}

// Change makes changes without moving the cursor. It makes none if the name has been forgotten.
func (h HeldMessages) Change(changes HeldChanges) error {
	return h.store.db.Update(func(tx *bolt.Tx) error {
		if cursors := tx.Bucket(cursorsBucket); cursors == nil || cursors.Get([]byte(h.name)) == nil {
			return nil
		}
		return h.apply(tx, changes)
	})
}

// DeadByID returns the dead letters with some ids, oldest first, or all of them if no id is given.
func (h HeldMessages) DeadByID(ids []uint64) (letters []Held, err error) {
	for letter, err := range h.Dead() {
		if err != nil {
			return nil, err
		}
		if len(ids) == 0 || slices.Contains(ids, letter.ID) {
			letters = append(letters, letter)
		}
	}
	return letters, nil
}
