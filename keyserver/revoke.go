package keyserver

import (
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/internal/drops"
)

// maxFormer of a name's earlier devices are told that they were revoked. Older
// ones are told only that they are not members.
const maxFormer = 16

// A FormerDevice held a member's name until it was revoked and replaced.
type FormerDevice struct {
	Peer    peer.ID   `json:"peer"`
	Revoked time.Time `json:"revoked"`
}

// Revoke ends a membership: the device gets no more keys, other members shut it
// out, its invite is void if it was not used, and all keys are rotated.
// Publishers drop the old keys as soon as they hear. What one that is out of
// touch seals under them is refused after a minute.
func (a *Admin) Revoke(name string) error {
	return a.changeMember(name, func(e *edit, m *memberRecord) error {
		e.revoke(m)
		e.rotate = true
		return nil
	})
}

// revoke shuts out a member's name, and with it the device or invite.
func (e *edit) revoke(m *memberRecord) {
	if m.DeviceOnly {
		m.DeviceOnly = false
		e.note("revoke", m, "its name too")
	}
	if !m.Revoked.IsZero() {
		return
	}
	m.Revoked = e.now
	if m.Peer == "" {
		e.note("revoke", m, "its invite was never used")
		return
	}
	e.settings.revoke(m.Peer, e.now)
	e.rotate = true
	e.note("revoke", m, "")
}

// retire revokes a member's device or invite, and frees its name for another.
func (e *edit) retire(m *memberRecord) error {
	m.DeviceOnly = false
	e.revoke(m)
	if m.Peer != "" {
		m.addFormer(FormerDevice{m.Peer, m.Revoked})
	}
	m.Peer, m.Joined, m.Revoked = "", time.Time{}, time.Time{}
	return e.deleteInvite(m.InviteHash)
}

func (m *Member) addFormer(d FormerDevice) {
	m.Former = append(m.Former[max(0, len(m.Former)+1-maxFormer):], d)
}

// revokedDevices returns the member's former devices, and its own if that is revoked.
func (m *Member) revokedDevices() []FormerDevice {
	if m.Peer == "" || m.Revoked.IsZero() {
		return m.Former
	}
	return append(slices.Clone(m.Former), FormerDevice{m.Peer, m.Revoked})
}

// devices returns the peers that hold or held the member's name.
func (m *Member) devices() (peers []peer.ID) {
	for _, former := range m.Former {
		peers = append(peers, former.Peer)
	}
	if m.Peer != "" {
		peers = append(peers, m.Peer)
	}
	return peers
}

// admit refuses any device but the member's own, and that once it is revoked.
func (m *Member) admit(id peer.ID) error {
	revoked, replaced := m.Revoked, ""
	if i := slices.IndexFunc(m.Former, func(d FormerDevice) bool { return d.Peer == id }); i >= 0 {
		revoked, replaced = m.Former[i].Revoked, ", and its name given to a new invite"
	} else if m.Peer != id {
		return errNotMember
	}
	if revoked.IsZero() {
		return nil
	}
	return denied(drops.NotMember, "this device (%q) was revoked at %s%s; to join again, ask for a new invite and use a new folder",
		m.Name, revoked.Format(time.RFC3339), replaced)
}

// Rotate voids all keys issued so far. Members fetch new ones when they hear of it.
func (a *Admin) Rotate() error {
	return a.state.edit(a.now(), func(e *edit) error {
		e.rotate = true
		return nil
	})
}

// A Rotation is the start of a generation of keys.
type Rotation struct {
	Generation uint32
	At         time.Time
}

// LastRotation returns the generation of keys in force, and when it began. It is
// zero until the first rotation.
func (a *Admin) LastRotation() (Rotation, error) {
	current, err := a.state.readSettings()
	if err != nil || len(current.Rotations) == 0 {
		return Rotation{}, err
	}
	return Rotation(current.Rotations[len(current.Rotations)-1]), nil
}

func rotationEntry(s *settings) AuditEntry {
	return AuditEntry{Action: "rotate", Detail: fmt.Sprint("to generation ", s.Rotations.Generation())}
}

// joined counts the members that have joined and not been revoked.
func (s *Server) joined() (count int) {
	members, err := s.state.members()
	if err != nil {
		s.logFailure(err)
	}
	for _, m := range members {
		if m.Status(s.now()) == Joined {
			count++
		}
	}
	return count
}
