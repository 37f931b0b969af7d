package coding

import (
	"crypto/sha256"
	"errors"
	"slices"

	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// A Seed draws the coefficients of the redundant pieces. It is no secret.
type Seed [32]byte

// Encode returns the complete Body of a ciphertext of 1 to maxSize bytes, whose
// memory it keeps. With a key, which must serve no other event, it applies
// P-Coding.
//
// Redundancy is the share of pieces to add to each group, rounded down.
// From 0.1 on, even the smallest group gets one.
func Encode(ciphertext []byte, seed Seed, redundancy float64, key []byte) *Body {
	width := pieceWidth(len(ciphertext))
	all := slices.Collect(slices.Chunk(ciphertext, width))
	last := &all[len(all)-1]
	*last = slices.Concat(*last, make([]byte, width-len(*last)))

	manifest := &wire.Manifest{Size: uint64(len(ciphertext)), Seed: seed[:], Permuted: key != nil}
	var order permutation
	var groups []group
	for sources := range slices.Chunk(all, groupSize) {
		n, k := len(groups), len(sources)
		redundant := redundantPieces(k, redundancy)
		matrix := drawMatrix(slices.Concat(key, seed[:]), n, k, k+redundant)
		g := group{matrix: matrix, signed: make([][]byte, len(matrix))}
		if key != nil {
			order, g.matrix = order.next(key, n, groupSize+width), nil
			for i := range sources {
				sources[i] = order.apply(matrix[i], sources[i])
			}
		}
		for i, coefficients := range matrix {
			if i < k {
				g.hold(i, sources[i])
			} else {
				// A combination of permuted pieces equals the permuted combination, so the
				// sources need not be permuted back.
				g.hold(i, combine(coefficients, sources))
			}
			hash := sha256.Sum256(g.signed[i])
			manifest.Hashes = append(manifest.Hashes, hash[:]...)
		}
		manifest.Redundant = append(manifest.Redundant, uint32(redundant))
		groups = append(groups, g)
	}
	m, err := ParseManifest(wire.Marshal(manifest))
	if err != nil {
		panic(err) // The caller broke the limit on size.
	}
	for n, l := range m.layouts {
		groups[n].layout = l
	}
	return &Body{manifest: m, groups: groups}
}

func redundantPieces(k int, redundancy float64) int {
	if !(redundancy > 0) {
		return 0
	}
	n := int(min(float64(k)*redundancy, float64(maxSigned-k)))
	if redundancy >= 0.1 {
		return max(n, 1)
	}
	return n
}

// Decode returns a copy of a complete Body's ciphertext. The key matters only
// under P-Coding.
func (b *Body) Decode(key []byte) ([]byte, error) {
	if !b.Complete() {
		return nil, errors.New("pieces are missing")
	}
	m := b.manifest
	ciphertext := make([]byte, 0, sourcePieces(m.Size)*pieceWidth(m.Size))
	var order permutation
	for n := range b.groups {
		g := &b.groups[n]
		if !m.Permuted {
			for _, symbols := range g.signed[:g.sources] {
				ciphertext = append(ciphertext, symbols...)
			}
			continue
		}
		order = order.next(key, n, m.symbols())
		sources, ok := g.solvePermuted(order, drawMatrix(slices.Concat(key, m.seed), n, g.sources, len(g.hashes)))
		if !ok {
			return nil, errors.New("the pieces do not fit together under this key")
		}
		for _, permuted := range sources {
			ciphertext = order.appendSymbols(ciphertext, permuted)
		}
	}
	return ciphertext[:m.Size], nil
}

// solvePermuted decodes a group under P-Coding, which takes the key and so is for readers
// only. It leaves g unchanged, and returns the source pieces still permuted.
func (g *group) solvePermuted(order permutation, matrix [][]byte) (sources [][]byte, ok bool) {
	for i, permuted := range g.signed {
		if permuted != nil && !slices.Equal(order.coefficients(permuted)[:g.sources], matrix[i]) {
			return nil, false
		}
	}
	known := group{layout: g.layout, matrix: matrix, signed: slices.Clone(g.signed), held: g.held}
	_, broken := known.decode()
	return known.signed[:g.sources], !broken
}
