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
	"fmt"
	"math/big"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/internal/curve"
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
func Cell(space *credentials.Space, carried [][]credentials.Credential) string {
	leaves := make([]string, len(carried))
	for d, lineage := range carried {
		if space.Access(d) && len(lineage) > 0 {
			leaves[d] = lineage[len(lineage)-1].Path
		}
	}
	return string(wire.Join(leaves...))
}

// A Locker makes the locks of one type and epoch. It is safe for concurrent use.
type Locker struct {
	space  *credentials.Space
	y      curve.GT
	b1, b2 curve.G2
	epoch  curve.G1
}

// NewLocker checks a publisher's keys.
func NewLocker(space *credentials.Space, keys *wire.WriterKeys) (*Locker, error) {
	l := &Locker{space: space}
	var err error
	if l.y, err = curve.ParseGT(keys.GetY()); err != nil {
		return nil, fmt.Errorf("writer key Y: %w", err)
	}
	if l.b1, err = curve.ParseG2(keys.GetB1()); err != nil {
		return nil, fmt.Errorf("writer key B1: %w", err)
	}
	if l.b2, err = curve.ParseG2(keys.GetB2()); err != nil {
		return nil, fmt.Errorf("writer key B2: %w", err)
	}
	l.epoch = curve.Hash(space.EpochIdentity(credentials.EpochFrom(keys.GetEpoch())), credentials.LockDomain)
	return l, nil
}

// Lock returns a fresh lock for what Space.Carried gave, and the secret in it.
// The secret is not uniform: derive keys from it.
func (l *Locker) Lock(carried [][]credentials.Credential) (lock, secret []byte) {
	s1, s2 := curve.RandomScalar(), curve.RandomScalar()
	s := new(big.Int).Add(s1, s2)

	lock = make([]byte, 0, Size(l.space))
	lock = curve.AppendG2(lock, curve.MulG2(l.b1, s1))
	lock = curve.AppendG2(lock, curve.MulG2(l.b2, s2))
	lock = curve.AppendG1(lock, curve.MulG1(l.epoch, s))
	for d, lineage := range carried {
		if !l.space.Access(d) {
			continue
		}
		for level := 1; level <= l.space.Levels(d); level++ {
			if len(lineage) == 0 || l.space.Level(lineage[0]) != level {
				lock = curve.AppendG1(lock, curve.BaseG1(curve.RandomScalar()))
				continue
			}
			hashed := curve.Hash(l.space.Identity(lineage[0]), credentials.LockDomain)
			lock, lineage = curve.AppendG1(lock, curve.MulG1(hashed, s)), lineage[1:]
		}
	}
	return lock, curve.Exp(&l.y, s)
}
