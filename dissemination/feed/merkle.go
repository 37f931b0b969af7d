package feed

import (
	"crypto/sha256"
	"math/bits"
	"slices"
)

// The tree has the shape and the prefixes of RFC 6962, section 2.1.
const (
	leafPrefix     = 0
	interiorPrefix = 1
)

type digest = [sha256.Size]byte

// A subtree covers the leaves [from, to). A pruned one has no event present.
type subtree struct {
	from, to uint16
	pruned   bool
	hash     digest
}

// A tree lists in preorder the subtrees on the paths to the events present,
// and the pruned ones beside those paths. Keeping the hashes lets a forwarder
// cut a batch for each child without hashing again.
type tree []subtree

// A leaf is the hash of an event that is present.
type leaf struct {
	index int
	hash  digest
}

// buildTree hashes a tree of count leaves from those present, in ascending
// order, and the proof of the rest. It reports whether the two fit exactly.
func buildTree(count int, present []leaf, proof []byte) (tree, bool) {
	ends := min(count, len(present)+len(proof)/sha256.Size)
	b := treeBuilder{present: present, proof: proof, tree: make(tree, 0, 2*ends)}
	if count > 0 {
		b.add(0, count)
	}
	return b.tree, !b.short && len(b.present) == 0 && len(b.proof) == 0
}

type treeBuilder struct {
	present []leaf
	proof   []byte
	tree    tree
	// short records that the proof ran out.
	short bool
}

func (b *treeBuilder) add(from, to int) digest {
	s := subtree{from: uint16(from), to: uint16(to), pruned: len(b.present) == 0 || b.present[0].index >= to}
	place := len(b.tree)
	b.tree = append(b.tree, s)
	switch {
	case s.pruned && len(b.proof) < sha256.Size:
		b.short = true
	case s.pruned:
		s.hash, b.proof = digest(b.proof), b.proof[sha256.Size:]
	case to-from == 1:
		s.hash, b.present = b.present[0].hash, b.present[1:]
	default:
		middle := from + 1<<(bits.Len(uint(to-from-1))-1)
		s.hash = interior(b.add(from, middle), b.add(middle, to))
	}
	b.tree[place] = s
	return s.hash
}

func interior(left, right digest) digest {
	buf := [1 + 2*sha256.Size]byte{interiorPrefix}
	copy(buf[1:], left[:])
	copy(buf[1+sha256.Size:], right[:])
	return sha256.Sum256(buf[:])
}

// root is zero for a tree of no leaves.
func (t tree) root() digest {
	if len(t) == 0 {
		return digest{}
	}
	return t[0].hash
}

// prune returns the tree in which only the leaves at the ascending indexes
// kept are present.
func (t tree) prune(kept []uint16) tree {
	rest := make(tree, 0, 128)
	var prunedTo uint16
	for _, s := range t {
		if s.from < prunedTo {
			continue
		}
		for len(kept) > 0 && kept[0] < s.from {
			kept = kept[1:]
		}
		if len(kept) == 0 || kept[0] >= s.to {
			s.pruned, prunedTo = true, s.to
		}
		rest = append(rest, s)
	}
	return slices.Clone(rest)
}

// proof returns the hashes of the pruned subtrees, left to right.
func (t tree) proof() []byte {
	proof := slices.Grow([]byte(nil), t.proofSize())
	for _, s := range t {
		if s.pruned {
			proof = append(proof, s.hash[:]...)
		}
	}
	return proof
}

func (t tree) proofSize() int {
	size := 0
	for _, s := range t {
		if s.pruned {
			size += sha256.Size
		}
	}
	return size
}
