package conformance

import (
	"bytes"
	"crypto/rand"
	mathrand "math/rand/v2"
	"slices"
	"time"

	"github.com/cloudflare/circl/ecc/bls12381"
	ma "github.com/multiformats/go-multiaddr"
	"google.golang.org/protobuf/proto"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/abe"
	"github.com/hedgerow-p2p/hedgerow/credentials/audience"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/credentials/join"
	"github.com/hedgerow-p2p/hedgerow/credentials/lock"
	"github.com/hedgerow-p2p/hedgerow/dissemination/coding"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/directory"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/fixture"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/client"
)

// What is here runs only under -update or -rewrite.

func (n *network) bulletin() *wire.Signed {
	return n.Issuer.Signer().Sign(cert.BulletinDomain, wire.Marshal(&wire.Bulletin{
		Revision: 77, SchemaVersion: 1,
		Rotations: []*wire.Rotation{{Generation: 2, At: now.UnixMilli()}},
		Revoked:   []*wire.Revocation{{Peer: []byte(n.Member("gone").Peer), At: now.UnixMilli()}},
	}))
}

func (n *network) certificateVectors() []vector {
	id, other := n.Authority.Network(), credentials.Network{1}
	statement := n.reader.Statement(n.epoch, func(s *wire.Statement) { s.Attributes = readerAttributes.Wire() })
	advertisement := n.publisher.WriterKeys(n.epoch, quakes, "mag >= 2").GetAdvertisement()
	passport := wire.Marshal(&wire.Passport{Authority: n.Authority.PublicKey(), Statement: n.Issuer.Signer().Sign(cert.PassportDomain,
		wire.Marshal(&wire.PassportBody{Peer: []byte(n.reader.Peer), Name: "reader", Network: other[:], Issued: now.UnixMilli()}))})
	invite := client.Invite{Network: id, Secret: []byte("a one-time secret"), Addrs: []ma.Multiaddr{
		ma.StringCast("/dns/keys.example.org/tcp/4100/p2p/" + n.Member("keyserver").Peer.String()),
	}}
	token := []byte(invite.Token())
	return []vector{
		n.good("statement", "with an attribute", wire.Marshal(statement), "reader", "seismologist"),
		bad("statement", "a changed bit", forged(statement), drops.Forged),
		bad("statement", "signed by its subject", wire.Marshal(n.reader.Signer.Sign(cert.StatementDomain, statement.GetBody())), drops.Forged),
		bad("statement", "an advertisement in its place", wire.Marshal(advertisement), drops.Forged),
		bad("statement", "ended an hour ago", wire.Marshal(n.reader.Statement(credentials.Epoch{Slot: n.epoch.Slot - 2})), drops.Expired),
		n.good("advertisement", "with a condition", wire.Marshal(advertisement), "publisher", "mag >= 2"),
		bad("advertisement", "a changed bit", forged(advertisement), drops.Forged),
		n.good("bulletin", "a rotation and a revocation", wire.Marshal(n.bulletin()), 77, blob(n.Member("gone").Peer)),
		bad("bulletin", "a changed bit", forged(n.bulletin()), drops.Forged),
		n.good("passport", "for another network", passport, blob(id[:]), blob(other[:])),
		bad("passport", "a changed name", flipped(passport, []byte("reader")), drops.Forged),
		n.good("audience_key", "the reader's", wire.Marshal(n.audienceKey.Signed())),
		bad("audience_key", "of another network", wire.Marshal(must(audience.NewKey(other, n.reader.Key)).Signed()), drops.Forged),
		bad("audience_key", "points of low order", wire.Marshal(n.reader.Signer.Sign(cert.AudienceKeyDomain, make([]byte, 64))), drops.Malformed),
		n.good("invite", "one address", token, blob(id[:]), blob(invite.Secret)),
		bad("invite", "cut short", token[:len(token)-8], drops.Malformed),
	}
}

// request returns a connection request of the publisher's, and the secret in it.
func (n *network) request(seat credentials.Credential) (*wire.Request, join.Secret) {
	r := &wire.Request{Type: quakes, Dimension: uint32(seat.Dimension), Epoch: n.epoch.Wire(), Peer: []byte(n.publisher.Peer), Seat: 5, Apart: true}
	keys := must(join.NewKeys(n.Issuer.Seat(n.space, n.epoch, n.publisher.Peer, seat), n.space.Levels(seat.Dimension)))
	return r, keys.Encrypt(r, true, rand.Reader)
}

func (n *network) recordVectors() []vector {
	signed := func(author *fixture.Member, life time.Duration, r *wire.Record) []byte {
		r.Version, r.Expires = now.UnixNano(), now.Add(life).UnixMilli()
		statement := author.Statement(n.epoch, func(s *wire.Statement) { s.KeyServer = author.Name == "keyserver" })
		return wire.Marshal(&wire.SignedRecord{Statement: statement, Record: author.Signer.Sign(cert.RecordDomain, wire.Marshal(r))})
	}
	request, _ := n.request(credentials.Credential{})
	root := &wire.Record{Body: &wire.Record_Root{Root: &wire.RootRecord{Slot: 3, Request: request, Children: 4}}}
	f := n.publisher.Writer(n.epoch, quakes).Feed()
	closed := &wire.Record{Body: &wire.Record_Feed{Feed: &wire.FeedRecord{Header: f.Header, Last: 9, Closed: true}}}
	bulletin := &wire.Record{Body: &wire.Record_Bulletin{Bulletin: n.bulletin()}}
	return []vector{
		n.good("record", "a root", signed(n.publisher, time.Minute, root), quakes),
		n.good("record", "a withdrawal", signed(n.publisher, time.Minute, &wire.Record{Body: &wire.Record_Root{Root: &wire.RootRecord{Slot: 3}}})),
		n.good("record", "a closed feed", signed(n.publisher, time.Hour, closed), blob(f.ID[:])),
		n.good("record", "a bulletin", signed(n.Member("keyserver"), time.Minute, bulletin), 77),
		bad("record", "a root with another's request", signed(n.reader, time.Minute, root), drops.Forged),
		bad("record", "a root that lasts too long", signed(n.publisher, directory.RootTTL+time.Second, root), drops.NotPermitted),
		bad("record", "another's feed", signed(n.reader, time.Hour, closed), drops.Forged),
		bad("record", "at its end", signed(n.publisher, 0, closed), drops.Expired),
		bad("record", "a bulletin from a member", signed(n.reader, time.Minute, bulletin), drops.NotPermitted),
	}
}

func (n *network) sealReaders(epoch credentials.Epoch, secret []byte) ([]byte, error) {
	return must(abe.ParsePublic(n.Issuer.Attributes().Public())).Seal(epoch, must(abe.Parse(readersOnly)), secret)
}

func (n *network) sealAudience(id feed.ID, secret []byte, members ...*fixture.Member) ([]byte, error) {
	var keys []*audience.PublicKey
	for _, m := range members {
		keys = append(keys, must(audience.Verify(n.Authority.Network(), m.Peer, must(audience.NewKey(n.Authority.Network(), m.Key)).Signed())))
	}
	return audience.Wrap(keys, id[:], secret)
}

func (n *network) secretVectors() []vector {
	seat := n.readerKeys.GetSeats()[0]
	request, requestSecret := n.request(credentials.Credential{Dimension: int(seat.GetDimension()), Path: string(seat.GetPath())})
	wider, _ := n.request(credentials.Credential{Dimension: int(seat.GetDimension())})
	moved := proto.CloneOf(request)
	moved.Seat++

	locked, lockSecret := must(lock.NewLocker(n.space, n.Issuer.Writer(n.space, n.epoch))).Lock(n.space.Carried(n.Values(quakes, strongQuake)))
	withPoint := func(offset int, point []byte) []byte {
		return slices.Concat(locked[:offset], point, locked[offset+len(point):])
	}
	identity, orderThree := make([]byte, bls12381.G2SizeCompressed), make([]byte, bls12381.G1SizeCompressed)
	identity[0], orderThree[0] = 0xc0, 0x80 // (0, 2) is on the curve

	secret := bytes.Repeat([]byte{7}, feed.SecretSize)
	forReaders := must(n.sealReaders(n.epoch, secret))
	forOne := must(n.sealAudience(feed.ID{}, secret, n.reader))
	return []vector{
		n.good("request", "from an equal seat", wire.Marshal(request), blob(requestSecret[:])),
		bad("request", "from a wider seat", wire.Marshal(wider), drops.Unopenable),
		bad("request", "with a changed field", wire.Marshal(moved), drops.Unopenable),
		n.good("lock", "of the event in derivations.json", locked, blob(lockSecret)),
		bad("lock", "U is the identity", withPoint(0, identity), drops.Malformed),
		bad("lock", "the epoch's point is outside the subgroup", withPoint(2*bls12381.G2SizeCompressed, orderThree), drops.Malformed),
		bad("lock", "cut short", locked[:len(locked)-1], drops.Malformed),
		n.good("readers_wrap", "for "+readersOnly, forReaders, blob(secret)),
		bad("readers_wrap", "of another generation", must(n.sealReaders(credentials.Epoch{Slot: n.epoch.Slot}, secret)), drops.Unopenable),
		bad("readers_wrap", "a changed bit", flipped(forReaders, forReaders), drops.Unopenable),
		n.good("audience_wrap", "for two members", must(n.sealAudience(feed.ID{}, secret, n.reader, n.publisher)), blob(secret)),
		bad("audience_wrap", "for another member", must(n.sealAudience(feed.ID{}, secret, n.publisher)), drops.Unopenable),
		bad("audience_wrap", "for another feed", must(n.sealAudience(feed.ID{1}, secret, n.reader)), drops.Unopenable),
		bad("audience_wrap", "a changed bit", flipped(forOne, forOne), drops.Malformed),
	}
}

// stream returns the frames that open a feed and carry batches of it.
func stream(f *feed.Feed, batches ...*feed.Batch) (opening, data []byte) {
	encoder := feed.NewEncoder()
	opening = framed(encoder.Encode(feed.Message{Frame: &wire.Frame{Link: 1, Number: 1, Body: &wire.Frame_FeedOpen{}}, Feed: f}))
	for i, b := range batches {
		body := &wire.Frame_Data{Data: &wire.Data{Version: 1, After: b.After, Through: b.Last()}}
		data = append(data, framed(encoder.Encode(feed.Message{Frame: &wire.Frame{Link: 1, Number: uint64(i + 1), Body: body}, Feed: f, Batches: batches[i : i+1]}))...)
	}
	return opening, data
}

func (n *network) linkVectors() []vector {
	w := n.publisher.Writer(n.epoch, quakes, "mag < 6")
	prepare := func(event string) *feed.Prepared { return w.Prepare(n.Values(quakes, event)) }
	seal := func(event string) *feed.Event { return w.Seal(prepare(event), nil, []byte(event), now) }
	sign := func(events ...*feed.Event) *feed.Batch { return w.Sign(events[0].Seq-1, events, false) }
	link := func(batches ...*feed.Batch) []byte {
		opening, data := stream(w.Feed(), batches...)
		return append(opening, data...)
	}
	piece := func(p *wire.Piece) []byte {
		return framed(&wire.Frame{Link: 1, Number: 2, Body: &wire.Frame_Piece{Piece: p}})
	}

	five := sign(seal(strongQuake), seal(weakQuake), seal(strongQuake), seal(weakQuake), seal(weakQuake))
	third := five.Subset(func(e *feed.Event) bool { return e.Seq == 3 })
	apart := sign(w.Seal(prepare(strongQuake), []byte(strongQuake), []byte("not JSON"), now))
	_, unopened := stream(w.Feed(), third)

	wrapped := prepare(strongQuake)
	must(w.Wrap(feed.Setting{
		Readers:            readersOnly,
		EncryptForReaders:  func(secret []byte) ([]byte, error) { return n.sealReaders(n.epoch, secret) },
		EncryptForAudience: func(secret []byte) ([]byte, error) { return n.sealAudience(w.Feed().ID, secret, n.reader) },
	})).Apply(wrapped)

	large := func(permute bool) ([]byte, *coding.Body) {
		e, body := w.Reserve(prepare(strongQuake), now).Seal(nil, []byte(strongQuake), feed.Coding{Redundancy: 1, Permute: permute})
		return link(sign(e)), body
	}
	manifest, body := large(false)
	permutedManifest, permuted := large(true)
	recoded := body.Answer(&wire.Shortage{Pieces: 1}, true, mathrand.New(mathrand.NewPCG(1, 2)))[0]

	return []vector{
		n.good("link", "five events of which two match, then one with attributes apart, then the close", link(five, apart, w.Sign(apart.Last(), nil, true)), strongQuake, "not JSON"),
		n.good("link", "the third of five events, with a proof", link(third), strongQuake),
		n.good("link", "an event for readers and an audience", link(sign(w.Seal(wrapped, nil, []byte(strongQuake), now))), strongQuake),
		n.good("link", "an event in pieces, by a redundant one", slices.Concat(manifest, piece(body.Piece(1))), strongQuake),
		n.good("link", "an event in pieces, by a recoded one", slices.Concat(manifest, piece(recoded)), strongQuake),
		n.good("link", "an event in pieces, under P-Coding", slices.Concat(permutedManifest, piece(permuted.Piece(1))), strongQuake),
		bad("link", "a changed piece", slices.Concat(manifest, flipped(piece(body.Piece(0)), body.Piece(0).GetSymbols())), drops.Forged),
		bad("link", "a changed ciphertext", flipped(link(third), third.Events[0].Ciphertext), drops.Forged),
		bad("link", "a changed tag", flipped(link(third), third.Events[0].Tags), drops.Forged),
		bad("link", "a changed lock", flipped(link(third), third.Events[0].Lock.Bytes), drops.Forged),
		bad("link", "a changed feed header", flipped(link(third), w.Feed().R), drops.Forged),
		bad("link", "data of a feed that was not opened", unopened, drops.Stray),
		bad("link", "an event outside the advertisement", link(sign(seal(`{"mag":7,"net":"ak"}`))), drops.OutsideAdvertisement),
		bad("link", "a length past the limit", []byte{0x81, 0x80, 0x80, 0x01}, drops.Oversized),
	}
}
