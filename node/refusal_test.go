package node_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"

	"github.com/hedgerow-p2p/hedgerow/internal/env"
	"github.com/hedgerow-p2p/hedgerow/internal/fixture"
	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/testnet"
)

func TestOpenRefuses(t *testing.T) {
	t.Parallel()
	s := realSite(t, smallSchema)
	joined := s.invite("alice", mayRead)
	alice := s.open(joined)
	for text, config := range map[string]node.Config{
		"Config.Dir":     {},
		"has not joined": {Dir: t.TempDir()},
		"invite":         {Dir: t.TempDir(), Invite: "hedgerow1"},
		`"gossip"`:       {Dir: t.TempDir(), Routing: "gossip"},
		"at least 1 MiB": {Dir: t.TempDir(), RetainBytes: 1000},
		"form of gossip": {Dir: t.TempDir(), Gossip: "shout"},
		"degree -1":      {Dir: t.TempDir(), Degree: -1},
		"no port":        {Dir: t.TempDir(), Listen: []string{"no port"}},
	} {
		_, err := node.Open(limited(t), config)
		wantError(t, err, node.ErrInvalid, text)
	}
	_, err := node.Open(limited(t), joined)
	wantError(t, err, node.ErrInUse, joined.Dir)
	_, err = node.Open(limited(t), node.Config{Dir: t.TempDir(), Invite: joined.Invite})
	wantError(t, err, node.ErrDenied, "invite")

	check(t, alice.Close())
	elsewhere := realSite(t, smallSchema).invite("alice", mayRead)
	_, err = node.Open(limited(t), node.Config{Dir: joined.Dir, Invite: elsewhere.Invite})
	wantError(t, err, node.ErrInvalid, "another network")
	if again := s.open(joined); again.Status().Peer != alice.Status().Peer {
		t.Error("the node came back as another peer")
	}
}

func TestFiltersAreRefusedOrNarrowed(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		alice := s.join("alice", testnet.Subscribe("readings: level >= 4"))
		for _, c := range []struct {
			typ, filter string
			kind        error
			text        string
		}{
			{readings, "level < 2", node.ErrDenied, "level >= 4"},
			{"notes", "", node.ErrDenied, "no grant"},
			{"reading", "", node.ErrInvalid, `"readings"`},
			{readings, "levell > 1", node.ErrInvalid, `"level"`},
			{readings, "level >", node.ErrInvalid, "column"},
			{readings, "level > 6 and level < 5", node.ErrInvalid, "match"},
		} {
			_, err := alice.Subscribe(limited(t), c.typ, c.filter)
			wantError(t, err, c.kind, c.text)
		}
		if status := alice.Status(); len(status.Subscriptions)+len(status.Seats) > 0 {
			t.Errorf("refusals left something behind: %+v", status)
		}

		narrowed := listen(t, alice, interest{"level >= 2", levelsFrom(4, 8).wants})
		covered := listen(t, alice, levelsFrom(5, 7))
		if narrowed.NarrowedTo() != "level >= 4" || covered.NarrowedTo() != "" {
			t.Errorf("narrowed to %q and %q", narrowed.NarrowedTo(), covered.NarrowedTo())
		}
		sent := newSource(t, s.join("bob", mayWrite)).finish()
		narrowed.gets(sent)
		covered.gets(sent)
	})
}

func TestPublishRefusesAnEventAndGoesOn(t *testing.T) {
	t.Parallel()
	const limit = 16 << 20
	net, ctx := testnet.New(t, smallSchema, testnet.Epoch(longEpoch)), limited(t)
	sub, err := net.Node("alice", mayRead).Subscribe(ctx, readings, "")
	check(t, err)
	bob := net.Node("bob", testnet.Publish("readings: level >= 4"))
	attrs := map[string]any{"level": 5}
	largest := bytes.Repeat([]byte{0xFF}, limit-len(`{"level":5}`))

	for _, c := range []struct {
		event       node.Event
		field, text string
		denied      bool
	}{
		{event: node.Event{Attrs: attrs, Payload: append(slices.Clone(largest), 0)}, text: "16 MiB"},
		{event: node.Event{Payload: []byte(`{"level":`)}, text: "JSON"},
		{event: node.Event{Attrs: map[string]any{"level": "high"}}, field: "level"},
		{event: node.Event{Attrs: map[string]any{"level": 3}}, text: "level >= 4", denied: true},
	} {
		err := bob.Publish(ctx, readings, c.event)
		refusal, ok := errors.AsType[*node.EventError](err)
		if !ok || refusal.Field != c.field || !strings.Contains(err.Error(), c.text) ||
			errors.Is(err, node.ErrDenied) != c.denied {
			t.Errorf("got %v, want an EventError with field %q and text %q", err, c.field, c.text)
		}
	}
	wantError(t, bob.Publish(ctx, "notes", node.Event{Payload: []byte("{}")}), node.ErrDenied, "no grant")
	wantError(t, bob.Publish(ctx, "note", node.Event{}), node.ErrInvalid, `"notes"`)

	// Several of the largest events overrun any window and any one frame.
	const count = 2
	for range count {
		check(t, bob.Publish(ctx, readings, node.Event{Attrs: attrs, Payload: largest}))
	}
	seq := uint64(0)
	for event, err := range sub.Events(ctx) {
		check(t, err)
		seq++
		if event.Seq != seq || !bytes.Equal(event.Payload, largest) {
			t.Fatalf("delivery %d is event %d, with %d bytes", seq, event.Seq, len(event.Payload))
		}
		if seq == count {
			break
		}
	}
}

func TestLaterGrantsNeedNoRestart(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		ctx := limited(t)
		alice := s.join("alice", testnet.Subscribe("notes"))
		bob := s.join("bob", testnet.Publish("notes"))
		// This links the two under statements that know nothing of readings.
		_, err := alice.Subscribe(ctx, "notes", "")
		check(t, err)
		check(t, bob.Publish(ctx, "notes", node.Event{Payload: []byte("{}")}))
		check(t, bob.Flush(ctx))

		high := node.Event{Attrs: map[string]any{"level": 7}}
		wantError(t, bob.Publish(ctx, readings, high), node.ErrDenied, "no grant")
		check(t, s.Grant("bob", grantsOf(testnet.Publish("readings: level < 4"))))
		wantError(t, bob.Publish(ctx, readings, high), node.ErrDenied, "level < 4")
		check(t, s.Grant("bob", grantsOf(testnet.Publish("readings: level >= 4"))))
		eventually(t, func() error { return bob.Publish(ctx, readings, high) })
		check(t, bob.Flush(ctx))

		_, err = alice.Subscribe(ctx, readings, "")
		wantError(t, err, node.ErrDenied, "no grant")
		check(t, s.Grant("alice", grantsOf(mayRead)))
		sub := listen(t, alice, everything)
		sub.getsInOrder(newSource(t, bob).finish())
		if drops := bob.Status().Drops; drops["not_permitted"] > 0 {
			t.Errorf("bob went by alice's old statement: %v", drops)
		}
	})
}

func TestANarrowedSubscriptionWidensWithItsGrants(t *testing.T) {
	simulateWith(t, shortEpochs, func(t *testing.T, s *site) {
		alice := s.join("alice", testnet.Subscribe("readings: level < 4"))
		sub := listen(t, alice, levelsFrom(0, 6))
		pub := newSource(t, s.join("bob", mayWrite))
		check(t, s.Grant("alice", grantsOf(mayRead)))
		eventually(t, func() error {
			pub.send(1, "east")
			if sub.NarrowedTo() != "" {
				return fmt.Errorf("still narrowed to %s", sub.NarrowedTo())
			}
			return nil
		})
		sub.gets(pub.finish())
	})
}

func TestANonMemberIsRefusedOnEveryProtocol(t *testing.T) {
	t.Parallel()
	alice, ctx := testnet.New(t, smallSchema).Node("alice", mayRead), limited(t)
	listen(t, alice, everything)
	elsewhere := fixture.New(t, smallSchema)
	stranger := elsewhere.Member("stranger")
	host, err := p2p.NewHost(env.Env{}, stranger.Key, p2p.DefaultListen(nil), nil)
	check(t, err)
	defer host.Close()
	addrs, err := p2p.ParseAddrs(alice.Status().Addrs)
	check(t, err)
	id, err := p2p.Dial(ctx, host, addrs)
	check(t, err)

	// The list is the node's own, so that a new protocol cannot be overlooked.
	eventually(t, func() error {
		known, _ := host.Peerstore().SupportsProtocols(id,
			wire.HelloProtocol, wire.LinkProtocol, wire.DirectoryProtocol, wire.GossipProtocol)
		if len(known) < 4 {
			return fmt.Errorf("the node names only %v", known)
		}
		return nil
	})
	served, err := host.Peerstore().GetProtocols(id)
	check(t, err)
	for _, protocol := range served {
		if strings.HasPrefix(string(protocol), "/ipfs/") {
			continue // libp2p's identify and ping
		}
		for _, hello := range []*wire.Hello{{}, {Statement: stranger.Statement(elsewhere.Epoch(time.Now()))}} {
			stream, err := host.NewStream(ctx, id, protocol)
			check(t, err)
			check(t, stream.SetDeadline(time.Now().Add(patience)))
			check(t, wire.Write(stream, hello))
			if answer, err := io.ReadAll(stream); len(answer) > 0 || !errors.Is(err, network.ErrReset) {
				t.Errorf("%s answered with %d bytes and %v", protocol, len(answer), err)
			}
		}
	}
	if len(alice.Status().Drops) == 0 {
		t.Error("no refusal was counted")
	}
}

func TestASeatOutgrownByANewGrantHandsItsChildrenOver(t *testing.T) {
	simulateWith(t, shortEpochs, func(t *testing.T, s *site) {
		alice := s.join("alice", testnet.Subscribe("readings: level < 4"))
		parent := listen(t, alice, everything)
		child := listen(t, s.join("carol", mayRead), levelsFrom(0, 2))
		pub := newSource(t, s.join("bob", mayWrite))
		check(t, s.Grant("alice", grantsOf(mayRead)))
		eventually(t, func() error {
			pub.send(1, "east")
			if parent.NarrowedTo() != "" {
				return fmt.Errorf("still narrowed to %s", parent.NarrowedTo())
			}
			return nil
		})
		pub.send(1, "west")
		sent := pub.finish()
		child.gets(sent)
		parent.gets(sent)
	})
}
