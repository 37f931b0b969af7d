package store

import (
	"bytes"
	"crypto/sha256"
	"fmt"

	"github.com/hedgerow-p2p/hedgerow/credentials"
)

// patternsBucket has a credentials.Listed for each time that a pattern was in force. The keys of one type share a
// prefix, and are in the order of their versions. The bucket is made with the first pattern.
const patternsBucket = "patterns"

func patternsPrefix(typ string) string { return typ + " " }

func patternKey(typ string, l *credentials.Listed) string {
	id := sha256.Sum256([]byte(credentials.PatternID(l.Pattern)))
	return fmt.Sprintf("%s%016x %x", patternsPrefix(typ), l.Version, id[:16])
}

// Patterns returns those of a type, of all generations.
func (t Tx) Patterns(typ string) (all []*credentials.Listed, err error) {
	bucket, prefix := t.bucket(patternsBucket), []byte(patternsPrefix(typ))
	if bucket == nil {
		return nil, nil
	}
	cursor := bucket.Cursor()
	for key, stored := cursor.Seek(prefix); bytes.HasPrefix(key, prefix); key, stored = cursor.Next() {
		listed, err := decode[credentials.Listed](key, stored)
		if err != nil {
			return nil, t.damagedIn(patternsBucket, err)
		}
		all = append(all, listed)
	}
	return all, nil
}

// PutPatterns stores patterns of a type that are new or have changed.
func (t Tx) PutPatterns(typ string, patterns []*credentials.Listed) error {
	for _, listed := range patterns {
		if _, err := t.tx.CreateBucketIfNotExists([]byte(patternsBucket)); err != nil {
			return err
		}
		if err := put(t, patternsBucket, patternKey(typ, listed), listed); err != nil {
			return err
		}
	}
	return nil
}

// DeletePattern forgets one that Patterns has returned.
func (t Tx) DeletePattern(typ string, listed *credentials.Listed) error {
	return t.bucket(patternsBucket).Delete([]byte(patternKey(typ, listed)))
}
