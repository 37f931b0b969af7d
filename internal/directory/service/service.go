// Package service keeps a member's copy of the directory in step with others.
//
// Gossipsub spreads changes quickly, but may lose them. What members rely on is their
// exchanges with the bootstrap peers, which first store the caller's records and then send it
// those that it has not seen. So of two members that put records at the same time, at least
// one sees the other's. A member visits all its bootstrap peers that answer, so it is enough
// for two members to have one in common.
//
// The service works in rounds: it signs the records that are queued, and makes one such
// exchange with each bootstrap peer. While none answers, other members stand in for them.
package service

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	"golang.org/x/time/rate"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/directory"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/env"
	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// ErrClosed is returned by calls that Close cuts short or precedes.
var ErrClosed = errors.New("the directory service is closed")

// Config is what a Service needs.
type Config struct {
	Env       env.Env
	Gate      *p2p.Gate
	Authority *cert.Authority
	Verifier  *feed.Verifier
	// Signer holds the host's key.
	Signer *cert.Signer
	// Statement returns the member's current identity statement.
	Statement func() *wire.Signed
	// Bootstrap has the addresses of each bootstrap peer. Without any, the
	// service is its own source of truth.
	Bootstrap [][]ma.Multiaddr
	// Source makes the service a source of truth even though it has bootstrap peers, as a key
	// server with replicas is. It trades records with the others every second, but never waits
	// for them.
	Source bool
	// Remembered has the contacts of members met in earlier runs. They and the
	// members met in this run stand in while no bootstrap peer answers.
	Remembered map[peer.ID][]byte
	// WarmUp delays replies after Start, so that members can put their records
	// back first. It must be well under the 10 s that they wait for a reply.
	WarmUp time.Duration
	// Archive, if set, is a file that keeps feed records between runs. A new or
	// closed feed is then acknowledged only once it is on disk.
	Archive string
	// ArchiveLost, if set, is called if that file is missing or damaged, before it is written afresh. If it fails, so
	// does Start.
	ArchiveLost func() error
	Drops       *drops.Counter
	// Log may be nil.
	Log *slog.Logger
	// Changed, if set, is called for each new record or version, one call at a time and in
	// order. It is not called when a record expires, nor for the records read
	// from the archive. It may block, and may call Records, Head, LastReading and Waiting. It must not
	// call the other methods, which wait for it to return.
	Changed func(*directory.Record)
}

// A Service is safe for concurrent use.
type Service struct {
	cfg   Config
	host  host.Host
	topic *pubsub.Topic
	// incarnation is a random number, not 0, that changes with each start. A member that sees
	// it change knows that its cursor is void and that its records may be lost.
	incarnation     uint64
	started, warmAt time.Time
	budgets         *lru.Cache[peer.ID, *rate.Limiter]
	notifiee        network.Notifiee
	archive         archive

	ctx       context.Context
	cancel    context.CancelFunc
	running   sync.WaitGroup
	wake      chan struct{} // there is work for a round
	recovered chan struct{} // a failing bootstrap peer answered

	// changing is held from storing a record until Changed returns. It is
	// taken before mu, which is never held across a call that may block.
	changing sync.Mutex

	mu        sync.Mutex
	bootstrap []*server
	set       directory.Set
	queue     []*Put
	next      *outcome // of the next round to start, if a Sync waits for it
	waiting   string
	synced    time.Time
	// syncedByStandIns is set if no bootstrap peer answered in that round.
	syncedByStandIns bool
	// rekeyed is the authority's when the set was last rid of an earlier one's records.
	rekeyed uint32

	// Only the goroutine that runs the rounds touches these.
	version     int64
	roots       map[uint32]*ownRoot
	reconcileAt time.Time
	standIns    map[peer.ID]*server
	standingIn  bool
}

// Start serves the directory on the gate's host and begins to follow it.
func Start(cfg Config) (*Service, error) {
	if cfg.Log == nil {
		cfg.Log = slog.New(slog.DiscardHandler)
	}
	cfg.Remembered = maps.Clone(cfg.Remembered)
	budgets, err := lru.New[peer.ID, *rate.Limiter](maxBudgets)
	if err != nil {
		return nil, err
	}
	s := &Service{
		cfg:         cfg,
		host:        cfg.Gate.Host(),
		incarnation: rand.Uint64() | 1,
		budgets:     budgets,
		rekeyed:     cfg.Authority.Rekeyed(),
		wake:        make(chan struct{}, 1),
		recovered:   make(chan struct{}, 1),
		roots:       map[uint32]*ownRoot{},
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	if cfg.Archive != "" {
		if err := s.restore(); err != nil {
			s.cancel()
			return nil, err
		}
		s.running.Go(s.saveRegularly)
	}
	s.started = cfg.Env.Clock.Now()
	s.warmAt = s.started.Add(cfg.WarmUp)
	if err := s.joinGossip(); err != nil {
		s.cancel()
		s.closeArchive()
		return nil, fmt.Errorf("start the directory's gossip: %w", err)
	}
	s.host.SetStreamHandler(wire.DirectoryProtocol, s.serve)

	if len(cfg.Bootstrap) > 0 && !cfg.Source {
		s.waiting = "the directory"
	}
	s.notifiee = &network.NotifyBundle{DisconnectedF: s.disconnected}
	s.host.Network().Notify(s.notifiee)
	s.setBootstrap(cfg.Bootstrap, nil)
	s.running.Go(s.run)
	return s, nil
}

// Close stops the service, and withdraws nothing. It waits for a call of
// Changed that is under way; none follows.
func (s *Service) Close() {
	s.mu.Lock()
	s.cancel() // under the lock, so that SetBootstrap starts nothing once the wait has begun
	s.mu.Unlock()
	s.host.RemoveStreamHandler(wire.DirectoryProtocol)
	s.host.RemoveStreamHandler(wire.GossipProtocol)
	s.host.Network().StopNotify(s.notifiee)
	s.running.Wait()
	for _, p := range s.host.Network().Peers() { // Gossipsub leaves these on a host that lives on.
		s.host.ConnManager().Unprotect(p, "pubsub:"+topicName(s.cfg.Authority.Network()))
	}
	s.changing.Lock()
	defer s.changing.Unlock()
	s.closeArchive()
}

// Records returns the records that have not expired, oldest change first.
func (s *Service) Records() []*directory.Record {
	records, _ := s.since(0)
	return records
}

// Head returns a publisher's head of a type, or nil.
func (s *Service) Head(publisher peer.ID, typ string) *directory.Feed {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.set.Head(publisher, typ)
}

// Waiting says why the directory cannot be read, in words that can follow "waiting for". It is
// empty while the directory can be read.
func (s *Service) Waiting() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.waiting
}

// LastReading returns when the last full reading of the directory began, or zero
// before the first. Changed has been called for all that the bootstrap peer, or
// the stand-in, had then.
func (s *Service) LastReading() (began time.Time, fromStandIns bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.synced, s.syncedByStandIns
}

// Sync returns once Changed has been called for all that the bootstrap peers
// had when Sync was called. It keeps trying until ctx ends.
func (s *Service) Sync(ctx context.Context) error {
	for {
		s.mu.Lock()
		if s.next == nil {
			s.next = newOutcome()
		}
		round := s.next
		s.mu.Unlock()
		signal(s.wake)
		if err := s.await(ctx, round); err != nil {
			return err
		}
		if round.err == nil {
			return nil
		}
	}
}

func (s *Service) since(cursor uint64) (records []*directory.Record, next uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.expireLocked()
	return s.set.Since(cursor), s.set.Cursor()
}

// expireLocked forgets the records that have ended and, after a rekey, those that other members would now refuse.
func (s *Service) expireLocked() {
	s.set.Expire(s.cfg.Env.Clock.Now())
	succession := s.cfg.Authority.Succession()
	if succession.InForce().Generation == s.rekeyed {
		return
	}
	s.rekeyed = succession.InForce().Generation
	s.set.DeleteFunc(func(r *directory.Record) bool {
		if r.Feed == nil {
			return r.Author.Rekeyed != s.rekeyed
		}
		_, err := s.cfg.Verifier.Feed(r.Feed.Header, time.Time{})
		if err == nil {
			_, err = s.cfg.Authority.PastMember(r.Author.Signed, time.Time{})
		}
		return err != nil
	})
}

func (s *Service) verify(signed *wire.SignedRecord) (*directory.Record, error) {
	return directory.Verify(s.cfg.Authority, s.cfg.Verifier, signed, s.cfg.Env.Clock.Now())
}

var errContested = errors.New("another root came first")

// store adds a record to the set and reports it to Changed.
func (s *Service) store(r *directory.Record) error { return s.storeUnless(r, nil) }

// storeUnless is like store, but fails with errContested if contested reports true. That is
// called with the set as it is just before the record would be added.
func (s *Service) storeUnless(r *directory.Record, contested func(*directory.Set) bool) error {
	s.changing.Lock()
	defer s.changing.Unlock()
	if s.ctx.Err() != nil {
		return ErrClosed
	}
	s.mu.Lock()
	err := errContested
	if contested == nil || !contested(&s.set) {
		err = s.set.Put(r)
	}
	s.mu.Unlock()
	if err == nil && s.cfg.Changed != nil {
		s.cfg.Changed(r)
	}
	return err
}

// An outcome's err may be read once done is closed.
type outcome struct {
	done chan struct{}
	err  error
}

func newOutcome() *outcome { return &outcome{done: make(chan struct{})} }

func (o *outcome) finish(err error) {
	o.err = err
	close(o.done)
}

// await waits for an outcome, and returns nil whether that is a success or a failure. It
// returns an error only if it gives up waiting.
func (s *Service) await(ctx context.Context, o *outcome) error {
	select {
	case <-o.done:
		return nil
	case <-s.ctx.Done():
		return ErrClosed
	case <-ctx.Done():
		if what := s.Waiting(); what != "" {
			return fmt.Errorf("waiting for %s: %w", what, ctx.Err())
		}
		return ctx.Err()
	}
}

// pause waits for d, a signal on early, or Close. It reports whether the service is still
// open.
func (s *Service) pause(d time.Duration, early <-chan struct{}) bool {
	select {
	case <-time.After(d):
	case <-early:
	case <-s.ctx.Done():
	}
	return s.ctx.Err() == nil
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
