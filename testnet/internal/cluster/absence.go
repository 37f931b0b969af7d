package cluster

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"

	"github.com/hedgerow-p2p/hedgerow/keyserver"
)

// Stop ends a node in good order. Its folder stays, for Resume or Command.
func (c *Cluster) Stop(peer string) error {
	_, running, err := c.forget(peer)
	if err != nil {
		return err
	}
	return running.Close()
}

// Resume starts a node again that has been stopped or killed.
func (c *Cluster) Resume(ctx context.Context, n Node) (Node, error) {
	return c.start(ctx, n.Name, n.dir, "")
}

// Command runs hedgerow once in the folder of a node that has been stopped, as cron would.
func (c *Cluster) Command(ctx context.Context, n Node, args ...string) error {
	cmd := exec.CommandContext(ctx, c.config.Executable, append(args, "--dir", n.dir, "--no-config")...)
	cmd.SysProcAttr = childAttributes()
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%w, after it printed: %s", err, bytes.TrimSpace(output))
	}
	return nil
}

// RebuildKeyServer stops the key server, deletes its folder, and starts it again from a backup in a new one.
// It replaces Admin and KeyServer, so nobody may use those meanwhile.
func (c *Cluster) RebuildKeyServer(ctx context.Context, backup string) error {
	server := c.server
	c.server = nil
	if err := server.Close(); err != nil {
		return err
	}
	if err := removeFolder(c.KeyServerDir()); err != nil {
		return err
	}
	if _, err := keyserver.Restore(c.KeyServerDir(), backup, keyserver.RestoreOptions{}); err != nil {
		return err
	}
	return c.openKeyServer(ctx)
}
