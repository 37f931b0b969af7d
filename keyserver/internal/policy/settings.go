// Package policy is the model of who may do what in a network: its settings, members, grants, rules, partners and
// replicas, and the questions that can be asked of them. It does no I/O.
//
// These types are the records of state.db, so their JSON names must never change. Package keyserver has the forms in
// which programs see them.
package policy

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/address"
)

const (
	// MinEpoch and MaxEpoch bound how long keys last.
	MinEpoch = time.Second
	MaxEpoch = 365 * 24 * time.Hour

	// maxRotations is how many rotations the settings remember. A bulletin lists the latest bulletinRotations.
	maxRotations      = 4096
	bulletinRotations = 64
	// maxRevoked is how many revocations fit in a bulletin. A peer that is pushed off the list gets no keys either,
	// but other members shut it out only when its statement expires.
	maxRevoked = 768
	// maxRemovals is how many removed partners and replicas the settings remember.
	maxRemovals = 128
)

// Settings are what holds for the whole network.
type Settings struct {
	// Version is that of the database's format.
	Version int                 `json:"version"`
	Network credentials.Network `json:"network"`
	// Created is zero in a network that an earlier release made.
	Created time.Time `json:"created,omitzero"`
	// Succession is nil until the network has a recovery key.
	Succession *cert.Succession `json:"succession,omitempty"`
	// Peer is the primary's peer id.
	Peer          peer.ID             `json:"peer"`
	Schema        string              `json:"schema"`
	SchemaVersion uint32              `json:"schema_version"`
	SchemaHistory *wire.SchemaHistory `json:"schema_history,omitempty"`
	Epoch         time.Duration       `json:"epoch_ns"`
	Addresses     address.Config      `json:"addresses"`
	// Reachable has the addresses that invites hold: where the primary last ran or, before that, where it will.
	Reachable []string      `json:"reachable"`
	Prefetch  time.Duration `json:"prefetch_ns,omitempty"`

	// Revision rises with each change that members should hear of.
	Revision  uint64         `json:"revision"`
	Rotations cert.Rotations `json:"rotations,omitempty"`
	// Unannounced is the first generation of which members cannot hear until the primary starts, or 0.
	Unannounced uint32 `json:"unannounced,omitempty"`
	// Announced has, by generation, when the primary started after a rotation that was made while it was stopped.
	Announced map[uint32]time.Time `json:"announced,omitempty"`

	Revoked  []Revocation `json:"revoked,omitempty"`
	Partners []Partner    `json:"partners,omitempty"`
	Removed  []Removal    `json:"removed,omitempty"`
	// Relays has the device of each relay that has joined and is not revoked.
	Relays     []peer.ID  `json:"relays,omitempty"`
	HeadLosses HeadLosses `json:"head_losses,omitempty"`

	// Identity derives the primary's peer key from the master seed. It is empty unless the primary was once a replica.
	Identity string     `json:"identity,omitempty"`
	Replicas []*Replica `json:"replicas,omitempty"`

	// GrantLocksFrom is the first generation whose events are locked by grant. Any before it are of the first release.
	// Until the upgrade has rotated, it is that which comes next.
	GrantLocksFrom uint32 `json:"grant_locks_from,omitempty"`
	// Cuts is kept only if there are generations of the first release.
	Cuts Cuts `json:"cuts,omitzero"`
	// ListVersions has that of each type to whose list a pattern has ever been added.
	ListVersions map[string]uint64 `json:"list_versions,omitempty"`
	// Recalled has, in order, the generations that a restore skipped and whose lists it kept all the same.
	Recalled []uint32 `json:"recalled,omitempty"`

	Rules []Grant `json:"rules,omitempty"`
	// NextExpiry is no later than the end of any grant or rule, or zero if none ends.
	NextExpiry time.Time `json:"next_expiry,omitzero"`
}

// A Revocation tells members to shut a peer out, although its statement has not expired yet.
type Revocation struct {
	Peer peer.ID   `json:"peer"`
	At   time.Time `json:"at"`
}

// A Removal records that a partner or a replica was removed, so that a forced restore can remove it again. The audit
// log would not do for that, because it drops its oldest entries.
type Removal struct {
	// ID is the fingerprint of the partner's network, or the replica's identity. Earlier versions have the replica's peer id.
	ID string    `json:"id"`
	At time.Time `json:"at"`
	// Succession is the partner's last, so that adding it again by an old token does not trust an authority that was replaced.
	Succession *cert.Succession `json:"succession,omitempty"`
}

// appendBounded appends an element, and drops the oldest ones that do not fit in limit.
func appendBounded[T any](list []T, element T, limit int) []T {
	return append(list[max(0, len(list)+1-limit):], element)
}

// Rotate begins a new generation, which voids all keys issued so far, prefetched ones too.
func (s *Settings) Rotate(now time.Time) {
	rotation := cert.Rotation{Generation: s.Rotations.Generation() + 1, At: now.UTC()}
	s.Rotations = appendBounded(s.Rotations, rotation, maxRotations)
	maps.DeleteFunc(s.Announced, func(generation uint32, _ time.Time) bool {
		return generation < s.Rotations[0].Generation
	})
}

// Authority returns the one in force. Only its Generation and At are known if the network has no recovery key.
func (s *Settings) Authority() cert.Rekey {
	if s.Succession == nil {
		return cert.Rekey{}
	}
	return s.Succession.InForce()
}

// RecoveryKey returns the public half of the one in force, or nil.
func (s *Settings) RecoveryKey() *wire.RecoveryKey {
	if s.Succession == nil {
		return nil
	}
	return s.Succession.RecoveryKey()
}

// Pin returns what a token that is made now holds, which is nil without a recovery key.
func (s *Settings) Pin() *wire.Pin {
	if s.Succession == nil {
		return nil
	}
	return s.Succession.Pin()
}

// SignedSuccession returns Succession as peers are sent it, which may be nil.
func (s *Settings) SignedSuccession() *wire.Succession {
	if s.Succession == nil {
		return nil
	}
	return s.Succession.Wire()
}

// MayRetain reports whether an event that was sealed in a generation may still be retained.
func (s *Settings) MayRetain(generation uint32, retain time.Duration, now time.Time) bool {
	// A publisher that is cut off goes on under a voided generation for as long as it has fetched keys ahead.
	needed := retain + feed.RecordMargin + time.Duration(s.PrefetchEpochs()+2)*s.Epoch
	at, voided := s.AnnouncedRotations().Voided(generation)
	return !voided || now.Sub(at) <= needed
}

// FEASE reports whether a generation has the locks of the first release.
func (s *Settings) FEASE(generation uint32) bool { return generation < s.GrantLocksFrom }

// ListVersion returns the version of a type's list of patterns.
func (s *Settings) ListVersion(typ string) uint64 { return max(1, s.ListVersions[typ]) }

// SetListVersion raises it.
func (s *Settings) SetListVersion(typ string, version uint64) {
	if s.ListVersions == nil {
		s.ListVersions = map[string]uint64{}
	}
	s.ListVersions[typ] = max(s.ListVersions[typ], version)
}

// AnnouncedRotations returns the rotations, each dated by when members could first hear of it. These dates decide which
// events are accepted. Who may read them goes by when the rotations were made.
func (s *Settings) AnnouncedRotations() cert.Rotations {
	rotations := slices.Clone(s.Rotations)
	for i, r := range rotations {
		if at, late := s.Announced[r.Generation]; late {
			rotations[i].At = at
		}
	}
	return rotations
}

// NoteUnannounced records that a generation began while the primary was not running.
func (s *Settings) NoteUnannounced(generation uint32) {
	s.Unannounced = min(cmp.Or(s.Unannounced, generation), generation)
}

// Start dates what was waiting for the primary's next start.
func (s *Settings) Start(now time.Time) {
	s.HeadLosses = s.HeadLosses.StartedAt(now)
	for _, t := range s.SchemaHistory.GetTypes() {
		if t.GetShorterUntil() == NextStart.UnixMilli() {
			t.ShorterUntil = now.UnixMilli()
		}
	}
	// Until now publishers could not hear of these rotations. What they have had stored meanwhile must stay readable.
	if s.Announced == nil {
		s.Announced = map[uint32]time.Time{}
	}
	for _, r := range s.Rotations {
		if s.Unannounced > 0 && r.Generation >= s.Unannounced && r.At.Before(now) {
			s.Announced[r.Generation] = now
		}
	}
	s.Unannounced = 0
}

// Revoke lists a peer as revoked, and takes off the list those that can no longer hold a valid statement.
func (s *Settings) Revoke(id peer.ID, now time.Time) {
	s.Relays = slices.DeleteFunc(s.Relays, func(relay peer.ID) bool { return relay == id })
	statementLife := time.Duration(s.PrefetchEpochs()+1)*s.Epoch + 2*credentials.Grace
	// A replica that has not heard of a revocation goes on signing statements until it is stale.
	var staleAfter time.Duration
	for _, r := range s.Replicas {
		staleAfter = max(staleAfter, r.StaleAfter)
	}
	s.Revoked = slices.DeleteFunc(s.Revoked, func(r Revocation) bool { return now.Sub(r.At)-statementLife > staleAfter })
	s.Revoked = appendBounded(s.Revoked, Revocation{Peer: id, At: now.UTC()}, maxRevoked)
}

// PrefetchEpochs returns for how many epochs after the current one keys are issued.
func (s *Settings) PrefetchEpochs() uint64 { return uint64(max(1, (s.Prefetch+s.Epoch-1)/s.Epoch)) }

// ScheduleExpiry brings NextExpiry forward to the earliest end of the grants.
func (s *Settings) ScheduleExpiry(grants []Grant) {
	for _, g := range grants {
		if !g.Until.IsZero() && (s.NextExpiry.IsZero() || g.Until.Before(s.NextExpiry)) {
			s.NextExpiry = g.Until
		}
	}
}

// RememberRemoval records a removal, in place of any earlier one of the same partner or replica.
func (s *Settings) RememberRemoval(r Removal) {
	s.ForgetRemoval(r.ID)
	s.Removed = appendBounded(s.Removed, r, maxRemovals)
}

// ForgetRemoval deletes the record of a removal, if there is one.
func (s *Settings) ForgetRemoval(id string) {
	s.Removed = slices.DeleteFunc(s.Removed, func(r Removal) bool { return r.ID == id })
}

// PrimaryAddr names the primary in messages to an operator.
func (s *Settings) PrimaryAddr() string {
	if len(s.Reachable) == 0 {
		return s.Peer.String()
	}
	return s.Reachable[0] + "/p2p/" + s.Peer.String()
}

// Bulletin returns what members are told of the settings, ready to be signed. The primary is the first key server.
func (s *Settings) Bulletin() *wire.Bulletin {
	b := &wire.Bulletin{Revision: s.Revision, SchemaVersion: s.SchemaVersion, Succession: s.SignedSuccession()}
	for _, r := range s.AnnouncedRotations()[max(0, len(s.Rotations)-bulletinRotations):] {
		b.Rotations = append(b.Rotations, &wire.Rotation{Generation: r.Generation, At: r.At.UnixMilli()})
	}
	for _, r := range s.Revoked {
		b.Revoked = append(b.Revoked, &wire.Revocation{Peer: []byte(r.Peer), At: r.At.UnixMilli()})
	}
	for _, id := range s.Relays {
		b.Relays = append(b.Relays, []byte(id))
	}
	for _, typ := range slices.Sorted(maps.Keys(s.ListVersions)) {
		b.Lists = append(b.Lists, &wire.ListVersion{Type: typ, Version: s.ListVersions[typ]})
	}
	for _, l := range s.HeadLosses {
		loss := &wire.HeadLoss{From: l.From.UnixMilli(), Until: l.Until.UnixMilli(), Outage: l.Outage}
		b.HeadLosses = append(b.HeadLosses, loss)
	}
	b.KeyServers = append(b.KeyServers, listing(s.Peer, s.Reachable))
	for _, r := range s.Replicas {
		if len(r.Addrs) > 0 {
			b.KeyServers = append(b.KeyServers, listing(r.Peer, r.Addrs))
		}
	}
	return b
}

func listing(id peer.ID, addrs []string) *wire.KeyServer {
	listed := &wire.KeyServer{Peer: []byte(id)}
	for _, text := range addrs {
		if addr, err := ma.NewMultiaddr(text); err == nil {
			listed.Addrs = append(listed.Addrs, addr.Bytes())
		}
	}
	return listed
}
