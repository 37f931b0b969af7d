package conformance

import (
	"bytes"
	"crypto/sha256"
	"encoding/base32"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/abe"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/credentials/join"
	"github.com/hedgerow-p2p/hedgerow/credentials/requirement"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/dissemination/coding"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/fixture"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/client"
)

// bounded fails if reading an input allocates out of proportion to its size.
func bounded(t *testing.T, size int, read func()) {
	t.Helper()
	if got := fixture.Allocated(read); got > 16<<20+1000*uint64(size) {
		t.Fatalf("%d bytes of input allocated %d", size, got)
	}
}

// read fails unless a refusal has a reason to be counted under.
func (n *network) read(t *testing.T, format string, encoded []byte) (v values, ok bool) {
	t.Helper()
	var err error
	bounded(t, len(encoded), func() { v, err = formats[format](n, encoded) })
	if _, counted := drops.Of(err); err != nil && !counted {
		t.Fatalf("%s: no reason in %v", format, err)
	}
	return v, err == nil
}

// fuzzForgeries checks that bytes which nobody signed anew say what a vector says, or are refused.
func fuzzForgeries(f *testing.F, names ...string) {
	n, genuine := newNetwork(f), []values{}
	for _, v := range n.vectors(f) {
		if i := slices.Index(names, v.Format); i >= 0 && v.Refused == "" {
			f.Add(uint8(i), []byte(v.Bytes))
			genuine = append(genuine, v.Values)
		}
	}
	f.Fuzz(func(t *testing.T, which uint8, encoded []byte) {
		format := names[int(which)%len(names)]
		v, ok := n.read(t, format, encoded)
		if ok && !slices.ContainsFunc(genuine, func(g values) bool { return reflect.DeepEqual(g, plain(v)) }) {
			t.Fatalf("a forged %s says %v", format, v)
		}
	})
}

func FuzzForgedCertificate(f *testing.F) {
	fuzzForgeries(f, "statement", "advertisement", "bulletin", "passport", "audience_key", "record", "patterns")
}
func FuzzConnectionRequest(f *testing.F) { fuzzForgeries(f, "request") }
func FuzzReadersWrap(f *testing.F)       { fuzzForgeries(f, "readers_wrap") }
func FuzzAudienceWrap(f *testing.F)      { fuzzForgeries(f, "audience_wrap") }

// Whoever holds a key may sign anything.
func FuzzSignedBody(f *testing.F) {
	n := newNetwork(f)
	for _, v := range n.vectors(f) {
		signed, record, passport := new(wire.Signed), new(wire.SignedRecord), new(wire.Passport)
		switch v.Format {
		case "statement", "advertisement", "bulletin", "audience_key":
			check(f, wire.Unmarshal(v.Bytes, signed))
		case "record":
			check(f, wire.Unmarshal(v.Bytes, record))
		case "passport":
			check(f, wire.Unmarshal(v.Bytes, passport))
		}
		if body := slices.Concat(signed.GetBody(), record.GetRecord().GetBody(), passport.GetStatement().GetBody()); body != nil && v.Refused == "" {
			f.Add(body)
		}
	}
	authority, statement := n.Issuer.Signer(), n.publisher.Statement(n.epoch, func(s *wire.Statement) { s.KeyServer = true })
	f.Fuzz(func(t *testing.T, body []byte) {
		for format, m := range map[string]proto.Message{
			"statement":     authority.Sign(cert.StatementDomain, body),
			"advertisement": authority.Sign(cert.AdvertisementDomain, body),
			"bulletin":      authority.Sign(cert.BulletinDomain, body),
			"audience_key":  n.reader.Signer.Sign(cert.AudienceKeyDomain, body),
			"passport":      &wire.Passport{Authority: n.Authority.PublicKey(), Statement: authority.Sign(cert.PassportDomain, body)},
			"record":        &wire.SignedRecord{Statement: statement, Record: n.publisher.Signer.Sign(cert.RecordDomain, body)},
		} {
			if v, ok := n.read(t, format, wire.Marshal(m)); ok && v["ends"] != nil && v["ends"].(int64) < now.Add(-credentials.Grace).UnixMilli() {
				t.Fatalf("a lapsed %s passed: %v", format, v)
			}
		}
	})
}

// Whatever a stream holds, only events that the publisher sealed come out of it.
func FuzzLink(f *testing.F) {
	n, genuine := newNetwork(f), []any{}
	for _, v := range n.vectors(f) {
		if v.Format == "link" && v.Refused == "" {
			f.Add([]byte(v.Bytes))
			genuine = append(genuine, v.Values["events"].([]any)...)
		}
	}
	f.Fuzz(func(t *testing.T, stream []byte) {
		if v, ok := n.read(t, "link", stream); ok {
			for _, event := range plain(v)["events"].([]any) {
				if !slices.ContainsFunc(genuine, func(g any) bool { return reflect.DeepEqual(g, event) }) {
					t.Fatalf("%v was never sealed", event)
				}
			}
		}
	})
}

// A publisher may sign any header, tags, lock, ciphertext and content. What
// opens is within its advertisement.
func FuzzPublisher(f *testing.F) {
	n := newNetwork(f)
	w := n.publisher.Writer(n.upgraded, quakes, "mag < 6")
	prepared := w.Prepare(n.Values(quakes, strongQuake))
	for part := range uint8(5) {
		f.Add([]byte(strongQuake), []byte{}, part, uint16(0), []byte{})
	}
	f.Add([]byte("opaque"), []byte(strongQuake), uint8(1), uint16(100), []byte{1})
	f.Fuzz(func(t *testing.T, payload, attributes []byte, part uint8, offset uint16, patch []byte) {
		if feed.IsLarge(attributes, payload) {
			return
		}
		patched := func(b []byte) []byte {
			b = bytes.Clone(b)
			copy(b[int(offset)%len(b):], patch)
			return b
		}
		e, announced := w.Seal(prepared, attributes, payload, now), *w.Feed()
		switch part % 5 {
		case 1:
			e.Lock = feed.NewLock(patched(e.Lock.Bytes))
		case 2:
			e.Tags = patched(e.Tags)
		case 3:
			e.Ciphertext = patched(e.Ciphertext)
		case 4:
			announced.Header = n.publisher.Signer.Sign(cert.FeedDomain, patched(announced.Header.GetBody()))
		}
		opening, data := stream(&announced, w.Sign(e.Seq-1, []*feed.Event{e}, false))
		if v, ok := n.read(t, "link", append(opening, data...)); ok {
			for _, event := range v["events"].([]values) {
				var fields map[string]json.RawMessage
				var mag float64
				if len(attributes) == 0 {
					attributes = payload
				}
				check(t, json.Unmarshal(attributes, &fields))
				if json.Unmarshal(fields["mag"], &mag) == nil && mag > 6 || fields["mag"] == nil || event["payload"] != string(payload) {
					t.Fatalf("%v opened", event)
				}
			}
		}
	})
}

// A key server's answer is used as a node would, and can open nothing but what was sealed.
func FuzzKeyResponse(f *testing.F) {
	n := newNetwork(f)
	f.Add(wire.Marshal(&wire.KeyResponse{Readers: []*wire.ReaderKeys{n.readerKeys}}))
	f.Add(wire.Marshal(&wire.KeyResponse{Readers: []*wire.ReaderKeys{n.upgradedKeys}}))
	f.Add(wire.Marshal(&wire.KeyResponse{Writers: []*wire.WriterKeys{n.publisher.WriterKeys(n.upgraded, quakes)}}))
	f.Add(wire.Marshal(&wire.KeyResponse{AttributePublic: n.Issuer.Attributes().Public()}))
	f.Add(wire.Marshal(&wire.KeyResponse{AttributeKeys: []*wire.AttributeKey{{Key: stored[savedKeys](f, "vectors/keys.json").AttributeKey}}}))
	vectors := n.vectors(f)
	links := []vector{stored[[]vector](f, "vectors/link.json")[0], stored[[]vector](f, byGrant+"/link.json")[0]}
	list := n.List(quakes, n.upgraded.Generation)
	wrap := vectors[slices.IndexFunc(vectors, func(v vector) bool { return v.Format == "readers_wrap" })]
	f.Fuzz(func(t *testing.T, encoded []byte) {
		var response wire.KeyResponse
		if wire.Unmarshal(encoded, &response) != nil {
			return
		}
		given := *n
		for _, given.readerKeys = range response.GetReaders() {
			for _, seat := range given.readerKeys.GetSeats() {
				if keys, err := join.NewKeys(seat, 2); err == nil {
					keys.Encrypt(new(wire.Request), true, bytes.NewReader(make([]byte, 1024)))
				}
			}
			given.upgradedKeys = given.readerKeys
			for _, link := range links {
				if v, ok := given.read(t, "link", link.Bytes); ok {
					for _, e := range v["events"].([]values) {
						if e["attributes"] != strongQuake && !slices.Contains([]any{strongQuake, weakQuake, otherQuake}, e["payload"]) {
							t.Fatalf("the keys opened %v", e)
						}
					}
				}
			}
		}
		for _, keys := range response.GetWriters() {
			material, err := feed.NewKeyMaterial(n.space, keys, new(feed.Work))
			if err != nil {
				continue
			}
			w, err := material.Start(n.Authority, n.publisher.Signer, feed.Opening{Advertisement: keys.GetAdvertisement(), List: list, At: now})
			if err == nil && w.Feed().Epoch != n.upgraded {
				t.Fatalf("a feed of epoch %v", w.Feed().Epoch)
			}
		}
		if public, err := abe.ParsePublic(response.GetAttributePublic()); err == nil {
			bounded(t, len(encoded), func() { _, _ = public.Seal(n.epoch, must(abe.Parse(readersOnly)), []byte("secret")) })
		}
		for _, key := range response.GetAttributeKeys() {
			var err error
			given.attributeKey, err = abe.ParseKey(key.GetKey())
			if err == nil {
				if v, ok := given.read(t, "readers_wrap", wrap.Bytes); ok && !reflect.DeepEqual(plain(v), wrap.Values) {
					t.Fatalf("the key unwrapped %v", v)
				}
			}
		}
	})
}

// A body never completes but to the ciphertext, and honest pieces complete it
// whatever came before them.
func FuzzPieces(f *testing.F) {
	ciphertext := bytes.Repeat([]byte("0123456789"), 7000)
	whole := coding.Encode(bytes.Clone(ciphertext), coding.Seed{}, 0.5, nil)
	f.Add(whole.Manifest().Encoded, []byte{0, 0, 0, 0, 1, 0, 0, 0, 3, 0, 0, 0})
	f.Add([]byte{}, []byte{0, 1, 0, 0, 1, 0, 1, 0, 2, 7, 7, 7})
	f.Fuzz(func(t *testing.T, manifest, script []byte) {
		bounded(t, len(manifest), func() {
			if m, err := coding.ParseManifest(manifest); err == nil && len(coding.NewBody(m).Shortages()) == 0 {
				t.Fatal("a manifest needs no pieces")
			}
		})
		body := coding.NewBody(whole.Manifest())
		for step := range slices.Chunk(script[:min(len(script), 64)], 4) {
			p := whole.Piece(int(step[0]) % whole.Pieces())
			p.Generation, p.Index = uint32(step[0]>>7), p.GetIndex()+uint32(step[0]>>4&7)
			if slices.Max(step) != step[0] {
				p.Coefficients = step[1:]
			}
			body.Add(p, "anybody")
		}
		for i := range whole.Pieces() {
			if _, culprits := body.Add(whole.Piece(i), "honest"); slices.Contains(culprits, "honest") {
				t.Fatal("an honest sender was blamed")
			}
		}
		if got, err := body.Decode(nil); err != nil || !bytes.Equal(got, ciphertext) {
			t.Fatalf("the body is wrong: %v", err)
		}
	})
}

func FuzzInvite(f *testing.F) {
	encoding := base32.NewEncoding("abcdefghijklmnopqrstuvwxyz234567").WithPadding(base32.NoPadding)
	for _, v := range newNetwork(f).vectors(f) {
		if v.Format == "invite" && v.Refused == "" {
			raw := must(encoding.DecodeString(strings.TrimPrefix(string(v.Bytes), "hedgerow1")))
			f.Add(raw[:len(raw)-4])
			f.Add([]byte(v.Bytes))
		}
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		sum := sha256.Sum256(input)
		for _, token := range []string{string(input), "hedgerow1" + encoding.EncodeToString(slices.Concat(input, sum[:4]))} {
			if invite, err := client.ParseInvite(token); err == nil {
				if again, err := client.ParseInvite(invite.Token()); err != nil || !reflect.DeepEqual(again, invite) {
					t.Fatalf("%v came back as %v, %v", invite, again, err)
				}
			}
		}
	})
}

// A requirement means the same once it is printed, which is how readers get it.
func FuzzRequirement(f *testing.F) {
	f.Add(`role in ("a", 'b') and (level != 3 or ok = true) or level between 1 and 2e1`, "level=2")
	f.Add(`site starts_with "a/"`, "site=a/b")
	f.Fuzz(func(t *testing.T, text, attribute string) {
		attributes := credentials.Attributes{"role": {"a"}}
		if name, value, err := requirement.ParseAttribute(attribute); err == nil {
			attributes[name] = []string{value}
			check(t, requirement.CheckAttributes(attributes))
		}
		bounded(t, len(text), func() {
			e, err := requirement.Parse(text)
			if _, unenforceable := abe.Parse(text); err != nil || unenforceable != nil && len(e.String()) > 4096 {
				return
			}
			again, err := requirement.Parse(e.String())
			if err != nil || again.String() != e.String() || again.Matches(attributes) != e.Matches(attributes) {
				t.Fatalf("%q prints as %q, which gives %v, %v", text, e, again, err)
			}
		})
	})
}

// Any schema that loads gives each event that it accepts at most one credential
// a level, each within the one before.
func FuzzSchema(f *testing.F) {
	history := &wire.SchemaHistory{Generations: []uint32{1}, Types: []*wire.TypeHistory{{Name: "t", Attributes: []*wire.Arrival{{Name: "n"}, {Name: "at", Generation: 1}}}}}
	f.Add(quakesSchema, []byte{}, []byte(strongQuake))
	f.Add(`[types.t]
retain = "2h" # and a comment
[types.t.attributes]
at = { type = "time", min = 2020-01-01T00:00:00Z, max = 2021-01-01T00:00:00Z, layout = "DD/MM/YYYY" }
n = { type = "integer", min = -5, max = 1e3, field = 'a.b', required = true }`, wire.Marshal(history), []byte(`{"at":"31/01/2020","a":{"b":7}}`))
	f.Fuzz(func(t *testing.T, source string, encodedHistory, event []byte) {
		var history wire.SchemaHistory
		if wire.Unmarshal(encodedHistory, &history) != nil {
			return
		}
		bounded(t, len(source)+len(encodedHistory)+len(event), func() {
			s, err := schema.Load(source, &history)
			if err != nil {
				return
			}
			for _, typ := range s.Types {
				space := credentials.NewSpace(credentials.Network{}, typ)
				if space.At(0).Dimensions() > space.Dimensions() {
					t.Fatal("the type has lost a dimension")
				}
				values, err := typ.ReadEvent(event)
				if err != nil {
					continue
				}
				for d, lineage := range space.Carried(values) {
					for i, c := range lineage {
						if space.Level(c) > space.Levels(d) || i > 0 && (!lineage[i-1].Contains(c) || space.Level(c) <= space.Level(lineage[i-1])) {
							t.Fatalf("%s does not fit into %v", space.Label(c), lineage)
						}
					}
				}
			}
		})
	})
}
