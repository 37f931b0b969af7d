package feed

import (
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials/tag"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
)

// maxTagSecrets limits the tag secrets of a node's readers and forwarders, and those of each
// Writer. One that is evicted costs a pairing to compute again.
const maxTagSecrets = 16384

// Secrets caches a node's tag secrets. It is safe for concurrent use.
type Secrets struct {
	// Work counts the costly work of all who use the cache.
	Work    Work
	derived memo[secretKey, derivation]
}

type secretKey struct {
	feed  ID
	token digest
	// ends is the end of the feed's epoch, in Unix seconds.
	ends int64
}

// A derivation is a tag secret or the failure to derive it. Failures are cached too, so that a
// bad point is parsed only once.
type derivation struct {
	secret *tag.Secret
	err    error
}

// NewSecrets returns an empty cache.
func NewSecrets() *Secrets {
	return &Secrets{derived: newMemo[secretKey, derivation](maxTagSecrets)}
}

// Get returns the secret that tests a feed's tags for a token's credential.
// The first call for the two costs a pairing. Errors wrap [drops.Malformed].
func (s *Secrets) Get(f *Feed, token []byte) (*tag.Secret, error) {
	d := s.derived.get(secretKey{f.ID, sha256.Sum256(token), f.Ends.Unix()}, func() derivation {
		s.Work.TagSecrets.Add(1)
		secret, err := tag.Derive(token, f.R)
		if err != nil {
			return derivation{err: fmt.Errorf("%w: tag secret of feed %s: %w", drops.Malformed, f.ID, err)}
		}
		return derivation{secret: secret}
	})
	return d.secret, d.err
}

// Sweep forgets the secrets of feeds that are long over.
func (s *Secrets) Sweep(now time.Time) {
	for _, key := range s.derived.results.Keys() {
		if now.Sub(time.Unix(key.ends, 0)) > cachedPastEnd {
			s.derived.results.Remove(key)
		}
	}
}
