package conformance

import (
	"bytes"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/env"
	"github.com/hedgerow-p2p/hedgerow/internal/fixture"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver"
	"github.com/hedgerow-p2p/hedgerow/keyserver/client"
	"github.com/hedgerow-p2p/hedgerow/node"
)

// spoiling returns a sender that changes the lock of a feed's first event, and signs the batch again with a writer of
// the publisher's.
func spoiling(signer *feed.Writer, spoil func([]byte) []byte) func(env.Sender) env.Sender {
	var mu sync.Mutex
	return func(send env.Sender) env.Sender {
		return func(to peer.ID, contact []byte, m feed.Message) {
			mu.Lock()
			defer mu.Unlock()
			m.Batches = slices.Clone(m.Batches)
			for i, b := range m.Batches {
				if m.Frame.GetData() != nil && b.After == 0 && len(b.Events) == 1 {
					e := *b.Events[0]
					e.Lock, *signer.Feed() = feed.NewLock(spoil(bytes.Clone(e.Lock.Bytes))), *m.Feed
					m.Batches[i] = signer.Sign(0, []*feed.Event{&e}, b.Final)
				}
			}
			send(to, contact, m)
		}
	}
}

func TestANodeDropsAndCountsABadLockThatItsPublisherSigned(t *testing.T) {
	spoilt := func(about string) func([]byte) []byte {
		return func(good []byte) []byte {
			abouts, locks := spoiltLocks(good)
			return locks[slices.Index(abouts, about)]
		}
	}
	for name, test := range map[string]struct {
		spoil func([]byte) []byte
		want  drops.Reason
	}{
		"commitment": {withWrongCommitment, drops.Unopenable},
		"repeated":   {spoilt("a repeated hint"), drops.Malformed},
		"unsorted":   {spoilt("hints out of order"), drops.Malformed},
		"size":       {spoilt("17 entries"), drops.Malformed},
	} {
		t.Run(name, func(t *testing.T) {
			dropsAndCounts(t, test.want, func(_ *fixture.Member, signer *feed.Writer) func(env.Sender) env.Sender {
				return spoiling(signer, test.spoil)
			})
		})
	}
}

// Such a feed would pass for one of the first release, whose locks no hop checks.
func TestANodeDropsAndCountsAFeedWithoutAListInAGenerationThatHasOne(t *testing.T) {
	dropsAndCounts(t, drops.Malformed, func(publisher *fixture.Member, _ *feed.Writer) func(env.Sender) env.Sender {
		return func(send env.Sender) env.Sender {
			return func(to peer.ID, contact []byte, m feed.Message) {
				if m.Frame.GetFeedOpen() != nil {
					var header wire.FeedHeader
					check(t, wire.Unmarshal(m.Feed.Header.GetBody(), &header))
					header.ListVersion = 0
					unlisted := *m.Feed
					unlisted.Header = publisher.Signer.Sign(cert.FeedDomain, wire.Marshal(&header))
					m.Feed, m.Batches = &unlisted, nil
				}
				// The events belong to the genuine header, and would be dropped for that alone.
				if m.Frame.GetData() == nil {
					send(to, contact, m)
				}
			}
		}
	})
}

// dropsAndCounts has a publisher misbehave as it sends one event, and waits until a subscriber has counted a drop.
func dropsAndCounts(t *testing.T, want drops.Reason, misbehave func(*fixture.Member, *feed.Writer) func(env.Sender) env.Sender) {
	simulate(t, t.TempDir(), now, func(t *testing.T, s *site) {
		check(t, keyserver.Init(s.path("keyserver"), keyserver.InitOptions{Schema: quakesSchema, Listen: []string{s.listen}}))
		s.keyServer("keyserver", "")
		admin := must(keyserver.OpenAdmin(s.path("keyserver")))
		reader := s.node("reader", must(admin.Invite("reader", keyserver.Grants{Subscribe: []string{"quakes: mag > 4.7"}}, 0)))
		sub := must(reader.Subscribe(s.ctx, quakes, ""))

		// The fixture's member has the node's key, and is made to sign for the node's network.
		invite, f := must(admin.Invite("publisher", keyserver.Grants{Publish: []string{quakes}}, 0)), fixture.New(t, quakesSchema)
		member := f.Member("publisher")
		s.env.WrapSender = misbehave(member, member.Writer(f.Epoch(now), quakes))
		*member.Signer = *cert.NewSigner(must(client.ParseInvite(invite)).Network, member.Key)
		publisher := s.node("publisher", invite)
		check(t, publisher.Publish(s.ctx, quakes, node.Event{Payload: []byte(quake(1))}))

		go func() {
			for event, err := range sub.Events(s.ctx) {
				if err == nil {
					t.Errorf("%s was delivered", event.Payload)
				}
			}
		}()
		for reader.Status().Drops[want.Error()] == 0 {
			check(t, s.ctx.Err())
			time.Sleep(100 * time.Millisecond)
		}
		if forged := reader.Status().Drops[drops.Forged.Error()]; forged > 0 {
			t.Errorf("%d batches were not signed by their publisher", forged)
		}
	})
}
