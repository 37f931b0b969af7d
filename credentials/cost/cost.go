// Package cost counts the elliptic-curve arithmetic that this process has done.
// Tests and benchmarks use the counts to hold each kind of event to its stated
// cost, which timing could not do on a busy machine.
package cost

import "sync/atomic"

// Counts are totals since the process started.
type Counts struct {
	// Operations are all calls that parse, hash, multiply or pair.
	Operations uint64
	// Products of pairings each cost one final exponentiation.
	Products uint64
	// Pairings are the factors of those products.
	Pairings uint64
}

var operations, products, pairings atomic.Uint64

// Total returns the work done so far.
func Total() Counts {
	return Counts{Operations: operations.Load(), Products: products.Load(), Pairings: pairings.Load()}
}

// AddOperation counts one operation other than a product of pairings.
func AddOperation() { operations.Add(1) }

// AddProduct counts one product of so many pairings.
func AddProduct(factors int) {
	operations.Add(1)
	products.Add(1)
	pairings.Add(uint64(factors))
}
