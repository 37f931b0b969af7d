package main

import (
	"encoding/json"
	"net/http"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// paste runs, in a shell and from another folder, the command that a test
// network printed for verb.
func (s sandbox) paste(network *process, verb, more string) *process {
	s.t.Helper()
	line := regexp.MustCompile(`(?m)^  \S+ ` + verb + ` .*$`).FindString(network.stderr.String())
	if line == "" {
		network.fail("printed no command for " + verb)
	}
	return s.startWith(func(cmd *exec.Cmd) {
		cmd.Path, cmd.Args, cmd.Dir = "/bin/sh", []string{"sh", "-c", "exec " + line + more}, s.t.TempDir()
	})
}

func TestTestnetCommandsWorkWhenPasted(t *testing.T) {
	const dir = "Ada's $net"
	s := newSandbox(t)
	network := s.start("testnet", "--nodes", "3", "--dir", dir).says("ready:")

	sub := s.paste(network, "sub", " --meta").says("ready").prints(`"publisher":"node-0`)
	s.paste(network, "pub", "").exits(exitDone)
	sub.prints(`"publisher":"guest"`)
	s.paste(network, "topology", "").exits(exitDone).prints("node-03").prints("guest")
	s.paste(network, "keyserver", "").exits(exitDone).prints("guest")
	s.start("status", "--dir", dir).exits(exitDone).prints("testnet")

	response, err := http.Get(regexp.MustCompile(`http://127\.0\.0\.1:\d+/debug/`).FindString(network.stderr.String()) + "topology")
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	var topology report.Topology
	if err := json.NewDecoder(response.Body).Decode(&topology); err != nil || topology.MaxDepth() < 2 {
		t.Errorf("without a token the topology is %+v, with error %v", topology, err)
	}

	network.signal(syscall.SIGTERM).exits(exitDone)
	s.start("testnet", "--nodes", "1", "--dir", dir).exits(exitFailed).says("still runs in")
	sub.signal(syscall.SIGTERM).exits(exitDone)
}

func TestTestnetChecksSeparateProcesses(t *testing.T) {
	s := newSandbox(t)
	s.write("schema.toml", testSchema)
	s.write("events.csv", "mag,net\n4.5,ak\n1,ci\n,hv\n6.25,ak\n")
	check := s.start("testnet", "--nodes", "3", "--processes", "--schema", "schema.toml", "--events", "events.csv", "--check", "--json")
	check.exits(exitDone).prints(`{"nodes":3,"published":4,`).prints(`"missing":0,"duplicates":0,"unexpected":0,"max_depth":`)
	if strings.Contains(check.stderr.String(), "warning") {
		check.fail("warned")
	}
}

func TestTestnetRecoversFromFaults(t *testing.T) {
	for name, args := range map[string][]string{"one process": {"testnet"}, "many": {"testnet", "--processes"}} {
		t.Run(name, func(t *testing.T) {
			s := newSandbox(t)
			s.write("schema.toml", testSchema)
			s.write("events.csv", "mag,net\n"+strings.Repeat("4.5,ak\n1,ci\n6.25,ak\n6.25,hv\n", 20))
			check := s.start(append(args, "--nodes", "4", "--schema", "schema.toml", "--events", "events.csv",
				"--loss", "5%", "--churn", "0.25", "--partition", "1s", "--duration", "2s", "--check", "--json")...).exits(exitDone)
			var report struct {
				Delivered, Recovered, Replaced int
				Overhead                       float64
			}
			if err := json.Unmarshal([]byte(check.stdout.String()), &report); err != nil ||
				report.Delivered == 0 || report.Recovered == 0 || report.Replaced == 0 || report.Overhead == 0 {
				check.fail("shows no sign of some fault")
			}
		})
	}
}

func TestTestnetBlamesBadFlags(t *testing.T) {
	s := newSandbox(t)
	s.start("testnet", "--routing", "gossip").exits(exitUsage).says("multicredential")
	s.start("testnet", "--loss", "5").exits(exitUsage).says("such as 5%")
	s.start("testnet", "--loss", "90%", "--burst", "4").exits(exitUsage).says("loss rate of 0.9")
	s.start("testnet", "--http", "nonsense").exits(exitUsage).says("host:port")
	s.start("testnet", "soak", "--duration", "9h").exits(exitUsage).says("from 1s to 4h")
}
