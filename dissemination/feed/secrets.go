package feed

import (
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials/lock"
	"github.com/hedgerow-p2p/hedgerow/credentials/tag"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// maxSecrets limits the pairings whose results a node's readers and forwarders cache. One that is evicted has to be
// computed again.
const maxSecrets = 16384

// Secrets caches those results. It is safe for concurrent use.
type Secrets struct {
	// Work counts the costly work of all who use the cache.
	Work    Work
	derived memo[secretKey, derivation]
}

type secretKey struct {
	// paired is a hash of a feed's R and of a token or reading key. A publisher's feeds of one epoch have the same R.
	paired  digest
	forLock bool
	// ends is the end of the feed's epoch, in Unix seconds.
	ends int64
}

func newSecretKey(f *Feed, point []byte, forLock bool) secretKey {
	return secretKey{sha256.Sum256(wire.Join(f.R, point)), forLock, f.Ends.Unix()}
}

// A derivation is a result or the failure to get it. Failures are cached too, so that a
// bad point is parsed only once.
type derivation struct {
	shared [32]byte
	err    error
}

// NewSecrets returns an empty cache.
func NewSecrets() *Secrets {
	return &Secrets{derived: newMemo[secretKey, derivation](maxSecrets)}
}

// Get returns the secret that tests a feed's events for a token's credential.
// The first call for the two may cost a pairing. Errors wrap [drops.Malformed].
func (s *Secrets) Get(f *Feed, token []byte) (*tag.Secret, error) {
	d := s.derived.get(newSecretKey(f, token, false), func() derivation {
		s.Work.TagSecrets.Add(1)
		shared, err := tag.Derive(token, f.R)
		return derivation{shared, err}
	})
	if d.err != nil {
		return nil, fmt.Errorf("%w: tag secret of feed %s: %w", drops.Malformed, f.ID, d.err)
	}
	return f.TagSecret(d.shared), nil
}

// forLocks is like Get, for a reading key.
func (s *Secrets) forLocks(f *Feed, readingKey []byte) (*lock.Secret, error) {
	d := s.derived.get(newSecretKey(f, readingKey, true), func() derivation {
		s.Work.ReaderSecrets.Add(1)
		shared, err := lock.Derive(readingKey, f.R)
		return derivation{shared, err}
	})
	if d.err != nil {
		return nil, d.err
	}
	return lock.Shared(d.shared).In(f.ID[:]), nil
}

// Sweep forgets the secrets of feeds that are long over.
func (s *Secrets) Sweep(now time.Time) {
	for _, key := range s.derived.results.Keys() {
		if now.Sub(time.Unix(key.ends, 0)) > cachedPastEnd {
			s.derived.results.Remove(key)
		}
	}
}
