package edit

import (
	"cmp"
	"maps"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
)

// MaxRelays bounds the list in the bulletin, and the peers that a subscriber asks for what it lacks.
const MaxRelays = 64

// Invite adds a member, whose device can join with the secret for as long as life. The request must have passed
// CheckInvite.
func (e *Edit) Invite(name string, r Request, secret []byte, life time.Duration) error {
	m, err := e.recordForInvite(name, r.Replace)
	if err != nil {
		return err
	}
	e.setInvite(m, policy.HashSecret(secret), life)

	// An invite that replaces a device keeps the name's grants, and its attributes, unless it gives new ones.
	granted := r.hasGrants() || r.hasRoles()
	if granted && e.actor.Scope != nil {
		return e.actor.Scope.RefusePrivileges()
	}
	if granted {
		m.Relay, m.Observer, m.Admin = r.Relay, r.Observer, r.Admin
		if m.Scope, err = standardScope(r.Scope); err != nil {
			return err
		}
	}
	if m.Relay {
		members, err := e.tx.Members()
		if err := cmp.Or(err, e.checkRoomForRelay(name, members)); err != nil {
			return err
		}
	}
	e.auditInvite(m)
	if granted {
		if err := e.grantTo(m, r); err != nil {
			return err
		}
	}
	if len(r.Attributes) > 0 {
		if err := e.replaceAttributes(m, r.Attributes); err != nil {
			return err
		}
	}
	e.grantedTo = append(e.grantedTo, m)
	if err := e.checkValuesFit(m); err != nil {
		return err
	}
	if err := e.tx.PutInvite(m); err != nil {
		return err
	}
	return e.putMember(m)
}

// standardScope returns a scope, which may be empty, in its standard spelling.
func standardScope(text string) (string, error) {
	if text == "" {
		return "", nil
	}
	scope, err := policy.ParseScope(text)
	if err != nil {
		return "", err
	}
	return scope.String(), nil
}

func (e *Edit) auditInvite(m *policy.Member) {
	detail := "good until " + m.InviteExpires.Format(time.RFC3339)
	for _, role := range m.Roles() {
		detail += ", as " + role
	}
	e.audit("invite", m, detail)
}

// checkRoomForRelay returns an error if the relays of other names among some members, with those that are invited, are
// at the limit.
func (e *Edit) checkRoomForRelay(name string, members []*policy.Member) error {
	others := 0
	for _, m := range members {
		if m.Relay && m.Name != name && !m.Dormant(e.now) {
			others++
		}
	}
	if others >= MaxRelays {
		return fault.Invalidf("a network may have %d relays, counting those that are invited; "+
			"end one with `hedgerow keyserver revoke` first", MaxRelays)
	}
	return nil
}

// recordForInvite returns the record that a new invite goes into, or an error if the name is taken.
func (e *Edit) recordForInvite(name string, replace bool) (*policy.Member, error) {
	if replace {
		// The name must exist. If a mistyped one made a new member, the lost device would stay in the network.
		holder, err := e.knownMember(name)
		if err != nil {
			return nil, err
		}
		return holder, e.freeName(holder)
	}
	fresh := &policy.Member{Name: name, Grants: []policy.Grant{}}
	holder, err := e.tx.Member(name)
	if holder == nil {
		return fresh, err
	}
	if !e.actor.Scope.Has(holder) {
		return nil, e.actor.Scope.Refuse("the name %q is taken outside it", name)
	}
	switch holder.Status(e.now) {
	case policy.Joined:
		return nil, fault.Invalidf(
			"%q has already joined; a member is one device, so choose another name, or --replace the device", name)
	case policy.Invited:
		return nil, fault.Invalidf("%q already has an invite, good until %s; use that one, or --replace it",
			name, holder.InviteExpires.Format(time.RFC3339))
	case policy.Revoked:
		return nil, errRevoked(holder)
	default:
		fresh.Former = holder.Former
		return fresh, e.tx.DeleteInvite(holder.InviteHash)
	}
}

// SetAttributes gives each named attribute of a member these values in place of those it had. No values remove it.
func (e *Edit) SetAttributes(name string, changed credentials.Attributes) error {
	return e.changeMember(name, func(m *policy.Member) error {
		if err := checkEditable(m); err != nil {
			return err
		}
		next := credentials.Attributes{}
		maps.Copy(next, m.Attributes)
		for attribute, values := range changed {
			if len(values) == 0 && len(next[attribute]) == 0 {
				return fault.Invalidf("%q has no attribute %q to remove; it has %s",
					name, attribute, policy.DescribeAttributes(m.Attributes))
			}
			next[attribute] = values
		}
		if err := e.replaceAttributes(m, next); err != nil {
			return err
		}
		return e.checkValuesFit(m)
	})
}

// replaceAttributes treats any change as a loss, because the member's keys follow from its attributes.
func (e *Edit) replaceAttributes(m *policy.Member, attributes credentials.Attributes) error {
	before := m.Attributes
	if err := m.SetAttributes(attributes, e.now); err != nil {
		return err
	}
	e.grantedTo = append(e.grantedTo, m)
	if !before.Equal(m.Attributes) {
		e.audit("attr", m, policy.DescribeAttributes(m.Attributes))
		e.rotateForLoss(m)
	}
	return nil
}

// Revoke ends a membership, and rotates the keys.
func (e *Edit) Revoke(name string) error {
	return e.changeMember(name, func(m *policy.Member) error {
		e.revoke(m)
		e.rotate = true
		return nil
	})
}

// revoke shuts out a member's name, and with it the device or the invite.
func (e *Edit) revoke(m *policy.Member) {
	if m.DeviceOnly {
		m.DeviceOnly = false
		e.audit("revoke", m, "its name too")
	}
	if !m.Revoked.IsZero() {
		return
	}
	m.Revoked = e.now
	if m.Peer == "" {
		e.audit("revoke", m, "its invite was never used")
		return
	}
	e.settings.Revoke(m.Peer, e.now)
	e.rotate = true
	e.audit("revoke", m, "")
}

// freeName revokes a member's device or invite, and makes its name available to another device.
func (e *Edit) freeName(m *policy.Member) error {
	m.DeviceOnly = false
	e.revoke(m)
	if m.Peer != "" {
		m.AddFormer(policy.FormerDevice{Peer: m.Peer, Revoked: m.Revoked})
	}
	m.FirstJoined = cmp.Or(m.FirstJoined, m.Joined)
	// A name that was revoked within the present epoch gains nothing that a newcomer would not get, so it keeps its past.
	if m.Revoked.Before(e.epochStart(e.now)) {
		types, err := e.currentSchema()
		if err != nil {
			return err
		}
		m.Readmit(types, e.now)
	}
	m.Peer, m.Joined, m.Revoked = "", time.Time{}, time.Time{}
	return e.tx.DeleteInvite(m.InviteHash)
}
