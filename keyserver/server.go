package keyserver

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/credentials/issuer"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/directory"
	"github.com/hedgerow-p2p/hedgerow/internal/directory/service"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	// Root records live in memory. After a restart the directory holds its replies
	// for warmUp, so that running members can put their records back first.
	warmUp = 2500 * time.Millisecond
	// A lasting fault is logged once in each failureLogInterval.
	failureLogInterval = 10 * time.Second
)

// Config says how to run a key server.
type Config struct {
	// Dir is the state folder that Init filled.
	Dir string
	// Listen and Announce replace those given to Init, for this run. Invites
	// hold the addresses of the latest run.
	Listen, Announce []string
	// HTTP is the loopback address of the status API. Empty means none.
	HTTP string
	// Log may be nil.
	Log *slog.Logger
}

// A Server is a running key server.
type Server struct {
	state    *state
	issuer   *issuer.Issuer
	calendar credentials.Calendar
	now      func() time.Time
	log      *slog.Logger
	host     host.Host
	gate     *p2p.Gate
	records  *service.Service

	policy        atomic.Pointer[policy]
	own           atomic.Pointer[slotStatement]
	roster        roster
	enrolling     sync.Mutex
	memberLimit   *limiter[peer.ID]
	strangerLimit *limiter[netip.Prefix]
	workers       *semaphore.Weighted
	drops         drops.Counter
	failures      rate.Sometimes

	mu       sync.Mutex // orders the start of a handler and stop
	running  context.Context
	stop     context.CancelFunc
	handlers sync.WaitGroup
	closers  []func() error // run last to first
	closing  sync.Once
}

// Start serves the network in config.Dir until Close. Members can dial it as
// soon as Start returns.
func Start(ctx context.Context, config Config) (*Server, error) {
	return start(ctx, config, time.Now)
}

func start(ctx context.Context, config Config, now func() time.Time) (*Server, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	state, err := loadState(config.Dir)
	if err != nil {
		return nil, err
	}
	s := &Server{
		state:         state,
		issuer:        issuer.New(state.seed),
		calendar:      credentials.Calendar{Length: state.settings.Epoch},
		now:           now,
		log:           cmp.Or(config.Log, slog.New(slog.DiscardHandler)),
		memberLimit:   newLimiter[peer.ID](memberRate, memberBurst),
		strangerLimit: newLimiter[netip.Prefix](strangerRate, strangerBurst),
		workers:       semaphore.NewWeighted(int64(runtime.GOMAXPROCS(0))),
		failures:      rate.Sometimes{Interval: failureLogInterval},
	}
	s.running, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	if err := s.open(config); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Server) open(config Config) error {
	lock, err := lockFolder(config.Dir)
	if err != nil {
		return err
	}
	s.closers = append(s.closers, lock.Close, func() error { s.handlers.Wait(); return nil })

	if _, err := s.readPolicy(); err != nil {
		return err
	}
	members, err := s.state.members()
	if err != nil {
		return err
	}
	for _, m := range members {
		if m.Peer != "" {
			s.roster.add(m.Peer, m.Name)
		}
	}
	if err := s.openPeer(config.Dir, s.state.settings.Addresses.with(config.Listen, config.Announce)); err != nil {
		return err
	}
	if config.HTTP != "" {
		if err := s.serveHTTP(config.Dir, config.HTTP); err != nil {
			return err
		}
	}
	if err := s.recordAddrs(); err != nil {
		return err
	}
	s.handlers.Go(s.watch)
	return nil
}

func (s *Server) openPeer(dir string, addrs addresses) error {
	listen, announce, err := addrs.parse()
	if err != nil {
		return err
	}
	key, err := s.state.seed.peerKey()
	if err != nil {
		return err
	}
	if s.host, err = p2p.NewHost(key, listen, announce); err != nil {
		return err
	}
	s.closers = append(s.closers, s.host.Close)

	authority := s.issuer.Authority()
	s.gate = p2p.NewGate(s.host, authority, s.ownStatement, &s.drops)
	s.gate.Revoke(s.policy.Load().bulletin.Revoked)
	s.closers = append(s.closers, func() error { s.gate.Close(); return nil })

	config := service.Config{
		Gate:      s.gate,
		Authority: authority,
		Verifier:  feed.NewVerifier(authority),
		Signer:    cert.NewSigner(authority.Network(), key),
		Statement: s.ownStatement,
		Archive:   filepath.Join(dir, feedsName),
		Drops:     &s.drops,
		Log:       s.log,
		Changed:   func(*directory.Record) {},
	}
	if s.roster.size() > 0 {
		config.WarmUp = warmUp
	}
	if s.records, err = service.Start(config); err != nil {
		return err
	}
	s.closers = append(s.closers, func() error { s.records.Close(); return nil })

	s.host.SetStreamHandler(wire.KeysProtocol, s.serveKeys)
	return nil
}

// recordAddrs lets later invites and bulletins point at where the server really is.
func (s *Server) recordAddrs() error {
	return s.state.change(s.now(), func(_ transaction, current *settings) error {
		current.Reachable = forInvites(s.host.Addrs())
		return nil
	})
}

// enter registers a handler, unless the server is closing.
func (s *Server) enter() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running.Err() != nil {
		return false
	}
	s.handlers.Add(1)
	return true
}

// Addrs returns the addresses that members can dial, with the peer id.
func (s *Server) Addrs() []string { return p2p.Addrs(s.host) }

// Close stops the server and frees its folder. Later calls do nothing.
func (s *Server) Close() (err error) {
	s.closing.Do(func() {
		s.mu.Lock()
		s.stop()
		s.mu.Unlock()
		for _, closer := range slices.Backward(s.closers) {
			err = errors.Join(err, closer())
		}
	})
	return err
}

func (s *Server) logFailure(err error) {
	s.failures.Do(func() { s.log.Error("cannot serve members", "error", err) })
}
