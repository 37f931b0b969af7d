package directory

import (
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/fixture"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/overlay"
)

const testSchema = `
[types.quake.attributes]
mag = { type = "number", min = 0, max = 8, step = 1 }
`

func TestVerify(t *testing.T) {
	n := fixture.New(t, testSchema)
	ann, bob := n.Member("ann"), n.Member("bob")
	epoch := credentials.Epoch{Slot: 500_000}
	now, lapses := n.Calendar.Start(epoch.Slot), n.Calendar.End(epoch.Slot).Add(credentials.Grace)
	verifier := feed.NewVerifier(n.Authority)
	verify := func(signed *wire.SignedRecord, now time.Time) (*Record, error) {
		return Verify(n.Authority, verifier, signed, now)
	}
	sign := func(signer *fixture.Member, r *wire.Record) *wire.SignedRecord {
		return &wire.SignedRecord{Statement: ann.Statement(epoch), Record: signer.Signer.Sign(cert.RecordDomain, wire.Marshal(r))}
	}
	root := func(made time.Time, edit func(*wire.Record)) *wire.Record {
		body := &wire.RootRecord{Request: &wire.Request{Type: "quake", Peer: []byte(ann.Peer), Contact: []byte("unsigned")}}
		r := &wire.Record{Version: made.UnixNano(), Expires: made.Add(RootTTL).UnixMilli(), Contact: []byte("here"), Body: &wire.Record_Root{Root: body}}
		edit(r)
		return r
	}
	feedOf := func(m *fixture.Member) *wire.Record {
		body := &wire.FeedRecord{Header: m.Writer(epoch, "quake").Feed().Header, Last: 9}
		return &wire.Record{Version: now.UnixNano(), Expires: lapses.Add(time.Hour).UnixMilli(), Body: &wire.Record_Feed{Feed: body}}
	}
	same := func(*wire.Record) {}

	if r, err := verify(sign(ann, root(now, same)), now); err != nil || string(r.Root.Request.GetContact()) != "here" {
		t.Errorf("root: %+v, %v", r, err)
	}
	r, err := verify(sign(ann, feedOf(ann)), lapses.Add(time.Minute))
	if err != nil {
		t.Fatalf("a feed's record must outlive its certificates: %v", err)
	}
	if r.Feed.Last != 9 || !r.Feed.Live(now.Add(3*FeedRefresh)) || r.Feed.Live(now.Add(4*FeedRefresh)) {
		t.Errorf("feed: %+v", r.Feed)
	}

	relays := func(slot uint32) *wire.SignedRecord {
		signed := sign(ann, root(now, func(r *wire.Record) { r.GetRoot().Slot = slot }))
		signed.Statement = ann.Statement(epoch, func(s *wire.Statement) { s.Relay = true })
		return signed
	}
	if _, err := verify(relays(MaxRelayRootSlots-1), now); err != nil {
		t.Errorf("a relay's last slot: %v", err)
	}

	stranger := sign(ann, root(now, same))
	stranger.Statement = fixture.New(t, testSchema).Member("ann").Statement(epoch)
	immortal := feedOf(ann)
	immortal.Expires = now.AddDate(2, 0, 0).UnixMilli()
	edited := func(edit func(*wire.Record)) *wire.SignedRecord { return sign(ann, root(now, edit)) }
	padded := sign(ann, feedOf(ann))
	padded.ProtoReflect().SetUnknown(protowire.AppendBytes(protowire.AppendTag(nil, 15, protowire.BytesType), make([]byte, maxUncertified)))
	for name, c := range map[string]struct {
		signed *wire.SignedRecord
		now    time.Time
		want   drops.Reason
	}{
		"signed by another":  {sign(bob, root(now, same)), now, drops.Forged},
		"of another network": {stranger, now, drops.Forged},
		"another's feed":     {sign(ann, feedOf(bob)), now, drops.Forged},
		"another's request":  {edited(func(r *wire.Record) { r.GetRoot().Request.Peer = []byte(bob.Peer) }), now, drops.Forged},
		"type not granted":   {edited(func(r *wire.Record) { r.GetRoot().Request.Type = "flood" }), now, drops.NotPermitted},
		"slot past the cap":  {edited(func(r *wire.Record) { r.GetRoot().Slot = overlay.MaxRootSlots }), now, drops.OverLimit},
		"past a relay's cap": {relays(MaxRelayRootSlots), now, drops.OverLimit},
		"too long a life":    {edited(func(r *wire.Record) { r.Expires++ }), now, drops.NotPermitted},
		"too long a feed":    {sign(ann, immortal), now, drops.NotPermitted},
		"too large":          {edited(func(r *wire.Record) { r.Contact = make([]byte, wire.MaxRecord) }), now, drops.Oversized},
		"padded":             {edited(func(r *wire.Record) { r.Contact = make([]byte, maxUncertified) }), now, drops.Oversized},
		"padded by another":  {padded, now, drops.Oversized},
		"no body":            {edited(func(r *wire.Record) { r.Body = nil }), now, drops.Malformed},
		"garbage":            {&wire.SignedRecord{Record: &wire.Signed{Body: []byte{0xff}}}, now, drops.Malformed},
		"from the future":    {edited(same), now.Add(-maxAhead - time.Second), drops.NotPermitted},
		"expired":            {edited(same), now.Add(RootTTL), drops.Expired},
		"outlasts statement": {sign(ann, root(lapses.Add(-time.Second), same)), lapses, drops.NotPermitted},
		"made after lapsing": {sign(ann, root(lapses.Add(time.Second), same)), lapses, drops.Expired},
	} {
		_, err := verify(c.signed, c.now)
		if got, ok := drops.Of(err); !ok || got != c.want {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
	if _, err := verify(nil, now); err == nil {
		t.Error("an empty record passed")
	}
}
