package node

import (
	"slices"

	libp2p "github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// givenPeers are the addresses that a node has from elsewhere than the bulletin.
type givenPeers struct{ invite, bootstrap []ma.Multiaddr }

// followKeyServers asks for keys where the latest bulletin says, and returns the
// bootstrap peers: the key servers, and those that the user named.
func (n *Node) followKeyServers() [][]ma.Multiaddr {
	b := n.news.Load().Bulletin
	// The invite's addresses have worked, so they are kept while their peer is a key server.
	invite := slices.DeleteFunc(slices.Clone(n.given.invite), func(addr ma.Multiaddr) bool {
		_, id := libp2p.SplitAddr(addr)
		return len(b.KeyServers) > 0 && !slices.ContainsFunc(b.KeyServers, func(k *wire.KeyServer) bool { return libp2p.ID(k.GetPeer()) == id })
	})
	return n.keys.Follow(b, slices.Concat(invite, n.given.bootstrap))
}
