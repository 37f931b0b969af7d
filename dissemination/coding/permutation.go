package coding

const (
	// perturbed is how many positions change between groups: the most whose
	// orders, 20!, can be numbered in 64 bits.
	perturbed       = 20
	perturbedOrders = 2432902008176640000
)

// A permutation is P-Coding's key for one group. It says where in a piece
// each coefficient goes, of groupSize, and then each symbol.
type permutation []uint16

// next returns the permutation of a group, given that of the one before.
func (p permutation) next(key []byte, group, n int) permutation {
	random := stream(key, "hedgerow permutation", group)
	if group > 0 {
		return p.perturb(perturbed, random.IntN(n-perturbed+1), random.Uint64N(perturbedOrders))
	}
	first := identity(n)
	random.Shuffle(n, func(i, j int) { first[i], first[j] = first[j], first[i] })
	return first
}

// perturb is the key perturbing algorithm of P-Coding, counting from 0. It puts
// the m positions that start at s in the d-th of their m! orders.
func (p permutation) perturb(m, s int, d uint64) permutation {
	x := make([]int, m)
	for i := 1; i < m; i++ {
		x[i], d = int(d%uint64(i+1)), d/uint64(i+1)
	}
	partial := identity(len(p))
	for i := 1; i < m; i++ {
		y := m - x[m-i]
		partial[s+i-1], partial[s+y-1] = partial[s+y-1], partial[s+i-1]
	}
	next := make(permutation, len(p))
	for i, position := range p {
		next[i] = partial[position]
	}
	return next
}

func identity(n int) permutation {
	p := make(permutation, n)
	for i := range p {
		p[i] = uint16(i)
	}
	return p
}

func (p permutation) apply(coefficients, symbols []byte) []byte {
	permuted := make([]byte, len(p))
	for i, c := range coefficients {
		permuted[p[i]] = c
	}
	for i, position := range p[groupSize:] {
		permuted[position] = symbols[i]
	}
	return permuted
}

func (p permutation) coefficients(permuted []byte) []byte {
	return gather(nil, p[:groupSize], permuted)
}

func (p permutation) appendSymbols(to, permuted []byte) []byte {
	return gather(to, p[groupSize:], permuted)
}

func gather(to []byte, positions []uint16, permuted []byte) []byte {
	for _, position := range positions {
		to = append(to, permuted[position])
	}
	return to
}
