package membership

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/client"
	"github.com/hedgerow-p2p/hedgerow/node/internal/errkind"
	"github.com/hedgerow-p2p/hedgerow/node/internal/store"
)

// ErrNotJoined is wrapped by the error of NotJoined.
var ErrNotJoined = errors.New("has not joined a network")

// NotJoined returns the error for a folder that has neither joined nor been given an invite.
func NotJoined(dir string) error {
	return errkind.Invalidf("%s %w; ask its administrator for an invite (hedgerow keyserver invite NAME)", dir,
		ErrNotJoined)
}

// A Network is the one that a node has joined, or is about to.
type Network struct {
	ID credentials.Network
	// KeyServer has the addresses that the invite gave.
	KeyServer []ma.Multiaddr

	// invite is stored with the first membership, and so lacks the secret.
	invite *wire.Invite
	secret []byte
	// pin is that of the invite or partner token that the node was given in this run, or nil.
	pin *wire.Pin
	// saved is the last membership of an earlier run, or nil.
	saved *wire.Membership
}

// FindNetwork reads the network from the store in dir, or else from an invite, which
// may be nil.
func FindNetwork(dir string, s *store.Store, invite *client.Invite) (n Network, err error) {
	n.invite, n.saved, err = s.Membership()
	switch {
	case err != nil:
		return n, err
	case n.invite == nil && invite == nil:
		return n, NotJoined(dir)
	case n.invite == nil:
		n.invite, n.secret = withoutSecret(invite), invite.Secret
	case invite != nil && !bytes.Equal(invite.Network[:], n.invite.GetNetwork()):
		return n, errkind.Invalidf("%s has joined another network than this invite is for; use another folder", dir)
	case invite != nil:
		// The key server ignores a member's secret. One that was restored from a backup may have forgotten the member,
		// which can then join again with its folder, and so with its log.
		n.secret = invite.Secret
	}
	if invite != nil {
		n.pin = invite.Pin
	}
	copy(n.ID[:], n.invite.GetNetwork())
	if n.KeyServer, err = addrsOf(n.invite); err != nil {
		return n, fmt.Errorf("%s: the key server's address: %w", dir, err)
	}
	return n, nil
}

func withoutSecret(invite *client.Invite) *wire.Invite {
	kept := &wire.Invite{Network: invite.Network[:]}
	for _, addr := range invite.Addrs {
		transport, id := peer.SplitAddr(addr)
		kept.Addrs, kept.Peer = append(kept.Addrs, transport.Bytes()), []byte(id)
	}
	return kept
}

func addrsOf(invite *wire.Invite) ([]ma.Multiaddr, error) {
	server := peer.AddrInfo{ID: peer.ID(invite.GetPeer())}
	for _, raw := range invite.GetAddrs() {
		addr, err := ma.NewMultiaddrBytes(raw)
		if err != nil {
			return nil, err
		}
		server.Addrs = append(server.Addrs, addr)
	}
	return peer.AddrInfoToP2pAddrs(&server)
}
