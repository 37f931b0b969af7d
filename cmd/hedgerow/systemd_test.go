//go:build linux

package main

import (
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// unitSetting returns the words that a unit gives a key.
func unitSetting(unit, key string) (words []string) {
	for line := range strings.Lines(unit) {
		if value, ok := strings.CutPrefix(line, key+"="); ok {
			words = append(words, strings.Fields(value)...)
		}
	}
	return words
}

func TestSystemdRestartsAProcessThatCrashes(t *testing.T) {
	s := newNetwork(t)
	s.member("alice", fullGrants...)
	s.server.signal(syscall.SIGTERM).exits(exitDone)
	var running []*process
	units := []string{readDocs(t, "systemd/hedgerow-keyserver.service"), readDocs(t, "systemd/hedgerow-node.service")}
	for i, command := range []string{"keyserver run --dir ks", "node --dir alice --invite-file alice.invite"} {
		inUnit := func(cmd *exec.Cmd) { cmd.Env = append(cmd.Env, unitSetting(units[i], "Environment")...) }
		running = append(running, s.startWith(inUnit, strings.Fields(command)...).says("ready: "))
	}
	for i, p := range running {
		if !slices.Equal(unitSetting(units[i], "LimitCORE"), []string{"0"}) {
			t.Fatal("a crash would leave keys in a core dump")
		}
		must(0, unix.Prlimit(p.cmd.Process.Pid, unix.RLIMIT_CORE, &unix.Rlimit{}, nil))
		// Go's runtime ends a process the same way for this as for a panic.
		<-p.signal(syscall.SIGILL).exited
		status := p.cmd.ProcessState.ExitCode()
		if status == exitDone || slices.Contains(unitSetting(units[i], "RestartPreventExitStatus"), strconv.Itoa(status)) {
			p.fail("would not be restarted after " + p.cmd.ProcessState.String())
		}
	}
}
