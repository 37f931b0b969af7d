package keyserver

import (
	"cmp"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
	"github.com/hedgerow-p2p/hedgerow/keyserver/client"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/edit"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
)

// DefaultInviteLife is how long an invite can be used unless told otherwise.
const DefaultInviteLife = 72 * time.Hour

// Invite adds a member and returns the token with which one device can join as that member, until it expires (zero
// means DefaultInviteLife). The token cannot be shown again. A name whose invite has expired unused starts afresh; any
// other that is taken needs g.Replace.
func (a *Admin) Invite(name string, g Grants, expires time.Duration) (token string, err error) {
	return inviteCommand.call(a, inviteRequest{name, g, expires})
}

type inviteRequest struct {
	Name    string
	Grants  Grants
	Expires time.Duration
}

func (s *session) invite(r inviteRequest) (token string, err error) {
	request := edit.Request(r.Grants)
	if err := request.CheckInvite(r.Name, r.Expires); err != nil {
		return "", err
	}
	var invite client.Invite
	err = s.apply(func(e *edit.Edit) (err error) {
		if invite, err = s.wayIn(e.Tx()); err != nil {
			return err
		}
		invite.Secret = policy.NewSecret()
		return e.Invite(r.Name, request, invite.Secret, cmp.Or(r.Expires, DefaultInviteLife))
	})
	if err != nil {
		return "", err
	}
	return invite.Token(), nil
}

// LoopbackOnly reports whether invites work on this machine alone.
func (a *Admin) LoopbackOnly() bool {
	token, err := a.PartnerToken()
	if err != nil {
		return false
	}
	way, err := client.ParsePartnerToken(token)
	return err == nil && p2p.OnLoopback(way.Addrs)
}

// wayIn returns an invite without its secret. It reads the settings anew, since a run or a rekey may have changed them.
func (s *session) wayIn(t store.Tx) (client.Invite, error) {
	settings, err := t.Settings()
	if err != nil {
		return client.Invite{}, err
	}
	server := &peer.AddrInfo{ID: settings.Peer}
	for _, text := range settings.Reachable {
		addr, err := ma.NewMultiaddr(text)
		if err != nil {
			return client.Invite{}, fault.Damaged(s.folder.DB.Path(), err)
		}
		server.Addrs = append(server.Addrs, addr)
	}
	addrs, err := peer.AddrInfoToP2pAddrs(server)
	return client.Invite{Network: settings.Network, Addrs: addrs, Pin: settings.Pin()}, err
}
