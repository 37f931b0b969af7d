package feed

import (
	"errors"
	"slices"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/lock"
)

var errNoEntry = errors.New("its lock has no entry for the subscription's keys")

// A readingKey opens the locks of one reader identity.
type readingKey struct {
	credentials.Credential
	key []byte
}

// openLock returns the secret in the lock of an event that a seat's token has matched.
func (r *Reader) openLock(s *feedState, e *Event, seat int) ([]byte, error) {
	r.secrets.Work.LocksOpened.Add(1)
	via := r.matcher.probes[seat].Credential
	if via.Dimension == credentials.GrantTree {
		i := slices.IndexFunc(r.keys, func(k readingKey) bool { return k.Credential == via })
		entry, found := e.Lock.entries.Find(s.tagSecrets[seat])
		if i < 0 || !found {
			return nil, errNoEntry
		}
		secret, err := r.readerSecret(s, i)
		if err != nil {
			return nil, err
		}
		return e.Lock.entries.Open(s.ID[:], entry, secret)
	}
	// Each key that is tried costs a pairing for the feed, so those that overlap the seat come first.
	for _, overlapping := range []bool{true, false} {
		for i, k := range r.keys {
			if k.Dimension == credentials.GrantTree || overlapping != k.Overlaps(via) {
				continue
			}
			secret, err := r.readerSecret(s, i)
			if err != nil {
				return nil, err
			}
			if entry, found := e.Lock.entries.Find(secret); found {
				return e.Lock.entries.Open(s.ID[:], entry, secret)
			}
		}
	}
	return nil, errNoEntry
}

func (r *Reader) readerSecret(s *feedState, key int) (_ *lock.Secret, err error) {
	if s.readerSecrets[key] == nil {
		s.readerSecrets[key], err = r.secrets.forLocks(s.Feed, r.keys[key].key)
	}
	return s.readerSecrets[key], err
}
