//go:build unix

package main

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
)

// A chain is a publisher and three subscribers, each the parent of the next.
type chain struct {
	sandbox
	members map[string]func(args ...string) *process
	running map[string]*process
	// owed has, for each subscriber's process, the events sent since it was ready.
	owed map[string][]string
	sent int
}

var chainLinks = []string{"root", "inner", "leaf"}

func newChain(t *testing.T) *chain {
	c := &chain{
		sandbox: newNetwork(t),
		members: map[string]func(...string) *process{},
		running: map[string]*process{},
		owed:    map[string][]string{},
	}
	for _, name := range chainLinks {
		c.members[name] = c.member(name, "--subscribe", "quakes")
		c.subscribe(name)
	}
	c.members["publisher"] = c.member("publisher", "--publish", "quakes")
	c.running["publisher"] = c.members["publisher"]("pub", "quakes")
	c.publish()
	c.delivered()
	for i, name := range chainLinks {
		if seat := c.seat(name); seat.Depth != i+1 {
			t.Fatalf("%s is out of place: %+v", name, seat)
		}
	}
	return c
}

func (c *chain) subscribe(name string) {
	c.t.Helper()
	c.running[name] = c.members[name]("sub", "quakes", "mag >= 4", "--degree", "1").says("ready: ")
	c.owed[name] = nil
}

func (c *chain) seat(name string) api.SeatStatus {
	c.t.Helper()
	var status api.Status
	p := c.start("status", "--json", "--dir", name).exits(exitDone)
	if err := json.Unmarshal([]byte(p.stdout.String()), &status); err != nil || len(status.Seats) != 1 {
		p.fail("did not show one seat")
	}
	return status.Seats[0]
}

func (c *chain) kill(name string) {
	c.t.Helper()
	<-c.running[name].signal(syscall.SIGKILL).exited
	delete(c.owed, name)
}

// publish sends some events that all subscribers want, and some that none does.
func (c *chain) publish() {
	c.t.Helper()
	for range 5 {
		c.sent++
		wanted := fmt.Sprintf(`{"mag":5,"n":%d}`, c.sent)
		c.running["publisher"].send(`{"mag":1}` + "\n" + wanted + "\n")
		for name := range c.owed {
			c.owed[name] = append(c.owed[name], wanted)
		}
	}
}

// delivered waits until the subscribers, but for those excused, have printed
// just what they are owed.
func (c *chain) delivered(excused ...string) {
	c.t.Helper()
	for name, events := range c.owed {
		if !slices.Contains(excused, name) {
			c.running[name].prints(strings.Join(events, "\n") + "\n").printed(events...)
		}
	}
}

func TestAParentAndThenThePublisherRestartAtOnce(t *testing.T) {
	c := newChain(t)
	for _, name := range []string{"inner", "root"} {
		c.kill(name)
		c.subscribe(name)
		c.publish()
		c.delivered()
	}
	// Its new events have the same numbers as those that everyone has seen.
	c.kill("publisher")
	c.running["publisher"] = c.members["publisher"]("pub", "quakes")
	c.publish()
	c.delivered()
}

func TestTheOthersOutliveAKilledParent(t *testing.T) {
	for _, name := range []string{"root", "inner"} {
		t.Run(name, func(t *testing.T) {
			c := newChain(t)
			c.kill(name)
			// The first round goes out before anyone has noticed.
			for range 2 {
				c.publish()
				c.delivered()
			}
		})
	}
}

func TestAPartitionHeals(t *testing.T) {
	for _, name := range []string{"root", "inner"} {
		t.Run(name, func(t *testing.T) {
			c := newChain(t)
			c.running[name].signal(syscall.SIGSTOP)
			c.publish()
			c.delivered(name)
			c.running[name].signal(syscall.SIGCONT)
			c.publish()
			c.delivered()
		})
	}
}
