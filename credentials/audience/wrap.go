package audience

import (
	"bytes"
	"crypto/ecdh"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"sort"

	"github.com/hedgerow-p2p/hedgerow/internal/drops"
)

// A wrap is a fresh X25519 key and one entry for each member, sorted. An entry
// is a hint, HPKE's encapsulated key and the sealed secret. Only the publisher
// and that member can compute the hint, so a wrap shows how many it is for and
// not whom.
const (
	// SecretSize is that of the secret in a wrap.
	SecretSize = 32
	// MaxMembers bounds one audience.
	MaxMembers = 1000
	// maxWrap is the size of the largest wrap.
	maxWrap = pointSize + MaxMembers*entrySize

	hintSize  = 8
	entrySize = hintSize + pointSize + SecretSize + 16
	wrapLabel = "hedgerow/1/audience wrap"
)

// ErrOutside means that a wrap has no entry for a key.
var ErrOutside = errors.New("not in the audience")

// Wrap seals a secret to each member. It unwraps only under the same binding,
// which is the feed's id.
func Wrap(members []*PublicKey, binding, secret []byte) ([]byte, error) {
	if len(members) == 0 || len(members) > MaxMembers || len(secret) != SecretSize {
		return nil, fmt.Errorf("cannot wrap %d bytes to %d members", len(secret), len(members))
	}
	fresh, err := ecdh.X25519().GenerateKey(rand.Reader)
	if err != nil {
		return nil, err
	}
	entries := make([][]byte, len(members))
	for i, member := range members {
		entries[i], err = member.entry(fresh, binding, secret)
		if err != nil {
			return nil, fmt.Errorf("the audience key of %s: %w", member.Peer, err)
		}
	}
	slices.SortFunc(entries, bytes.Compare)
	return append(fresh.PublicKey().Bytes(), slices.Concat(entries...)...), nil
}

// Usable returns an error for a key that would fail every Wrap, as one of low
// order does.
func (k *PublicKey) Usable() error {
	_, err := Wrap([]*PublicKey{k}, nil, make([]byte, SecretSize))
	return err
}

func (k *PublicKey) entry(fresh *ecdh.PrivateKey, binding, secret []byte) ([]byte, error) {
	hint, err := hintOf(fresh, k.finder, binding, k.Signed.GetBody())
	if err != nil {
		return nil, err
	}
	sender, err := suite.NewSender(k.opener, append([]byte(wrapLabel), binding...))
	if err != nil {
		return nil, err
	}
	encapsulated, sealer, err := sender.Setup(rand.Reader)
	if err != nil {
		return nil, err
	}
	sealed, err := sealer.Seal(secret, nil)
	return slices.Concat(hint, encapsulated, sealed), err
}

// hintOf takes in the member's whole key, so that one who registers another's
// finder does not share the hint.
func hintOf(private *ecdh.PrivateKey, public *ecdh.PublicKey, binding, memberKey []byte) ([]byte, error) {
	shared, err := private.ECDH(public)
	if err != nil {
		return nil, err
	}
	return hkdf.Key(sha256.New, shared, binding, "hedgerow/1/audience hint"+string(memberKey), hintSize)
}

// Unwrap returns the secret, ErrOutside, or an error that wraps drops.Malformed.
// It tries one entry at most, however many there are.
func (k *Key) Unwrap(wrap, binding []byte) ([]byte, error) {
	secret, err := k.unwrap(wrap, binding)
	if err != nil && !errors.Is(err, ErrOutside) {
		return nil, fmt.Errorf("%w: an audience's wrap: %w", drops.Malformed, err)
	}
	return secret, err
}

func (k *Key) unwrap(wrap, binding []byte) ([]byte, error) {
	if len(wrap) <= pointSize || len(wrap) > maxWrap || (len(wrap)-pointSize)%entrySize != 0 {
		return nil, fmt.Errorf("it has %d bytes", len(wrap))
	}
	fresh, err := ecdh.X25519().NewPublicKey(wrap[:pointSize])
	if err != nil {
		return nil, err
	}
	hint, err := hintOf(k.finder, fresh, binding, k.signed.GetBody())
	if err != nil {
		return nil, err
	}
	entries := wrap[pointSize:]
	i, found := sort.Find(len(entries)/entrySize, func(i int) int { return bytes.Compare(hint, entries[i*entrySize:][:hintSize]) })
	if !found {
		return nil, ErrOutside
	}
	return k.open(entries[i*entrySize:][:entrySize], binding)
}

func (k *Key) open(entry, binding []byte) ([]byte, error) {
	receiver, err := suite.NewReceiver(k.opener, append([]byte(wrapLabel), binding...))
	if err != nil {
		return nil, err
	}
	opener, err := receiver.Setup(entry[hintSize:][:pointSize])
	if err != nil {
		return nil, err
	}
	return opener.Open(entry[hintSize+pointSize:], nil)
}
