package cert_test

import (
	"crypto/ed25519"
	"crypto/sha256"
	"errors"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func identity(name string) (ed25519.PrivateKey, peer.ID) {
	seed := sha256.Sum256([]byte(name))
	key := ed25519.NewKeyFromSeed(seed[:])
	return key, must(peer.IDFromPrivateKey(must(crypto.UnmarshalEd25519PrivateKey(key))))
}

func TestCertificates(t *testing.T) {
	key, _ := identity("authority")
	aliceKey, alice := identity("alice")
	authority := must(cert.NewAuthority(key.Public().(ed25519.PublicKey)))
	signer := cert.NewSigner(authority.Network(), key)
	ends := time.UnixMilli(1_900_000_000_000)
	body := wire.Marshal(&wire.Statement{Peer: []byte(alice), Name: "alice", Ends: ends.UnixMilli(), SeatTypes: []string{"quakes"}})
	good := signer.Sign(cert.StatementDomain, body)

	// This also caches the signature, which must help none of the cases below.
	if m := must(authority.Member(good, ends)); m.Peer != alice || m.Name != "alice" || !m.Ends.Equal(ends) || m.SeatTypes[0] != "quakes" {
		t.Errorf("got %+v", m)
	}
	if _, err := authority.Advertisement(good, ends); !errors.Is(err, drops.Forged) {
		t.Errorf("a statement as an advertisement: %v", err)
	}
	for name, test := range map[string]struct {
		signed *wire.Signed
		now    time.Time
		want   error
	}{
		"in its grace":    {good, ends.Add(credentials.Grace), nil},
		"without a clock": {good, time.Time{}, nil},
		"lapsed":          {good, ends.Add(credentials.Grace + 1), drops.Expired},
		"absent":          {nil, ends, drops.Forged},
		"altered":         {&wire.Signed{Body: body[:len(body)-1], Signature: good.Signature}, ends, drops.Forged},
		"unsigned":        {&wire.Signed{Body: body}, ends, drops.Forged},
		"self-signed":     {cert.NewSigner(authority.Network(), aliceKey).Sign(cert.StatementDomain, body), ends, drops.Forged},
		"another network": {cert.NewSigner(credentials.Network{1}, key).Sign(cert.StatementDomain, body), ends, drops.Forged},
		"not protobuf":    {signer.Sign(cert.StatementDomain, []byte{0xff}), ends, drops.Malformed},
		"about nobody":    {signer.Sign(cert.StatementDomain, nil), ends, drops.Malformed},
	} {
		if _, err := authority.Member(test.signed, test.now); !errors.Is(err, test.want) {
			t.Errorf("%s: got %v, want %v", name, err, test.want)
		}
	}

	body = wire.Marshal(&wire.Advertisement{Peer: []byte(alice), Type: "quakes", Grants: []string{"mag >= 4"}, Ends: ends.UnixMilli()})
	if ad := must(authority.Advertisement(signer.Sign(cert.AdvertisementDomain, body), ends)); ad.Peer != alice || ad.Type != "quakes" || ad.Grants[0] != "mag >= 4" {
		t.Errorf("got %+v", ad)
	}
}

func TestVerify(t *testing.T) {
	var network credentials.Network
	key, alice := identity("alice")
	_, bob := identity("bob")
	signed := cert.NewSigner(network, key).Sign(cert.FeedDomain, []byte("header"))
	for name, test := range map[string]struct{ got, want error }{
		"good":            {cert.Verify(network, cert.FeedDomain, alice, signed), nil},
		"another signer":  {cert.Verify(network, cert.FeedDomain, bob, signed), drops.Forged},
		"another domain":  {cert.Verify(network, cert.BatchDomain, alice, signed), drops.Forged},
		"another network": {cert.Verify(credentials.Network{1}, cert.FeedDomain, alice, signed), drops.Forged},
		"not a peer id":   {cert.Verify(network, cert.FeedDomain, "alice", signed), drops.Malformed},
	} {
		if !errors.Is(test.got, test.want) {
			t.Errorf("%s: got %v, want %v", name, test.got, test.want)
		}
	}
}

func TestShortAuthorityKey(t *testing.T) {
	if _, err := cert.NewAuthority(make([]byte, 31)); !errors.Is(err, drops.Malformed) {
		t.Errorf("got %v", err)
	}
}
