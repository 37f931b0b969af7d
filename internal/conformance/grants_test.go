package conformance

import (
	"crypto/sha256"
	"crypto/subtle"
	"encoding/binary"
	"fmt"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/lock"
	"github.com/hedgerow-p2p/hedgerow/credentials/tag"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// The example feed has this id, and shows the epoch's X as its R. Nothing that follows from it is random.
var exampleFeed = []byte("the example feed")

// exampleNumber is that of its event, and of its lock.
const exampleNumber = 7

func (n *network) exampleR() []byte { return n.Issuer.Writer(n.space, n.upgraded).GetX() }

func (n *network) readingKey(reader credentials.Credential) []byte {
	plan := credentials.Plan{Readers: []credentials.Credential{reader}}
	return n.Issuer.Reader(n.space, n.upgraded, n.reader.Peer, plan).GetReadingKeys()[0].GetKey()
}

// readersOf returns the identities that a publisher finds for an event.
func (n *network) readersOf(event string) (readers []credentials.Credential) {
	index := must(credentials.NewIndex(n.space, n.Patterns(quakes, n.upgraded.Generation).GetPatterns()))
	values := n.Values(quakes, event)
	for name := range credentials.Names(string(index.AppendMatches(nil, values, n.space.Carried(values)))) {
		readers = append(readers, index.Reader(name))
	}
	return readers
}

// readerName is how the vectors name an identity.
func (n *network) readerName(reader credentials.Credential) string {
	switch {
	case reader.Path == "":
		return "every event: "
	case reader.Dimension == credentials.GrantTree:
		return fmt.Sprintf("pattern identity %x: ", reader.Path[:2])
	}
	return fmt.Sprintf("plain identity %d.%d: ", reader.Dimension, n.space.Level(reader))
}

// grantDerivations names its inputs, and all that follows from them under locks by grant.
func (n *network) grantDerivations() map[string]string {
	d := map[string]string{
		"input: schema": quakesSchema,
		"input: event":  strongQuake,
		"input: epoch":  fmt.Sprintf("slot %d, generation %d", n.upgraded.Slot, n.upgraded.Generation),
		"input: feed":   fmt.Sprintf("R is X, k is the master seed, and the event and the lock have the number %d", exampleNumber),
	}
	put := func(name string, value []byte) { d[name] = fmt.Sprintf("%x", value) }
	writer := n.Issuer.Writer(n.space, n.upgraded)
	put("input: master seed", masterSeed[:])
	put("input: feed id", exampleFeed)
	put("input: peer id of reader", []byte(n.reader.Peer))
	put("epoch: identity", n.space.EpochIdentity(n.upgraded))
	put("epoch: A", writer.GetA())
	put("epoch: X", writer.GetX())

	for i, grant := range listedGrants {
		name := fmt.Sprintf("grant %d", i+1)
		d["input: "+name] = grant
		added := must(credentials.NewList(nil, 0).Add(n.space, must(credentials.ParseGrant(n.Schema, quakes+": "+grant)), 1))
		put(name+": Pattern", wire.Marshal(added[0].Pattern))
		put(name+": pattern id", []byte(credentials.PatternID(added[0].Pattern)))
	}

	for _, c := range slices.Concat(n.space.Carried(n.Values(quakes, strongQuake))...) {
		name, token := fmt.Sprintf("credential %d.%d: ", c.Dimension, n.space.Level(c)), n.Issuer.Seat(n.space, n.upgraded, "", c).GetToken()
		tags := make([]byte, tag.Size)
		tag.Fill(tags, []*tag.Secret{must(tag.Derive(token, n.exampleR())).In(exampleFeed)}, exampleNumber)
		put(name+"token", token)
		put(name+"tag", tags)
	}

	put("grant tree: join key of ε", n.Issuer.Seat(n.space, n.upgraded, "", credentials.Credential{Dimension: credentials.GrantTree}).GetJoinKey())
	for _, reader := range n.readersOf(strongQuake) {
		name := n.readerName(reader)
		hint, mask, commitment := n.entryOf(reader)
		put(name+"path", []byte(reader.Path))
		put(name+"identity", n.space.ReaderIdentity(reader, n.upgraded))
		put(name+"reading key", n.readingKey(reader))
		put(name+"hint", hint)
		put(name+"mask", mask)
		put("lock: commitment", commitment)
		if reader.Dimension == credentials.GrantTree {
			seat := n.Issuer.Seat(n.space, n.upgraded, n.reader.Peer, reader)
			put(name+"token", seat.GetToken())
			put(name+"join key", seat.GetJoinKey())
			put(name+"vouchers of reader", slices.Concat(seat.GetVouchers()...))
		}
	}
	return d
}

// entryOf takes an identity's hint and mask from a lock. lock.New always draws its own k, so the commitment to the master
// seed is worked out here, and lock.Open must accept it.
func (n *network) entryOf(reader credentials.Credential) (hint, mask, commitment []byte) {
	recipient := n.recipient(reader)
	made, k := lock.New(exampleFeed, exampleNumber, []lock.Recipient{recipient}, 1)
	hint, mask = made[lock.Size(0):][:len(tag.Hint{})], made[len(made)-len(k):]
	subtle.XORBytes(mask, mask, k)

	number, masked := binary.BigEndian.AppendUint64(nil, exampleNumber), make([]byte, len(mask))
	sum := sha256.Sum256(wire.Join([]byte("hedgerow/2/lock commitment"), exampleFeed, number, masterSeed[:]))
	subtle.XORBytes(masked, mask, masterSeed[:])
	parsed := must(lock.Parse(slices.Concat(number, sum[:], hint, masked)))
	must(parsed.Open(exampleFeed, 0, recipient.Secret))
	return hint, mask, sum[:]
}

func TestDerivationsOfLocksByGrant(t *testing.T) {
	n := newNetwork(t)
	got, want := n.grantDerivations(), golden(t, "derivations.json", n.grantDerivations)
	wantDerived(t, got, want)
	if len(got) != len(want) {
		t.Errorf("%d things are derived, and %d were", len(got), len(want))
	}
}

// The order of clauses and seats decides which seat delivers an event, and durable cursors are kept by seat.
func TestTheSameGrantsGiveTheSameKeys(t *testing.T) {
	type issued struct {
		Filter     string   `json:"filter"`
		Grants     []string `json:"grants"`
		ReaderKeys blob     `json:"reader_keys"`
	}
	n, want := newNetwork(t), new(wire.ReaderKeys)
	saved := golden(t, "keys.json", func() issued { return issued{"", readerGrants, wire.Marshal(n.upgradedKeys)} })
	check(t, wire.Unmarshal(saved.ReaderKeys, want))
	// A label is for people, and may be worded anew.
	for _, keys := range []*wire.ReaderKeys{want, n.upgradedKeys} {
		keys.NarrowedTo = ""
		for _, seat := range keys.GetSeats() {
			seat.Label = ""
		}
	}
	if !proto.Equal(n.upgradedKeys, want) {
		t.Errorf("the keys are {%v}, and were {%v}", n.upgradedKeys, want)
	}
}
