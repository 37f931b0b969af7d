package nat

import (
	"github.com/libp2p/go-libp2p/core/connmgr"
	"github.com/libp2p/go-libp2p/core/peer"
)

// A protection stops libp2p from trimming the connections of a changing set of peers.
// It is for one goroutine.
type protection struct {
	manager connmgr.ConnManager
	tag     string
	peers   map[peer.ID]bool
}

// set protects these peers in place of those of the last call.
func (p *protection) set(peers []peer.ID) {
	next := make(map[peer.ID]bool, len(peers))
	for _, id := range peers {
		next[id] = true
		p.manager.Protect(id, p.tag)
	}
	for id := range p.peers {
		if !next[id] {
			p.manager.Unprotect(id, p.tag)
		}
	}
	p.peers = next
}
