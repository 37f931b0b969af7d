package store

import (
	"crypto/ed25519"
	"errors"

	bolt "go.etcd.io/bbolt"
)

// ErrOtherIdentity means that a folder is bound to an identity already.
var ErrOtherIdentity = errors.New("the folder has another identity")

// Adopt makes key the identity. It fails with ErrOtherIdentity if the store has already joined
// a network with another one, or has sealed one to a TPM, or has borrowed one. Nothing else
// may use the store meanwhile.
func (s *Store) Adopt(key ed25519.PrivateKey) error {
	if s.key.Equal(key) {
		return nil
	}
	return s.db.Update(func(tx *bolt.Tx) error {
		meta := tx.Bucket(metaBucket)
		if meta.Get(homeKey) != nil || meta.Get(originKey) != nil || s.sealed != nil {
			return ErrOtherIdentity
		}
		if err := putIdentity(meta, key.Seed(), nil); err != nil {
			return err
		}
		return s.readIdentity(meta, "")
	})
}
