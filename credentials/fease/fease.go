// Package fease opens the locks of the first release, which stored events still have. Nothing makes them any more.
//
// They are the anonymous key-policy scheme of FEASE (Meng et al., USENIX Security
// 2024) as a key encapsulation. With the public Y = e(g1,g2)^a, B1 = g2^b1 and
// B2 = g2^b2, and a fresh s = s1+s2, the secret is Y^s and the lock is
//
//	U = B1^s1, V = B2^s2, H(epoch)^s, and H(c)^s for each credential c
//
// Each level of each access dimension has a fixed position, which holds a
// random point if the event has no credential there. Package issuer makes keys.
package fease

import (
	"fmt"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/internal/curve"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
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

// A Key opens the locks that match one clause. It is safe for concurrent use.
type Key struct {
	lockSize int
	inverseD curve.G2
	epoch    part
	// terms has no parts for a term that only routes.
	terms [][]part
}

// A part is the key of one credential, and where a lock has its counterpart.
type part struct {
	k1, k2 curve.G1
	offset int
}

// NewKey checks a clause's key. Its errors wrap drops.Malformed.
func NewKey(space *credentials.Space, clause *wire.ClauseKey) (*Key, error) {
	k := &Key{lockSize: offset(space, space.Dimensions(), 1), terms: make([][]part, len(clause.GetTerms()))}
	d, err := curve.ParseG2(clause.GetD())
	if err != nil {
		return nil, fmt.Errorf("clause key: %w", err)
	}
	k.inverseD.Neg(&d)
	k.epoch, err = parsePart(clause.GetBase(), epochOffset)
	if err != nil {
		return nil, fmt.Errorf("clause key: %w", err)
	}
	for i, term := range clause.GetTerms() {
		k.terms[i], err = parseTerm(space, term)
		if err != nil {
			return nil, fmt.Errorf("clause key, term %d: %w", i, err)
		}
	}
	return k, nil
}

func parseTerm(space *credentials.Space, term *wire.TermKey) ([]part, error) {
	if term.GetDimension() >= uint32(space.Dimensions()) || len(term.GetCredentials()) == 0 {
		return nil, fmt.Errorf("%w: no credentials in a dimension of %s", drops.Malformed, space.Type.Name)
	}
	d := int(term.GetDimension())
	if !space.Access(d) {
		return nil, nil
	}
	var parts []part
	for _, key := range term.GetCredentials() {
		level := space.Level(credentials.Credential{Dimension: d, Path: string(key.GetPath())})
		if level < 1 || level > space.Levels(d) {
			return nil, fmt.Errorf("%w: %s has no level %d", drops.Malformed, space.DimensionName(d), level)
		}
		p, err := parsePart(key, offset(space, d, level))
		if err != nil {
			return nil, err
		}
		parts = append(parts, p)
	}
	return parts, nil
}

func parsePart(key *wire.CredentialKey, offset int) (p part, err error) {
	p.offset = offset
	p.k1, err = curve.ParseG1(key.GetK1())
	if err != nil {
		return p, err
	}
	p.k2, err = curve.ParseG1(key.GetK2())
	return p, err
}

// Open returns a lock's secret, at the cost of one product of three pairings.
// For each term of the clause, chosen has the index of the credential that the
// event carries, as its tags tell.
//
// A key that does not match gives a wrong secret, not an error: a lock does not
// show whom it is for. Errors wrap drops.Malformed.
func (k *Key) Open(lock []byte, chosen []int) (secret []byte, err error) {
	parts, err := k.choose(chosen)
	if err != nil {
		return nil, err
	}
	if len(lock) != k.lockSize {
		return nil, fmt.Errorf("%w: a lock has %d bytes, not %d", drops.Malformed, len(lock), k.lockSize)
	}
	u, err := curve.ParseG2(lock[:vOffset])
	if err != nil {
		return nil, fmt.Errorf("lock: %w", err)
	}
	v, err := curve.ParseG2(lock[vOffset:epochOffset])
	if err != nil {
		return nil, fmt.Errorf("lock: %w", err)
	}
	// Y^s = e(∏K1, U) · e(∏K2, V) / e(∏C, D)
	k1, k2, cs := make([]curve.G1, len(parts)), make([]curve.G1, len(parts)), make([][]byte, len(parts))
	for i, p := range parts {
		k1[i], k2[i], cs[i] = p.k1, p.k2, lock[p.offset:p.offset+curve.G1Size]
	}
	c, err := curve.ParseSumG1(cs)
	if err != nil {
		return nil, fmt.Errorf("lock: %w", err)
	}
	return curve.Pair([]curve.G1{curve.SumG1(k1), curve.SumG1(k2), c}, []curve.G2{u, v, k.inverseD}), nil
}

func (k *Key) choose(chosen []int) ([]part, error) {
	if len(chosen) != len(k.terms) {
		return nil, fmt.Errorf("%w: %d choices for %d terms", drops.Malformed, len(chosen), len(k.terms))
	}
	parts := []part{k.epoch}
	for i, term := range k.terms {
		switch {
		case len(term) == 0:
		case chosen[i] < 0 || chosen[i] >= len(term):
			return nil, fmt.Errorf("%w: term %d has no credential %d", drops.Malformed, i, chosen[i])
		default:
			parts = append(parts, term[chosen[i]])
		}
	}
	return parts, nil
}
