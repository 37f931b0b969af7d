package cluster

import (
	"context"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/internal/faults"
	"github.com/hedgerow-p2p/hedgerow/node"
)

// An embedded node runs in this process.
type embedded struct {
	*node.Node
	links *faults.Links
}

func openEmbedded(ctx context.Context, config node.Config) (runner, error) {
	links := new(faults.Links)
	config.Env.WrapSender = faults.Drop(links.Lost)
	n, err := node.Open(ctx, config)
	return embedded{n, links}, err
}

func (e embedded) suffer(c faults.Conditions) { e.links.Set(c) }

func (p *process) suffer(c faults.Conditions) {
	_ = faults.Order(p.stdin, c) // fails only if it has ended
}

// Partition stops all link frames between the island and the other nodes,
// those added later included. An empty island heals the network.
func (c *Cluster) Partition(island []Node) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.conditions.Island = nil
	for _, n := range island {
		if id, err := peer.Decode(n.Peer); err == nil {
			c.conditions.Island = append(c.conditions.Island, id)
		}
	}
	for i, running := range c.running {
		conditions := c.conditions
		conditions.OnIsland = slices.ContainsFunc(island, func(n Node) bool { return n.Peer == c.nodes[i].Peer })
		running.suffer(conditions)
	}
}
