package lock

import (
	"fmt"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/internal/curve"
	"github.com/hedgerow-p2p/hedgerow/credentials/internal/prf"
	"github.com/hedgerow-p2p/hedgerow/credentials/tag"
)

// Shared is what a publisher and the holder of a reading key both reach by a pairing. It serves all the feeds that show
// one R.
type Shared prf.Key

const sharedLabel = "hedgerow/2/reader"

// Derive returns a reading key's side of that. It costs a pairing. Its errors wrap drops.Malformed.
func Derive(readingKey, r []byte) (Shared, error) {
	paired, err := curve.PairEncoded(readingKey, r)
	if err != nil {
		return Shared{}, fmt.Errorf("a reading key and a feed's R: %w", err)
	}
	return Shared(prf.KeyFrom(sharedLabel, paired)), nil
}

// A Maker is the publisher's side. It is safe for concurrent use.
type Maker struct{ ar curve.G2 }

// NewMaker takes the A of a publisher's keys.
func NewMaker(a []byte, r *tag.Randomness) (*Maker, error) {
	ar, err := r.Raise(a)
	if err != nil {
		return nil, fmt.Errorf("writer key A: %w", err)
	}
	return &Maker{ar}, nil
}

// Shared takes what Space.ReaderIdentity gives. It costs a pairing, so keep the result.
func (m *Maker) Shared(identity []byte) Shared {
	hashed := curve.Hash(identity, credentials.ReaderDomain)
	return Shared(prf.KeyFrom(sharedLabel, curve.Pair([]curve.G1{hashed}, []curve.G2{m.ar})))
}

// A Secret gives the hints and masks of one identity in one feed. It is safe for concurrent use.
type Secret struct{ prf prf.PRF }

// In returns the secret for the feed with an id.
func (s Shared) In(feed []byte) *Secret { return &Secret{prf.New(prf.Key(s).For(feed))} }

// Hint returns the identity's hint in the lock with a number.
func (s *Secret) Hint(number uint64) tag.Hint { return s.prf.Of(number, prf.Hint) }

func (s *Secret) mask(number uint64) (mask [secretSize]byte) {
	first, second := s.prf.Of(number, prf.MaskStart), s.prf.Of(number, prf.MaskEnd)
	copy(mask[copy(mask[:], first[:]):], second[:])
	return mask
}
