package node

import "github.com/hedgerow-p2p/hedgerow/dissemination"

// RouterStats returns the counters of the node's router.
func (n *Node) RouterStats() (stats dissemination.Stats) {
	n.step(func() { stats = n.core.Router.Stats() })
	return stats
}
