package keyserver

import (
	"encoding/binary"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/protocol"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/clock"
	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/client"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/admission"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
)

func TestInviteFromBeforeTheFirstRunEnrols(t *testing.T) {
	f := newFixture(t)
	invite := f.invite("Zoë 地震", Grants{Publish: []string{"alerts"}, Subscribe: []string{"quakes:mag>=4.5"}})
	f.run(Config{})

	// Each of the invite's addresses works alone: TCP and QUIC.
	h := f.device().host
	for _, addr := range invite.Addrs {
		got, err := client.New(clock.System(), h, invite.Network, [][]ma.Multiaddr{{addr}}).Membership(t.Context(), invite.Secret)
		check(t, err)
		authority, err := cert.NewAuthority(got.GetAuthority())
		check(t, err)
		m, err := authority.Member(got.GetStatement(), time.Now())
		check(t, err)
		if m.Peer != h.ID() || m.Name != "Zoë 地震" || m.KeyServer || time.Until(m.Ends) < DefaultEpoch-time.Minute ||
			!slices.Equal(m.SeatTypes, []string{"quakes"}) || !slices.Equal(m.PublishTypes, []string{"alerts"}) {
			t.Errorf("wrong statement %+v", m)
		}
		if got.GetSchema() != testSchema || !slices.Equal(got.GetSubscribeGrants(), []string{"quakes: mag >= 4.5"}) {
			t.Errorf("wrong membership %v", got)
		}
		check(t, h.Network().ClosePeer(f.server.current().host.ID()))
		h.Peerstore().ClearAddrs(f.server.current().host.ID())
	}
}

func TestInviteAdmitsOneDevice(t *testing.T) {
	f := newFixture(t).run(Config{})
	invite := f.invite("alice", Grants{})
	var admitted atomic.Int32
	var racers sync.WaitGroup
	for _, d := range []*device{f.device(), f.device(), f.device(), f.device()} {
		racers.Go(func() {
			if _, err := d.Membership(t.Context(), invite.Secret); err == nil {
				admitted.Add(1)
			} else {
				wantError(t, err, client.ErrDenied, "already used")
			}
		})
	}
	racers.Wait()
	if admitted.Load() != 1 {
		t.Errorf("one invite admitted %d devices", admitted.Load())
	}
}

func TestInviteExpires(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.run(Config{})
		prompt, late, d := f.invite("prompt", Grants{}), f.invite("late", subscribe("quakes")), f.device()
		f.advance(DefaultInviteLife - time.Second)
		if refusal := f.device().ask(joinRequest(prompt.Secret)).GetRefusal(); refusal != nil {
			t.Fatal(refusal)
		}
		f.advance(time.Second)
		wantRefusal(t, d.ask(joinRequest(late.Secret)), wire.KeyRefusal_DENIED, "expired at")

		again := f.invite("late", Grants{})
		wantRefusal(t, d.ask(joinRequest(late.Secret)), wire.KeyRefusal_DENIED, "does not know this invite")
		if got := d.ask(joinRequest(again.Secret)).GetMembership(); got == nil || len(got.GetSubscribeGrants()) > 0 {
			t.Errorf("a new invite under the same name gave %v", got)
		}
	})
}

func TestMemberDoesNotSpendAnotherInvite(t *testing.T) {
	f := newFixture(t).run(Config{})
	alice, forBob := f.member("alice", Grants{}), f.invite("bob", subscribe("quakes"))
	got, err := alice.Membership(t.Context(), forBob.Secret)
	check(t, err)
	if len(got.GetSubscribeGrants()) > 0 {
		t.Error("alice got bob's grants")
	}
	_, err = f.device().Membership(t.Context(), forBob.Secret)
	check(t, err)
}

func TestMembersOutliveARestart(t *testing.T) {
	f := newFixture(t).run(Config{})
	alice := f.member("alice", Grants{})
	check(t, f.server.Close())
	_, err := alice.Membership(t.Context(), nil)
	wantError(t, err, client.ErrUnreachable, "")
	f.run(Config{})
	_, err = alice.Membership(t.Context(), nil)
	check(t, err)
}

func TestStrangerIsRefusedWithoutTouchingTheDisk(t *testing.T) {
	f := newFixture(t).run(Config{})
	stranger, alice := f.device(), f.member("alice", Grants{})
	check(t, os.Remove(filepath.Join(f.dir, store.DatabaseName)))
	wantRefusal(t, alice.ask(joinRequest(nil)), wire.KeyRefusal_FAILED, "its log")

	for _, req := range []*wire.KeyRequest{joinRequest(nil), readerRequest("", f.slot()), writerRequest(f.slot()), {}} {
		wantRefusal(t, stranger.ask(req), wire.KeyRefusal_DENIED, "not a member")
	}
	if got := f.server.current().drops.Snapshot()["not_member"]; got != 4 {
		t.Errorf("counted %d refusals, want 4", got)
	}
}

func TestStrangerGetsNothingFromOtherProtocols(t *testing.T) {
	f := newFixture(t).run(Config{})
	stranger, alice := f.device(), f.member("alice", Grants{})
	statement := alice.ask(joinRequest(nil)).GetMembership().GetStatement()
	for _, proto := range []protocol.ID{wire.HelloProtocol, wire.DirectoryProtocol, wire.GossipProtocol} {
		greet := func(d *device, statement *wire.Signed) error {
			id, err := p2p.Dial(t.Context(), d.host, d.addrs)
			check(t, err)
			stream, err := d.host.NewStream(t.Context(), id, proto)
			check(t, err)
			defer stream.Close()
			if err := wire.Write(stream, &wire.Hello{Statement: statement, Incarnation: 1}); err != nil {
				return err
			}
			return wire.Read(stream, &wire.Hello{}, wire.MaxHello)
		}
		if greet(stranger, nil) == nil || greet(stranger, statement) == nil {
			t.Errorf("%s answered a stranger", proto)
		}
		check(t, greet(alice, statement))
	}
}

func TestStrangersShareTheLimitOfTheirAddress(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.run(Config{})
		alice, guesser := f.member("alice", Grants{}), f.device()
		f.advance(time.Second)
		f.stopClock()
		for i := range admission.StrangerBurst {
			wantRefusal(t, guesser.ask(joinRequest([]byte{byte(i)})), wire.KeyRefusal_DENIED, "does not know")
		}
		wantRefusal(t, f.device().ask(joinRequest([]byte("guess"))), wire.KeyRefusal_BUSY, "too many")
		if refusal := alice.ask(joinRequest(nil)).GetRefusal(); refusal != nil {
			t.Errorf("a member at the same address got %v", refusal)
		}
		f.advance(time.Second / admission.StrangerRate)
		wantRefusal(t, guesser.ask(joinRequest(nil)), wire.KeyRefusal_DENIED, "not a member")
	})
}

func TestBadMessagesAreDroppedAndCounted(t *testing.T) {
	f := newFixture(t).run(Config{})
	d := f.device()
	for reason, message := range map[string][]byte{
		"oversized": binary.AppendUvarint(nil, wire.MaxKeyRequest+1),
		"malformed": {2, 0xff, 0xff},
	} {
		stream := d.greeted()
		_, err := stream.Write(message)
		check(t, err)
		if answer, _ := io.ReadAll(stream); len(answer) > 0 || f.server.current().drops.Snapshot()[reason] != 1 {
			t.Errorf("%s: answered %q and counted %v", reason, answer, f.server.current().drops.Snapshot())
		}
	}
}
