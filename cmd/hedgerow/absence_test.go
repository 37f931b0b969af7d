//go:build unix

package main

import (
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/internal/fixture"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

func (s sandbox) status(name string) report.Status {
	s.t.Helper()
	var status report.Status
	client, err := api.Connect(s.t.Context(), filepath.Join(s.dir, name))
	if err == nil {
		status, err = client.Status(s.t.Context())
	}
	if err != nil {
		s.t.Fatalf("the status of %s: %v", name, err)
	}
	return status
}

// Package testnet tests the same in virtual time, where there is no TCP.
func TestSlowAQuietLinkStaysAlive(t *testing.T) {
	fixture.Slow(t, "the idle timeouts of real connections")
	// The longest idle timeout is a minute: that of a link, and libp2p's grace
	// before it trims a connection. Seven whole epochs outlast it.
	const epoch, silence = 10 * time.Second, 7
	s := newSandbox(t)
	s.patience = 3 * patience
	s.withKeyServer("--epoch", epoch.String())
	root := s.member("root", "--subscribe", "quakes")("sub", "quakes").says("ready: ")
	leaf := s.member("leaf", "--subscribe", "quakes")("sub", "quakes", "mag >= 4").says("ready: ")
	pub := s.member("sensor", "--publish", "quakes")("pub", "quakes").send(`{"mag":4}` + "\n")
	leaf.prints(`{"mag":4}`)

	for first := s.status("leaf").Epoch; s.status("leaf").Epoch < first+silence+1; {
		<-time.After(time.Second)
	}
	pub.send(`{"mag":5}`).endInput().exits(exitDone)
	for _, sub := range []*process{root, leaf} {
		sub.prints(`{"mag":5}`).signal(syscall.SIGTERM).exits(exitDone).printed(`{"mag":4}`, `{"mag":5}`)
	}
}

func TestRevocationOutlivesRestarts(t *testing.T) {
	c := newChain(t)
	inner := c.running["inner"]
	c.start("keyserver", "revoke", "inner", "--dir", "ks").exits(exitDone)
	delete(c.owed, "inner")
	c.publish()
	inner.exits(exitDenied).says("revoked")
	c.delivered()

	<-c.server.signal(syscall.SIGKILL).exited
	c.start("keyserver", "run", "--dir", "ks").says("ready: ")
	again := c.members["inner"]("sub", "quakes", "mag >= 4")
	c.publish()
	again.exits(exitDenied).says("revoked").printed()
	c.publish()
	c.delivered()
	for _, name := range []string{"root", "leaf"} {
		c.running[name].signal(syscall.SIGTERM).exits(exitDone)
	}
}
