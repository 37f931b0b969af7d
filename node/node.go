// Package node runs a member of a Hedgerow network inside a Go program.
//
// [Open] joins the network, [Node.Subscribe] receives the events that match a
// filter, and [Node.Publish] sends them. All methods are safe for concurrent use.
//
// The reports, such as [Status], [Topology] and [Diagnosis], are the HTTP API's
// answers. To see their fields, run for instance
//
//	go doc github.com/hedgerow-p2p/hedgerow/internal/api Status
package node

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"golang.org/x/time/rate"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/dissemination"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/directory/service"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/env"
	"github.com/hedgerow-p2p/hedgerow/internal/member"
	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/client"
	"github.com/hedgerow-p2p/hedgerow/node/internal/store"
	"github.com/hedgerow-p2p/hedgerow/node/internal/survey"
)

// What Close waits for, at most.
const (
	closeFlushTimeout  = 5 * time.Second
	closeSeatsTimeout  = 6 * time.Second
	closeRecordTimeout = 2 * time.Second
)

// A Node is one member of one network.
type Node struct {
	env      env.Env
	dir      string
	routing  Routing
	split    int
	coding   feed.Coding
	log      *slog.Logger
	drops    drops.Counter
	waits    waits
	durables durables
	// announces is set if the user chose the addresses that others dial.
	announces bool
	// impatient is set in the doctor's node, which asks the key server only once.
	impatient bool

	store      *store.Store
	host       host.Host
	around     surroundings
	keys       *client.Client
	given      givenPeers
	membership atomic.Pointer[membership]
	news       atomic.Pointer[news]
	saving     sync.Mutex
	signer     *cert.Signer
	secrets    *feed.Secrets
	gate       *p2p.Gate
	links      *p2p.Links
	directory  *service.Service
	crawler    *survey.Crawler
	http       *httpServer
	keeper     keeper
	attributes attributeKeys
	// courier is nil unless the member is from a partner network.
	courier   *courier
	audiences audiences

	schemaChecks *rate.Limiter
	// adopted is signalled at each new membership.
	adopted chan struct{}

	// open ends when Close is called, and running when Close has nothing left to say.
	open, running context.Context
	shut, stop    context.CancelFunc
	// active ends with open, or when the member is revoked. Its cause says which.
	active     context.Context
	deactivate context.CancelCauseFunc
	tasks      sync.WaitGroup
	closeOnce  sync.Once
	closeErr   error

	// mu guards the core and the fields below. Nothing blocks while holding it.
	mu            sync.Mutex
	core          *member.Member
	view          member.View
	changed       chan struct{}
	announcing    int
	subscriptions map[member.SubscriptionID]*Subscription
	lastID        member.SubscriptionID
	publishers    map[string]*publisher
	meters        meters
}

// Open starts a node and returns once it has joined its network. While the key
// server or the bootstrap peers are down it keeps trying, and logs what it
// waits for, until ctx ends. ctx does not limit the life of the node.
//
// A member that was invited as a relay also waits until its seats are ready.
func Open(ctx context.Context, config Config) (*Node, error) {
	settings, err := config.check()
	if err != nil {
		return nil, err
	}
	n := newNode(ctx, settings)
	if err := n.start(ctx, settings); err != nil {
		_ = n.release() // the first error says more
		return nil, err
	}
	if err := n.takeRelaySeats(ctx); err != nil {
		_ = n.Close()
		return nil, err
	}
	n.tasks.Go(n.keepRelaying)
	return n, nil
}

func newNode(ctx context.Context, settings settings) *Node {
	n := &Node{
		env:           settings.Env,
		dir:           settings.Dir,
		routing:       settings.Routing,
		split:         settings.Split,
		coding:        feed.Coding{Redundancy: settings.Redundancy, Permute: settings.PCoding},
		announces:     len(settings.announce) > 0,
		log:           settings.Log,
		secrets:       feed.NewSecrets(),
		schemaChecks:  rate.NewLimiter(rate.Every(schemaCheckInterval), schemaCheckBurst),
		adopted:       make(chan struct{}, 1),
		subscriptions: map[member.SubscriptionID]*Subscription{},
		publishers:    map[string]*publisher{},
	}
	n.attributes.turn, n.attributes.held = make(chan struct{}, 1), map[credentials.Epoch]*wire.AttributeKey{}
	n.running, n.stop = context.WithCancel(context.Background())
	n.open, n.shut = context.WithCancel(n.running)
	n.active, n.deactivate = context.WithCancelCause(context.Background())
	context.AfterFunc(n.open, func() { n.deactivate(ErrClosed) })
	n.news.Store(&news{Bulletin: &cert.Bulletin{}, outdated: make(chan struct{})})
	return n
}

func (n *Node) start(ctx context.Context, settings settings) error {
	key, err := n.enrol(ctx, &settings)
	if err != nil {
		return err
	}
	if err := n.connect(key, settings); err != nil {
		return err
	}
	n.tasks.Go(n.tick)
	n.tasks.Go(n.keepRemembering)
	n.tasks.Go(n.renewMembership)
	n.tasks.Go(n.keepPassport)
	n.tasks.Go(n.watchForRevocation)
	n.tasks.Go(n.keepListing)
	if err := n.readDirectory(ctx); err != nil {
		return err
	}
	n.watchReach(ctx, settings)
	if settings.HTTP != "" {
		n.http, err = n.serveHTTP(settings.HTTP)
	}
	return err
}

// connect starts the core and the protocols that need a membership.
func (n *Node) connect(key ed25519.PrivateKey, settings settings) error {
	authority := n.membership.Load().authority
	statement := func() *wire.Signed { return n.membership.Load().member.Signed }
	verifier := feed.NewVerifier(authority)
	remembered, err := n.store.Contacts()
	if err != nil {
		return err
	}
	if err := n.openLog(verifier, settings.RetainBytes); err != nil {
		return err
	}
	var seed [32]byte
	rand.Read(seed[:])

	// Peers may call at once, and must find every part in place.
	n.mu.Lock()
	defer n.mu.Unlock()
	n.signer = cert.NewSigner(authority.Network(), key)
	n.gate = p2p.NewGate(n.env, n.host, authority, statement, &n.drops)
	n.gate.HearBulletins(n.hear)
	n.core = member.New(member.Config{
		Self:      n.host.ID(),
		ContactOf: n.contactOf,
		Degree:    settings.Degree,
		Mode:      dissemination.Mode(settings.Routing),
		Relay:     n.membership.Load().member.Relay,
		Apart:     settings.Split > 1,
		Recovery:  settings.recovery,
		View:      &n.view,
		Seed:      seed,
		Drops:     &n.drops,
	}, n.env.Clock.Now())
	n.core.Tick(n.epoch(n.env.Clock.Now()))
	first := n.news.Load()
	n.enforce(first.Bulletin)
	n.tasks.Go(func() { n.keepHeeding(first) })
	n.recallFeeds()
	n.startSurveys(settings.ShareLinks)
	n.links = p2p.NewLinks(n.gate, verifier, &n.drops, linkHandler{n})
	if err := n.serveOthers(); err != nil {
		return err
	}
	n.directory, err = service.Start(service.Config{
		Env:        n.env,
		Gate:       n.gate,
		Authority:  authority,
		Verifier:   verifier,
		Signer:     n.signer,
		Statement:  statement,
		Bootstrap:  n.followKeyServers(),
		Remembered: remembered,
		Drops:      &n.drops,
		Log:        n.log,
		Changed:    n.onRecord,
	})
	return err
}

func (n *Node) readDirectory(ctx context.Context) error {
	w, end := n.waitToStart()
	defer end()
	w.set("a bootstrap peer, or a member met before, to answer")
	return n.directory.Sync(ctx)
}

// Name returns the member's name, as the invite gave it.
func (n *Node) Name() string { return n.membership.Load().member.Name }

// Schema returns the network's schema, in TOML.
func (n *Node) Schema() string { return n.parsedSchema().Source }

func (n *Node) parsedSchema() *schema.Schema { return n.membership.Load().schema }

// Close ends the node's feeds and subscriptions, lets its children move to
// other parents, and stops it. It waits a few seconds at most for each, and
// returns an error if a root, or its own log, lacks some of what was published.
func (n *Node) Close() error {
	n.closeOnce.Do(func() {
		n.shut()
		flushErr := n.closeFeeds()
		n.leaveTrees()
		n.awaitAtMost(closeFlushTimeout, func() bool { return !n.keeper.writing })
		if n.http != nil {
			n.http.close()
		}
		n.rememberContacts()
		if n.closeErr = n.release(); flushErr != nil {
			n.closeErr = flushErr
		}
	})
	return n.closeErr
}

func (n *Node) endSubscriptions(cause error) {
	n.mu.Lock()
	subscriptions := sortedValues(n.subscriptions)
	n.mu.Unlock()
	for _, s := range subscriptions {
		s.end(cause)
	}
}

func (n *Node) leaveTrees() {
	n.endSubscriptions(ErrClosed)
	if errors.Is(n.Err(), ErrDenied) {
		return // Nobody listens to a revoked member.
	}
	n.awaitAtMost(closeSeatsTimeout, func() bool { return len(n.core.Seats()) == 0 })
	n.awaitAtMost(closeRecordTimeout, func() bool { return n.announcing == 0 })
}

// release stops whatever has been started.
func (n *Node) release() error {
	// Under the lock, so that no step starts a task once the wait has begun.
	n.mu.Lock()
	n.stop()
	n.mu.Unlock()
	n.tasks.Wait()
	if n.directory != nil {
		n.directory.Close()
	}
	if n.links != nil {
		n.links.Close()
		n.around.closeNAT()
		n.gate.Close()
	}
	if n.keeper.Journal != nil {
		n.keeper.Close()
	}
	var err error
	if n.around.mdns != nil {
		err = n.around.mdns.Close()
	}
	if n.host != nil {
		err = errors.Join(err, n.host.Close())
	}
	if n.courier != nil {
		err = errors.Join(err, n.courier.host.Close())
	}
	if n.store != nil {
		if storeErr := n.store.Close(); storeErr != nil {
			err = storeErr
		}
	}
	return err
}

// whileOpen returns a context that also ends, with Err as its cause, when the
// node is closed or revoked.
func (n *Node) whileOpen(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(n.active, func() { cancel(n.Err()) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}
