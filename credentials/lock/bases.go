package lock

import (
	"math/big"
	"sync/atomic"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/internal/curve"
)

const (
	// maxBases limits the credentials that keep their hash and its table, to 12 MiB.
	// Four attributes of 256 cells have fewer.
	maxBases = 2048
	// A publisher that makes only fewLocks is spared the memory of tables.
	fewLocks = 16
)

// bases has the points of recent credentials, by identity. New cells are mostly
// new combinations of credentials that other cells have.
type bases struct {
	points *lru.Cache[string, *base]
	// locks counts those made with them.
	locks atomic.Uint64
}

type base struct {
	hashed curve.G1
	comb   atomic.Pointer[curve.CombG1]
}

func newBases() *bases {
	points, _ := lru.New[string, *base](maxBases) // It fails only on a size below 1.
	return &bases{points: points}
}

// raise returns H(identity)^s. A credential gets no table at its first use, as a
// string may never have another.
func (bs *bases) raise(identity []byte, s *big.Int, tables bool) curve.G1 {
	b, seen := bs.points.Get(string(identity))
	if !seen {
		b = &base{hashed: curve.Hash(identity, credentials.LockDomain)}
		bs.points.Add(string(identity), b)
	}
	if !seen || !tables {
		return curve.MulG1(b.hashed, s)
	}
	if b.comb.Load() == nil {
		b.comb.Store(curve.NewCombG1(b.hashed))
	}
	return b.comb.Load().Mul(s)
}
