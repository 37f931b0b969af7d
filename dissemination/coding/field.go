package coding

import (
	"crypto/hkdf"
	"crypto/sha256"
	"math/rand/v2"
	"slices"
	"strconv"

	"github.com/klauspost/reedsolomon"

	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// addScaled adds c times in to out.
func addScaled(out []byte, c byte, in []byte) {
	if c != 0 {
		reedsolomon.LowLevel{}.GalMulSliceXor(c, in, out)
	}
}

// combine returns the sum of weights[i] times vectors[i].
func combine(weights []byte, vectors [][]byte) []byte {
	sum := make([]byte, len(vectors[0]))
	for i, c := range weights {
		addScaled(sum, c, vectors[i])
	}
	return sum
}

// stream returns a source of random numbers that is the same for all who know the secret.
func stream(secret []byte, label string, group int) *rand.Rand {
	seed, err := hkdf.Key(sha256.New, secret, nil, string(wire.Join(label, strconv.Itoa(group))), 32)
	if err != nil {
		panic(err) // It fails only on the length, which is a constant.
	}
	return rand.New(rand.NewChaCha8([32]byte(seed)))
}

// drawMatrix returns the coefficients of a group's signed pieces: the
// identity, and below it a random Cauchy matrix. Every square part of a Cauchy
// matrix is invertible, so any k rows of the whole are independent.
func drawMatrix(secret []byte, group, k, signed int) [][]byte {
	points := stream(secret, "hedgerow coefficients", group).Perm(256)
	matrix := make([][]byte, signed)
	for i := range matrix {
		matrix[i] = make([]byte, k)
		if i < k {
			matrix[i][i] = 1
			continue
		}
		for j := range k {
			matrix[i][j] = reedsolomon.Inv(byte(points[i] ^ points[j]))
		}
	}
	return matrix
}

// A basis runs Gauss-Jordan elimination on the coefficients of pieces. It leaves out their
// symbols, which are a thousand times as large.
type basis struct {
	// pivots has one row for each column, or nil. A row has k coefficients, and then the k
	// weights that combine the accepted vectors into that row.
	pivots [][]byte
	rank   int
}

func newBasis(k int) *basis { return &basis{pivots: make([][]byte, k)} }

// accept adds a vector if it is independent of those accepted before.
func (b *basis) accept(coefficients []byte) bool {
	k := len(b.pivots)
	if b.rank == k {
		return false
	}
	v := make([]byte, 2*k)
	copy(v, coefficients)
	v[k+b.rank] = 1
	for column, pivot := range b.pivots {
		if pivot != nil {
			addScaled(v, v[column], pivot)
		}
	}
	column := slices.IndexFunc(v[:k], func(c byte) bool { return c != 0 })
	if column < 0 {
		return false
	}
	v = combine([]byte{reedsolomon.Inv(v[column])}, [][]byte{v})
	for _, pivot := range b.pivots {
		if pivot != nil {
			addScaled(pivot, pivot[column], v)
		}
	}
	b.pivots[column] = v
	b.rank++
	return true
}

// weights returns how to combine the accepted vectors into one source piece. The basis must
// have full rank.
func (b *basis) weights(source int) []byte { return b.pivots[source][len(b.pivots):] }
