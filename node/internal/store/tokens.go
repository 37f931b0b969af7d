package store

import (
	"fmt"

	bolt "go.etcd.io/bbolt"

	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// The bucket is made with the first token. Its keys are their names.
var tokensBucket = []byte("tokens")

// A Token is stored with the SHA-256 of its secret, and never with the secret.
type Token struct {
	report.Token
	Hash []byte `json:"hash"`
}

// Tokens returns all tokens, by name.
func (s *Store) Tokens() (tokens []Token, err error) {
	err = s.db.View(func(tx *bolt.Tx) error {
		bucket := tx.Bucket(tokensBucket)
		if bucket == nil {
			return nil
		}
		return bucket.ForEach(func(name, record []byte) error {
			token, err := openRecord[Token](s.records, name, record, 0)
			if err != nil {
				return s.damaged(fmt.Errorf("the token %q: %w", name, err))
			}
			tokens = append(tokens, token)
			return nil
		})
	})
	return tokens, err
}

// SaveToken returns once a token is on disk, in place of any other with its name.
func (s *Store) SaveToken(token Token) error {
	name := []byte(token.Name)
	record, err := sealRecord(s.records, name, nil, token)
	if err != nil {
		return err
	}
	return s.db.Update(func(tx *bolt.Tx) error {
		bucket, err := tx.CreateBucketIfNotExists(tokensBucket)
		if err != nil {
			return err
		}
		return bucket.Put(name, record)
	})
}

// DeleteToken returns once a token that was saved is gone from the disk.
func (s *Store) DeleteToken(name string) error {
	return s.db.Update(func(tx *bolt.Tx) error { return tx.Bucket(tokensBucket).Delete([]byte(name)) })
}
