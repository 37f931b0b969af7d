package cluster

import (
	"context"
	"errors"
	"slices"

	"github.com/hedgerow-p2p/hedgerow/internal/faults"
)

// ErrNoNode is the error of killing what the cluster does not run.
var ErrNoNode = errors.New("the test network runs no node with that peer id; the guest's is stopped where it was started")

// A runner is a node, in this process or in its own.
type runner interface {
	Close() error
	Abort() error
	suffer(faults.Conditions)
}

// Kill stops the node with a peer id as a crash would, and forgets it.
func (c *Cluster) Kill(peer string) (Node, error) {
	n, running, err := c.forget(peer)
	if err != nil {
		return Node{}, err
	}
	return n, running.Abort()
}

func (c *Cluster) forget(peer string) (Node, runner, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	i := slices.IndexFunc(c.nodes, func(n Node) bool { return n.Peer == peer })
	if i < 0 {
		return Node{}, nil, ErrNoNode
	}
	n, running := c.nodes[i], c.running[i]
	c.nodes, c.running = slices.Delete(c.nodes, i, i+1), slices.Delete(c.running, i, i+1)
	c.stopped[n.Name] = true
	return n, running, nil
}

// Restart kills a node and starts it again in its folder.
func (c *Cluster) Restart(ctx context.Context, peer string) (Node, error) {
	n, err := c.Kill(peer)
	if err != nil {
		return Node{}, err
	}
	return c.Resume(ctx, n)
}

// Remove kills a node and deletes its state.
func (c *Cluster) Remove(peer string) error {
	n, err := c.Kill(peer)
	if err != nil {
		return err
	}
	return removeFolder(n.dir)
}

// Abort kills the process.
func (p *process) Abort() error {
	p.stopping.Store(true)
	_ = p.cmd.Process.Kill() // fails only if it has ended already
	<-p.exited
	return nil
}
