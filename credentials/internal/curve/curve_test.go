package curve_test

import (
	"bytes"
	"errors"
	"math/big"
	"testing"

	circl "github.com/cloudflare/circl/ecc/bls12381"
	gnark "github.com/consensys/gnark-crypto/ecc/bls12-381"

	"github.com/hedgerow-p2p/hedgerow/credentials/internal/curve"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
)

func compressed(p curve.G1) []byte { return new(p.Bytes())[:] }

func TestAgreesWithCircl(t *testing.T) {
	const domain = "TEST-with-BLS12381G1_XMD:SHA-256_SSWU_RO_"
	for i := range 4 {
		message, k := bytes.Repeat([]byte("m"), 100*i), curve.RandomScalar()
		var (
			scalar circl.Scalar
			p      circl.G1
			q      circl.G2
		)
		scalar.SetBytes(k.Bytes())
		p.Hash(message, []byte(domain))
		p.ScalarMult(&scalar, &p)
		q.ScalarMult(&scalar, circl.G2Generator())
		paired, _ := circl.Pair(&p, &q).MarshalBinary()

		ownP, ownQ := *new(curve.G1).ScalarMultiplication(new(curve.Hash(message, domain)), k), curve.BaseG2(k)
		for name, both := range map[string][2][]byte{
			"G1":      {compressed(ownP), p.BytesCompressed()},
			"G2":      {curve.AppendG2(nil, ownQ), q.BytesCompressed()},
			"pairing": {curve.Pair([]curve.G1{ownP}, []curve.G2{ownQ}), paired},
		} {
			if !bytes.Equal(both[0], both[1]) {
				t.Errorf("%s differs for scalar %s", name, k)
			}
		}
	}
}

func TestParseRefuses(t *testing.T) {
	g1 := func(b []byte) error { _, err := curve.ParseG1(b); return err }
	g2 := func(b []byte) error { _, err := curve.ParseG2(b); return err }
	_, _, generator, _ := gnark.Generators()
	sum := func(p curve.G1) error {
		_, err := curve.ParseSumG1([][]byte{compressed(generator), compressed(p)})
		return err
	}
	var strayG1 curve.G1
	var strayG2 curve.G2
	jacobian1, jacobian2 := gnark.GeneratePointNotInG1(generator.X), gnark.GeneratePointNotInG2(curve.BaseG2(big.NewInt(1)).X)
	strayG1.FromJacobian(&jacobian1)
	strayG2.FromJacobian(&jacobian2)

	for name, err := range map[string]error{
		"nothing":            g1(nil),
		"trailing bytes":     g1(append(compressed(generator), 0)),
		"uncompressed":       g1(generator.Marshal()),
		"half uncompressed":  g1(generator.Marshal()[:curve.G1Size]),
		"G1 identity":        g1(compressed(curve.G1{})),
		"G1 outside a group": g1(compressed(strayG1)),
		"a sum outside":      sum(strayG1),
		"a sum of nothing":   sum(*new(curve.G1).Neg(&generator)),
		"identity in a sum":  sum(curve.G1{}),
		"G2 identity":        g2(curve.AppendG2(nil, curve.G2{})),
		"G2 outside a group": g2(curve.AppendG2(nil, strayG2)),
	} {
		if !errors.Is(err, drops.Malformed) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
