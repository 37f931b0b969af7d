package keyserver

import (
	"cmp"
	"crypto/rand"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/internal/suggest"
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
	Attributes credentials.Attributes
}

// OpenAdmin returns an Admin for the network that Init created in dir.
func OpenAdmin(dir string) (*Admin, error) {
	state, err := loadState(dir)
	if err != nil {
		return nil, err
	}
	return &Admin{state: state, now: time.Now}, nil
}

// Invite adds a member and returns the token with which one device can join as
// that member, until it expires (zero means DefaultInviteLife). The token cannot
// be shown again. A name whose invite has expired unused starts afresh.
func (a *Admin) Invite(name string, g Grants, expires time.Duration) (token string, err error) {
	if err := checkName(name); err != nil {
		return "", err
	}
	if expires < 0 {
		return "", invalidf("an invite cannot expire in the past (%s); give a time such as 72h", expires)
	}
	grants, err := a.parseGrants(g)
	if err != nil {
		return "", err
	}
	invite := client.Invite{Network: a.state.settings.Network, Secret: make([]byte, inviteSecretBytes)}
	rand.Read(invite.Secret)
	if invite.Addrs, err = a.inviteAddrs(); err != nil {
		return "", err
	}

	now := a.now()
	m := &memberRecord{
		Member:     Member{Name: name, InviteExpires: now.Add(cmp.Or(expires, DefaultInviteLife)).UTC(), Grants: []Grant{}},
		InviteHash: hashSecret(invite.Secret),
	}
	m.Relay, m.Observer, m.Attributes = g.Relay, g.Observer, g.Attributes
	err = a.state.store.update(func(t transaction) error {
		if err := vacate(t, name, now); err != nil {
			return err
		}
		if err := m.addGrants(t, grants, now); err != nil {
			return err
		}
		if err := t.putInvite(m); err != nil {
			return err
		}
		return t.putMember(m)
	})
	if err != nil {
		return "", err
	}
	return invite.Token(), nil
}

// vacate makes a name ready for a new invite, if it may have one.
func vacate(t transaction, name string, now time.Time) error {
	holder, err := t.member(name)
	if holder == nil {
		return err
	}
	switch holder.Status(now) {
	case Joined:
		return invalidf("%q has already joined; a member is one device, so choose another name", name)
	case Invited:
		return invalidf("%q already has an invite, good until %s; use that one or choose another name",
			name, holder.InviteExpires.Format(time.RFC3339))
	default:
		return t.deleteInvite(holder.InviteHash)
	}
}

// Grant adds to a member's grants, leaving out any that it holds already.
func (a *Admin) Grant(name string, g Grants) error {
	if g.Relay || g.Observer {
		return invalidf("only an invite can make a relay or an observer; invite a new member as one")
	}
	grants, err := a.parseGrants(g)
	if err != nil {
		return err
	}
	if len(grants) == 0 {
		return invalidf("nothing to grant; give a grant to publish or to subscribe")
	}
	return a.state.store.update(func(t transaction) error {
		m, err := t.member(name)
		if err != nil {
			return err
		}
		if m == nil {
			return unknownMember(t, name)
		}
		if err := m.addGrants(t, grants, a.now()); err != nil {
			return err
		}
		return t.putMember(m)
	})
}

func unknownMember(t transaction, name string) error {
	members, err := t.members()
	if err != nil {
		return err
	}
	if len(members) == 0 {
		return invalidf("no member is named %q; invite it first", name)
	}
	names := make([]string, len(members))
	for i, m := range members {
		names[i] = m.Name
	}
	return invalidf("no member is named %q; %s", name, suggest.Hint(name, names))
}

// Rotate voids all keys issued so far. Members fetch new ones when they hear of it.
func (a *Admin) Rotate() error {
	return a.state.change(a.now(), func(_ transaction, current *settings) error {
		current.rotate(a.now())
		return nil
	})
}

// Members returns everyone who has been invited, by name.
func (a *Admin) Members() ([]Member, error) { return a.state.members() }

// LoopbackOnly reports whether invites work on this machine alone.
func (a *Admin) LoopbackOnly() bool {
	addrs, err := a.inviteAddrs()
	return err == nil && !slices.ContainsFunc(addrs, func(addr ma.Multiaddr) bool { return !isLoopback(addr) })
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

func (a *Admin) parseGrants(g Grants) ([]Grant, error) {
	var grants []Grant
	for _, action := range []Action{Publish, Subscribe} {
		texts := g.Publish
		if action == Subscribe {
			texts = g.Subscribe
		}
		for _, text := range texts {
			parsed, err := credentials.ParseGrant(a.state.schema, text)
			if err == nil {
				// It is stored in its standard spelling, which may be too long.
				_, err = credentials.ParseGrant(a.state.schema, parsed.String())
			}
			if err != nil {
				return nil, invalidf("grant to %s: %w", action, err)
			}
			grants = append(grants, Grant{Action: action, Type: parsed.Type.Name, Filter: parsed.Filter.String()})
		}
	}
	return grants, nil
}
