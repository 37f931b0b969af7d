package keyserver

import (
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
)

// A restore or a promotion goes back to an earlier state. This file repeats the revocations that came after it, from
// the state that a forced restore replaces and from the bulletins that members bring.

// A replacedState is what is known of the network that a forced restore replaces.
type replacedState struct {
	members  []Member
	partners []Partner
	log      []AuditEntry
}

func readReplaced(old *state) (replaced replacedState, err error) {
	replaced.partners = old.settings.Partners
	if replaced.members, err = old.members(); err != nil {
		return replaced, err
	}
	replaced.log, err = (&Admin{state: old}).Audit(AuditQuery{})
	return replaced, err
}

// distrusted reports whether trust in a partner was withdrawn, and not given again.
func (r replacedState) distrusted(p Partner) bool {
	removal := func(entry AuditEntry) bool {
		return entry.Action == "distrust" && entry.Detail == p.Name && !entry.Time.Before(p.Since)
	}
	trusted := func(other Partner) bool { return other.Network == p.Network }
	return slices.ContainsFunc(r.log, removal) && !slices.ContainsFunc(r.partners, trusted)
}

// repeatRevocations shuts out the members and partners that the replaced state had shut out.
func (e *edit) repeatRevocations(replaced replacedState, restored *Restored) error {
	for _, later := range replaced.members {
		m, err := e.member(later.Name)
		switch {
		case err != nil:
			return err
		case m == nil && later.Partner != "" && !later.Revoked.IsZero():
			m = &memberRecord{Member: later} // It needs no invite, so without a record it could join afresh.
		case m == nil || !m.Revoked.IsZero() || !later.shutsOut(&m.Member):
			continue
		}
		e.revoke(m)
		if err := e.putMember(m); err != nil {
			return err
		}
		restored.Revoked = append(restored.Revoked, m.Name)
	}
	for _, p := range slices.Clone(e.settings.Partners) {
		if !replaced.distrusted(p) {
			continue
		}
		if err := e.distrust(p.Name); err != nil {
			return err
		}
		restored.Distrusted = append(restored.Distrusted, p.Name)
	}
	return nil
}

// shutsOut reports whether this record of a member revokes what an earlier record of it admits.
func (m *Member) shutsOut(earlier *Member) bool {
	// Only a revocation of the name counts if there was no device yet, or if the member's home replaces its devices.
	if earlier.Peer == "" || m.Partner != "" {
		return !m.Revoked.IsZero()
	}
	return slices.Contains(m.devices(), earlier.Peer) && m.admit(earlier.Peer) != nil
}

// reminders are the revocations that the primary has been brought, so that each costs one look at the store however
// many peers bring it. There is one entry at most for each peer on the roster.
type reminders struct {
	mu     sync.Mutex
	latest map[peer.ID]time.Time
}

// revokeAgain revokes the devices that one of the authority's own bulletins lists and that the state still admits.
func (s *Server) revokeAgain(b *cert.Bulletin) error {
	s.reminders.mu.Lock()
	defer s.reminders.mu.Unlock()
	names := map[peer.ID]string{}
	for id, at := range b.Revoked {
		if name, known := s.roster.name(id); known && at.After(s.reminders.latest[id]) {
			names[id] = name
		}
	}
	if len(names) == 0 {
		return nil
	}
	var revoked []string
	err := s.state.edit(s.now(), func(e *edit) error {
		for id, name := range names {
			found, err := e.revokeDevice(name, id, b.Revoked[id])
			if err != nil {
				return err
			}
			if found {
				revoked = append(revoked, name)
			}
		}
		if len(revoked) == 0 {
			return errUnchanged
		}
		return nil
	})
	if err != nil && !errors.Is(err, errUnchanged) {
		return err
	}
	for id := range names {
		s.reminders.latest[id] = b.Revoked[id]
	}
	for _, name := range revoked {
		s.log.Warn("revoked a device again, as a member knew of a revocation that this state had lost", "name", name)
	}
	return nil
}

// revokeDevice repeats a revocation of a given time, unless the device is out already or was let back in after that.
func (e *edit) revokeDevice(name string, id peer.ID, at time.Time) (found bool, err error) {
	m, err := e.member(name)
	if m == nil || m.admit(id) != nil || m.Joined.After(at) {
		return false, err
	}
	e.revoke(m)
	if m.Partner != "" {
		// The bulletin does not say whether its home had only replaced it, so the name stays open to a new device.
		if err := e.retire(m); err != nil {
			return false, err
		}
	}
	return true, e.putMember(m)
}
