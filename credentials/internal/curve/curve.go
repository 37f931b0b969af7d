// Package curve is the BLS12-381 arithmetic that peers do, in gnark-crypto.
//
// It is not constant-time, so it is for scalars that serve one publisher for one epoch.
// The key server's lasting secrets stay with circl, in package issuer.
package curve

import (
	"bytes"
	"fmt"
	"math/big"
	"runtime"

	bls "github.com/consensys/gnark-crypto/ecc/bls12-381"
	"github.com/consensys/gnark-crypto/ecc/bls12-381/fr"

	"github.com/hedgerow-p2p/hedgerow/credentials/cost"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
)

// Points of the two groups.
type (
	G1 = bls.G1Affine
	G2 = bls.G2Affine
)

// Sizes of compressed points, in bytes.
const (
	G1Size = bls.SizeOfG1AffineCompressed
	G2Size = bls.SizeOfG2AffineCompressed
)

// workers bounds the pairings in progress. Without the bound, a rush of events
// with new locks fills the scheduler's queues, and heartbeats wait behind them.
var workers = make(chan struct{}, runtime.GOMAXPROCS(0))

// ParseG1 accepts only a compressed point of the subgroup, not the identity.
// Like the other parsers, it wraps drops.Malformed.
func ParseG1(b []byte) (p G1, err error) {
	err = parsePoint(&p, b, G1Size, "G1")
	return p, err
}

// ParseG2 accepts only a compressed point of the subgroup, not the identity.
func ParseG2(b []byte) (p G2, err error) {
	err = parsePoint(&p, b, G2Size, "G2")
	return p, err
}

type point interface {
	SetBytes([]byte) (int, error)
	IsInfinity() bool
}

func parsePoint(p point, b []byte, size int, group string) error {
	cost.AddOperation()
	if len(b) != size {
		return fmt.Errorf("%w: a point of %s has %d bytes, not %d", drops.Malformed, group, size, len(b))
	}
	if _, err := p.SetBytes(b); err != nil {
		return fmt.Errorf("%w: not a point of %s: %w", drops.Malformed, group, err)
	}
	if p.IsInfinity() {
		return fmt.Errorf("%w: the identity of %s", drops.Malformed, group)
	}
	return nil
}

// ParseSumG1 returns the sum of compressed points of the curve. None may be the
// identity. Only the sum is checked to be in the subgroup, which is cheaper and as
// safe: callers never see the points, and if their components outside the subgroup
// cancel, the sum is the same as that of points without those components.
func ParseSumG1(encoded [][]byte) (G1, error) {
	cost.AddOperation()
	points := make([]G1, len(encoded))
	for i, b := range encoded {
		err := bls.NewDecoder(bytes.NewReader(b), bls.NoSubgroupChecks()).Decode(&points[i])
		if err != nil || len(b) != G1Size || points[i].IsInfinity() {
			return G1{}, fmt.Errorf("%w: not a point of the curve", drops.Malformed)
		}
	}
	sum := SumG1(points)
	if sum.IsInfinity() || !sum.IsInSubGroup() {
		return G1{}, fmt.Errorf("%w: points whose sum is no generator of G1", drops.Malformed)
	}
	return sum, nil
}

// AppendG2 appends a compressed point.
func AppendG2(dst []byte, p G2) []byte {
	b := p.Bytes()
	return append(dst, b[:]...)
}

// RandomScalar returns a uniform scalar from crypto/rand.
func RandomScalar() *big.Int {
	var k fr.Element
	k.MustSetRandom()
	return k.BigInt(new(big.Int))
}

// Hash maps a message to G1 by RFC 9380. The domain has at most 255 bytes.
func Hash(message []byte, domain string) G1 {
	cost.AddOperation()
	p, err := bls.HashToG1(message, []byte(domain))
	if err != nil {
		panic(fmt.Sprintf("curve: hash under %q: %v", domain, err))
	}
	return p
}

// BaseG2 returns k times the generator.
func BaseG2(k *big.Int) (p G2) {
	cost.AddOperation()
	return *p.ScalarMultiplicationBase(k)
}

// MulG2 returns k times p.
func MulG2(p G2, k *big.Int) (q G2) {
	cost.AddOperation()
	return *q.ScalarMultiplication(&p, k)
}

// SumG1 returns the sum of points, with one inversion for them all.
func SumG1(points []G1) (p G1) {
	var sum bls.G1Jac
	for i := range points {
		sum.AddMixed(&points[i])
	}
	return *p.FromJacobian(&sum)
}

// Pair returns the encoding of the product of e(p[i], q[i]). The slices have
// one length, which is not zero.
func Pair(p []G1, q []G2) []byte {
	cost.AddProduct(len(p))
	workers <- struct{}{}
	// Goroutines that wait for a worker's place hand the processor straight to each
	// other, ahead of those that the network has woken. Yielding lets those go first.
	runtime.Gosched()
	z, err := bls.Pair(p, q)
	<-workers
	if err != nil {
		panic(fmt.Sprintf("curve: pair %d points with %d: %v", len(p), len(q), err))
	}
	return z.Marshal()
}

// PairEncoded checks a compressed point of G1 and one of G2, and returns the encoding of their pairing.
func PairEncoded(g1, g2 []byte) ([]byte, error) {
	p, err := ParseG1(g1)
	if err != nil {
		return nil, err
	}
	q, err := ParseG2(g2)
	if err != nil {
		return nil, err
	}
	return Pair([]G1{p}, []G2{q}), nil
}
