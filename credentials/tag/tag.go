// Package tag lets a peer test whether a sealed event carries a credential,
// given a token that does not say which credential that is.
//
// For an epoch's secret x, the token of credential c is H'(c)^x, and publishers
// hold X = g2^x. A feed shows R = g2^r. Both sides then reach one secret for
// each credential and feed, e(H'(c), X^r) = e(token, R), and an event's tag is
// a pseudorandom function of its sequence number under that secret.
package tag

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"sync"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/internal/curve"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// Size is the length of a tag in bytes.
const Size = 4

// A Secret makes and tests the tags of one credential in one feed. It is safe
// for concurrent use.
type Secret struct{ block cipher.Block }

// NewSecret derives a Secret from material that both sides share.
func NewSecret(material []byte) *Secret {
	key := sha256.Sum256(wire.Join([]byte("hedgerow/1/tag"), material))
	block, err := aes.NewCipher(key[:])
	if err != nil {
		panic(fmt.Sprintf("tag: %v", err)) // the key's size is right
	}
	return &Secret{block}
}

// Derive returns a token's secret in the feed that shows r. It costs a pairing.
// Its errors wrap drops.Malformed.
func Derive(token, r []byte) (*Secret, error) {
	p, err := curve.ParseG1(token)
	if err != nil {
		return nil, fmt.Errorf("token: %w", err)
	}
	q, err := curve.ParseG2(r)
	if err != nil {
		return nil, fmt.Errorf("the feed's R: %w", err)
	}
	return NewSecret(curve.Pair([]curve.G1{p}, []curve.G2{q})), nil
}

// Append appends the tag of an event.
func (s *Secret) Append(dst []byte, seq uint64) []byte {
	return binary.BigEndian.AppendUint32(dst, s.tag(seq))
}

// Matches reports whether the credential's tag is among an event's tags in one
// dimension. Each other tag matches by chance once in 2³².
func (s *Secret) Matches(seq uint64, tags []byte) bool {
	for want := s.tag(seq); len(tags) >= Size; tags = tags[Size:] {
		if binary.BigEndian.Uint32(tags) == want {
			return true
		}
	}
	return false
}

// blocks spares an allocation per tag: all that cipher.Block sees escapes.
var blocks = sync.Pool{New: func() any { return new([aes.BlockSize]byte) }}

func (s *Secret) tag(seq uint64) uint32 {
	b := blocks.Get().(*[aes.BlockSize]byte)
	defer blocks.Put(b)
	clear(b[:])
	binary.BigEndian.PutUint64(b[:], seq)
	s.block.Encrypt(b[:], b[:])
	return binary.BigEndian.Uint32(b[:])
}

// A Maker is the publisher's side of one feed. It is safe for concurrent use.
type Maker struct {
	space *credentials.Space
	r     []byte
	xr    curve.G2
}

// NewMaker draws the randomness of a new feed.
func NewMaker(space *credentials.Space, keys *wire.WriterKeys) (*Maker, error) {
	x, err := curve.ParseG2(keys.GetX())
	if err != nil {
		return nil, fmt.Errorf("writer key X: %w", err)
	}
	r := curve.RandomScalar()
	return &Maker{space: space, r: curve.AppendG2(nil, curve.BaseG2(r)), xr: curve.MulG2(x, r)}, nil
}

// R returns what the feed shows, for Derive.
func (m *Maker) R() []byte { return m.r }

// Secret returns a credential's secret. It costs a pairing, so keep the result.
func (m *Maker) Secret(c credentials.Credential) *Secret {
	hashed := curve.Hash(m.space.Identity(c), credentials.TagDomain)
	return NewSecret(curve.Pair([]curve.G1{hashed}, []curve.G2{m.xr}))
}
