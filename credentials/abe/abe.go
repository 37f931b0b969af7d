// Package abe seals a secret to the members who meet a requirement in an epoch.
//
// The scheme is the ciphertext-policy attribute-based encryption of Tomida,
// Kawahara and Nishimaki (PKC 2020), as circl implements it. A key binds one
// member's attributes together, so pooled keys open nothing new.
package abe

import (
	"crypto/rand"
	"crypto/sha3"
	"errors"
	"fmt"

	"github.com/cloudflare/circl/abe/cpabe/tkn20"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/requirement"
)

// maxCiphertext is above that of the largest requirement.
const maxCiphertext = 56 << 10

// A Master issues keys. Like all here it is safe for concurrent use.
type Master struct {
	public []byte
	secret tkn20.SystemSecretKey
}

// NewMaster derives the master key from a uniformly random seed.
func NewMaster(seed []byte) (*Master, error) {
	stream := sha3.NewSHAKE256()
	_, _ = stream.Write(seed) // A hash takes all.
	public, secret, err := tkn20.Setup(stream)
	if err != nil {
		return nil, err
	}
	encoded, err := public.MarshalBinary()
	return &Master{public: encoded, secret: secret}, err
}

// Public returns what ParsePublic reads. It serves all epochs.
func (m *Master) Public() []byte { return m.public }

// Issue returns a member's key for an epoch, which ParseKey reads.
func (m *Master) Issue(epoch credentials.Epoch, attributes credentials.Attributes) ([]byte, error) {
	var labels tkn20.Attributes
	labels.FromMap(labelsOf(epoch, attributes))
	key, err := m.secret.KeyGen(rand.Reader, labels)
	if err != nil {
		return nil, err
	}
	return key.MarshalBinary()
}

// Labels counts the parts of a key, to which the work of Issue is proportional.
func Labels(attributes credentials.Attributes) int {
	return len(labelsOf(credentials.Epoch{}, attributes)) + 1 // circl adds one
}

// A Public key seals.
type Public struct{ key tkn20.PublicKey }

// ParsePublic reads a public key.
func ParsePublic(encoded []byte) (_ *Public, err error) {
	defer contain(&err)
	p := &Public{}
	if err := p.key.UnmarshalBinary(encoded); err != nil {
		return nil, fmt.Errorf("the public key for requirements: %w", err)
	}
	return p, nil
}

// Seal encrypts a secret under a requirement that Parse returned.
func (p *Public) Seal(epoch credentials.Epoch, e *requirement.Expr, secret []byte) (_ []byte, err error) {
	defer contain(&err)
	policy, err := policyOf(epoch, e)
	if err != nil {
		return nil, err
	}
	return p.key.Encrypt(rand.Reader, policy, secret)
}

// A Key is one member's, for one epoch.
type Key struct{ key tkn20.AttributeKey }

// ParseKey reads a member's key.
func ParseKey(encoded []byte) (_ *Key, err error) {
	defer contain(&err)
	k := &Key{}
	if err := k.key.UnmarshalBinary(encoded); err != nil {
		// circl's error could quote a piece of the key.
		return nil, errors.New("the attribute key is malformed")
	}
	return k, nil
}

// Open decrypts what was sealed for an epoch and a requirement.
func (k *Key) Open(epoch credentials.Epoch, e *requirement.Expr, ciphertext []byte) (_ []byte, err error) {
	defer contain(&err)
	if len(ciphertext) > maxCiphertext {
		return nil, fmt.Errorf("a ciphertext of %d bytes, limit %d", len(ciphertext), maxCiphertext)
	}
	want, err := policyOf(epoch, e)
	if err != nil {
		return nil, err
	}
	// circl would else evaluate any formula that a publisher made up.
	var found tkn20.Policy
	if err := found.ExtractFromCiphertext(ciphertext); err != nil || !found.Equal(&want) {
		return nil, errors.New("the ciphertext is not for its requirement and epoch")
	}
	return k.key.Decrypt(ciphertext)
}

// contain turns into an error the panics with which circl meets malformed input.
func contain(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("malformed input to CP-ABE: %v", cause)
	}
}
