package curve

import (
	"math/big"
	"sync"

	bls "github.com/consensys/gnark-crypto/ecc/bls12-381"

	"github.com/hedgerow-p2p/hedgerow/credentials/cost"
)

// A comb is Lim and Lee's table for a base that is raised to many powers. The
// bits of a scalar are laid out in a grid, with one row for each tooth, and the table
// holds a precomputed sum for each pattern of bits that a column can have. Making the
// table costs about as much as one ordinary power, and each power then costs a third.
const (
	teeth   = 6
	columns = 43 // room for the sum of two scalars
	sums    = 1<<teeth - 1
)

// A group is the law of G1, G2 or GT, written as addition. E is the form in
// which results are gathered, and T that of a comb's entries.
type group[E, T any] struct {
	zero   E
	double func(*E)
	add    func(*E, *T)
}

func (g group[E, T]) multiply(table *[sums]T, k *big.Int) E {
	cost.AddOperation()
	result := g.zero
	for column := columns - 1; column >= 0; column-- {
		var set uint
		for tooth := range teeth {
			set |= k.Bit(tooth*columns+column) << tooth
		}
		g.double(&result)
		if set != 0 {
			g.add(&result, &table[set-1])
		}
	}
	return result
}

// combOf returns the entries of base's comb.
func combOf[E any](base E, double func(*E), add func(to, x *E)) []E {
	table := make([]E, sums)
	for tooth := range teeth {
		for i := 0; i < columns && tooth > 0; i++ {
			double(&base)
		}
		first := 1<<tooth - 1
		table[first] = base
		for i := range first {
			table[first+1+i] = base
			add(&table[first+1+i], &table[i])
		}
	}
	return table
}

var (
	g1 = group[bls.G1Jac, G1]{
		double: func(p *bls.G1Jac) { p.DoubleAssign() },
		add:    func(p *bls.G1Jac, q *G1) { p.AddMixed(q) },
	}
	g2 = group[bls.G2Jac, G2]{
		double: func(p *bls.G2Jac) { p.DoubleAssign() },
		add:    func(p *bls.G2Jac, q *G2) { p.AddMixed(q) },
	}
	gt = group[GT, GT]{
		zero:   *new(GT).SetOne(),
		double: func(z *GT) { z.CyclotomicSquare(z) },
		add:    func(z, x *GT) { z.Mul(z, x) },
	}
)

// A CombG1 multiplies one point. It takes 6 KiB, and is immutable. Like the other
// combs, it takes scalars from zero to twice the group's order.
type CombG1 [sums]G1

// NewCombG1 returns the comb of p.
func NewCombG1(p G1) *CombG1 {
	table := combOf(*new(bls.G1Jac).FromAffine(&p), g1.double, func(p, q *bls.G1Jac) { p.AddAssign(q) })
	return (*CombG1)(bls.BatchJacobianToAffineG1(table))
}

// Generator returns the comb of G1's generator.
var Generator = sync.OnceValue(func() *CombG1 {
	_, _, p, _ := bls.Generators()
	return NewCombG1(p)
})

// Mul returns k times the point.
func (c *CombG1) Mul(k *big.Int) (p G1) {
	return *p.FromJacobian(new(g1.multiply((*[sums]G1)(c), k)))
}

// A CombG2 multiplies one point.
type CombG2 [sums]G2

// NewCombG2 returns the comb of p.
func NewCombG2(p G2) *CombG2 {
	var c CombG2
	for i, sum := range combOf(*new(bls.G2Jac).FromAffine(&p), g2.double, func(p, q *bls.G2Jac) { p.AddAssign(q) }) {
		c[i].FromJacobian(&sum)
	}
	return &c
}

// Mul returns k times the point.
func (c *CombG2) Mul(k *big.Int) (p G2) {
	return *p.FromJacobian(new(g2.multiply((*[sums]G2)(c), k)))
}

// A CombGT raises one element to powers.
type CombGT [sums]GT

// NewCombGT returns the comb of z, which is in the subgroup.
func NewCombGT(z GT) *CombGT { return (*CombGT)(combOf(z, gt.double, gt.add)) }

// Exp returns the encoding of the element to the power k.
func (c *CombGT) Exp(k *big.Int) []byte { return new(gt.multiply((*[sums]GT)(c), k)).Marshal() }
