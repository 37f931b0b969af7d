package conformance

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/cloudflare/circl/ecc/bls12381"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/audience"
	"github.com/hedgerow-p2p/hedgerow/credentials/join"
	"github.com/hedgerow-p2p/hedgerow/credentials/tag"
	"github.com/hedgerow-p2p/hedgerow/dissemination/coding"
	"github.com/hedgerow-p2p/hedgerow/internal/fixture"
)

// derivations names its inputs, and all that follows from them with no randomness. b1 stands in for an R.
func (n *network) derivations(b1 []byte) map[string]string {
	d := map[string]string{
		"input: schema": quakesSchema,
		"input: event":  strongQuake,
		"input: epoch":  fmt.Sprintf("slot %d, generation %d", n.epoch.Slot, n.epoch.Generation),
	}
	put := func(name string, value []byte) { d[name] = fmt.Sprintf("%x", value) }
	id, writer := n.Authority.Network(), n.Issuer.Writer(n.space, n.epoch)
	attributePublic := sha256.Sum256(n.Issuer.Attributes().Public())
	put("input: master seed", masterSeed[:])
	put("authority: public key", n.Authority.PublicKey())
	put("authority: network", id[:])
	put("authority: SHA-256 of the CP-ABE public key", attributePublic[:])
	put("epoch: identity", n.space.EpochIdentity(n.epoch))
	put("epoch: X", writer.GetX())

	for _, m := range []*fixture.Member{n.publisher, n.reader} {
		key := must(audience.NewKey(id, m.Key)).Signed()
		put("input: Ed25519 seed of "+m.Name, m.Key.Seed())
		put(m.Name+": peer id", []byte(m.Peer))
		put(m.Name+": audience key", key.GetBody())
		put(m.Name+": audience tag", audience.Tag(m.Peer))
		d[m.Name+": audience fingerprint"] = audience.Fingerprint(m.Peer, key)
	}

	for _, c := range slices.Concat(n.space.Carried(n.Values(quakes, strongQuake))...) {
		name := fmt.Sprintf("credential %d.%d: ", c.Dimension, n.space.Level(c))
		seat := n.Issuer.Seat(n.space, n.epoch, n.reader.Peer, c)
		d[name+"label"] = n.space.Label(c)
		put(name+"path", []byte(c.Path))
		put(name+"identity", n.space.Identity(c))
		var hashed bls12381.G1
		hashed.Hash(n.space.Identity(c), []byte(credentials.FEASEDomain))
		put(name+"hashed for locks", hashed.BytesCompressed())
		put(name+"token", seat.GetToken())
		put(name+"join key", seat.GetJoinKey())
		put(name+"voucher of reader", join.Voucher(seat.GetJoinKey(), n.reader.Peer))
		tags := make([]byte, tag.Size)
		tag.Fill(tags, []*tag.Secret{must(tag.Derive(seat.GetToken(), b1)).InFirstRelease()}, 7)
		put(name+"tag of event 7 if R is B1", tags)
	}

	ciphertext := make([]byte, 100_000)
	for i := range ciphertext {
		ciphertext[i] = byte(i % 251)
	}
	d["input: coding"] = "100000 bytes, byte i being i mod 251; the master seed as seed; redundancy 0.5; the network as P-Coding key"
	put("coding: manifest", coding.Encode(bytes.Clone(ciphertext), masterSeed, 0.5, nil).Manifest().Encoded)
	put("coding: manifest under P-Coding", coding.Encode(ciphertext, masterSeed, 0.5, id[:]).Manifest().Encoded)
	return d
}

func TestDerivations(t *testing.T) {
	want := stored[map[string]string](t, "vectors/derivations.json")
	got := newNetwork(t).derivations(must(hex.DecodeString(want["epoch: B1"])))
	// Only the making of FEASE locks needed these. That fresh keys open the stored locks vouches for their secrets.
	for _, name := range []string{"epoch: Y", "epoch: B1", "epoch: B2"} {
		delete(want, name)
	}
	wantDerived(t, got, want)
}

func wantDerived(t *testing.T, got, want map[string]string) {
	t.Helper()
	for _, name := range slices.Sorted(maps.Keys(want)) {
		// A label is for people, and may be worded anew.
		if got[name] != want[name] && !strings.HasSuffix(name, "label") {
			t.Errorf("%s is %q, and was %q", name, got[name], want[name])
		}
	}
}
