package keyserver

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"path/filepath"
	"time"

	"github.com/libp2p/go-libp2p/core/host"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/credentials/issuer"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/directory"
	"github.com/hedgerow-p2p/hedgerow/internal/directory/service"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/env"
	"github.com/hedgerow-p2p/hedgerow/internal/metrics"
	"github.com/hedgerow-p2p/hedgerow/internal/nat"
	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/address"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/admission"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/audiences"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/audit"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/bulletins"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/current"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/issuing"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/replication"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/requests"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
)

// Root records live in memory. After a restart the directory holds its replies for warmUp, so that running members can
// put their records back first.
const warmUp = 2500 * time.Millisecond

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
	// HTTP is the address of the status API. Empty means none, whatever the next three fields say. It must be on
	// loopback, unless TLSCert or BehindProxy is set; the server then also serves plain HTTP on a loopback port.
	// Port 0 means the last run's port if that is free, or else any.
	HTTP string
	// TLSCert and TLSKey name the PEM files with which to serve HTTP over TLS. They may be replaced while it runs.
	TLSCert, TLSKey string
	// BehindProxy allows plain HTTP beyond loopback, for when a proxy encrypts the traffic or only trusted programs
	// can reach the address.
	BehindProxy bool
	// Log may be nil.
	Log *slog.Logger
	// Env is for Hedgerow's own simulations, which give each server a clock and a
	// network of its own. Programs leave it unset.
	Env env.Env
}

// A Server is a running key server. It is safe for concurrent use.
type Server struct {
	// A Server only connects its parts, starts them and stops them. Each part owns its state and its lock.

	env     env.Env
	log     *slog.Logger
	drops   drops.Counter
	monitor *fault.Monitor
	tasks   *tasks

	// These parts work on the state folder, and need no network.
	folder        *store.Folder
	issuer        *issuer.Issuer
	calendar      credentials.Calendar
	cache         *current.Cache
	roster        *admission.Roster
	limits        *admission.Limits
	authenticator *admission.Authenticator
	auditor       *audit.Writer
	issuing       *issuing.Service
	receiver      *bulletins.Receiver
	losses        *bulletins.LossRecorder

	// These parts talk to peers. Exactly one of primary and follower is set.
	host      host.Host
	gate      *p2p.Gate
	directory *service.Service
	primary   *replication.Primary
	follower  *replication.Follower

	metrics http.Handler
}

// Start serves the network in config.Dir until Close. Members can dial it as soon as Start returns. A replica's first
// run waits for the primary until ctx ends.
func Start(ctx context.Context, config Config) (*Server, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	// This comes first, since a replica can join only once with its token.
	if err := config.checkHTTP(); err != nil {
		return nil, err
	}
	log := cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	if config.Follow != "" {
		err := replication.Join(ctx, replication.JoinConfig{
			Dir: config.Dir, Token: config.Follow, Listen: config.Listen, Announce: config.Announce,
			Env: config.Env, Log: log,
		})
		if err != nil {
			return nil, err
		}
	}
	folder, err := store.Open(config.Dir)
	if err != nil {
		return nil, err
	}
	s := &Server{
		env:      config.Env,
		log:      log,
		folder:   folder,
		issuer:   issuer.New(folder.Seed),
		calendar: credentials.Calendar{Length: folder.Initial.Epoch},
	}
	s.monitor = fault.NewMonitor(log, &s.drops)
	s.tasks = newTasks(context.WithoutCancel(ctx), log, &s.drops)
	if err := s.start(ctx, config); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Server) start(ctx context.Context, config Config) error {
	if err := s.openState(); err != nil {
		return err
	}
	if err := s.openPeer(s.folder.Addresses().With(config.Listen, config.Announce)); err != nil {
		return err
	}
	if s.primary != nil {
		if err := s.losses.Start(); err != nil {
			return err
		}
		s.tasks.run(s.losses.Run)
	}
	s.serveMembers()
	if config.MDNS {
		if err := s.startMDNS(); err != nil {
			return err
		}
	}
	if config.HTTP != "" {
		if err := s.serveHTTP(config.reach()); err != nil {
			return err
		}
	}
	book := bulletins.OpenAddressBook(filepath.Join(s.folder.Dir, store.ContactsName), s.gate, s.monitor, s.log)
	if s.follower != nil {
		s.tasks.run(s.follower.Run)
	} else if err := s.startAsPrimary(book); err != nil {
		return err
	}
	s.tasks.run(func(ctx context.Context) { book.Run(ctx, s.env.Clock) })
	s.tasks.run(s.auditor.Run)
	s.tasks.run(s.watchPolicy)
	s.tasks.run(s.watchFolder)
	if s.follower != nil {
		return s.follower.AwaitState(ctx)
	}
	return nil
}

// openState locks the folder, checks it, and builds the parts that need no network.
func (s *Server) openState() error {
	db, clk := s.folder.DB, s.env.Clock
	lock, err := store.Lock(s.folder.Dir)
	if err != nil {
		return err
	}
	s.tasks.onClose(lock.Close)
	s.auditor = audit.NewWriter(db, s.monitor, clk)
	s.tasks.onClose(func() error {
		// By now the host is closed, which ends the requests that were waiting for the network.
		s.tasks.wait()
		return s.auditor.Write()
	})

	s.cache, err = current.NewCache(db, s.issuer)
	if err != nil {
		return err
	}
	if err := db.View(store.Tx.Verify); err != nil {
		return err
	}
	members, err := db.Members()
	if err != nil {
		return err
	}
	s.roster = admission.NewRoster(members)
	s.limits = admission.NewLimits(clk)
	s.authenticator = admission.NewAuthenticator(admission.Config{
		DB: db, Cache: s.cache, Roster: s.roster, Limits: s.limits, Monitor: s.monitor, Clock: clk, Log: s.log,
	})
	s.issuing = issuing.New(s.issuer, s.calendar, clk, s.limits, s.auditor)
	s.receiver = bulletins.NewReceiver(bulletins.ReceiverConfig{
		Replica: s.folder.Replica != nil, Authority: s.issuer.Authority(),
		DB: db, Cache: s.cache, Roster: s.roster, Monitor: s.monitor, Drops: &s.drops, Clock: clk, Log: s.log,
	})
	s.losses = &bulletins.LossRecorder{Folder: s.folder, Cache: s.cache, Roster: s.roster, Monitor: s.monitor, Clock: clk}
	return nil
}

// openPeer starts the libp2p host with its gate and directory, and builds this server's end of replication.
func (s *Server) openPeer(addrs address.Config) error {
	listen, announce, err := addrs.Parse()
	if err != nil {
		return err
	}
	key, err := s.folder.PeerKey()
	if err != nil {
		return err
	}
	s.host, err = p2p.NewHost(s.env, key, listen, announce)
	if err != nil {
		return err
	}
	s.tasks.onClose(s.host.Close)

	s.gate = p2p.NewGate(s.env, s.host, s.issuer.Authority(), s.ownStatement, &s.drops)
	s.gate.Revoke(s.cache.Bulletin().Revoked)
	s.gate.WarnOfOldPeers(s.log, s.roster.Name)
	s.tasks.onClose(func() error { s.gate.Close(); return nil })

	signer := cert.NewSigner(s.folder.Initial.Network, key)
	if err := s.openDirectory(signer); err != nil {
		return err
	}
	witness, err := nat.Serve(s.env, s.gate, &s.drops, nat.KeyServer)
	if err != nil {
		return err
	}
	s.tasks.onClose(func() error { witness.Close(); return nil })
	if s.folder.Replica != nil {
		s.follower, err = replication.NewFollower(replication.FollowerConfig{
			DB: s.folder.DB, Host: s.host, Cache: s.cache, Roster: s.roster, Drops: &s.drops,
			Clock: s.env.Clock, Log: s.log,
		})
		return err
	}
	s.primary = replication.NewPrimary(replication.PrimaryConfig{
		DB: s.folder.DB, Seed: s.folder.Seed, Signer: signer, Cache: s.cache, Limits: s.limits,
		Monitor: s.monitor, Drops: &s.drops, Clock: s.env.Clock, Log: s.log,
	})
	return nil
}

func (s *Server) openDirectory(signer *cert.Signer) (err error) {
	config := service.Config{
		Env:         s.env,
		Gate:        s.gate,
		Authority:   s.issuer.Authority(),
		Verifier:    feed.NewVerifier(s.issuer.Authority()),
		Signer:      signer,
		Source:      true,
		Statement:   s.ownStatement,
		Archive:     filepath.Join(s.folder.Dir, store.FeedsName),
		ArchiveLost: s.losses.ArchiveLost,
		Drops:       &s.drops,
		Log:         s.log,
		Changed: func(r *directory.Record) {
			if r.Bulletin != nil && s.folder.Replica != nil {
				s.cache.Offer(r.Bulletin)
			}
		},
	}
	if s.roster.Size() > 0 {
		config.WarmUp = warmUp
	}
	s.directory, err = service.Start(config)
	if err != nil {
		return err
	}
	s.tasks.onClose(func() error { s.directory.Close(); return nil })
	return nil
}

// serveMembers begins to answer requests for keys, and to take the bulletins that members bring.
func (s *Server) serveMembers() {
	handler := &requests.Handler{
		Self:          s.host.ID(),
		Authority:     s.issuer.Authority(),
		Clock:         s.env.Clock,
		Cache:         s.cache,
		Authenticator: s.authenticator,
		Issuing:       s.issuing,
		Audiences:     audiences.NewRegistry(s.folder.DB, s.limits, s.auditor, s.env.Clock),
		Auditor:       s.auditor,
		Monitor:       s.monitor,
		Meters:        requests.NewMeters(),
	}
	if s.follower != nil {
		handler.Replica, handler.ReadOnly = s.follower, s.folder.DB.ReadOnly()
	}
	s.metrics = metrics.Handler(s.measure, handler.Meters.Collectors()...)
	s.host.SetStreamHandler(wire.KeysProtocol, s.tasks.streamHandler(handler.Serve))
	s.gate.HearBulletins(s.receiver.Receive, s.cache.Bulletin)
}

// startAsPrimary stores where the server really is, for later invites and bulletins. It then serves replicas, and
// announces a move if there has been one.
func (s *Server) startAsPrimary(book *bulletins.AddressBook) error {
	err := s.folder.DB.Change(s.env.Clock.Now(), func(_ store.Tx, settings *policy.Settings) error {
		settings.Reachable = address.ForInvites(s.host.Addrs())
		return nil
	})
	if err != nil {
		return err
	}
	s.host.SetStreamHandler(wire.ReplicaProtocol, s.tasks.streamHandler(s.primary.Serve))
	announcer := &bulletins.Announcer{
		Host: s.host, Gate: s.gate, Book: book, Cache: s.cache, Membership: s.authenticator,
		Monitor: s.monitor, Clock: s.env.Clock, Log: s.log,
	}
	s.tasks.run(announcer.Run)
	return nil
}

func (s *Server) startMDNS() error {
	if p2p.OnLoopback(s.host.Network().ListenAddresses()) {
		return fault.Invalidf("mDNS cannot help a key server that listens only on loopback; add --listen 0.0.0.0:0")
	}
	mdns, err := nat.StartMDNS(s.host, s.folder.Initial.Network)
	if err == nil {
		s.tasks.onClose(mdns.Close)
	}
	return err
}

func (s *Server) ownStatement() *wire.Signed {
	return s.issuing.ServerStatement(s.host.ID(), s.cache.Policy())
}

// Addrs returns the addresses that members can dial, with the peer id.
func (s *Server) Addrs() []string { return p2p.Addrs(s.host) }

// Close stops the server and frees its folder. Later calls do nothing.
func (s *Server) Close() error { return s.tasks.close() }

// Done is closed if the server finds its master key or database damaged. It then issues nothing more, and the caller
// should Close it.
func (s *Server) Done() <-chan struct{} { return s.monitor.Damaged() }

// Err is nil until Done is closed, and then names the damaged file.
func (s *Server) Err() error { return s.monitor.Damage() }
