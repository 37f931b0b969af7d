package keyserver

import (
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/edit"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
)

// Attributes map the name of each identity attribute to its values, as in Attributes{"role": {"nurse", "porter"}}.
type Attributes = credentials.Attributes

// A Member is one device that has been invited.
type Member struct {
	Name string `json:"name"`
	// Peer and Joined are zero until the invite is used.
	Peer   peer.ID   `json:"peer,omitempty"`
	Joined time.Time `json:"joined,omitzero"`
	// FirstJoined is when the name's first device joined, if that has been replaced. Rules count from then.
	// It is zero again once a name that was revoked in an earlier epoch gets a new invite.
	FirstJoined   time.Time `json:"first_joined,omitzero"`
	InviteExpires time.Time `json:"invite_expires"`
	// Grants are the member's own. [Admin.HeldRules] has those that rules give it.
	Grants []Grant `json:"grants"`
	// Lost has the grants to subscribe that were lately taken from it. The Until of each is when that happened.
	Lost []Grant `json:"lost,omitempty"`
	// Relay lets the member forward events of every type, though not read them.
	Relay bool `json:"relay"`
	// Observer lets the member see the links of those who share them.
	Observer bool `json:"observer"`
	// Admin lets the member run commands from afar, within Scope if it has one.
	Admin bool   `json:"admin,omitempty"`
	Scope string `json:"scope,omitempty"`
	// Attributes are in the member's statements, for all its peers to see.
	Attributes Attributes `json:"attributes,omitempty"`
	// AttributesSince has when each NAME=VALUE was given.
	AttributesSince map[string]time.Time `json:"attributes_since,omitempty"`
	// AttributesCut has, for each attribute that has lost a value, when it last did.
	AttributesCut map[string]time.Time `json:"attributes_cut,omitempty"`
	// Revoked is when the device or its invite was revoked, or zero.
	Revoked time.Time `json:"revoked,omitzero"`
	// Former has the latest devices that held the name before this one.
	Former []FormerDevice `json:"former,omitempty"`
	// Partner is set in a foreign member, and Vouched is the date of the passport
	// that its device and attributes are from.
	Partner string    `json:"partner,omitempty"`
	Vouched time.Time `json:"vouched,omitzero"`
	// DeviceOnly is set in a revoked foreign member whose name is still open to a new device. That is so if the
	// revocation was lost in a restore or a promotion and came back in a bulletin, which does not give its cause.
	DeviceOnly bool `json:"device_only,omitempty"`
}

// A FormerDevice held a member's name until it was revoked and replaced.
type FormerDevice struct {
	Peer    peer.ID   `json:"peer"`
	Revoked time.Time `json:"revoked"`
}

func memberFrom(m *policy.Member) Member {
	return Member{
		Name:            m.Name,
		Peer:            m.Peer,
		Joined:          m.Joined,
		FirstJoined:     m.FirstJoined,
		InviteExpires:   m.InviteExpires,
		Grants:          convertAll(m.Grants, grantFrom),
		Lost:            convertAll(m.Lost, grantFrom),
		Relay:           m.Relay,
		Observer:        m.Observer,
		Admin:           m.Admin,
		Scope:           m.Scope,
		Attributes:      m.Attributes,
		AttributesSince: m.AttributesSince,
		AttributesCut:   m.AttributesCut,
		Revoked:         m.Revoked,
		Former:          convertAll(m.Former, func(d policy.FormerDevice) FormerDevice { return FormerDevice(d) }),
		Partner:         m.Partner,
		Vouched:         m.Vouched,
		DeviceOnly:      m.DeviceOnly,
	}
}

// A Status says how far a member or a replica has come.
type Status string

// The statuses.
const (
	Invited Status = "invited"
	Expired Status = "expired"
	Joined  Status = "joined"
	Revoked Status = "revoked"
)

// Status returns the member's status at a given time.
func (m *Member) Status(now time.Time) Status {
	record := policy.Member{Peer: m.Peer, InviteExpires: m.InviteExpires, Revoked: m.Revoked}
	return Status(record.Status(now))
}

// Members returns everyone who has been invited, by name. An administrator with a scope gets only its own.
func (a *Admin) Members() ([]Member, error) { return membersCommand.call(a, none{}) }

func (s *session) members(none) (all []Member, err error) {
	err = s.read(func(v view) error {
		members, err := v.Members()
		all = convertAll(members, memberFrom)
		return err
	})
	return all, err
}

// SetAttributes gives each named attribute of a member these values in place of those it had; none removes it. Keys
// follow from attributes, so it rotates them if that changes a member that has joined.
func (a *Admin) SetAttributes(name string, changed Attributes) error {
	return attrCommand.do(a, attrRequest{name, changed})
}

type attrRequest struct {
	Name    string
	Changed Attributes
}

func (s *session) setAttributes(r attrRequest) error {
	return s.apply(func(e *edit.Edit) error { return e.SetAttributes(r.Name, r.Changed) })
}

// Revoke ends a membership: the device gets no more keys, other members shut it out, its invite is void if it was not
// used, and all keys are rotated. Publishers drop the old keys as soon as they hear. If one is out of touch, the events
// that it seals under those keys are not forwarded after a minute, but fetched once it is back.
func (a *Admin) Revoke(name string) error { return revokeCommand.do(a, name) }

func (s *session) revoke(name string) error {
	return s.apply(func(e *edit.Edit) error { return e.Revoke(name) })
}
