package keyserver

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
)

// A restore or a promotion goes back to an earlier state. This file repeats the revocations that came after it, from
// the bulletins that members bring.

// reminders are the revocations that the primary has been brought, so that each costs one look at the store however
// many peers bring it. There is one entry at most for each peer on the roster, and for each replica.
type reminders struct {
	mu     sync.Mutex
	latest map[peer.ID]time.Time
}

// revokeAgain shuts out the devices and replicas that one of the authority's own bulletins lists as revoked, and that
// the state still admits.
func (s *Server) revokeAgain(b *cert.Bulletin) error {
	s.reminders.mu.Lock()
	defer s.reminders.mu.Unlock()
	var unchecked []peer.ID
	for id, at := range b.Revoked {
		_, member := s.roster.name(id)
		if (member || s.policy.Load().replicaWith(id) != nil) && at.After(s.reminders.latest[id]) {
			unchecked = append(unchecked, id)
		}
	}
	if len(unchecked) == 0 {
		return nil
	}
	var members []*memberRecord
	var replicas []string
	err := s.state.edit(s.now(), func(e *edit) error {
		for _, id := range unchecked {
			if r := e.settings.replicaWith(id); r != nil {
				e.removeReplica(r)
				replicas = append(replicas, r.Name)
				continue
			}
			name, _ := s.roster.name(id)
			m, err := e.member(name)
			if err != nil {
				return err
			}
			if m == nil || !e.revokeDevice(m, id, b.Revoked[id]) {
				continue
			}
			if err := e.putMember(m); err != nil {
				return err
			}
			members = append(members, m)
		}
		if len(members)+len(replicas) == 0 {
			return errUnchanged
		}
		return nil
	})
	if err != nil && !errors.Is(err, errUnchanged) {
		return err
	}
	for _, id := range unchecked {
		s.reminders.latest[id] = b.Revoked[id]
	}
	s.logRevokedAgain(members, replicas)
	return nil
}

func (s *Server) logRevokedAgain(members []*memberRecord, replicas []string) {
	for _, m := range members {
		text := "revoked a device again, as a member knew of a revocation that this state had lost"
		if m.DeviceOnly {
			text += fmt.Sprintf("; its name is open to a new device and its partner is trusted, so repeat "+
				"`hedgerow keyserver revoke %s` or `hedgerow keyserver partner rm %s` if that was the cause; %s",
				m.Name, m.Partner, readmission(m.Partner))
		}
		s.log.Warn(text, "name", m.Name)
	}
	for _, name := range replicas {
		s.log.Warn("removed a replica again, as a member knew of a removal that this state had lost", "name", name)
	}
}

// readmission says how to undo the revocation of a device whose record has DeviceOnly.
func readmission(partner string) string {
	return fmt.Sprintf("to let the device back in, the operator can run `hedgerow keyserver partner rm %s` and add "+
		"the partner again", partner)
}

// revokeDevice repeats the revocation of a device at a given time, and reports whether that changed the record.
//
// A partner's member may have been revoked by name, replaced at home, or removed along with its partner. Only the
// device is out in all three cases, so its name stays open. Adding the partner again ends such a revocation.
func (e *edit) revokeDevice(m *memberRecord, id peer.ID, at time.Time) bool {
	addedAgain := func(p Partner) bool { return p.Name == m.Partner && p.Since.After(at) }
	if m.admit(id) != nil || m.Joined.After(at) || slices.ContainsFunc(e.settings.Partners, addedAgain) {
		return false
	}
	e.revoke(m)
	m.Revoked, m.DeviceOnly = at.UTC(), m.Partner != ""
	return true
}
