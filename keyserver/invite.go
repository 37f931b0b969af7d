package keyserver

import (
	"cmp"
	"crypto/rand"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
	"github.com/hedgerow-p2p/hedgerow/keyserver/client"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/edit"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
)

// DefaultInviteLife is how long an invite can be used unless told otherwise.
const DefaultInviteLife = 72 * time.Hour

const inviteSecretBytes = 16

// Invite adds a member and returns the token with which one device can join as that member, until it expires (zero
// means DefaultInviteLife). The token cannot be shown again. A name whose invite has expired unused starts afresh; any
// other that is taken needs g.Replace.
func (a *Admin) Invite(name string, g Grants, expires time.Duration) (token string, err error) {
	request := edit.Request(g)
	if err := request.CheckInvite(name, expires); err != nil {
		return "", err
	}
	invite, err := a.newInvite()
	if err != nil {
		return "", err
	}
	err = a.apply(func(e *edit.Edit) error {
		return e.Invite(name, request, invite.Secret, cmp.Or(expires, DefaultInviteLife))
	})
	if err != nil {
		return "", err
	}
	return invite.Token(), nil
}

// newInvite returns the way to the primary, with a fresh secret that has not been stored yet.
func (a *Admin) newInvite() (client.Invite, error) {
	addrs, err := a.inviteAddrs()
	invite := client.Invite{Network: a.folder.Initial.Network, Addrs: addrs, Secret: make([]byte, inviteSecretBytes)}
	rand.Read(invite.Secret)
	return invite, err
}

// LoopbackOnly reports whether invites work on this machine alone.
func (a *Admin) LoopbackOnly() bool {
	addrs, err := a.inviteAddrs()
	return err == nil && !slices.ContainsFunc(addrs, func(addr ma.Multiaddr) bool { return !p2p.IsLoopback(addr) })
}

// inviteAddrs reads the primary's addresses anew, since a run may have changed them.
func (a *Admin) inviteAddrs() ([]ma.Multiaddr, error) {
	settings, err := a.folder.DB.Settings()
	if err != nil {
		return nil, err
	}
	server := &peer.AddrInfo{ID: settings.Peer}
	for _, text := range settings.Reachable {
		addr, err := ma.NewMultiaddr(text)
		if err != nil {
			return nil, fault.Damaged(a.folder.DB.Path(), err)
		}
		server.Addrs = append(server.Addrs, addr)
	}
	return peer.AddrInfoToP2pAddrs(server)
}
