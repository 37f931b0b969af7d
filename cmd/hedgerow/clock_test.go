//go:build unix

package main

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestClocksThatDisagree(t *testing.T) {
	for _, offset := range []string{"2s", "-2s"} {
		t.Run(offset, func(t *testing.T) {
			s := newSandbox(t).withKeyServer("--epoch", "4s")
			sub := s.member("reader", "--subscribe", "quakes")("sub", "quakes", "mag >= 4").says("ready: ")
			pub := s.member("sensor", "--publish", "quakes")("pub", "quakes", "--clock-offset", offset)
			var sent []string
			for first := s.status("reader").Epoch; s.status("reader").Epoch < first+2; <-time.After(50 * time.Millisecond) {
				sent = append(sent, fmt.Sprintf(`{"mag":5,"n":%d}`, len(sent)))
				pub.send(sent[len(sent)-1] + "\n")
			}
			pub.endInput().exits(exitDone)
			sub.prints(strings.Join(sent, "\n")).signal(syscall.SIGTERM).exits(exitDone).printed(sent...)
		})
	}
	t.Run("19 days", func(t *testing.T) {
		s := newNetwork(t)
		sensor := s.member("sensor", "--publish", "quakes")
		// The first has yet to join, and the others have.
		for _, offset := range []string{"456h", "-456h", "456h"} {
			pub := sensor("pub", "quakes", "-m", `{"mag":5}`, "--clock-offset", offset).exits(exitFailed).says("this machine's clock")
			if lines := strings.Count(pub.stderr.String(), "\n"); lines != 1 {
				pub.fail("wrote more than one error")
			}
			sensor("pub", "quakes", "-m", `{"mag":5}`).exits(exitDone)
		}
	})
}

func TestASubscriptionOutlastsAWrongClockAtItsFirstRequirement(t *testing.T) {
	s := newNetwork(t)
	lab := s.member("lab", "--publish", "quakes")
	lab("node").says("ready: ")
	sub := s.member("analyst", "--subscribe", "quakes", "--attr", "role=analyst")("sub", "quakes", "--count", "1").says("ready: ")
	// After this, the publisher needs no key server.
	lab("pub", "quakes", "-m", `{"mag":1}`, "--readers", `role = "other"`).exits(exitDone)
	restart := func(offset string) {
		s.server.signal(syscall.SIGTERM).exits(exitDone)
		s.server = s.start("keyserver", "run", "--dir", "ks", "--clock-offset", offset).says("ready: ")
	}

	restart("-10s")
	lab("pub", "quakes", "-m", `{"mag":2}`, "--readers", `role = "analyst"`).exits(exitDone)
	sub.says("limits to some readers (this machine's clock")
	restart("0s")
	sub.exits(exitDone).printed(`{"mag":2}`)
}
