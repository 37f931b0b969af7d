package edit

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
)

// A restore or a promotion goes back to an earlier state, which may admit those who were shut out later. This file
// repeats such revocations. They are known from the state that a forced restore replaces, or from a bulletin that a
// member brings.

// A ReplacedState is what is known of the network that a forced restore replaces. The zero value knows nothing.
type ReplacedState struct {
	members  []*policy.Member
	partners []policy.Partner
	removals []policy.Removal
	// settings are nil if nothing is known.
	settings *policy.Settings
	keys     store.MasterKeys
	// patterns are by type.
	patterns map[string][]*credentials.Listed
	// log is the only record of the removals that the first release made.
	log []store.AuditEntry
	// whole is set if all of it could be read.
	whole bool
}

// ReadReplaced reads the state in a folder. If that fails, it returns the error together with what it could read.
func ReadReplaced(old *store.Folder) (ReplacedState, error) {
	replaced := ReplacedState{partners: old.Initial.Partners, removals: old.Initial.Removed, settings: old.Initial, keys: old.Keys}
	var err error
	replaced.members, err = old.DB.Members()
	if err != nil {
		return replaced, err
	}
	replaced.log, err = old.DB.AuditLog()
	if err != nil {
		return replaced, err
	}
	replaced.patterns = map[string][]*credentials.Listed{}
	for typ := range old.Initial.ListVersions {
		replaced.patterns[typ], err = store.Read(old.DB, func(t store.Tx) ([]*credentials.Listed, error) { return t.Patterns(typ) })
		if err != nil {
			return replaced, err
		}
	}
	replaced.whole = true
	return replaced, nil
}

// removedPartner reports whether a partner was removed after the time from which p trusts it.
func (r ReplacedState) removedPartner(p policy.Partner) bool {
	return slices.ContainsFunc(r.removals, func(gone policy.Removal) bool {
		return gone.ID == p.Network && !gone.At.Before(p.Since)
	}) || slices.ContainsFunc(r.log, func(entry store.AuditEntry) bool {
		return entry.Action == "distrust" && entry.Detail == p.Name && !entry.Time.Before(p.Since)
	})
}

func (r ReplacedState) removedReplica(replica *policy.Replica) bool {
	return slices.ContainsFunc(r.removals, func(gone policy.Removal) bool {
		return gone.ID == replica.Identity || gone.ID == replica.Peer.String()
	}) || slices.ContainsFunc(r.log, func(entry store.AuditEntry) bool {
		return entry.Action == "replica rm" && entry.Peer == replica.Peer
	})
}

// Repeated names those whom the restored state would have admitted, and RepeatRevocations has shut out.
type Repeated struct {
	Members, Partners, Replicas []string
}

// RepeatRevocations shuts out the members, partners and replicas that the replaced state had shut out. It records
// them even if the restored state has never heard of them, because the next restore may be of a later backup that
// admits them.
func (e *Edit) RepeatRevocations(replaced ReplacedState) (Repeated, error) {
	var repeated Repeated
	for _, gone := range replaced.removals {
		e.settings.RememberRemoval(gone)
	}
	for _, r := range slices.Clone(e.settings.Replicas) {
		if replaced.removedReplica(r) {
			e.removeReplica(r)
			repeated.Replicas = append(repeated.Replicas, r.Name)
		}
	}
	for _, later := range replaced.members {
		revoked, err := e.repeatRevocationsOf(*later)
		if err != nil {
			return Repeated{}, err
		}
		if revoked {
			repeated.Members = append(repeated.Members, later.Name)
		}
	}
	var removed []policy.Partner
	for i, p := range e.settings.Partners {
		still := slices.IndexFunc(replaced.partners,
			func(other policy.Partner) bool { return other.Network == p.Network })
		switch {
		case still >= 0 && replaced.partners[still].Since.After(p.Since):
			// It was removed and added again. The date keeps a bulletin of that removal from revoking its members.
			e.settings.Partners[i].Since = replaced.partners[still].Since
		case still < 0 && replaced.removedPartner(p):
			removed = append(removed, p)
		}
	}
	for _, p := range removed {
		if err := e.removePartner(p); err != nil {
			return Repeated{}, err
		}
		repeated.Partners = append(repeated.Partners, p.Name)
	}
	return repeated, nil
}

// repeatRevocationsOf takes over the revocations in the replaced state's record of a member. It reports whether they
// revoke a member that the backup does not.
func (e *Edit) repeatRevocationsOf(later policy.Member) (revoked bool, err error) {
	if later.Partner != "" {
		later.Former = nil // Their home network has replaced these devices, so it gives them no passport.
	}
	out := later.RevokedDevices()
	m, err := e.tx.Member(later.Name)
	switch {
	case err != nil:
		return false, err
	case len(out) == 0 && (m == nil || later.Revoked.IsZero()):
		return false, nil
	case m == nil:
		// The new record grants nothing. Unless the name is revoked, it is like an invite that has expired.
		m = &policy.Member{Name: later.Name, Partner: later.Partner, Grants: []policy.Grant{}, InviteExpires: e.now}
		if !later.Revoked.IsZero() {
			m.Peer, m.Joined = later.Peer, later.Joined
		}
	}
	admitted := m.Revoked.IsZero()
	// A revoked name shuts out an open invite, and whichever device a partner vouches for. Otherwise it goes by the
	// device, since the backup may be of a time when the name had been given to another.
	if !later.Revoked.IsZero() && !later.DeviceOnly && (m.Peer == "" || m.Partner != "") {
		e.revoke(m)
	}
	for _, d := range out {
		switch {
		case m.Partner != "":
			e.revokeDevice(m, d.Peer, d.Revoked)
		case d.Peer == m.Peer:
			e.revoke(m)
		case !slices.Contains(m.Devices(), d.Peer):
			m.AddFormer(d)
			e.settings.Revoke(d.Peer, d.Revoked)
		}
	}
	if m.Partner != "" && m.Revoked.IsZero() {
		return false, nil // The backup has let the device back in, or knows another.
	}
	if m.Partner == "" && !later.Revoked.IsZero() && later.Revoked.Before(m.Revoked) {
		m.Revoked = later.Revoked // If the name is invited again, it must not gain the time up to the restore.
	}
	return admitted && !m.Revoked.IsZero(), e.putMember(m)
}

// RevokeAgain repeats a revocation that a bulletin lists: that of the device id, which held a name, at a given time.
// It returns the member's new record, or nil if there was nothing to change.
func (e *Edit) RevokeAgain(name string, id peer.ID, at time.Time) (*policy.Member, error) {
	m, err := e.tx.Member(name)
	if err != nil || m == nil || !e.revokeDevice(m, id, at) {
		return nil, err
	}
	return m, e.putMember(m)
}

// RemoveReplicaAgain repeats the removal of a replica that a bulletin lists as revoked. It returns the record that it
// removed, or nil if id is not a replica's.
func (e *Edit) RemoveReplicaAgain(id peer.ID) *policy.Replica {
	r := e.settings.ReplicaWith(id)
	if r != nil {
		e.removeReplica(r)
	}
	return r
}

// revokeDevice repeats the revocation of a device at a given time, and reports whether that changed the record.
//
// A partner's member may have been revoked by name, replaced at home, or removed along with its partner. Only the
// device is out in all three cases, so its name stays open. Adding the partner again ends such a revocation.
func (e *Edit) revokeDevice(m *policy.Member, id peer.ID, at time.Time) bool {
	addedAgain := func(p policy.Partner) bool { return p.Name == m.Partner && p.Since.After(at) }
	if m.CheckDevice(id) != nil || m.Joined.After(at) || slices.ContainsFunc(e.settings.Partners, addedAgain) {
		return false
	}
	e.revoke(m)
	m.Revoked, m.DeviceOnly = at.UTC(), m.Partner != ""
	return true
}
