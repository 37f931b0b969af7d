package store

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	bolt "go.etcd.io/bbolt"
)

// The bucket is made with the first audience. Its keys are event types.
var audiencesBucket = []byte("audiences")

// A Pin is the peer and key that a name had when it was added to an audience.
type Pin struct {
	Name      string    `json:"name"`
	Peer      peer.ID   `json:"peer"`
	Key       []byte    `json:"key"`
	Signature []byte    `json:"signature"`
	Added     time.Time `json:"added"`
	// Revoked is saved here, because bulletins list a revoked member only for a while.
	Revoked bool `json:"revoked,omitempty"`
}

// Audiences returns the pins by type. An audience that was emptied is still there.
func (s *Store) Audiences() (map[string][]Pin, error) {
	audiences := map[string][]Pin{}
	return audiences, s.db.View(func(tx *bolt.Tx) error {
		bucket := tx.Bucket(audiencesBucket)
		if bucket == nil {
			return nil
		}
		return bucket.ForEach(func(typ, value []byte) error {
			var pins []Pin
			plain, err := s.aead.Open(nil, nil, value, typ)
			if err == nil {
				err = json.Unmarshal(plain, &pins)
			}
			if err != nil {
				return s.damaged(fmt.Errorf("the audience of %q: %w", typ, err))
			}
			audiences[string(typ)] = pins
			return nil
		})
	})
}

// SaveAudience returns once a type's pins are on disk.
func (s *Store) SaveAudience(typ string, pins []Pin) error {
	plain, err := json.Marshal(pins)
	if err != nil {
		return err
	}
	return s.db.Update(func(tx *bolt.Tx) error {
		bucket, err := tx.CreateBucketIfNotExists(audiencesBucket)
		if err != nil {
			return err
		}
		return bucket.Put([]byte(typ), s.aead.Seal(nil, nil, plain, []byte(typ)))
	})
}
