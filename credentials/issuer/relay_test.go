package issuer_test

import (
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/join"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

func TestRelayHoldsOnlyJoinKeysAndVouchers(t *testing.T) {
	s := quakes()
	keys := s.issuer.Relay(s.space, s.epoch, "hub")
	want := &wire.ReaderKeys{Epoch: s.epoch.Wire()}
	for i, d := range s.space.Trees() {
		seat := keys.GetSeats()[i]
		want.Seats = append(want.Seats, &wire.SeatKey{Dimension: uint32(d), JoinKey: seat.GetJoinKey(), Vouchers: seat.GetVouchers()})
	}
	if !proto.Equal(keys, want) {
		t.Errorf("a relay holds more than its seats: %v", keys)
	}
}

func TestRelayOpensRequestsInEveryTree(t *testing.T) {
	relaysOnly := quakes()
	relaysOnly.space.Type.RelaysOnly = true
	for _, s := range []scope{quakes(), relaysOnly} {
		seats := s.issuer.Relay(s.space, s.epoch, "hub").GetSeats()
		for d, wanted := range []string{"mag >= 3", "depth = 1", `net = "ak"`, `site starts_with "a"`, `site ends_with "a"`} {
			req, _ := s.request(s.seat("alice", wanted), "alice", true)
			if !opensRequest(must(join.NewKeys(seats[d], s.space.Levels(d))), req) {
				t.Errorf("the relay cannot seat %s; RelaysOnly is %t", wanted, s.space.Type.RelaysOnly)
			}
		}
	}
}

func TestRelayThatSubscribesKeepsItsJoinKeys(t *testing.T) {
	s := newScope(1, source, "notes")
	everything := credentials.Plan{Clauses: []credentials.Clause{{Seats: []credentials.Credential{{}}}}}
	if len(s.issuer.RelayReader(s.space, s.epoch, "hub", everything).GetSeats()[0].GetJoinKey()) == 0 {
		t.Error("no join key")
	}
}
