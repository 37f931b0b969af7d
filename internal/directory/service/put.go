package service

import (
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/directory"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	// maxQueued bounds the puts that wait for a round. More are refused.
	maxQueued = 8192
	// maxBatch bounds the puts of one round.
	maxBatch = 512
)

// A Put is a record that is on its way to the directory. Beginning one never blocks, so an
// event loop can fix the order of its puts and leave the waiting to other goroutines.
type Put struct {
	service *Service
	result  *outcome

	key       directory.Key
	root      *wire.RootRecord
	feed      *wire.FeedRecord
	bulletin  *wire.Signed
	relay     bool
	expires   time.Time // of a feed
	tentative bool
	seen      uint64 // the local cursor when the put began

	contested bool // set before the result is
	unwatched bool // nobody waits for it; guarded by the service's mu
}

// BeginRoot starts to announce a root, or to withdraw it if root has no request.
// The service refreshes the record until the next put of the slot. Puts of one
// slot take effect in the order of the calls.
//
// A tentative put has no effect, and is reported as contested, if the tree has a root of
// another member that the caller had not been told of. Changed has been called for that root
// by then.
func (s *Service) BeginRoot(root *wire.RootRecord, tentative bool) *Put {
	p := s.rootPut(proto.CloneOf(root))
	if request := root.GetRequest(); request != nil {
		p.root.Request.Contact = nil // the record carries it
		p.tentative = tentative
	}
	return s.enqueue(p)
}

// BeginFeed starts to put the member's head of a type on record. The record lasts until
// directory.FeedExpiry. The caller repeats it every directory.FeedRefresh while
// the feed is open.
func (s *Service) BeginFeed(state *wire.FeedRecord, retain time.Duration) *Put {
	p := &Put{service: s, result: newOutcome(), feed: proto.CloneOf(state)}
	f, err := s.cfg.Verifier.Feed(state.GetHeader(), time.Time{})
	if err != nil {
		p.result.finish(fmt.Errorf("put a feed: %w", err))
		return p
	}
	p.key = directory.HeadKey(f)
	p.expires = directory.FeedExpiry(f.Ends, retain)
	return s.enqueue(p)
}

// BeginBulletin starts to put a key server's bulletin on record, for as long as
// its present statement holds.
func (s *Service) BeginBulletin(bulletin *wire.Signed) *Put {
	key := directory.Key{Author: s.host.ID(), Slot: directory.BulletinSlot}
	return s.enqueue(&Put{service: s, result: newOutcome(), key: key, bulletin: bulletin})
}

// Wait returns nil once the bootstrap peers have the record, and Changed has been
// called for it and for all that they held before it. The put is tried until ctx
// ends; a withdrawal even after that.
func (p *Put) Wait(ctx context.Context) (contested bool, err error) {
	s := p.service
	if err := s.await(ctx, p.result); err != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		p.unwatched = true
		// Giving up on a withdrawal would leave its root refreshed for ever.
		if !p.withdraws() {
			s.queue = slices.DeleteFunc(s.queue, func(q *Put) bool { return q == p })
		}
		return false, err
	}
	return p.contested, p.result.err
}

func (s *Service) rootPut(root *wire.RootRecord) *Put {
	key := directory.Key{Author: s.host.ID(), Slot: root.GetSlot()}
	return &Put{service: s, result: newOutcome(), key: key, root: root}
}

func (p *Put) withdraws() bool { return p.root != nil && p.root.GetRequest() == nil }

func (s *Service) enqueue(p *Put) *Put {
	s.mu.Lock()
	defer s.mu.Unlock()
	if p.withdraws() {
		s.queue = slices.DeleteFunc(s.queue, func(q *Put) bool { return q.unwatched && q.key == p.key })
	}
	if len(s.queue) >= maxQueued {
		s.cfg.Drops.Add(drops.OverLimit)
		p.result.finish(fmt.Errorf("%w: %d puts already wait for the directory", drops.OverLimit, maxQueued))
		return p
	}
	p.seen = s.set.Cursor()
	s.queue = append(s.queue, p)
	signal(s.wake)
	return p
}

// A change is the puts of one key in one round. The last supersedes the rest.
type change struct {
	puts   []*Put
	record *directory.Record
}

func (c *change) last() *Put { return c.puts[len(c.puts)-1] }

// batch picks the next round's puts, which stay queued until they are settled. If the oldest
// put is tentative it picks only tentative ones, and otherwise none of those. No put overtakes
// an earlier one of the same key. A later put normally replaces an earlier one of its key, but
// a tentative put does not, since it may be refused.
func batch(queue []*Put) (changes []*change, tentative bool) {
	tentative = len(queue) > 0 && queue[0].tentative
	picked := map[directory.Key]*change{}
	held := map[directory.Key]bool{}
	for _, p := range queue {
		c := picked[p.key]
		switch {
		case held[p.key], p.tentative != tentative, c != nil && tentative, c == nil && len(changes) == maxBatch:
			held[p.key] = true
		case c != nil:
			c.puts = append(c.puts, p)
		default:
			c = &change{puts: []*Put{p}}
			picked[p.key] = c
			changes = append(changes, c)
		}
	}
	return changes, tentative
}

// settle gives a change's puts their result, and takes them off the queue.
func (s *Service) settle(c *change, contested bool, err error) {
	s.mu.Lock()
	s.queue = slices.DeleteFunc(s.queue, func(p *Put) bool { return slices.Contains(c.puts, p) })
	s.mu.Unlock()
	for _, p := range c.puts {
		p.contested = contested
		p.result.finish(err)
	}
}

// sign makes the put's record, and checks it as any other member would.
func (s *Service) sign(p *Put, self *cert.Member) (*directory.Record, error) {
	s.version = max(s.version+1, s.cfg.Env.Clock.Now().UnixNano())
	s.mu.Lock()
	if held := s.set.Get(p.key); held != nil {
		// An earlier process may have run on a faster clock.
		s.version = max(s.version, held.Version+1)
	}
	s.mu.Unlock()

	body := &wire.Record{Version: s.version}
	switch {
	case p.bulletin != nil:
		body.Body = &wire.Record_Bulletin{Bulletin: p.bulletin}
		body.Expires = self.Ends.Add(credentials.Grace).UnixMilli()
	case p.relay:
		body.Body = &wire.Record_Relay{Relay: &wire.RelayRecord{}}
		body.Expires = time.Unix(0, s.version).Add(directory.RootTTL).UnixMilli()
	case p.feed != nil:
		body.Body = &wire.Record_Feed{Feed: p.feed}
		body.Expires = p.expires.UnixMilli()
	default:
		body.Body = &wire.Record_Root{Root: p.root}
		body.Expires = directory.RootExpiry(self, p.root, time.Unix(0, s.version)).UnixMilli()
	}
	if !p.withdraws() {
		body.Contact = s.cfg.Gate.Contact()
	}
	return s.verify(&wire.SignedRecord{
		Statement: self.Signed,
		Record:    s.cfg.Signer.Sign(cert.RecordDomain, wire.Marshal(body)),
	})
}
