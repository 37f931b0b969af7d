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

// An instance is a key server under one master key. It only connects its parts, starts them and stops them. Each part
// owns its state and its lock.
type instance struct {
	env     env.Env
	log     *slog.Logger
	drops   drops.Counter
	monitor *fault.Monitor
	tasks   *tasks

	// These parts work on the state folder, and need no network.
	folder  *store.Folder
	issuers *issuing.Issuers
	// authority judges peers. It is ahead of the folder if the server has heard of a rekey elsewhere.
	authority     *cert.Authority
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

// startInstance serves a folder that the caller has locked. It begins anew if a rekey comes meanwhile.
func startInstance(ctx context.Context, config Config) (*instance, error) {
	for {
		s, err := tryInstance(ctx, config)
		if !errors.Is(err, fault.ErrRekeyed) || ctx.Err() != nil {
			return s, err
		}
	}
}

func tryInstance(ctx context.Context, config Config) (*instance, error) {
	folder, err := store.Open(config.Dir)
	if err != nil {
		return nil, err
	}
	s := &instance{
		env:      config.Env,
		log:      config.Log,
		folder:   folder,
		issuers:  issuing.NewIssuers(folder.Keys),
		calendar: credentials.Calendar{Length: folder.Initial.Epoch},
	}
	s.monitor = fault.NewMonitor(s.log, &s.drops)
	s.tasks = newTasks(context.WithoutCancel(ctx), s.log, &s.drops)
	if err := s.start(ctx, config); err != nil {
		return nil, errors.Join(err, s.tasks.close())
	}
	return s, nil
}

func (s *instance) start(ctx context.Context, config Config) error {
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

// openState checks the folder, and builds the parts that need no network.
func (s *instance) openState() error {
	db, clk := s.folder.DB, s.env.Clock
	if err := cmp.Or(s.folder.EnsureOwnKey(), s.pinAuthority()); err != nil {
		return err
	}
	s.tasks.run(db.KeepOpen)
	s.keepPinned()
	s.auditor = audit.NewWriter(db, s.monitor, clk)
	s.tasks.onClose(func() error {
		// By now the host is closed, which ends the requests that were waiting for the network.
		s.tasks.wait()
		return s.auditor.Write()
	})

	var err error
	if s.cache, err = current.NewCache(db, s.issuers.InForce, s.authority); err != nil {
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
	s.issuing = issuing.New(s.issuers, s.calendar, clk, s.limits, s.auditor)
	s.receiver = bulletins.NewReceiver(bulletins.ReceiverConfig{
		Replica: s.folder.Replica != nil, Authority: s.authority,
		DB: db, Cache: s.cache, Roster: s.roster, Monitor: s.monitor, Drops: &s.drops, Clock: clk, Log: s.log,
	})
	s.losses = &bulletins.LossRecorder{Folder: s.folder, Cache: s.cache, Roster: s.roster, Monitor: s.monitor, Clock: clk}
	return nil
}

// pinAuthority starts from the latest succession that the server has met, which may be ahead of its state. If the two
// have different recovery keys, a replica keeps the one that it has pinned, and the primary its operator's.
func (s *instance) pinAuthority() error {
	pinned, err := store.Read(s.folder.DB, store.Tx.Pinned)
	s.authority = s.folder.Keys.Succession.Authority()
	switch {
	case pinned == nil:
	case s.folder.Replica != nil:
		s.authority = pinned.Authority()
	default:
		_ = s.authority.Follow(pinned.Wire())
	}
	return err
}

// openPeer starts the libp2p host with its gate and directory, and builds this server's end of replication.
func (s *instance) openPeer(addrs address.Config) error {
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

	s.gate = p2p.NewGate(s.env, s.host, s.authority, s.ownStatement, &s.drops)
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
			Folder: s.folder, Authority: s.authority, Host: s.host, Cache: s.cache, Roster: s.roster, Monitor: s.monitor, Drops: &s.drops,
			Clock: s.env.Clock, Log: s.log,
		})
		return err
	}
	s.primary = replication.NewPrimary(replication.PrimaryConfig{
		DB: s.folder.DB, Signer: signer, Cache: s.cache, Limits: s.limits,
		Monitor: s.monitor, Drops: &s.drops, Clock: s.env.Clock, Log: s.log,
	})
	return nil
}

func (s *instance) openDirectory(signer *cert.Signer) (err error) {
	config := service.Config{
		Env:         s.env,
		Gate:        s.gate,
		Authority:   s.authority,
		Verifier:    feed.NewVerifier(s.authority),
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

// serveMembers begins to answer requests for keys and commands, and to take the bulletins that members bring.
func (s *instance) serveMembers() {
	handler := &requests.Handler{
		Self:          s.host.ID(),
		Authority:     s.authority,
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
	commands := requests.NewAdminHandler(handler, administration{s.folder, s.limits, s.env.Clock})
	s.host.SetStreamHandler(wire.AdminProtocol, s.tasks.streamHandler(commands.Serve))
	s.gate.HearBulletins(s.receiver.Receive, s.cache.Bulletin)
}

// startAsPrimary stores where the server really is, for later invites and bulletins. It then serves replicas, and
// announces a move if there has been one.
func (s *instance) startAsPrimary(book *bulletins.AddressBook) error {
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

func (s *instance) startMDNS() error {
	if p2p.OnLoopback(s.host.Network().ListenAddresses()) {
		return fault.Invalidf("mDNS cannot help a key server that listens only on loopback; add --listen 0.0.0.0:0")
	}
	mdns, err := nat.StartMDNS(s.host, s.folder.Initial.Network)
	if err == nil {
		s.tasks.onClose(mdns.Close)
	}
	return err
}

func (s *instance) ownStatement() *wire.Signed {
	return s.issuing.ServerStatement(s.host.ID(), s.cache.Policy())
}
