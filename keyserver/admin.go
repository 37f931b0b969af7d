package keyserver

import (
	"cmp"
	"crypto/rand"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/hedgerow-p2p/hedgerow/internal/clock"
	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
	"github.com/hedgerow-p2p/hedgerow/keyserver/client"
)

// DefaultInviteLife is how long an invite can be used unless told otherwise.
const DefaultInviteLife = 72 * time.Hour

const inviteSecretBytes = 16

// An Admin manages members and grants. A running server sees each change at
// the member's next request. An Admin is safe for concurrent use, and holds
// nothing open.
type Admin struct {
	state *state
	now   func() time.Time
}

// Grants are what a member may do.
type Grants struct {
	// Publish and Subscribe are written "TYPE" or "TYPE: FILTER".
	Publish, Subscribe []string
	// Relay makes the member a relay. Only an invite can give it.
	Relay bool
	// Observer makes the member an observer. Only an invite can give it.
	Observer bool
	// Attributes say who the member is, to rules and to requirements. An invite
	// gives them.
	Attributes Attributes
	// Partners names the partner networks whose members a rule is for too. Only [Admin.GrantIf] takes them.
	Partners []string
	// Until is when Publish and Subscribe end. Zero means never.
	Until time.Time
	// Replace puts these grants in the place of those held. In an invite it also
	// revokes the name's device or invite, whose grants and attributes are each
	// kept unless some are given.
	Replace bool
}

// OpenAdmin returns an Admin for the network that Init created in dir.
func OpenAdmin(dir string) (*Admin, error) {
	state, err := loadState(dir)
	if err != nil {
		return nil, err
	}
	if err := state.guardUpgrade(dir); err != nil {
		return nil, err
	}
	return &Admin{state: state, now: clock.System().Now}, nil
}

// Invite adds a member and returns the token with which one device can join as
// that member, until it expires (zero means DefaultInviteLife). The token cannot
// be shown again. A name whose invite has expired unused starts afresh; any
// other that is taken needs g.Replace.
func (a *Admin) Invite(name string, g Grants, expires time.Duration) (token string, err error) {
	if err := checkName(name); err != nil {
		return "", err
	}
	if len(g.Partners) > 0 {
		return "", errPartnersNeedRule
	}
	if expires < 0 {
		return "", invalidf("an invite cannot expire in the past (%s); give a time such as 72h", expires)
	}
	if !g.Until.IsZero() && len(g.Publish)+len(g.Subscribe) == 0 {
		return "", invalidf("an end date is for grants, and there are none; give a grant to publish or to subscribe")
	}
	invite := client.Invite{Network: a.state.settings.Network, Secret: make([]byte, inviteSecretBytes)}
	rand.Read(invite.Secret)
	if invite.Addrs, err = a.inviteAddrs(); err != nil {
		return "", err
	}

	err = a.state.edit(a.now(), func(e *edit) error {
		m, err := e.vacate(name, g.Replace)
		if err != nil {
			return err
		}
		m.InviteHash, m.InviteExpires = hashSecret(invite.Secret), e.now.Add(cmp.Or(expires, DefaultInviteLife))
		return e.invite(m, g)
	})
	if err != nil {
		return "", err
	}
	return invite.Token(), nil
}

// vacate returns the record for a new invite, if the name may have one.
func (e *edit) vacate(name string, replace bool) (*memberRecord, error) {
	if replace {
		// A mistyped name must not leave the lost device a member.
		holder, err := e.knownMember(name)
		if err != nil {
			return nil, err
		}
		return holder, e.retire(holder)
	}
	fresh := &memberRecord{Member: Member{Name: name, Grants: []Grant{}}}
	holder, err := e.member(name)
	if holder == nil {
		return fresh, err
	}
	switch holder.Status(e.now) {
	case Joined:
		return nil, invalidf("%q has already joined; a member is one device, so choose another name, or --replace the device", name)
	case Invited:
		return nil, invalidf("%q already has an invite, good until %s; use that one, or --replace it",
			name, holder.InviteExpires.Format(time.RFC3339))
	case Revoked:
		return nil, errRevoked(holder)
	default:
		fresh.Former = holder.Former
		return fresh, e.deleteInvite(holder.InviteHash)
	}
}

func (e *edit) invite(m *memberRecord, g Grants) error {
	granted := len(g.Publish)+len(g.Subscribe) > 0 || g.Relay || g.Observer
	if granted {
		m.Relay, m.Observer = g.Relay, g.Observer
	}
	detail := "good until " + m.InviteExpires.Format(time.RFC3339)
	if m.Relay {
		detail += ", as a relay"
	}
	if m.Observer {
		detail += ", as an observer"
	}
	e.note("invite", m, detail)
	if granted {
		if err := e.grantTo(m, g); err != nil {
			return err
		}
	}
	if len(g.Attributes) > 0 {
		if err := e.setAttributes(m, g.Attributes); err != nil {
			return err
		}
	}
	if err := e.putInvite(m); err != nil {
		return err
	}
	return e.putMember(m)
}

// Members returns everyone who has been invited, by name.
func (a *Admin) Members() ([]Member, error) { return a.state.members() }

// LoopbackOnly reports whether invites work on this machine alone.
func (a *Admin) LoopbackOnly() bool {
	addrs, err := a.inviteAddrs()
	return err == nil && !slices.ContainsFunc(addrs, func(addr ma.Multiaddr) bool { return !p2p.IsLoopback(addr) })
}

// inviteAddrs reads the addresses anew, since a run may have changed them.
func (a *Admin) inviteAddrs() ([]ma.Multiaddr, error) {
	current, err := a.state.readSettings()
	if err != nil {
		return nil, err
	}
	server := &peer.AddrInfo{ID: current.Peer}
	for _, text := range current.Reachable {
		addr, err := ma.NewMultiaddr(text)
		if err != nil {
			return nil, damaged(a.state.store.path, err)
		}
		server.Addrs = append(server.Addrs, addr)
	}
	return peer.AddrInfoToP2pAddrs(server)
}
