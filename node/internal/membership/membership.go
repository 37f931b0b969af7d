// Package membership keeps a node in good standing with its key server. It enrols the
// node, renews its statement, follows the schema and the bulletin, and fetches keys
// for the other parts of the node.
package membership

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	ma "github.com/multiformats/go-multiaddr"
	"golang.org/x/time/rate"
	"google.golang.org/protobuf/proto"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/env"
	"github.com/hedgerow-p2p/hedgerow/internal/member"
	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/client"
	"github.com/hedgerow-p2p/hedgerow/node/internal/errkind"
	"github.com/hedgerow-p2p/hedgerow/node/internal/store"
	"github.com/hedgerow-p2p/hedgerow/node/internal/task"
)

// refusedInterval is how often a node that others refuse may ask the key server why.
const refusedInterval = 2 * time.Second

// Config is what a Membership needs.
type Config struct {
	Env   env.Env
	Tasks *task.Group
	Drops *drops.Counter
	// Dir is the folder that Store is in.
	Dir     string
	Store   *store.Store
	Host    host.Host
	Network Network
	// Bootstrap has the peers that the user named.
	Bootstrap []ma.Multiaddr
	// Impatient has each request fail, not wait, while the key server is down.
	Impatient bool
}

// A Membership is safe for concurrent use.
type Membership struct {
	KeyServer *KeyServer

	cfg       Config
	tasks     *task.Group
	current   atomic.Pointer[Snapshot]
	renewed   task.Signal
	bulletins bulletins
	// running is set once other parts of the node may hold keys, and misled if those can no longer be trusted.
	running, misled atomic.Bool
	// passports is nil unless the member is from a partner network.
	passports    *passports
	schemaChecks *rate.Limiter
	// valueChecks and valueCheckFailed hold back CheckSchemaForValue.
	valueChecks      *rate.Limiter
	valueCheckFailed atomic.Pointer[time.Time]
	// saving keeps an older state from reaching the disk after a newer one.
	saving sync.Mutex
}

// New returns a membership that has no snapshot until Enrol gives it one.
func New(cfg Config) (*Membership, error) {
	servers := p2p.Group(slices.Concat(cfg.Network.KeyServer, cfg.Bootstrap))
	m := &Membership{
		KeyServer: &KeyServer{
			Client: client.New(cfg.Env.Clock, cfg.Host, cfg.Network.ID, servers),
			tasks:  cfg.Tasks, store: cfg.Store, impatient: cfg.Impatient,
		},
		cfg:          cfg,
		tasks:        cfg.Tasks,
		renewed:      task.NewSignal(),
		schemaChecks: rate.NewLimiter(rate.Every(schemaCheckInterval), schemaCheckBurst),
		valueChecks:  rate.NewLimiter(rate.Every(schemaCheckInterval), schemaCheckBurst),
	}
	m.bulletins.init()
	m.KeyServer.OnBulletin, m.KeyServer.Pin = m.verifyBulletin, cfg.Network.pin
	origin, err := cfg.Store.Origin()
	if err != nil || origin == nil {
		return m, err
	}
	if m.passports, err = newPassports(cfg, origin); err != nil {
		return nil, err
	}
	m.KeyServer.Passport = m.passports.recent
	return m, nil
}

// Enrol gets the first snapshot. That takes the invite the first time. Later, the
// saved one will do while the key server is down, for as long as its statement holds.
func (m *Membership) Enrol(ctx context.Context) error {
	network := m.cfg.Network
	saved, err := m.resume(network.saved)
	if err != nil {
		return fmt.Errorf("%s: %w", m.cfg.Dir, err)
	}
	w, end := m.tasks.WaitToStart(m.cfg.Dir)
	defer end()
	var failure error
	return m.KeyServer.Ask(ctx, w, Request{
		Ask: func(ctx context.Context) error {
			failure = m.fetch(ctx, network.invite, network.secret)
			return failure
		},
		UseSaved: func() bool {
			// Key servers are upgraded first. While they are old, the node would find nobody to talk to.
			return saved != nil && m.tasks.Clock.Now().Before(saved.Statement.Ends) && !errors.Is(failure, p2p.ErrOldRelease) &&
				!saved.Authority.Replaced(saved.Statement)
		},
	})
}

// resume goes on from the membership that an earlier run has saved, which may be nil. It returns its snapshot, unless
// that comes from an authority which has been replaced.
func (m *Membership) resume(raw *wire.Membership) (*Snapshot, error) {
	if raw == nil {
		return nil, nil
	}
	succession, err := cert.ReadSuccession(raw.GetAuthority(), raw.GetSuccession())
	if err != nil {
		return nil, err
	}
	authority := succession.Authority()
	m.KeyServer.Trust(authority)
	if b, err := savedBulletin(succession, raw.GetBulletin()); !m.cfg.Drops.AddError(err) {
		m.bulletins.offer(b)
	}
	m.followAuthority()
	m.FollowKeyServers()
	saved, err := newSnapshot(raw, authority, nil)
	if errors.Is(err, drops.Forged) && authority.Rekeyed() > 0 || err == nil && authority.Replaced(saved.Statement) {
		m.KeyServer.forgetSaved()
		return nil, nil
	}
	if err == nil {
		m.adopt(saved)
	}
	return saved, err
}

// Start keeps the membership up to date until the node closes.
func (m *Membership) Start(gate *p2p.Gate) {
	statementEpoch := func() credentials.Epoch {
		if s := m.Current(); !s.Authority.Replaced(s.Statement) {
			return s.Statement.Epoch
		}
		return credentials.Epoch{} // Whatever epoch it claims, it is due.
	}
	m.tasks.Go(func() { m.KeepRenewing(m.tasks.Active(), statementEpoch, m.Refresh) })
	m.tasks.Go(func() { m.watchForRevocation(gate) })
	if m.passports != nil {
		m.tasks.Go(m.followHome)
	}
}

// Close frees what New took. The node's tasks must have ended.
func (m *Membership) Close() error {
	if m.passports == nil {
		return nil
	}
	return m.passports.host.Close()
}

// Current returns the latest snapshot. It is nil until Enrol has found one.
func (m *Membership) Current() *Snapshot { return m.current.Load() }

// Renewed is signalled at each new snapshot, for one listener.
func (m *Membership) Renewed() <-chan struct{} { return m.renewed }

// Statement returns what the member shows others now.
func (m *Membership) Statement() *wire.Signed { return m.Current().Statement.Signed }

// Schedule says which epoch is in force when, as far as the node has heard.
func (m *Membership) Schedule() member.Schedule {
	s := m.Current()
	return member.Schedule{
		Calendar: s.Calendar, Rotations: m.Bulletin().Rotations, Prefetch: uint64(max(1, s.raw.GetPrefetch())),
	}
}

// Epoch returns the one in force now.
func (m *Membership) Epoch() credentials.Epoch { return m.Schedule().Epoch(m.tasks.Clock.Now()) }

// Refresh fetches a snapshot. If the member is refused one, all that the node does
// ends with the reason.
func (m *Membership) Refresh(ctx context.Context) error {
	err := m.fetch(ctx, nil, nil)
	if errors.Is(err, errkind.ErrDenied) {
		m.tasks.Deactivate(err)
	}
	return err
}

// fetch asks for a snapshot and stores it, with the invite unless that is nil.
func (m *Membership) fetch(ctx context.Context, invite *wire.Invite, secret []byte) error {
	raw, err := m.KeyServer.Membership(ctx, secret)
	if err != nil {
		return err
	}
	m.verifyBulletin(raw.GetBulletin())
	snapshot, err := newSnapshot(raw, m.KeyServer.Authority(), m.Current())
	switch {
	case err != nil:
		return err
	case m.misled.Load():
		return errMisled // The saved statement must stay the old one, so that the next run drops the saved keys.
	case snapshot.Authority.Replaced(snapshot.Statement):
		return errRekeyedMeanwhile
	}
	m.adopt(snapshot)
	return m.save(invite)
}

// adopt makes a snapshot the current one. Two answers may overtake each other, so one
// with the schema that the bulletin names never gives way to one without it.
func (m *Membership) adopt(next *Snapshot) {
	for {
		last, named := m.Current(), m.Bulletin().SchemaVersion
		if last != nil && last.schemaVersion() == named && next.schemaVersion() != named {
			return
		}
		if m.current.CompareAndSwap(last, next) {
			break
		}
	}
	if m.passports != nil {
		m.passports.setEpochLength(next.Calendar.Length)
	}
	m.renewed.Send()
}

// save stores the latest snapshot and bulletin, with the invite unless that is nil.
func (m *Membership) save(invite *wire.Invite) error {
	m.saving.Lock()
	defer m.saving.Unlock()
	raw := proto.CloneOf(m.Current().raw)
	raw.Bulletin, raw.Succession = m.Bulletin().Signed, m.Current().Authority.Succession().Wire()
	return m.cfg.Store.SaveMembership(invite, raw)
}

// watchForRevocation asks the key server whenever another member refuses this one,
// since a revoked member may be shut out before the bulletin gets to it. So may any member after a rekey.
func (m *Membership) watchForRevocation(gate *p2p.Gate) {
	for active := m.tasks.Active(); ; {
		select {
		case <-gate.Refused():
			_ = m.Refresh(active) // Renewal reports a key server that is down.
			m.tasks.Clock.Sleep(active, refusedInterval)
		case <-active.Done():
			return
		}
	}
}

// followHome brings a revocation or new attributes in the member's home network into
// effect in this one, without waiting for the next keys.
func (m *Membership) followHome() {
	for m.tasks.Clock.Sleep(m.tasks.Active(), m.passports.interval()) {
		_ = m.Refresh(m.tasks.Active()) // Renewal reports a key server that is down.
	}
}
