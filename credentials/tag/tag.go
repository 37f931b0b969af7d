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
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"sync"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/internal/curve"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// Size is the length of a tag in bytes.
const Size = 4

// A Secret makes and tests the tags of one credential in one feed. It is safe
// for concurrent use.
type Secret struct{ block cipher.Block }

// newSecret derives a Secret from material that both sides share.
func newSecret(material []byte) *Secret {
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
	return newSecret(curve.Pair([]curve.G1{p}, []curve.G2{q})), nil
}

// Fill writes an event's tags in one dimension: one for each secret, and random
// ones in the room that is left. They are sorted, which hides how many
// credentials a value has and which tag is of which level.
func Fill(tags []byte, secrets []*Secret, seq uint64) {
	b := scratchFor(seq)
	defer scratches.Put(b)
	sorted := make([]uint32, 0, 32)
	for _, s := range secrets {
		sorted = append(sorted, s.tag(b))
	}
	if padding := tags[len(secrets)*Size:]; len(padding) > 0 {
		_, _ = rand.Read(padding) // It never fails.
		for t := range slices.Chunk(padding, Size) {
			sorted = append(sorted, binary.BigEndian.Uint32(t))
		}
	}
	sortFew(sorted)
	for i, t := range sorted {
		binary.BigEndian.PutUint32(tags[i*Size:], t)
	}
}

// sortFew is an insertion sort without branches, which random tags would mislead.
func sortFew(tags []uint32) {
	for i, t := range tags {
		for j, earlier := range tags[:i] {
			tags[j], t = min(earlier, t), max(earlier, t)
		}
		tags[i] = t
	}
}

// Matches reports whether the credential's tag is among an event's tags in one
// dimension. Each other tag matches by chance once in 2³².
func (s *Secret) Matches(seq uint64, tags []byte) bool {
	b := scratchFor(seq)
	want := s.tag(b)
	scratches.Put(b)
	for ; len(tags) >= Size; tags = tags[Size:] {
		if binary.BigEndian.Uint32(tags) == want {
			return true
		}
	}
	return false
}

// A scratch holds the cipher's input and output.
type scratch struct{ in, out [aes.BlockSize]byte }

// scratches spares an allocation per tag: all that cipher.Block sees escapes.
var scratches = sync.Pool{New: func() any { return new(scratch) }}

func scratchFor(seq uint64) *scratch {
	b := scratches.Get().(*scratch)
	binary.BigEndian.PutUint64(b.in[:], seq)
	return b
}

func (s *Secret) tag(b *scratch) uint32 {
	s.block.Encrypt(b.out[:], b.in[:])
	return binary.BigEndian.Uint32(b.out[:])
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
	return newSecret(curve.Pair([]curve.G1{hashed}, []curve.G2{m.xr}))
}
