package keyserver

import (
	"slices"
	"time"
)

// A forced restore keeps out whoever the state that it replaces had shut out. It keeps that knowledge even where the
// backup has never heard of them, because the next restore may be of a later backup, which admits them.

// maxRemovals of partners and replicas are remembered.
const maxRemovals = 128

// A removal is that of a partner, by the fingerprint of its network, or of a replica, by its peer id. It is in the
// settings because a promoted replica has those, but not the primary's audit log.
type removal struct {
	ID string    `json:"id"`
	At time.Time `json:"at"`
}

func (s *settings) rememberRemoval(r removal) {
	s.forgetRemoval(r.ID)
	s.Removed = append(s.Removed[max(0, len(s.Removed)+1-maxRemovals):], r)
}

func (s *settings) forgetRemoval(id string) {
	s.Removed = slices.DeleteFunc(s.Removed, func(r removal) bool { return r.ID == id })
}

// A replacedState is what is known of the network that a forced restore replaces.
type replacedState struct {
	members  []Member
	partners []Partner
	removals []removal
	// log is the only record of the removals that the first release made.
	log []AuditEntry
}

func readReplaced(old *state) (replaced replacedState, err error) {
	replaced.partners, replaced.removals = old.settings.Partners, old.settings.Removed
	if replaced.members, err = old.members(); err != nil {
		return replaced, err
	}
	replaced.log, err = (&Admin{state: old}).Audit(AuditQuery{})
	return replaced, err
}

// removedPartner reports whether a partner was removed after the time from which p trusts it.
func (r replacedState) removedPartner(p Partner) bool {
	return slices.ContainsFunc(r.removals, func(gone removal) bool {
		return gone.ID == p.Network && !gone.At.Before(p.Since)
	}) || slices.ContainsFunc(r.log, func(entry AuditEntry) bool {
		return entry.Action == "distrust" && entry.Detail == p.Name && !entry.Time.Before(p.Since)
	})
}

func (r replacedState) removedReplica(replica *replicaRecord) bool {
	return slices.ContainsFunc(r.removals, func(gone removal) bool {
		return gone.ID == replica.Peer.String()
	}) || slices.ContainsFunc(r.log, func(entry AuditEntry) bool {
		return entry.Action == "replica rm" && entry.Peer == replica.Peer
	})
}

// repeatRevocations shuts out the members, partners and replicas that the replaced state had shut out.
func (e *edit) repeatRevocations(replaced replacedState, restored *Restored) error {
	for _, gone := range replaced.removals {
		e.settings.rememberRemoval(gone)
	}
	for _, r := range slices.Clone(e.settings.Replicas) {
		if replaced.removedReplica(r) {
			e.removeReplica(r)
			restored.RemovedReplicas = append(restored.RemovedReplicas, r.Name)
		}
	}
	for _, later := range replaced.members {
		revoked, err := e.repeatRevocationsOf(later)
		if err != nil {
			return err
		}
		if revoked {
			restored.Revoked = append(restored.Revoked, later.Name)
		}
	}
	var removed []Partner
	for i, p := range e.settings.Partners {
		still := slices.IndexFunc(replaced.partners, func(other Partner) bool { return other.Network == p.Network })
		switch {
		case still >= 0 && replaced.partners[still].Since.After(p.Since):
			// It was removed and added again. The date keeps a bulletin of that removal from revoking its members.
			e.settings.Partners[i].Since = replaced.partners[still].Since
		case still < 0 && replaced.removedPartner(p):
			removed = append(removed, p)
		}
	}
	for _, p := range removed {
		if err := e.distrust(p); err != nil {
			return err
		}
		restored.Distrusted = append(restored.Distrusted, p.Name)
	}
	return nil
}

// repeatRevocationsOf takes over the revocations in the replaced state's record of a member. It reports whether they
// revoke a member that the backup does not.
func (e *edit) repeatRevocationsOf(later Member) (revoked bool, err error) {
	if later.Partner != "" {
		later.Former = nil // Their home has replaced them, so they get no passport.
	}
	out := later.revokedDevices()
	m, err := e.member(later.Name)
	switch {
	case err != nil:
		return false, err
	case len(out) == 0 && (m == nil || later.Revoked.IsZero()):
		return false, nil
	case m == nil:
		// The new record grants nothing. Unless the name is revoked, it is like an invite that has expired.
		m = &memberRecord{Member: Member{Name: later.Name, Partner: later.Partner, Grants: []Grant{}, InviteExpires: e.now}}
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
		case !slices.Contains(m.devices(), d.Peer):
			m.addFormer(d)
			e.settings.revoke(d.Peer, d.Revoked)
		}
	}
	if m.Partner != "" && m.Revoked.IsZero() {
		return false, nil // The backup has let the device back in, or knows another.
	}
	return admitted && !m.Revoked.IsZero(), e.putMember(m)
}
