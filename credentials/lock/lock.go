// Package lock wraps a secret so that only a key for the event's credentials
// recovers it, without showing what those credentials are.
//
// It is the anonymous key-policy scheme of FEASE (Meng et al., USENIX Security
// 2024) as a key encapsulation. With the public Y = e(g1,g2)^a, B1 = g2^b1 and
// B2 = g2^b2, and a fresh s = s1+s2, the secret is Y^s and the lock is
//
//	U = B1^s1, V = B2^s2, H(epoch)^s, and H(c)^s for each credential c
//
// Each level of each access dimension has a fixed position, which holds a
// random point if the event has no credential there. Package issuer makes keys.
package lock

import (
	"encoding/binary"
	"fmt"
	"math/big"
	"sync"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/internal/curve"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// Offsets in a lock, in bytes.
const (
	vOffset     = curve.G2Size
	epochOffset = 2 * curve.G2Size
)

// offset returns where a level of an access dimension is in a lock.
func offset(space *credentials.Space, dimension, level int) int {
	position := level // the epoch has position 0
	for d := range dimension {
		if space.Access(d) {
			position += space.Levels(d)
		}
	}
	return epochOffset + position*curve.G1Size
}

// Size returns the length in bytes of every lock of a type.
func Size(space *credentials.Space) int { return offset(space, space.Dimensions(), 1) }

// Cell returns a string that is equal for two events if and only if they can
// share a lock.
func Cell(space *credentials.Space, values schema.Values) string {
	cell := make([]byte, 0, 128)
	for _, a := range space.Type.Attributes {
		switch v := values[a.Index]; {
		case a.Use != schema.Access:
		case !v.Present:
			cell = append(cell, 0)
		case a.Kind == schema.String:
			cell = append(binary.AppendUvarint(cell, uint64(1+len(v.Text))), v.Text...)
		default:
			cell = binary.AppendUvarint(cell, uint64(1+a.CellOf(v)))
		}
	}
	return string(cell)
}

// A Locker makes the locks of one type and epoch. It is safe for concurrent use.
type Locker struct {
	space *credentials.Space
	// plain and tabled raise Y, B1, B2 and the epoch's point.
	plain  powers
	tabled func() powers
	bases  *bases
}

type powers struct {
	y      func(*big.Int) []byte
	b1, b2 func(*big.Int) curve.G2
	epoch  func(*big.Int) curve.G1
}

// NewLocker checks a publisher's keys.
func NewLocker(space *credentials.Space, keys *wire.WriterKeys) (*Locker, error) {
	y, err := curve.ParseGT(keys.GetY())
	if err != nil {
		return nil, fmt.Errorf("writer key Y: %w", err)
	}
	b1, err := curve.ParseG2(keys.GetB1())
	if err != nil {
		return nil, fmt.Errorf("writer key B1: %w", err)
	}
	b2, err := curve.ParseG2(keys.GetB2())
	if err != nil {
		return nil, fmt.Errorf("writer key B2: %w", err)
	}
	epoch := curve.Hash(space.EpochIdentity(credentials.EpochFrom(keys.GetEpoch())), credentials.LockDomain)
	plain := powers{
		func(k *big.Int) []byte { return curve.Exp(&y, k) },
		func(k *big.Int) curve.G2 { return curve.MulG2(b1, k) },
		func(k *big.Int) curve.G2 { return curve.MulG2(b2, k) },
		func(k *big.Int) curve.G1 { return curve.MulG1(epoch, k) },
	}
	tabled := sync.OnceValue(func() powers {
		return powers{curve.NewCombGT(y).Exp, curve.NewCombG2(b1).Mul, curve.NewCombG2(b2).Mul, curve.NewCombG1(epoch).Mul}
	})
	return &Locker{space, plain, tabled, newBases()}, nil
}

// Succeed takes over the tables that an earlier Locker has made for credentials,
// which hold in every epoch. Call it before Lock.
func (l *Locker) Succeed(earlier *Locker) { l.bases = earlier.bases }

// Lock returns a fresh lock for what Space.Carried gave, and the secret in it.
// The secret is not uniform: derive keys from it.
func (l *Locker) Lock(carried [][]credentials.Credential) (lock, secret []byte) {
	s1, s2 := curve.RandomScalar(), curve.RandomScalar()
	s := new(big.Int).Add(s1, s2)

	raise, busy := l.plain, l.bases.locks.Add(1) > fewLocks
	if busy {
		raise = l.tabled()
	}

	lock = make([]byte, 0, Size(l.space))
	lock = curve.AppendG2(lock, raise.b1(s1))
	lock = curve.AppendG2(lock, raise.b2(s2))
	lock = curve.AppendG1(lock, raise.epoch(s))
	for d, lineage := range carried {
		if !l.space.Access(d) {
			continue
		}
		for level := 1; level <= l.space.Levels(d); level++ {
			if len(lineage) == 0 || l.space.Level(lineage[0]) != level {
				lock = curve.AppendG1(lock, curve.Generator().Mul(curve.RandomScalar()))
				continue
			}
			lock, lineage = curve.AppendG1(lock, l.bases.raise(l.space.Identity(lineage[0]), s, busy)), lineage[1:]
		}
	}
	return lock, raise.y(s)
}
