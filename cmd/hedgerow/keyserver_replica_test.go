//go:build unix

package main

import (
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/internal/fixture"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

func (s sandbox) replica(name string, flags ...string) *process {
	s.t.Helper()
	added := s.start(append([]string{"keyserver", "replica", "add", name, "--dir", "ks"}, flags...)...).exits(exitDone)
	s.write(name+".token", added.stdout.String())
	return s.start("keyserver", "run", "--dir", name, "--follow-file", name+".token").says("ready: ")
}

// Package testnet tests the same in virtual time, where no process is killed.
func TestSlowAStreamCrossesEpochsARotationAndTheDeathOfThePrimary(t *testing.T) {
	fixture.Slow(t, "ten epochs of real processes")
	const epochs, rotateIn, killIn = 10, 2, 4
	s := newSandbox(t)
	s.patience *= 2
	s = s.withKeyServer("--epoch", "2s")
	sub := s.member("alice", "--subscribe", "quakes")("sub", "quakes").says("ready: ")
	pub := s.member("bob", "--publish", "quakes")("pub", "quakes")
	var sent []string
	publish := func() string {
		sent = append(sent, fmt.Sprintf(`{"mag":5,"n":%d}`, len(sent)))
		pub.send(sent[len(sent)-1] + "\n")
		return sent[len(sent)-1]
	}
	sub.prints(publish())
	// Both learn of the replica while they run.
	s.replica("second")

	status := func(dir string) report.Status {
		client, err := api.Connect(t.Context(), filepath.Join(s.dir, dir))
		if err != nil {
			pub.fail(err.Error())
		}
		status, err := client.Status(t.Context())
		if err != nil {
			pub.fail(err.Error())
		}
		return status
	}
	streamWhile := func(holds func() bool) {
		for holds() {
			publish()
			<-time.After(100 * time.Millisecond)
		}
	}
	cross := func(count uint64) {
		last := status("second").Epoch + count
		streamWhile(func() bool { return status("second").Epoch < last })
	}
	cross(rotateIn)
	s.start("keyserver", "rotate", "--dir", "ks").exits(exitDone)
	streamWhile(func() bool { return status("second").Generation == 0 })
	cross(killIn - rotateIn)
	s.server.signal(syscall.SIGKILL)
	cross(epochs - killIn) // far longer than fetched keys last

	sub.prints(publish())
	if generation := status("bob").Generation; generation != 1 {
		t.Errorf("the publisher is in generation %d", generation)
	}
	pub.endInput().exits(exitDone)
	sub.signal(syscall.SIGTERM).exits(exitDone).printed(sent...)
	if strings.Contains(sub.stderr.String(), "gap") {
		sub.fail("reported a gap")
	}
}

func TestReplicaCommands(t *testing.T) {
	s := newNetwork(t)
	second := s.replica("second", "--stale-after", "1s")
	s.start("keyserver", "replica", "ls", "--dir", "ks").prints("second  joined  1s")
	s.start("keyserver", "invite", "alice", "--dir", "second").says("the folder of the primary, /ip4/127.0.0.1").exits(exitUsage)

	s.server.signal(syscall.SIGTERM).exits(exitDone)
	second.says("has stopped issuing")
	s.repeats("has stopped issuing", "status", "--dir", "second")
	s.start("keyserver", "replica", "rm", "second", "--dir", "ks").says("still holds the master key").exits(exitDone)

	s.start("keyserver", "replica", "promote", "--dir", "second").says("stop it first").exits(exitFailed)
	second.signal(syscall.SIGTERM).exits(exitDone)
	s.start("keyserver", "replica", "promote", "--dir", "second").says("is now the primary").exits(exitDone)
	s.start("keyserver", "invite", "alice", "--dir", "second").exits(exitDone)
}
