// Package issuer makes all the keys of a network from one master seed.
//
// Everything here handles lasting secrets, so the curve arithmetic is circl's,
// which is constant-time. Packages lock, fease, tag and join describe the schemes.
package issuer

import (
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/sha256"
	"fmt"
	"sync"

	bls "github.com/cloudflare/circl/ecc/bls12381"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/abe"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// An Issuer issues whatever it is asked to: checking grants is its caller's
// job. It is safe for concurrent use.
type Issuer struct {
	seed      [32]byte
	authority *cert.Authority
	signer    *cert.Signer

	attributesOnce sync.Once
	attributes     *abe.Master
}

// New returns the issuer of the network that a uniformly random seed defines.
func New(seed [32]byte) *Issuer { return In(must(cert.ReadSuccession(PublicKey(seed), nil)), seed) }

// In returns the issuer that has the seed of one of a succession's authorities.
func In(succession *cert.Succession, seed [32]byte) *Issuer {
	i := &Issuer{seed: seed, authority: succession.Authority()}
	i.signer = cert.NewSigner(succession.Network(), i.signingKey())
	return i
}

// PublicKey returns the key of the authority that has a seed.
func PublicKey(seed [32]byte) ed25519.PublicKey {
	return (&Issuer{seed: seed}).signingKey().Public().(ed25519.PublicKey)
}

func (i *Issuer) signingKey() ed25519.PrivateKey {
	return ed25519.NewKeyFromSeed(i.derive("authority", nil, ed25519.SeedSize))
}

// Authority verifies what Signer signs.
func (i *Issuer) Authority() *cert.Authority { return i.authority }

// Signer signs the network's statements and advertisements.
func (i *Issuer) Signer() *cert.Signer { return i.signer }

// Writer returns what every publisher of a type needs in an epoch. The caller
// adds the advertisement.
func (i *Issuer) Writer(space *credentials.Space, epoch credentials.Epoch) *wire.WriterKeys {
	m := i.master(space, epoch)
	return &wire.WriterKeys{Epoch: epoch.Wire(), A: publicG2(m.a), X: publicG2(m.x)}
}

// master is the secrets of one type and epoch.
type master struct {
	a    *bls.Scalar // reading keys
	x    *bls.Scalar // tokens
	join []byte
}

func (i *Issuer) master(space *credentials.Space, epoch credentials.Epoch) master {
	scope := space.EpochIdentity(epoch)
	return master{a: i.scalar("reader a", scope), x: i.scalar("tag x", scope), join: i.derive("join", scope, sha256.Size)}
}

func (i *Issuer) scalar(name string, scope []byte) *bls.Scalar {
	return drawScalar(func(try int) []byte { return i.derive(fmt.Sprint(name, " ", try), scope, bls.ScalarSize) })
}

func (i *Issuer) derive(name string, scope []byte, size int) []byte {
	info := wire.Join("hedgerow/1/issuer", name, string(scope))
	return must(hkdf.Expand(sha256.New, i.seed[:], string(info), size))
}

// drawScalar tries uniform bytes until they are a scalar other than zero. The
// alternative, circl's reduction, goes through math/big, whose timing varies.
func drawScalar(draw func(try int) []byte) *bls.Scalar {
	k := new(bls.Scalar)
	for try := 0; ; try++ {
		b := draw(try)
		b[0] &= 0x7f // the group's order has 255 bits
		if k.UnmarshalBinary(b) == nil && k.IsZero() == 0 {
			return k
		}
	}
}

func hashG1(identity []byte, domain string) *bls.G1 {
	p := new(bls.G1)
	p.Hash(identity, []byte(domain))
	return p
}

func mulG1(p *bls.G1, k *bls.Scalar) *bls.G1 {
	q := new(bls.G1)
	q.ScalarMult(k, p)
	return q
}

func publicG2(k *bls.Scalar) []byte {
	var p bls.G2
	p.ScalarMult(k, bls.G2Generator())
	return p.BytesCompressed()
}

// must is for calls that fail only on sizes, which are constants here.
func must[T any](value T, err error) T {
	if err != nil {
		panic(fmt.Sprintf("issuer: %v", err))
	}
	return value
}
