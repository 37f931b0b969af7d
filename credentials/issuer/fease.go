package issuer

import (
	"crypto/rand"

	bls "github.com/cloudflare/circl/ecc/bls12381"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// A feaseMaster issues the clause keys of one type and epoch of the first release.
type feaseMaster struct {
	space                   *credentials.Space
	epoch                   credentials.Epoch
	a, inverseB1, inverseB2 bls.Scalar
}

func (i *Issuer) feaseMaster(space *credentials.Space, epoch credentials.Epoch) *feaseMaster {
	scope := space.EpochIdentity(epoch)
	m := &feaseMaster{space: space, epoch: epoch, a: *i.scalar("lock a", scope)}
	m.inverseB1.Inv(i.scalar("lock b1", scope))
	m.inverseB2.Inv(i.scalar("lock b2", scope))
	return m
}

// addKey splits the secret a at random among a clause's access terms and the epoch,
// so that opening takes a credential of each. A fresh r ties the parts together
// and makes them useless beside the parts of any other key.
func (m *feaseMaster) addKey(key *wire.ClauseKey) {
	r, rest := randomScalar(), m.a
	key.D, key.Base = publicG2(r), &wire.CredentialKey{}
	for _, term := range key.GetTerms() {
		d := int(term.GetDimension())
		if !m.space.Access(d) {
			continue
		}
		exponent := randomScalar()
		rest.Sub(&rest, exponent)
		share := mulG1(bls.G1Generator(), exponent)
		for _, part := range term.GetCredentials() {
			part.K1, part.K2 = m.bind(m.space.Identity(credentials.Credential{Dimension: d, Path: string(part.GetPath())}), share, r)
		}
	}
	key.Base.K1, key.Base.K2 = m.bind(m.space.EpochIdentity(m.epoch), mulG1(bls.G1Generator(), &rest), r)
}

// bind returns T^(1/b1) and T^(1/b2), where T = share · H(identity)^r.
func (m *feaseMaster) bind(identity []byte, share *bls.G1, r *bls.Scalar) (k1, k2 []byte) {
	var t bls.G1
	t.Add(share, mulG1(hashG1(identity, credentials.FEASEDomain), r))
	return mulG1(&t, &m.inverseB1).BytesCompressed(), mulG1(&t, &m.inverseB2).BytesCompressed()
}

func randomScalar() *bls.Scalar {
	return drawScalar(func(int) []byte {
		b := make([]byte, bls.ScalarSize)
		rand.Read(b)
		return b
	})
}
