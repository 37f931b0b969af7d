package coding

import (
	"bytes"
	"math/bits"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
)

// A group is the pieces that are coded together. It holds at most its signed pieces and k
// recoded ones, since it takes a recoded piece only if that raises the rank.
type group struct {
	layout
	// matrix has the coefficients of the signed pieces. It is nil under P-Coding.
	matrix [][]byte
	// signed is by index, and has only pieces that match their hashes.
	signed [][]byte
	held   uint64

	recoded []recoded
	// tainted is set once the recoded pieces have given a wrong result. They are no longer
	// used, and are held only to find out later who sent the wrong ones.
	tainted bool
}

// A recoded piece cannot be checked until its group is decoded.
type recoded struct {
	coefficients, symbols []byte
	from                  peer.ID
}

func (g *group) hold(index int, symbols []byte) {
	if g.signed == nil {
		g.signed = make([][]byte, len(g.hashes))
	}
	g.signed[index] = symbols
	g.held |= 1 << index
}

func (g *group) has(index int) bool { return g.held&(1<<index) != 0 }

// done reports whether the checked pieces suffice.
func (g *group) done() bool { return bits.OnesCount64(g.held) >= g.sources }

// lacks returns how many more independent pieces it takes to decode.
func (g *group) lacks() int {
	if len(g.recoded) == 0 || g.tainted {
		return max(g.sources-bits.OnesCount64(g.held), 0)
	}
	b, _, _ := g.span()
	return g.sources - b.rank
}

// span picks independent pieces, signed ones first, and returns their symbols
// and the recoded pieces that it passed over.
func (g *group) span() (b *basis, picked [][]byte, unused []recoded) {
	b = newBasis(g.sources)
	for i, symbols := range g.signed {
		if symbols != nil && b.accept(g.matrix[i]) {
			picked = append(picked, symbols)
		}
	}
	for _, r := range g.recoded {
		if !g.tainted && b.accept(r.coefficients) {
			picked = append(picked, r.symbols)
		} else {
			unused = append(unused, r)
		}
	}
	return b, picked, unused
}

// decode computes every signed piece of a group that has enough independent ones. If the
// result is wrong and no recoded piece went into it, the publisher is at fault, and the group
// is broken.
func (g *group) decode() (culprits []peer.ID, broken bool) {
	b, picked, unused := g.span()
	sources, ok := g.solve(b, picked)
	if !ok && len(unused) < len(g.recoded) {
		g.tainted = true
		return nil, false
	}
	if !ok || !g.derive(sources) {
		return nil, true
	}
	// The recoded pieces that went into a right result are right, so only the others need
	// checking.
	for _, r := range unused {
		if !slices.Contains(culprits, r.from) && !bytes.Equal(r.symbols, combine(r.coefficients, sources)) {
			culprits = append(culprits, r.from)
		}
	}
	g.recoded, g.tainted = nil, false
	return culprits, false
}

// solve returns the source pieces, if they match their hashes.
func (g *group) solve(b *basis, picked [][]byte) (sources [][]byte, ok bool) {
	sources = make([][]byte, g.sources)
	for i := range sources {
		if g.has(i) {
			sources[i] = g.signed[i]
			continue
		}
		sources[i] = combine(b.weights(i), picked)
		if !g.fits(i, sources[i]) {
			return nil, false
		}
	}
	return sources, true
}

// derive recomputes the redundant pieces from the source pieces, and stores both if those
// match their hashes too. So all members agree on whether a group is broken, whichever of its
// pieces they received.
func (g *group) derive(sources [][]byte) bool {
	pieces := slices.Clone(sources)
	for i := g.sources; i < len(g.hashes); i++ {
		pieces = append(pieces, combine(g.matrix[i], sources))
		if !g.fits(i, pieces[i]) {
			return false
		}
	}
	for i, symbols := range pieces {
		g.hold(i, symbols)
	}
	return true
}
