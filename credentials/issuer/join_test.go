package issuer_test

import (
	"bytes"
	"crypto/rand"
	"errors"
	"slices"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/hedgerow-p2p/hedgerow/credentials/join"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

func (s scope) seat(member peer.ID, wanted string) *join.Keys {
	seat := s.reader(member, wanted).Seats[0]
	return must(join.NewKeys(seat, s.space.Levels(int(seat.Dimension))))
}

func (s scope) request(keys *join.Keys, sender peer.ID, showClass bool) (*wire.Request, join.Secret) {
	req := &wire.Request{Type: s.space.Type.Name, Epoch: s.epoch.Wire(), Peer: []byte(sender), Seat: 9}
	return req, keys.Encrypt(req, showClass, rand.Reader)
}

func opensRequest(keys *join.Keys, req *wire.Request) bool {
	_, _, ok := keys.Open(req)
	return ok
}

func TestRequestOpensOnlyForAContainingCredential(t *testing.T) {
	s := quakes()
	inside := map[string][]string{
		``:                      {`mag < 3`, `mag < 2`, `mag < 1`, `mag >= 3`},
		`mag < 3`:               {`mag < 2`, `mag < 1`},
		`mag < 2`:               {`mag < 1`},
		`mag < 1`:               nil,
		`mag >= 3`:              nil,
		`site starts_with "a"`:  {`site starts_with "ab"`, `site = "a"`, `site = "abc"`},
		`site starts_with "ab"`: {`site = "abc"`},
		`site = "a"`:            nil,
		`site = "abc"`:          nil,
		`site ends_with "a"`:    nil,
	}
	for outer, contained := range inside {
		opener := s.seat("bob", outer)
		for inner := range inside {
			req, secret := s.request(s.seat("alice", inner), "alice", true)
			got, class, ok := opener.Open(req)
			if want := inner == outer || slices.Contains(contained, inner); ok != want {
				t.Errorf("%q opening the request of %q should be %t", outer, inner, want)
			}
			if ok && (got != secret || class == join.Class{} || (class == opener.Class()) != (inner == outer)) {
				t.Errorf("%q read the wrong secret or class from %q", outer, inner)
			}
		}
	}
}

func TestRequestHidesItsDepthAndClass(t *testing.T) {
	s := quakes()
	wide, _ := s.request(s.seat("alice", ""), "alice", true)
	narrow, _ := s.request(s.seat("alice", "mag < 1"), "alice", false)
	if len(wide.Slots) != len(narrow.Slots) {
		t.Errorf("slots of %d and %d bytes", len(wide.Slots), len(narrow.Slots))
	}
	if _, class, ok := s.seat("bob", "").Open(narrow); !ok || class != (join.Class{}) {
		t.Errorf("opened is %t, with class %x", ok, class)
	}
}

func TestVouchersServeOneMemberAndScope(t *testing.T) {
	s := quakes()
	opener := s.seat("bob", "")
	if req, _ := s.request(s.seat("alice", "mag < 1"), "carol", true); opensRequest(opener, req) {
		t.Error("alice's vouchers work for carol")
	}
	for name, other := range elsewhere() {
		if req, _ := s.request(other.seat("alice", "mag < 1"), "alice", true); opensRequest(opener, req) {
			t.Errorf("vouchers of %s work", name)
		}
	}
}

// The test goes by the message's descriptor, so a field added later is covered.
func TestRequestAuthenticatesAllButItsContact(t *testing.T) {
	s := quakes()
	keys := s.seat("alice", "")
	sealed, _ := s.request(keys, "alice", true)
	fields := sealed.ProtoReflect().Descriptor().Fields()
	for i := range fields.Len() {
		req, field := proto.CloneOf(sealed), fields.Get(i)
		var other protoreflect.Value
		switch old := req.ProtoReflect().Get(field).Interface().(type) {
		case []byte:
			other = protoreflect.ValueOf(bytes.Repeat([]byte{1}, max(len(old), 1)))
		case string:
			other = protoreflect.ValueOf(old + "x")
		case bool:
			other = protoreflect.ValueOf(!old)
		case uint32:
			other = protoreflect.ValueOf(old + 1)
		case uint64:
			other = protoreflect.ValueOf(old + 1)
		default:
			other = req.ProtoReflect().NewField(field)
		}
		req.ProtoReflect().Set(field, other)
		if want := field.Name() == "contact"; opensRequest(keys, req) != want {
			t.Errorf("opening with another %s should be %t", field.Name(), want)
		}
	}
	if opensRequest(keys, nil) {
		t.Error("opened no request at all")
	}
}

func TestOnlyRelaysOpenWhereOnlyTheyForward(t *testing.T) {
	s := newScope(1, source, "notes")
	keys := s.seat("alice", "")
	if req, _ := s.request(keys, "alice", true); keys.CanOpen() || opensRequest(keys, req) {
		t.Error("a subscriber has a join key")
	}
}

func TestProofIsBoundToOffererAndLink(t *testing.T) {
	proof := join.Prove(join.Secret{1}, "bob", 1)
	for _, other := range [][]byte{
		join.Prove(join.Secret{2}, "bob", 1), join.Prove(join.Secret{1}, "carol", 1), join.Prove(join.Secret{1}, "bob", 2),
	} {
		if bytes.Equal(proof, other) {
			t.Error("two proofs are equal")
		}
	}
}

func TestMalformedSeatKeys(t *testing.T) {
	key := make([]byte, 32)
	for name, seat := range map[string]*wire.SeatKey{
		"absent":            nil,
		"too many vouchers": {Vouchers: [][]byte{key, key, key}},
		"short voucher":     {Vouchers: [][]byte{key[1:]}},
		"short join key":    {Vouchers: [][]byte{key}, JoinKey: key[1:]},
	} {
		if _, err := join.NewKeys(seat, 1); !errors.Is(err, drops.Malformed) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
