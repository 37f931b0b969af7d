package store

import (
	"slices"

	"github.com/hedgerow-p2p/hedgerow/internal/input"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
)

const (
	// membersBucket maps a name to a policy.Member.
	membersBucket = "members"
	// invitesBucket maps the hash of an invite's secret to a name.
	invitesBucket = "invites"
)

// Member returns the member of a name, or nil.
func (t Tx) Member(name string) (*policy.Member, error) {
	return get[policy.Member](t, membersBucket, name)
}

// KnownMember returns the member of a name, or an error that suggests the right name.
func (t Tx) KnownMember(name string) (*policy.Member, error) {
	if m, err := t.Member(name); m != nil || err != nil {
		return m, err
	}
	members, err := t.Members()
	if err != nil {
		return nil, err
	}
	if len(members) == 0 {
		return nil, fault.Invalidf("no member is named %q; invite it first", name)
	}
	names := make([]string, len(members))
	for i, m := range members {
		names[i] = m.Name
	}
	return nil, fault.Invalidf("no member is named %q; %s", name, input.Suggest(name, names))
}

// PutMember stores a member under its name.
func (t Tx) PutMember(m *policy.Member) error { return put(t, membersBucket, m.Name, m) }

// DeleteMember forgets a name.
func (t Tx) DeleteMember(name string) error { return t.bucket(membersBucket).Delete([]byte(name)) }

// Members returns everyone who has been invited, sorted by name.
func (t Tx) Members() ([]*policy.Member, error) {
	members := []*policy.Member{}
	err := t.bucket(membersBucket).ForEach(func(name, _ []byte) error {
		m, err := t.Member(string(name))
		if m != nil {
			members = append(members, m)
		}
		return err
	})
	return members, err
}

// PartnerMembers returns the members that a partner has here, except those whose names are revoked.
func (t Tx) PartnerMembers(partner string) ([]*policy.Member, error) {
	members, err := t.Members()
	return slices.DeleteFunc(members, func(m *policy.Member) bool {
		return m.Partner != partner || !m.Revoked.IsZero() && !m.DeviceOnly
	}), err
}

// Invitee returns the member for which the invite with a hash was made, or nil.
func (t Tx) Invitee(hash string) (*policy.Member, error) {
	name, err := get[string](t, invitesBucket, hash)
	if name == nil {
		return nil, err
	}
	return t.Member(*name)
}

// PutInvite lets Invitee find a member by its InviteHash.
func (t Tx) PutInvite(m *policy.Member) error {
	// An administrator may choose the hash, and must not be able to take over another's invite.
	if t.bucket(invitesBucket).Get([]byte(m.InviteHash)) != nil {
		return fault.Invalidf("the invite of %q has the secret of another; make it anew", m.Name)
	}
	return put(t, invitesBucket, m.InviteHash, m.Name)
}

// DeleteInvite makes the invite with a hash unknown.
func (t Tx) DeleteInvite(hash string) error {
	return t.bucket(invitesBucket).Delete([]byte(hash))
}

// NextGrantID returns an id that no grant or rule has had.
func (t Tx) NextGrantID() (uint64, error) { return t.bucket(membersBucket).NextSequence() }
