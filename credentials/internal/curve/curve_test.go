package curve_test

import (
	"bytes"
	"errors"
	"math/big"
	"testing"

	circl "github.com/cloudflare/circl/ecc/bls12381"
	gnark "github.com/consensys/gnark-crypto/ecc/bls12-381"
	"github.com/consensys/gnark-crypto/ecc/bls12-381/fr"

	"github.com/hedgerow-p2p/hedgerow/credentials/internal/curve"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
)

func TestAgreesWithCircl(t *testing.T) {
	const domain = "TEST-with-BLS12381G1_XMD:SHA-256_SSWU_RO_"
	for i := range 4 {
		message, k := bytes.Repeat([]byte("m"), 100*i), curve.RandomScalar()
		var (
			scalar circl.Scalar
			p      circl.G1
			q      circl.G2
			power  circl.Gt
		)
		scalar.SetBytes(k.Bytes())
		p.Hash(message, []byte(domain))
		p.ScalarMult(&scalar, &p)
		q.ScalarMult(&scalar, circl.G2Generator())
		paired, _ := circl.Pair(&p, &q).MarshalBinary()
		power.Exp(circl.Pair(&p, &q), &scalar)
		raised, _ := power.MarshalBinary()

		ownP, ownQ := curve.MulG1(curve.Hash(message, domain), k), curve.BaseG2(k)
		z, err := curve.ParseGT(paired)
		if err != nil {
			t.Fatal(err)
		}
		for name, both := range map[string][2][]byte{
			"G1":      {curve.AppendG1(nil, ownP), p.BytesCompressed()},
			"G2":      {curve.AppendG2(nil, ownQ), q.BytesCompressed()},
			"pairing": {curve.Pair([]curve.G1{ownP}, []curve.G2{ownQ}), paired},
			"power":   {curve.Exp(&z, k), raised},
		} {
			if !bytes.Equal(both[0], both[1]) {
				t.Errorf("%s differs for scalar %s", name, k)
			}
		}
	}
}

func TestCombsAgreeWithPlainMultiplication(t *testing.T) {
	p, q := curve.Hash([]byte("p"), "TEST"), curve.BaseG2(big.NewInt(7))
	z, err := curve.ParseGT(curve.Pair([]curve.G1{p}, []curve.G2{q}))
	if err != nil {
		t.Fatal(err)
	}
	combP, combQ, combZ := curve.NewCombG1(p), curve.NewCombG2(q), curve.NewCombGT(z)
	order, one := fr.Modulus(), big.NewInt(1)
	scalars := []*big.Int{new(big.Int), one, order, new(big.Int).Sub(order, one), new(big.Int).Lsh(order, 1)}
	for bit := uint(0); bit < 256; bit += 17 {
		scalars = append(scalars, new(big.Int).Lsh(one, bit), new(big.Int).Add(curve.RandomScalar(), curve.RandomScalar()))
	}
	for _, k := range scalars {
		if combP.Mul(k) != curve.MulG1(p, k) || combQ.Mul(k) != curve.MulG2(q, k) || !bytes.Equal(combZ.Exp(k), new(curve.GT).Exp(z, k).Marshal()) {
			t.Errorf("a comb is wrong for scalar %s", k)
		}
	}
}

func TestParseRefuses(t *testing.T) {
	g1 := func(b []byte) error { _, err := curve.ParseG1(b); return err }
	g2 := func(b []byte) error { _, err := curve.ParseG2(b); return err }
	sum := func(p curve.G1) error {
		_, err := curve.ParseSumG1([][]byte{curve.AppendG1(nil, curve.Generator().Mul(big.NewInt(1))), curve.AppendG1(nil, p)})
		return err
	}
	gt := func(b []byte) error { _, err := curve.ParseGT(b); return err }
	generator := curve.Generator().Mul(big.NewInt(1))
	var strayG1 curve.G1
	var strayG2 curve.G2
	jacobian1, jacobian2 := gnark.GeneratePointNotInG1(generator.X), gnark.GeneratePointNotInG2(curve.BaseG2(big.NewInt(1)).X)
	strayG1.FromJacobian(&jacobian1)
	strayG2.FromJacobian(&jacobian2)
	var one, two curve.GT
	two.Double(one.SetOne())

	for name, err := range map[string]error{
		"nothing":            g1(nil),
		"trailing bytes":     g1(append(curve.AppendG1(nil, generator), 0)),
		"uncompressed":       g1(generator.Marshal()),
		"half uncompressed":  g1(generator.Marshal()[:curve.G1Size]),
		"G1 identity":        g1(curve.AppendG1(nil, curve.G1{})),
		"G1 outside a group": g1(curve.AppendG1(nil, strayG1)),
		"a sum outside":      sum(strayG1),
		"a sum of nothing":   sum(*new(curve.G1).Neg(&generator)),
		"identity in a sum":  sum(curve.G1{}),
		"G2 identity":        g2(curve.AppendG2(nil, curve.G2{})),
		"G2 outside a group": g2(curve.AppendG2(nil, strayG2)),
		"GT zero":            gt(new(curve.GT).Marshal()),
		"GT identity":        gt(one.Marshal()),
		"GT outside a group": gt(two.Marshal()),
	} {
		if !errors.Is(err, drops.Malformed) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
