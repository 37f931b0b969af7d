// Package current keeps a running server's view of the whole network: the stored settings in parsed form, and the
// latest bulletin.
package current

import (
	"bytes"
	"errors"
	"sync/atomic"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/credentials/issuer"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
)

// PollInterval is how often a running server looks for changes, and so how soon it notices an admin command.
const PollInterval = 200 * time.Millisecond

// A Policy is one revision of the settings, with all that is derived from them. It is immutable. What is costly to
// work out from the settings, and needed for many requests, belongs here.
type Policy struct {
	*policy.Settings
	// Types is the parsed schema, and Spaces has the credential space of each of its types.
	Types  *schema.Schema
	Spaces map[string]*credentials.Space
	// Lists has the patterns of each type.
	Lists map[string]*List
	// ParsedRules are the settings' Rules.
	ParsedRules []policy.Rule
	// Bulletin is the signed announcement of this revision.
	Bulletin *cert.Bulletin

	// stored is the record that the settings were read from.
	stored []byte
}

// Generation returns the generation of keys in force.
func (p *Policy) Generation() uint32 { return p.Rotations.Generation() }

// Space returns the credential space of a type that a request names, or a refusal.
func (p *Policy) Space(typ string) (*credentials.Space, error) {
	if _, err := p.Types.Type(typ); err != nil {
		return nil, fault.BadRequest(err)
	}
	return p.Spaces[typ], nil
}

// WithLeastPrefetch returns a copy of the policy under which keys are issued only one epoch ahead.
func (p *Policy) WithLeastPrefetch() *Policy {
	limited, settings := *p, *p.Settings
	settings.Prefetch = 0
	limited.Settings = &settings
	return &limited
}

// A Cache has the latest policy that was read from the database, and the latest bulletin from any source. It is safe
// for concurrent use.
type Cache struct {
	db     *store.DB
	issuer *issuer.Issuer
	// rekeyed is the generation with which the issuer's authority began.
	rekeyed uint32
	// heard follows each policy's succession, and may be ahead of it.
	heard *cert.Authority

	// policy is stored only during a transaction. Those run one at a time, so an older one never replaces a newer.
	policy   atomic.Pointer[Policy]
	bulletin atomic.Pointer[cert.Bulletin]
}

// NewCache reads the policy from db, and signs bulletins as the issuer. heard is the authority by which the server
// judges its peers.
func NewCache(db *store.DB, issuer *issuer.Issuer, heard *cert.Authority) (*Cache, error) {
	c := &Cache{db: db, issuer: issuer, rekeyed: issuer.Authority().Rekeyed(), heard: heard}
	_, err := c.Refresh()
	return c, err
}

// Policy returns the policy that was last read, without touching the disk.
func (c *Cache) Policy() *Policy { return c.policy.Load() }

// Refresh reads the policy anew.
func (c *Cache) Refresh() (*Policy, error) { return store.Read(c.db, c.PolicyIn) }

// PolicyIn returns the policy that a transaction sees. A member must be judged by the policy of the transaction that
// read its record. Otherwise one that was revoked in between could be given the next generation's keys.
//
// After a rekey it returns fault.ErrRekeyed, so nothing of the new generations is ever made from the old seed.
func (c *Cache) PolicyIn(t store.Tx) (*Policy, error) {
	if last := c.policy.Load(); last != nil && bytes.Equal(last.stored, t.StoredSettings()) {
		return last, nil
	}
	settings, err := t.Settings()
	if err != nil {
		return nil, err
	}
	if settings.Authority().Generation != c.rekeyed {
		return nil, fault.ErrRekeyed
	}
	types, err := t.Schema(settings)
	if err != nil {
		return nil, err
	}
	rules, err := t.Rules(settings)
	if err != nil {
		return nil, err
	}
	signed := c.issuer.Signer().Sign(cert.BulletinDomain, wire.Marshal(settings.Bulletin()))
	bulletin, err := c.issuer.Authority().Bulletin(signed)
	if err != nil {
		return nil, err
	}
	spaces, lists := map[string]*credentials.Space{}, map[string]*List{}
	for _, typ := range types.Types {
		spaces[typ.Name] = credentials.NewSpace(settings.Network, typ)
		if lists[typ.Name], err = c.listIn(t, settings, typ.Name); err != nil {
			return nil, err
		}
	}
	p := &Policy{Settings: settings, Types: types, Spaces: spaces, Lists: lists, ParsedRules: rules, Bulletin: bulletin}
	p.stored = bytes.Clone(t.StoredSettings())
	_ = c.heard.Follow(settings.SignedSuccession()) // A replica keeps the recovery key that it has pinned.
	c.policy.Store(p)
	c.Offer(bulletin)
	return p, nil
}

// CheckAuthority returns an error if the server has heard of a rekey that its own state does not have.
func (c *Cache) CheckAuthority() error {
	if c.heard.Rekeyed() > c.rekeyed {
		return ErrReplaced
	}
	return nil
}

// ErrReplaced is why a server that has heard of a rekey elsewhere issues no keys.
var ErrReplaced = errors.New("the network has been rekeyed, and this key server does not have the new master key; " +
	"a replica that is still trusted gets it from the primary; stop any other, or rekey it if it is to be the primary")

// Bulletin returns the latest bulletin. On a replica it may be ahead of the policy.
func (c *Cache) Bulletin() *cert.Bulletin { return c.bulletin.Load() }

// Offer keeps a verified bulletin if it is newer than the latest. A replica may hear one from a member before it has
// the state that goes with it, which is how it finds a primary that has moved.
func (c *Cache) Offer(b *cert.Bulletin) {
	if len(b.KeyServers) == 0 {
		return
	}
	for {
		last := c.bulletin.Load()
		if last != nil && !b.Supersedes(last) || c.bulletin.CompareAndSwap(last, b) {
			return
		}
	}
}
