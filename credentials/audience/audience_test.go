package audience

import (
	"bytes"
	"crypto/ed25519"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
)

var (
	network = credentials.Network{1}
	secret  = bytes.Repeat([]byte{7}, SecretSize)
	feedID  = []byte("a feed")
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func identityOf(seed int) (ed25519.PrivateKey, peer.ID) {
	key := ed25519.NewKeyFromSeed(bytes.Repeat([]byte{byte(seed)}, ed25519.SeedSize))
	return key, must(peer.IDFromPrivateKey(must(crypto.UnmarshalEd25519PrivateKey(key))))
}

func members(count int) (keys []*Key, public []*PublicKey) {
	for i := range count {
		identity, id := identityOf(i)
		keys = append(keys, must(NewKey(network, identity)))
		public = append(public, must(Verify(network, id, keys[i].Signed())))
	}
	return keys, public
}

func TestAWrapOpensForItsMembersAndItsFeedAlone(t *testing.T) {
	keys, public := members(10)
	wrap := must(Wrap(public[1:], feedID, secret))
	for _, key := range keys[1:] {
		if got, err := key.Unwrap(wrap, feedID); err != nil || !bytes.Equal(got, secret) {
			t.Errorf("a member got %x, %v", got, err)
		}
	}
	if _, err := keys[0].Unwrap(wrap, feedID); !errors.Is(err, ErrOutside) {
		t.Errorf("an outsider: %v", err)
	}
	// The hints are no part of the protection.
	for entry := range slices.Chunk(wrap[pointSize:], entrySize) {
		if _, err := keys[0].open(entry, feedID); err == nil {
			t.Error("an outsider opened an entry")
		}
		if _, err := keys[1].open(entry, []byte("another feed")); err == nil {
			t.Error("an entry opened for another feed")
		}
	}
}

func TestWrapsShareNothingWithEachOtherOrTheKeys(t *testing.T) {
	_, public := members(3)
	wrap, other := must(Wrap(public, feedID, secret)), must(Wrap(public, feedID, secret))
	for _, k := range public {
		other = slices.Concat(other, k.Signed.GetBody(), []byte(k.Peer), Tag(k.Peer))
	}
	for piece := range slices.Chunk(wrap, hintSize) {
		if bytes.Contains(other, piece) {
			t.Errorf("%x tells who is in the audience", piece)
		}
	}
}

func TestADamagedWrapGivesNoSecret(t *testing.T) {
	keys, public := members(1)
	wrap := must(Wrap(public, feedID, secret))
	for i := range wrap {
		flipped := slices.Clone(wrap)
		flipped[i] ^= 1
		for _, damaged := range [][]byte{wrap[:i], flipped} {
			if _, err := keys[0].Unwrap(damaged, feedID); !errors.Is(err, ErrOutside) && !errors.Is(err, drops.Malformed) {
				t.Errorf("byte %d: %v", i, err)
			}
		}
	}
}

func TestAKeyHoldsOnlyForThePeerThatSignedIt(t *testing.T) {
	keys, public := members(2)
	identity, id := identityOf(0)
	signer := cert.NewSigner(network, identity)
	if _, err := Verify(network, id, keys[1].Signed()); !errors.Is(err, drops.Forged) {
		t.Errorf("another's key: %v", err)
	}
	if _, err := Verify(credentials.Network{2}, id, keys[0].Signed()); !errors.Is(err, drops.Forged) {
		t.Errorf("another network: %v", err)
	}
	if _, err := Verify(network, id, signer.Sign(cert.FeedDomain, keys[0].Signed().GetBody())); !errors.Is(err, drops.Forged) {
		t.Errorf("another domain: %v", err)
	}
	for half := range 2 {
		body := slices.Clone(keys[0].Signed().GetBody())
		clear(body[half*pointSize:][:pointSize])
		if must(Verify(network, id, signer.Sign(cert.AudienceKeyDomain, body))).Usable() == nil {
			t.Errorf("half %d is of low order, and passes", half)
		}
	}
	own := Fingerprint(id, keys[0].Signed())
	if own == Fingerprint(id, keys[1].Signed()) || own == Fingerprint(public[1].Peer, keys[0].Signed()) {
		t.Error("the fingerprint leaves out the key or the peer")
	}
	if got := must(ParseFingerprint(strings.ToUpper(strings.ReplaceAll(own, "-", " ")))); got != own {
		t.Errorf("%s is read as %s", own, got)
	}
	if _, err := ParseFingerprint(own[:19]); err == nil {
		t.Error("half a fingerprint passes")
	}
}

func BenchmarkAudienceOf100(b *testing.B) {
	keys, public := members(100)
	wrap := must(Wrap(public, feedID, secret))
	b.Run("wrap", func(b *testing.B) {
		for b.Loop() {
			must(Wrap(public, feedID, secret))
		}
	})
	b.Run("unwrap", func(b *testing.B) {
		for b.Loop() {
			must(keys[50].Unwrap(wrap, feedID))
		}
	})
}
