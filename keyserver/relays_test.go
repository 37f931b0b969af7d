package keyserver

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/edit"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
)

// bulletinIn returns the bulletin that comes with a member's statement.
func (f *fixture) bulletinIn(resp *wire.KeyResponse) *cert.Bulletin {
	f.Helper()
	b, err := f.server.current().issuers.InForce.Authority().Bulletin(resp.GetMembership().GetBulletin())
	check(f.T, err)
	return b
}

// storeAsVersion leaves the stopped server's folder as a release with an earlier format would have.
func (f *fixture) storeAsVersion(version int) {
	f.Helper()
	check(f.T, f.admin.folder.DB.Change(f.now(), func(_ store.Tx, s *policy.Settings) error {
		s.Version, s.Relays, s.HeadLosses = version, nil, nil
		return nil
	}))
}

func TestTheBulletinListsTheRelaysThatAreMembers(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.run(Config{})
		replica, _ := f.replica("second", 0)
		alice := f.member("alice", subscribe("quakes"))
		wantRelays := func(b *cert.Bulletin, relays ...*device) {
			t.Helper()
			if !slices.EqualFunc(b.Relays, relays, func(id peer.ID, d *device) bool { return id == d.host.ID() }) {
				t.Errorf("the bulletin lists %v, want %d relays", b.Relays, len(relays))
			}
		}
		first, invite := f.device(), f.invite("first", Grants{Relay: true})
		before := f.bulletinIn(alice.ask(joinRequest(nil)))
		wantRelays(before)
		after := f.bulletinIn(first.ask(joinRequest(invite.Secret)))
		wantRelays(after, first)
		if !after.Supersedes(before) || len(after.Rotations) > 0 {
			t.Errorf("a relay's joining gave revision %d and the rotations %v", after.Revision, after.Rotations)
		}

		f.member("revoked", Grants{Relay: true})
		f.member("replaced", Grants{Relay: true})
		check(t, f.admin.Revoke("revoked"))
		successor := f.member("replaced", Grants{Replace: true})
		f.invite("absent", Grants{Relay: true})
		replica.catchUp(f)
		wantRelays(f.bulletinIn(alice.ask(joinRequest(nil))), first, successor)
		wantRelays(f.bulletinIn(alice.at(replica).ask(joinRequest(nil))), first, successor)

		check(t, f.server.Close())
		f.storeAsVersion(2)
		f.run(Config{})
		wantRelays(f.bulletinIn(alice.ask(joinRequest(nil))), first, successor)
	})
}

func TestRelaysAreLimitedWhenTheyAreInvited(t *testing.T) {
	f := newFixture(t)
	check(t, f.admin.apply(func(e *edit.Edit) error {
		for i := range edit.MaxRelays {
			check(t, e.Invite(fmt.Sprint("relay", i), edit.Request{Relay: true}, []byte{byte(i)}, time.Hour))
		}
		return nil
	}))
	_, err := f.admin.Invite("another", Grants{Relay: true}, 0)
	wantError(t, err, ErrInvalid, "may have 64 relays")
	f.invite("relay0", Grants{Replace: true})
	check(t, f.admin.Revoke("relay1"))
	f.invite("another", Grants{Relay: true})
}

func TestTheFullestBulletinLeavesRoomInItsRecord(t *testing.T) {
	f := newFixture(t)
	s, now := f.admin.folder.Initial, time.Now()
	s.Reachable = slices.Repeat([]string{"/dns/keys.a-rather-long-name.of-a-department.example.org/udp/4100/quic-v1"}, 12)
	s.Replicas = slices.Repeat([]*policy.Replica{{Peer: s.Peer, Addrs: s.Reachable}}, 8)
	for i := range 1000 {
		s.Rotate(now)
		s.Revoke(s.Peer, now)
		at := now.Add(time.Duration(i) * time.Minute)
		s.HeadLosses = s.HeadLosses.With(cert.HeadLoss{From: at, Until: at, Outage: true})
	}
	s.Relays = slices.Repeat([]peer.ID{s.Peer}, edit.MaxRelays)
	// The fullest succession adds under 5 KiB. The record also holds the server's statement and contact.
	if size := len(wire.Marshal(s.Bulletin())) + 5<<10; size > wire.MaxRecord-10<<10 {
		t.Errorf("the bulletin has %d bytes", size)
	}
}
