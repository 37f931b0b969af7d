//go:build unix

package main

import (
	"encoding/json"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/fixture"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// blames checks that doctor ended by naming a check, with these words in the
// problem or its cure.
func (p *process) blames(status int, check string, words ...string) *process {
	p.t.Helper()
	_, verdict, _ := strings.Cut(p.exits(status).stdout.String(), "\nproblem:  "+check+": ")
	for _, word := range append(words, "\ncure:  ") {
		if !strings.Contains(verdict, word) {
			p.fail("did not blame " + check + " with " + word)
		}
	}
	return p
}

func (p *process) diagnosis() (d report.Diagnosis) {
	p.t.Helper()
	if err := json.Unmarshal([]byte(p.stdout.String()), &d); err != nil {
		p.fail(err.Error())
	}
	return d
}

func TestDoctorNamesAKeyServerThatIsDown(t *testing.T) {
	s := newSandbox(t).withKeyServer("--listen", fixture.ReservedTCP(t))
	alice, bob := s.member("alice", "--subscribe", "quakes"), s.member("bob", "--subscribe", "quakes")
	running := alice("node").says("ready: ")
	alice("doctor").exits(exitDone).prints("Nothing is wrong")
	s.server.signal(syscall.SIGTERM).exits(exitDone)

	down := func(p *process) *process {
		t.Helper()
		return p.blames(exitFailed, "key server", "connection refused", "hedgerow keyserver run")
	}
	down(alice("doctor", "quakes")).prints("alice is running").prints("cannot be renewed")
	running.signal(syscall.SIGKILL).exits(-1)
	down(alice("doctor", "quakes")).prints("cannot be renewed")
	down(bob("doctor"))
	// This node holds the folder, and cannot be asked.
	bob("node").says("connection refused")
	down(s.start("doctor", "--dir", "bob")).prints("one is starting")
}

func TestFrozenProcessesAreCalledSilent(t *testing.T) {
	s := newNetwork(t)
	alice := s.member("alice", "--subscribe", "quakes")
	alice("node").says("ready: ")
	s.server.signal(syscall.SIGSTOP)
	status, doctor := s.start("status", "--dir", "ks"), alice("doctor")
	doctor.blames(exitFailed, "key server", "gave no answer")
	status.exits(exitFailed).says("does not answer")
}

func TestDoctorNamesWhatKeepsAMemberOut(t *testing.T) {
	s := newNetwork(t)
	s.start("doctor", "--dir", "alice").blames(exitUsage, "node", "has not joined", "keyserver invite")
	s.start("doctor", "--dir", "ks").exits(exitUsage).says("not a node")

	alice := s.member("alice", "--subscribe", "quakes: mag >= 4")
	alice("doctor", "--clock-offset", "456h").blames(exitFailed, "clock", "19 days ahead of", "network time")
	alice("doctor", "quakes", "mag < 2").blames(exitDenied, "filter", "keep within quakes: mag >= 4", "keyserver grant alice")
	alice("doctor", "--clock-offset", "-3h").blames(exitFailed, "clock", "3h0m behind")
	alice("doctor", "quakes", "mgg < 2").blames(exitUsage, "filter", `did you mean "mag"`)
	alice("doctor", "--wait", "2m").exits(exitUsage).says("wait is from")

	s.start("keyserver", "revoke", "alice", "--dir", "ks").exits(exitDone)
	s.repeats(`"generation": 1`, "status", "--dir", "ks", "--json")
	alice("doctor").blames(exitDenied, "keys", "revoked", "new invite")
}

func TestDoctorFollowsEvents(t *testing.T) {
	s := newNetwork(t)
	alice := s.member("alice", "--subscribe", "quakes: mag >= 2")
	sub := alice("sub", "quakes", "mag >= 4.2").says("ready: ")
	alice("doctor", "quakes", "mag >= 4.2").blames(exitFailed, "publishers", "no publisher of quakes", "hedgerow pub quakes")

	pub := s.member("sensor", "--publish", "quakes")("pub", "quakes")
	pub.send(`{"mag":3,"net":"ak"}` + "\n" + `{"mag":4.1,"net":"c\u001bi"}` + "\n" + `{"mag":5,"net":"ak"}` + "\n")
	sub.prints(`"mag":5`)

	// The first is outside the filter's cells, and the second only outside the filter.
	d := alice("doctor", "quakes", "mag>=4.2", "--json").exits(exitDone).diagnosis()
	if want := (report.EventCounts{Received: 2, Opened: 2, FilteredOut: 1, Delivered: 1}); !d.OK || d.Problem != nil || d.Events == nil || *d.Events != want {
		t.Errorf("the running subscription has %+v and %+v, want %+v", d.Problem, d.Events, want)
	}
	alice("doctor", "quakes", "mag < 3.5", "--wait", "30s").blames(exitDone, "filter", "narrowed to").prints("1 delivered in a trial")
	// A trial is short, and on a busy machine may end before it has seen all three.
	s.repeats("3 recent events", "doctor", "quakes", `net = "AK" and mag > 2`, "--wait", "100ms", "--dir", "alice").
		blames(exitFailed, "events", "matches none of 3 recent events", `net is "ak" or "c\x1bi"`, "mag is 3 to 5")
	if subs := s.status("alice").Subscriptions; len(subs) != 1 {
		t.Errorf("the trials left %+v", subs)
	}
	s.start("doctor", "quakes", "--dir", "sensor").exits(exitDone).prints("this node feeds quakes")

	pub.endInput().exits(exitDone)
	s.repeats("the last was sensor", "doctor", "--dir", "alice")
}

// repeats runs a command until it prints some text.
func (s sandbox) repeats(text string, args ...string) *process {
	s.t.Helper()
	for began := time.Now(); ; <-time.After(100 * time.Millisecond) {
		p := s.start(args...)
		<-p.exited
		if strings.Contains(p.stdout.String(), text) {
			return p
		} else if time.Since(began) > s.patience {
			p.fail("never printed " + text)
		}
	}
}

func TestDoctorNamesAnUnreachableNode(t *testing.T) {
	s := newNetwork(t)
	// The port stays this test's, and hangs up on all who call.
	wrong, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer wrong.Close()
	go func() {
		for conn, err := wrong.Accept(); err == nil; conn, err = wrong.Accept() {
			conn.Close()
		}
	}()
	_, port, _ := net.SplitHostPort(wrong.Addr().String())

	alice := s.member("alice", "--subscribe", "quakes")
	alice("node", "--announce", wrong.Addr().String()).says("ready: ")
	alice("doctor").blames(exitFailed, "reachability", "unreachable", "/tcp/"+port, "--announce")
	s.start("status", "--dir", "alice").exits(exitDone).prints("node alice: needs attention\n  ! others cannot dial it")
}
