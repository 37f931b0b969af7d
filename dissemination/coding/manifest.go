// Package coding cuts a large event's ciphertext into pieces and puts it back
// together, by random linear network coding over GF(256).
//
// The pieces are coded in groups, which the literature and the frames call generations. A
// group of k source pieces also has redundant ones, and any k of the two kinds suffice. Both
// kinds are "signed": their hashes are in the [Manifest], which the publisher signs. A member
// may also answer a request with "recoded" pieces, which are random combinations of those that
// it has. A [Body] gathers pieces, and hands on nothing that it has not checked.
//
// The package does no I/O and reads no clock.
package coding

import (
	"crypto/sha256"
	"fmt"

	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	// maxSize limits a ciphertext: 16 MiB, and room for framing and a tag.
	maxSize = 16<<20 + 1<<10
	// PieceSize limits the bytes of ciphertext in one piece.
	PieceSize = 32 << 10
	// groupSize is the number of source pieces in all groups but the last.
	groupSize = 32

	// maxSigned limits a group's signed pieces to the bits of Shortage.Held.
	maxSigned = 64
	// maxManifest is more than the manifest of the largest ciphertext needs, with all the
	// redundancy that it may have.
	maxManifest = 40 << 10
)

// An ID names a large event's body. It is the hash of the manifest.
type ID [32]byte

// A Manifest lists the pieces of a ciphertext. It is immutable.
type Manifest struct {
	ID ID
	// Size is that of the ciphertext.
	Size int
	// Permuted is set under P-Coding.
	Permuted bool
	// Encoded is what the publisher signs.
	Encoded []byte

	seed    []byte
	layouts []layout
}

// A layout describes one group.
type layout struct {
	sources int
	// hashes has those of the source pieces, then those of the redundant ones.
	hashes [][sha256.Size]byte
}

func (l layout) fits(index int, symbols []byte) bool {
	return sha256.Sum256(symbols) == l.hashes[index]
}

// ParseManifest checks and reads a manifest. Errors wrap a [drops.Reason].
func ParseManifest(encoded []byte) (*Manifest, error) {
	if len(encoded) > maxManifest {
		return nil, fmt.Errorf("%w: manifest of %d bytes, limit %d", drops.Oversized, len(encoded), maxManifest)
	}
	var w wire.Manifest
	if err := wire.Unmarshal(encoded, &w); err != nil {
		return nil, fmt.Errorf("%w: manifest: %w", drops.Malformed, err)
	}
	if w.GetSize() > maxSize {
		return nil, fmt.Errorf("%w: large event of %d bytes, limit %d", drops.Oversized, w.GetSize(), maxSize)
	}
	m := &Manifest{
		ID:       sha256.Sum256(encoded),
		Size:     int(w.GetSize()),
		Permuted: w.GetPermuted(),
		Encoded:  encoded,
		seed:     w.GetSeed(),
	}
	sources, hashes := sourcePieces(m.Size), w.GetHashes()
	if sources == 0 || len(w.GetRedundant()) != ceilDiv(sources, groupSize) || len(m.seed) != len(Seed{}) {
		return nil, fmt.Errorf("%w: manifest of %d generations for %d bytes, with a seed of %d",
			drops.Malformed, len(w.GetRedundant()), m.Size, len(m.seed))
	}
	for g, redundant := range w.GetRedundant() {
		l := layout{sources: min(sources-g*groupSize, groupSize)}
		if redundant > uint32(maxSigned-l.sources) {
			return nil, fmt.Errorf("%w: generation of %d and %d pieces, limit %d",
				drops.Oversized, l.sources, redundant, maxSigned)
		}
		for range l.sources + int(redundant) {
			if len(hashes) < sha256.Size {
				return nil, fmt.Errorf("%w: manifest with too few hashes", drops.Malformed)
			}
			l.hashes, hashes = append(l.hashes, [sha256.Size]byte(hashes)), hashes[sha256.Size:]
		}
		m.layouts = append(m.layouts, l)
	}
	if len(hashes) > 0 {
		return nil, fmt.Errorf("%w: manifest with too many hashes", drops.Malformed)
	}
	return m, nil
}

// CheckPiece refuses a piece that no manifest could list. Errors wrap a
// [drops.Reason].
func CheckPiece(p *wire.Piece) error {
	switch symbols, coefficients := len(p.GetSymbols()), len(p.GetCoefficients()); {
	case symbols > PieceSize+groupSize || coefficients > groupSize:
		return fmt.Errorf("%w: piece of %d symbols and %d coefficients", drops.Oversized, symbols, coefficients)
	case symbols == 0 || len(p.GetBody()) != len(ID{}):
		return fmt.Errorf("%w: piece of %d symbols with an id of %d bytes", drops.Malformed, symbols, len(p.GetBody()))
	}
	return nil
}

func sourcePieces(size int) int { return ceilDiv(size, PieceSize) }

// pieceWidth shares a ciphertext evenly, so the last piece needs little padding.
func pieceWidth(size int) int { return ceilDiv(size, sourcePieces(size)) }

// symbols is the length of every piece as it travels.
func (m *Manifest) symbols() int {
	if m.Permuted {
		return groupSize + pieceWidth(m.Size)
	}
	return pieceWidth(m.Size)
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }
