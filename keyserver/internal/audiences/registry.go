// Package audiences is the registry through which publishers find members' audience keys, and members learn which
// publishers allow them. It only passes on what members say. Publishers verify the keys for themselves, and their own
// lists are the ones that count.
package audiences

import (
	"encoding/hex"
	"errors"
	"fmt"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials/audience"
	"github.com/hedgerow-p2p/hedgerow/internal/clock"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/admission"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/audit"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
)

const (
	// maxAllowances is how many of the audiences that a member is in it is told of.
	maxAllowances = 1000
	// ListCost is what storing an audience costs its publisher, beside 1 for each of its members.
	ListCost = 50
)

// A Registry answers requests about audiences. Its state is all in the database. It is safe for concurrent use.
type Registry struct {
	db      *store.DB
	limits  *admission.Limits
	auditor *audit.Writer
	clock   clock.Clock
}

// NewRegistry returns the registry in a database. If that is read-only, as a replica's is, it records nothing.
func NewRegistry(db *store.DB, limits *admission.Limits, auditor *audit.Writer, clock clock.Clock) *Registry {
	return &Registry{db: db, limits: limits, auditor: auditor, clock: clock}
}

// Register stores a device's audience key, unless key is nil or the device has one already. It returns the audiences
// that the member is in.
func (r *Registry) Register(m *admission.Requester, key *wire.Signed) (allowances *wire.Allowances, err error) {
	var known *wire.Signed
	err = r.db.View(func(t store.Tx) (err error) {
		known, err = t.AudienceKey(m.Member)
		if err == nil {
			allowances, err = r.allowances(t, m.Peer)
		}
		return err
	})
	if err != nil || known != nil || key == nil || r.db.ReadOnly() != nil {
		return allowances, err
	}
	if _, err := audience.Verify(m.Policy.Network, m.Peer, key); err != nil {
		return nil, fault.BadRequest(err)
	}
	return allowances, r.db.Update(func(t store.Tx) error {
		// The name may have passed to another device since it was read.
		if holder, err := t.Member(m.Name); holder == nil || holder.Peer != m.Peer {
			return err
		}
		entry := store.AuditEntry{
			Actor: m.Name, Action: "register", Member: m.Name, Peer: m.Peer,
			Detail: "audience key " + audience.Fingerprint(m.Peer, key),
		}
		return errors.Join(t.PutAudienceKey(m.Member, key), t.Audit(r.clock.Now(), entry))
	})
}

// Answer stores a publisher's audience, or looks up a member's key. A request that does neither asks for the audiences
// that the member is in.
func (r *Registry) Answer(m *admission.Requester, req *wire.AudienceRequest) (*wire.AudienceAnswer, error) {
	if req.GetList() != nil {
		return &wire.AudienceAnswer{}, r.storeList(m, req.GetList())
	}
	return store.Read(r.db, func(t store.Tx) (*wire.AudienceAnswer, error) {
		if req.GetLookUp() != nil {
			return r.lookUp(t, m, req.GetLookUp().GetType(), req.GetLookUp().GetName())
		}
		allowances, err := r.allowances(t, m.Peer)
		return &wire.AudienceAnswer{Allowances: allowances}, err
	})
}

func (r *Registry) allowances(t store.Tx, id peer.ID) (*wire.Allowances, error) {
	asOf := r.clock.Now().UnixMilli()
	allowed, err := t.Allowances(hex.EncodeToString(audience.Tag(id)), maxAllowances)
	return &wire.Allowances{AsOf: asOf, Allowed: allowed}, err
}

// lookUp tells a publisher of a type the audience key of a member, and whether that member may subscribe to the type.
func (r *Registry) lookUp(t store.Tx, publisher *admission.Requester, typ, name string) (*wire.AudienceAnswer, error) {
	if _, err := publisher.Policy.Space(typ); err != nil {
		return nil, err
	}
	if err := checkPublisher(publisher, typ); err != nil {
		return nil, err
	}
	now := r.clock.Now()
	m, err := t.Member(name)
	switch {
	case err != nil:
		return nil, err
	case m == nil:
		return nil, fault.BadRequest(
			fmt.Errorf("no member is named %.80q; its own \"hedgerow status\" shows its name", name))
	case m.Status(now) == policy.Revoked:
		return nil, fault.BadRequest(fmt.Errorf("%q has been revoked", name))
	}
	key, err := t.AudienceKey(m)
	if err != nil {
		return nil, err
	}
	if key == nil {
		return nil, fault.BadRequest(fmt.Errorf("%q has no key yet; it registers one when its node joins", name))
	}
	grants := m.WithRules(publisher.Policy.ParsedRules, now).GrantsFor(policy.Subscribe, typ)
	return &wire.AudienceAnswer{Key: key, Peer: []byte(m.Peer), Granted: len(grants) > 0}, nil
}

// storeList writes only if the audience has changed, since a publisher sends it at every start.
func (r *Registry) storeList(m *admission.Requester, list *wire.AudienceList) error {
	next, err := parseList(m.Peer, list.GetTags())
	if err != nil {
		return err
	}
	if r.db.ReadOnly() != nil {
		return fault.Undecided(drops.Stray, "only the primary key server records audiences")
	}
	if err := r.limits.Charge(m.Peer, ListCost+len(next.Tags)); err != nil {
		return err
	}
	typ := list.GetType()
	if _, err := m.Policy.Space(typ); err != nil {
		return err
	}
	last, err := store.Read(r.db, func(t store.Tx) (store.Audience, error) { return t.Audience(typ, m.Member) })
	if err != nil || last.Publisher == m.Peer && slices.Equal(last.Tags, next.Tags) {
		return err
	}
	added, removed := next.Without(last), last.Without(next)
	// A publisher that has lost its grant may still take members off.
	if len(added) > 0 {
		if err := checkPublisher(m, typ); err != nil {
			return err
		}
	}
	if err := r.db.Update(func(t store.Tx) error { return t.PutAudience(typ, m.Member, next) }); err != nil {
		return err
	}
	// This goes with the routine entries, so that no member can push the administrator's out of the log.
	r.auditor.Record("audience", m.Member,
		fmt.Sprintf("%s: %d added, %d removed, %d in all", typ, len(added), len(removed), len(next.Tags)))
	return nil
}

// parseList reads the joined tags of an audience's members.
func parseList(publisher peer.ID, tags []byte) (store.Audience, error) {
	list := store.Audience{Publisher: publisher}
	if len(tags)%audience.TagSize != 0 || len(tags) > audience.MaxMembers*audience.TagSize {
		return list, fault.BadRequest(
			fmt.Errorf("an audience of %d bytes is not a list of at most %d members", len(tags), audience.MaxMembers))
	}
	for tag := range slices.Chunk(tags, audience.TagSize) {
		list.Tags = append(list.Tags, hex.EncodeToString(tag))
	}
	slices.Sort(list.Tags)
	list.Tags = slices.Compact(list.Tags)
	return list, nil
}

func checkPublisher(m *admission.Requester, typ string) error {
	if len(m.GrantsFor(policy.Publish, typ)) > 0 {
		return nil
	}
	return fault.Denied(drops.NotPermitted,
		"%q has no grant to publish %s, so it has no audience there; ask the administrator for one", m.Name, typ)
}
