package member_test

import (
	"crypto/sha256"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/credentials/tag"
	"github.com/hedgerow-p2p/hedgerow/dissemination"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/directory"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/member"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// A core makes every call that the transcripts make on a Member, so that a change of its API touches only this file.
type core struct{ m *member.Member }

// In a transcript each member has at most one subscription.
const onlySubscription member.SubscriptionID = 1

func newCore(name string, self *cert.Member, view *member.View, now time.Time) core {
	c := core{member.New(member.Config{
		Self:      self.Peer,
		ContactOf: func(peer.ID) []byte { return nil },
		Degree:    2,
		Mode:      dissemination.Multicredential,
		Relay:     self.Relay,
		View:      view,
		Seed:      sha256.Sum256([]byte(name)),
		Drops:     &drops.Counter{},
	}, now)}
	c.m.SetTime(now)
	return c
}

func (c core) setTime(now time.Time) { c.m.SetTime(now) }

// tick also says that the directory has just been read, as a transcript's directory never lags.
func (c core) tick(now time.Time, epoch credentials.Epoch) {
	c.m.Router.Synced(now)
	c.m.Tick(epoch)
}

func (c core) drain() member.Output                      { return c.m.Drain() }
func (c core) receive(from *cert.Member, m feed.Message) { c.m.Receive(from, m) }
func (c core) peerDown(id peer.ID)                       { c.m.PeerDown(id) }
func (c core) record(r *directory.Record)                { c.m.Record(r) }
func (c core) announced(r *wire.RootRecord)              { c.m.Overlay.Announced(r, false) }
func (c core) ready() bool                               { return c.m.Ready(onlySubscription) }
func (c core) consumed(n member.Notice)                  { c.m.Router.Consumed(n.Consumer) }

func (c core) subscribe(space *credentials.Space, keys []*wire.ReaderKeys, options member.Options) error {
	return c.m.Subscribe(onlySubscription, space, keys, options)
}

func (c core) storeOwnFeeds(typ string, retain time.Duration) { c.m.Router.Keep(typ, retain) }
func (c core) linkToRoots(typ string)                         { c.m.Overlay.Publish(typ) }
func (c core) openFeed(f *feed.Feed)                          { c.m.Router.OpenFeed(f) }
func (c core) publish(f *feed.Feed, b *feed.Batch) bool       { return c.m.Router.Publish(f, b, nil) }

func (c core) derived(d dissemination.Derive, secrets []*tag.Secret) {
	c.m.Router.Derived(d.ID, secrets)
}

func (c core) stored(s dissemination.Store, held dissemination.Range) {
	c.m.Router.Stored(s.Consumer, s.Feed.ID, held)
}

func (c core) fetched(f dissemination.Fetch, result dissemination.Fetched) {
	c.m.Router.Fetched(f.ID, result)
}
