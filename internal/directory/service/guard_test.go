package service

import (
	"context"
	"strings"
	"testing"
	"time"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/time/rate"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/fixture"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

func remembered(m *member) map[peer.ID][]byte { return map[peer.ID][]byte{m.Peer: m.gate.Contact()} }

// restarted returns the header of another feed like the one given.
func (m *member) restarted(signed *wire.Signed, started int64) *wire.Signed {
	var header wire.FeedHeader
	m.net.check(wire.Unmarshal(signed.GetBody(), &header))
	header.StartedNs = started
	return m.Signer.Sign(cert.FeedDomain, wire.Marshal(&header))
}

// send puts records as they are, which the service itself would not.
func (m *member) send(to *member, records ...*wire.SignedRecord) (*wire.SyncReply, error) {
	m.connect(to)
	return request(m.net.ctx, m.gate.Host(), to, uint32(len(records)), records...)
}

func request(ctx context.Context, h host.Host, to *member, puts uint32, records ...*wire.SignedRecord) (*wire.SyncReply, error) {
	stream, err := h.NewStream(ctx, to.Peer, wire.DirectoryProtocol)
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	if err := wire.Write(stream, &wire.SyncRequest{Puts: puts}); err != nil {
		return nil, err
	}
	for _, r := range records {
		if err := wire.Write(stream, r); err != nil {
			return nil, err
		}
	}
	reply := new(wire.SyncReply)
	return reply, wire.Read(stream, reply, maxHeader)
}

// join enters the directory's topic with no checks of its own.
func (n *testNetwork) join(h host.Host) (*pubsub.Topic, *pubsub.Subscription) {
	router, err := pubsub.NewGossipSub(n.ctx, h, gossipOptions(new(drops.Counter))...)
	n.check(err)
	topic, err := router.Join(topicName(n.Authority.Network()))
	n.check(err)
	messages, err := topic.Subscribe()
	n.check(err)
	return topic, messages
}

func TestBadPutsAreCounted(t *testing.T) {
	n := newNetwork(t)
	server, ann, bob := n.start("server"), n.member("ann"), n.member("bob")
	now := time.Now()
	old := ann.signed(ann.root(0), now.Add(-time.Second))
	_, err := ann.send(server, old, ann.signed(&wire.RootRecord{}, now))
	n.check(err)

	forged := ann.signed(ann.root(1), now)
	forged.Record.Signature[0] ^= 1
	huge := &wire.SignedRecord{Record: &wire.Signed{Body: make([]byte, wire.MaxRecord)}}
	for _, c := range []struct {
		record *wire.SignedRecord
		want   drops.Reason
		says   string
	}{
		{old, drops.Replayed, ""},
		{forged, drops.Forged, "forged"},
		{huge, drops.Oversized, ""},
		{bob.signed(bob.root(0), now), drops.NotPermitted, "author"},
		{ann.signed(ann.root(1), now.Add(time.Minute)), drops.NotPermitted, "clock"},
		{ann.signed(ann.root(1), now.Add(-time.Hour)), drops.Expired, "clock"},
	} {
		before := server.dropped(c.want)
		reply, _ := ann.send(server, c.record)
		if server.dropped(c.want) != before+1 || !strings.Contains(reply.GetError(), c.says) {
			t.Errorf("%v: reply %q, drops %v", c.want, reply.GetError(), server.drops.Snapshot())
		}
	}
	if _, err := request(n.ctx, ann.gate.Host(), server, maxPuts+1); err == nil || server.dropped(drops.OverLimit) != 1 {
		t.Errorf("too many puts: %v, drops %v", err, server.drops.Snapshot())
	}
	if len(server.Records()) != 1 || server.sees(ann, 0) {
		t.Error("a bad record was stored")
	}
}

func TestAMemberOverItsBudgetIsRefusedAlone(t *testing.T) {
	n := newNetwork(t)
	server, ann, bob := n.start("server"), n.member("ann"), n.member("bob")
	server.budgets.Add(ann.Peer, rate.NewLimiter(rate.Every(time.Hour), 3))
	_, err := ann.send(server, ann.signed(ann.root(0), time.Now()))
	n.check(err)
	if _, err := ann.send(server, ann.signed(ann.root(1), time.Now())); err == nil || server.dropped(drops.RateLimited) != 1 {
		t.Errorf("got %v, drops %v", err, server.drops.Snapshot())
	}
	_, err = bob.send(server, bob.signed(bob.root(0), time.Now()))
	n.check(err)
}

func TestBadGossipIsCounted(t *testing.T) {
	n := newNetwork(t)
	ann, bob := n.start("ann"), n.member("bob")
	topic, _ := n.join(bob.gate.Host())
	bob.connect(ann)
	n.eventually("they are peers in the topic", func() bool { return len(topic.ListPeers()) > 0 })
	now := time.Now()
	n.eventually("a good record arrives", func() bool {
		n.check(topic.Publish(n.ctx, wire.Marshal(bob.signed(&wire.RootRecord{}, time.Now()))))
		return ann.told(bob, 0) != nil
	})

	forged := bob.signed(bob.root(1), now)
	forged.Statement = ann.statement.Load()
	for want, data := range map[drops.Reason][]byte{
		drops.Replayed:  wire.Marshal(bob.signed(bob.root(0), now.Add(-time.Second))),
		drops.Forged:    wire.Marshal(forged),
		drops.Malformed: {0xff},
		drops.Oversized: make([]byte, wire.MaxRecord+1),
	} {
		n.check(topic.Publish(n.ctx, data))
		n.eventually("a drop is counted as "+want.Error(), func() bool { return ann.dropped(want) == 1 })
	}
	if len(ann.Records()) != 1 || ann.sees(bob, 0) {
		t.Error("a bad record was stored")
	}
}

func TestNonMembersGetNothing(t *testing.T) {
	n := newNetwork(t)
	server := n.start("server")
	server.put(server.root(0))

	// One shows no statement, and one that of another network.
	silent, foreign := n.member("silent"), n.member("foreign")
	foreign.statement.Store(fixture.New(t, testSchema).Member("foreign").Statement(n.Epoch(time.Now())))
	var overheard []*pubsub.Subscription
	for m, h := range map[*member]host.Host{silent: silent.bare, foreign: foreign.gate.Host()} {
		_, messages := n.join(h)
		overheard = append(overheard, messages)
		m.connect(server)
		if reply, err := request(n.ctx, h, server, 0); err == nil {
			t.Errorf("%s was answered: %v", m.Name, reply)
		}
	}

	// A member that joins later hears what they would have heard by now.
	ann := n.start("ann")
	ann.connect(server)
	n.eventually("a member hears the gossip", func() bool {
		server.put(server.root(1))
		return ann.sees(server, 1)
	})
	if peers := server.topic.ListPeers(); len(peers) != 1 || peers[0] != ann.Peer {
		t.Errorf("the topic's peers are %v", peers)
	}
	for _, messages := range overheard {
		messages.Cancel()
		if m, err := messages.Next(n.ctx); err == nil {
			t.Errorf("a non-member heard %d bytes", len(m.GetData()))
		}
	}
	if len(server.drops.Snapshot()) == 0 {
		t.Error("no refusal was counted")
	}
}
