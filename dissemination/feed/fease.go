package feed

import (
	"errors"
	"slices"

	"github.com/hedgerow-p2p/hedgerow/credentials/fease"
	"github.com/hedgerow-p2p/hedgerow/dissemination/coding"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// This file opens the events that the first release stored.

func (r *Reader) addClauseKey(clause *wire.ClauseKey) error {
	key, err := fease.NewKey(r.space, clause)
	r.clauseKeys = append(r.clauseKeys, key)
	return err
}

// decryptFEASE decrypts an event with the key that its tags point to, which is that of the first clause with the chosen
// credentials. A tag that matched by chance points to a wrong key, so after a failure it tries again without each of
// those tags in turn.
func (r *Reader) decryptFEASE(s *feedState, e *Event, body *coding.Body, seat int, first *clause, chosen []int) ([]byte, error) {
	try := func(c *clause, chosen []int) ([]byte, error) {
		return r.decrypt(s.Feed, e, body, func() ([]byte, error) {
			r.secrets.Work.LocksOpened.Add(1)
			return r.clauseKeys[c.number].Open(e.Lock.Bytes, chosen)
		})
	}
	plaintext, failure := try(first, chosen)
	if !errors.Is(failure, drops.Unopenable) {
		return plaintext, failure
	}
	for i, place := range slices.Clone(chosen) {
		other, chosen, err := r.matcher.match(&s.probedFeed, e, seat, first.terms[i][place])
		if err != nil {
			continue
		}
		if plaintext, err := try(other, chosen); !errors.Is(err, drops.Unopenable) {
			return plaintext, err
		}
	}
	return nil, failure
}
