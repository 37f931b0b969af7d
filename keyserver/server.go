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
	"github.com/hedgerow-p2p/hedgerow/internal/env"
	"github.com/hedgerow-p2p/hedgerow/internal/nat"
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
	// MDNS announces the server on its LAN, to members that look for it there.
	MDNS bool
	// Follow is a token from Admin.AddReplica. It makes an empty Dir a replica's,
	// for which Listen and Announce then count as given to Init. Later runs need none.
	Follow string
	// HTTP is the loopback address of the status API. Empty means none.
	HTTP string
	// Log may be nil.
	Log *slog.Logger
	// Env is for Hedgerow's own simulations, which give each server a clock and a
	// network of its own. Programs leave it unset.
	Env env.Env
}

// A Server is a running key server.
type Server struct {
	env      env.Env
	state    *state
	issuer   *issuer.Issuer
	calendar credentials.Calendar
	now      func() time.Time
	log      *slog.Logger
	host     host.Host
	gate     *p2p.Gate
	records  *service.Service
	signer   *cert.Signer // holds the peer key

	// news is the latest bulletin, which on a replica may be ahead of the policy.
	news      atomic.Pointer[cert.Bulletin]
	book      addressBook
	follower  follower
	asked     lastAsked
	reminders reminders

	policy        atomic.Pointer[policy]
	own           atomic.Pointer[slotStatement]
	roster        roster
	enrolling     chan struct{} // a lock, which is held while waiting for the store
	memberLimit   *limiter[peer.ID]
	strangerLimit *limiter[netip.Prefix]
	partnerLimit  *limiter[string]
	workers       *semaphore.Weighted
	keygens       *semaphore.Weighted // for attribute keys, so that quicker keys do not queue behind them
	writers       *semaphore.Weighted // publishers, who block without keys, do not queue behind subscribers
	drops         drops.Counter
	failures      rate.Sometimes
	issues        issueLog
	meters        meters
	sound         context.Context // ends when damage is found
	giveUp        context.CancelCauseFunc

	mu       sync.Mutex // orders the start of a handler and stop
	running  context.Context
	stop     context.CancelFunc
	handlers sync.WaitGroup
	closers  []func() error // run last to first
	closing  sync.Once
}

// Start serves the network in config.Dir until Close. Members can dial it as
// soon as Start returns. A replica's first run waits for the primary until ctx ends.
func Start(ctx context.Context, config Config) (*Server, error) {
	return start(ctx, config, config.Env.Clock.Now)
}

func start(ctx context.Context, config Config, now func() time.Time) (*Server, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	if config.Follow != "" {
		if err := joinPrimary(ctx, config); err != nil {
			return nil, err
		}
	}
	state, err := loadState(config.Dir)
	if err != nil {
		return nil, err
	}
	s := &Server{
		env:           config.Env,
		state:         state,
		issuer:        issuer.New(state.seed),
		calendar:      credentials.Calendar{Length: state.settings.Epoch},
		now:           now,
		log:           config.Log,
		reminders:     reminders{latest: map[peer.ID]time.Time{}},
		enrolling:     make(chan struct{}, 1),
		memberLimit:   newLimiter[peer.ID](memberRate, memberBurst),
		strangerLimit: newLimiter[netip.Prefix](strangerRate, strangerBurst),
		partnerLimit:  newLimiter[string](partnerChangeRate, partnerChangeBurst),
		keygens:       semaphore.NewWeighted(int64(max(1, runtime.GOMAXPROCS(0)/2))),
		workers:       semaphore.NewWeighted(int64(runtime.GOMAXPROCS(0))),
		writers:       semaphore.NewWeighted(int64(runtime.GOMAXPROCS(0))),
		issues:        issueLog{flushes: make(chan chan struct{})},
		meters:        newMeters(),
		failures:      rate.Sometimes{Interval: failureLogInterval},
	}
	s.running, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	s.sound, s.giveUp = context.WithCancelCause(context.Background())
	if err := s.open(config); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	if err := s.awaitState(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Server) open(config Config) error {
	lock, err := lockFolder(config.Dir)
	if err != nil {
		return err
	}
	s.closers = append(s.closers, lock.Close, func() error { s.handlers.Wait(); return s.writeIssues() })

	if _, err := s.readPolicy(); err != nil {
		return err
	}
	if err := s.state.store.view(transaction.verify); err != nil {
		return err
	}
	if err := s.loadProgress(); err != nil {
		return err
	}
	members, err := s.state.members()
	if err != nil {
		return err
	}
	for _, m := range members {
		for _, id := range m.devices() {
			s.roster.add(id, m.Name)
		}
	}
	if err := s.openPeer(config.Dir, s.state.addresses().with(config.Listen, config.Announce)); err != nil {
		return err
	}
	if config.MDNS {
		if err := s.startMDNS(); err != nil {
			return err
		}
	}
	if config.HTTP != "" {
		if err := s.serveHTTP(config.Dir, config.HTTP); err != nil {
			return err
		}
	}
	s.openAddressBook(filepath.Join(config.Dir, contactsName))
	if s.isReplica() {
		s.handlers.Go(s.follow)
	} else {
		if err := s.recordAddrs(); err != nil {
			return err
		}
		s.host.SetStreamHandler(wire.ReplicaProtocol, s.handler(s.lead))
		s.handlers.Go(s.announce)
	}
	s.handlers.Go(s.keepRemembering)
	s.handlers.Go(s.watch)
	s.handlers.Go(s.upkeep)
	s.handlers.Go(s.keepWritingIssues)
	return nil
}

func (s *Server) openPeer(dir string, addrs addresses) error {
	listen, announce, err := addrs.parse()
	if err != nil {
		return err
	}
	key, err := s.state.seed.peerKey(s.state.identity())
	if err != nil {
		return err
	}
	if s.host, err = p2p.NewHost(s.env, key, listen, announce); err != nil {
		return err
	}
	s.closers = append(s.closers, s.host.Close)

	authority := s.issuer.Authority()
	s.gate = p2p.NewGate(s.env, s.host, authority, s.ownStatement, &s.drops)
	s.gate.Revoke(s.news.Load().Revoked)
	s.signer = cert.NewSigner(authority.Network(), key)
	s.closers = append(s.closers, func() error { s.gate.Close(); return nil })

	config := service.Config{
		Env:       s.env,
		Gate:      s.gate,
		Authority: authority,
		Verifier:  feed.NewVerifier(authority),
		Signer:    s.signer,
		Source:    true,
		Statement: s.ownStatement,
		Archive:   filepath.Join(dir, feedsName),
		Drops:     &s.drops,
		Log:       s.log,
		Changed: func(r *directory.Record) {
			if r.Bulletin != nil && s.isReplica() {
				s.heed(r.Bulletin)
			}
		},
	}
	if s.roster.size() > 0 {
		config.WarmUp = warmUp
	}
	if s.records, err = service.Start(config); err != nil {
		return err
	}
	s.closers = append(s.closers, func() error { s.records.Close(); return nil })

	witness, err := nat.Serve(s.env, s.gate, &s.drops, nat.KeyServer)
	if err != nil {
		return err
	}
	s.closers = append(s.closers, func() error { witness.Close(); return nil })
	s.host.SetStreamHandler(wire.KeysProtocol, s.handler(s.exchange))
	s.gate.HearBulletins(s.hear)
	return nil
}

func (s *Server) startMDNS() error {
	if p2p.OnLoopback(s.host.Network().ListenAddresses()) {
		return invalidf("mDNS cannot help a key server that listens only on loopback; add --listen 0.0.0.0:0")
	}
	service, err := nat.StartMDNS(s.host, s.issuer.Authority().Network())
	if err == nil {
		s.closers = append(s.closers, service.Close)
	}
	return err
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
	if errors.Is(err, errDamaged) {
		s.giveUp(err)
	}
	s.failures.Do(func() { s.log.Error("cannot serve members", "error", err) })
}
