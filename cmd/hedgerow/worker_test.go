//go:build unix

package main

import (
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/internal/fixture"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// numberedQuakes returns events that differ in their key n, which counts from first.
func numberedQuakes(first, count int) (lines []string) {
	for n := first; n < first+count; n++ {
		lines = append(lines, fmt.Sprintf(`{"mag":5,"n":%d}`, n))
	}
	return lines
}

func asInput(lines []string) string { return strings.Join(lines, "\n") + "\n" }

// worker starts sub with a PATH, which its command needs.
func (s sandbox) worker(args ...string) *process {
	s.t.Helper()
	withPath := func(cmd *exec.Cmd) { cmd.Env, cmd.WaitDelay = append(cmd.Env, "PATH="+os.Getenv("PATH")), time.Second }
	return s.startWith(withPath, append([]string{"sub", "quakes"}, args...)...)
}

func (s sandbox) linesOf(name string) []string {
	text, _ := os.ReadFile(filepath.Join(s.dir, name)) // It may not be there yet.
	return strings.Fields(string(text))
}

func (s sandbox) durableNames(dir string) (names []report.DurableStatus) {
	s.t.Helper()
	ls := s.start("durable", "ls", "--dir", dir, "--json").exits(exitDone)
	if err := json.Unmarshal([]byte(ls.stdout.String()), &names); err != nil {
		ls.fail(err.Error())
	}
	return names
}

func (s sandbox) deadLetters(dir, name string) (letters []api.Envelope) {
	s.t.Helper()
	dead := s.start("durable", "dead", name, "--dir", dir).exits(exitDone)
	for line := range strings.Lines(dead.stdout.String()) {
		var letter api.Envelope
		if err := json.Unmarshal([]byte(line), &letter); err != nil {
			dead.fail(err.Error())
		}
		letters = append(letters, letter)
	}
	return letters
}

// waitUntil waits for a condition.
func (s sandbox) waitUntil(what string, holds func() bool) {
	s.t.Helper()
	if !holdsWithin(s.patience, holds) {
		s.t.Fatalf("gave up waiting until %s", what)
	}
}

func holdsWithin(limit time.Duration, holds func() bool) bool {
	for deadline := time.Now().Add(limit); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

func (p *process) hasExited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill() // It may have exited by itself.
	<-p.exited
}

func TestSlowWorkersAndTheirNodeAreKilledAndOneEventAlwaysFails(t *testing.T) {
	fixture.Slow(t, "dozens of processes")
	const count, poison = 600, 123
	s := newNetwork(t)
	alice, sensor := s.member("alice", "--subscribe", "quakes"), s.member("sensor", "--publish", "quakes")
	node := alice("node").says("ready: ")
	sensor("node").says("ready: ")
	s.write("token", alice("token", "add", "app", "--subscribe", "quakes").exits(exitDone).stdout.String())
	client, err := api.Connect(t.Context(), filepath.Join(s.dir, "alice"))
	if err != nil {
		t.Fatal(err)
	}
	// With --url, no worker starts a node of its own when alice's has died.
	command := fmt.Sprintf(`read -r event; sleep 0.02; case $event in *'"n":%d}') exit 1;; esac; echo "$event" >> done`, poison)
	start := func() *process {
		return s.worker("--url", client.URL, "--token-file", "token", "--group", "g", "--since", "all", "--exec", command)
	}
	workers := []*process{start(), start(), start(), start()}
	events := numberedQuakes(0, count)
	sensor("pub", "quakes").send(asInput(events)).endInput().exits(exitDone)
	want := slices.Sorted(slices.Values(slices.Delete(slices.Clone(events), poison, poison+1)))

	random, kills, crashes := rand.New(rand.NewPCG(1, 2)), 0, 0
	s.waitUntil("all events are done or dead", func() bool {
		done := slices.Compact(slices.Sorted(slices.Values(s.linesOf("done"))))
		if len(done) > (kills+1)*count/20 {
			workers[random.IntN(len(workers))].kill()
			kills++
		}
		if crashes < 2 && len(done) > (crashes+1)*count/3 {
			node.kill()
			node, crashes = alice("node").says("ready: "), crashes+1
		}
		for i, w := range workers {
			if w.hasExited() {
				workers[i] = start()
			}
		}
		return slices.Equal(done, want) && s.durableNames("alice")[0].Unacknowledged == 0
	})
	letters := s.deadLetters("alice", "app/g")
	if len(letters) != 1 || string(letters[0].Data) != events[poison] || letters[0].Try < 5 || crashes != 2 || kills < 10 {
		t.Fatalf("after %d kills and %d crashes, the dead letters are %+v", kills, crashes, letters)
	}
	t.Logf("%d workers were killed, and %d events were done twice", kills, len(s.linesOf("done"))-len(want))
}

func TestExecAnswersForEachEventByItsStatus(t *testing.T) {
	s := newNetwork(t)
	alice := s.member("alice", "--subscribe", "quakes", "--publish", "quakes")
	alice("node").says("ready: ")
	hostile := `{"mag":5,"net":"$(touch${IFS}owned)';` + "`touch${IFS}owned`" + `"}`
	events := []string{`{"mag":1}`, `{"mag":2}`, `{"mag":3}`, hostile}
	alice("pub", "quakes").send(asInput(events)).endInput().exits(exitDone)

	run := func(command string, flags ...string) *process {
		return s.worker(append([]string{"--dir", "alice", "--durable", "d", "--since", "all", "--until", "now", "--exec", command}, flags...)...)
	}
	const failsOn2 = `read -r event; echo "$HEDGEROW_EVENT_TRY$event"; [ "$event" != '{"mag":2}' ]`
	first := run(failsOn2, "--max-deliver", "2", "--count", "2").exits(exitDone).says("exit status 1").says("now a dead letter")
	// A durable name keeps its order, so the retry comes before the next event.
	if got := first.stdout.String(); got != asInput([]string{"1" + events[0], "1" + events[1], "2" + events[1], "1" + events[2]}) {
		first.fail("ran other commands")
	}
	// The event that was sent ahead to the first run has not used a try.
	run(failsOn2).exits(exitDone).printed("1" + hostile)
	if _, err := os.Stat(filepath.Join(s.dir, "owned")); err == nil {
		t.Error("the shell has run part of an event")
	}
	s.start("status", "--dir", "alice").exits(exitDone).prints("needs attention").prints("durable d has 1 dead letter")

	alice("durable", "retry", "d").exits(exitDone).says("1 dead letter will be tried again")
	run("sleep 1000 & wait", "--max-deliver", "1", "--ack-wait", "200ms").exits(exitDone).says("killed after --ack-wait 200ms")
	letters := s.deadLetters("alice", "d")
	if len(letters) != 1 || string(letters[0].Data) != events[1] {
		t.Fatalf("the dead letters are %+v", letters)
	}
	alice("durable", "discard", "d").exits(exitUsage).says("or --all")
	alice("durable", "dead", "e").exits(exitUsage).says("no such durable name")
	alice("durable", "discard", "d", fmt.Sprint(letters[0].ID)).exits(exitDone).says("1 dead letter deleted")
	if d := s.durableNames("alice")[0]; d.Dead != 0 || d.Unacknowledged != 0 || d.BehindSeconds != 0 {
		t.Errorf("the status is %+v", d)
	}
}

func TestAWorkerThatIsStoppedFinishesItsCommand(t *testing.T) {
	s := newNetwork(t)
	alice := s.member("alice", "--subscribe", "quakes", "--publish", "quakes")
	alice("node").says("ready: ")
	w := s.worker("--dir", "alice", "--group", "g", "--exec", `echo begun; until [ -e go ]; do sleep 0.01; done; cat`).says("ready: ")
	events := numberedQuakes(0, 2)
	alice("pub", "quakes").send(asInput(events)).endInput().exits(exitDone)
	w.prints("begun").signal(syscall.SIGTERM)
	// The worker has its signal by the time that another command has run.
	s.durableNames("alice")
	s.write("go", "")
	w.exits(exitDone).printed("begun", events[0])
	alice("sub", "quakes", "--group", "g", "--until", "now", "--meta").exits(exitDone).prints(`"try":1,"data":` + events[1])
}

func TestWorkersThatPrintShareTheEvents(t *testing.T) {
	s := newNetwork(t)
	alice := s.member("alice", "--subscribe", "quakes", "--publish", "quakes")
	alice("node").says("ready: ")
	one, two := alice("sub", "quakes", "--group", "g").says("ready: "), alice("sub", "quakes", "--group", "g").says("ready: ")
	events := numberedQuakes(0, 600)
	alice("pub", "quakes").send(asInput(events)).endInput().exits(exitDone)
	s.waitUntil("all are printed, and the group is not behind", func() bool {
		return len(one.stdout.String())+len(two.stdout.String()) >= len(asInput(events)) && s.durableNames("alice")[0].BehindSeconds == 0
	})
	one.signal(syscall.SIGTERM).exits(exitDone)
	two.signal(syscall.SIGTERM).exits(exitDone)
	if left := s.durableNames("alice")[0].Unacknowledged; left > 0 {
		t.Errorf("%d events are unacknowledged", left)
	}
	got := strings.Fields(one.stdout.String() + two.stdout.String())
	if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(events))) || one.stdout.String() == "" || two.stdout.String() == "" {
		t.Errorf("the workers printed %d and %d bytes", len(one.stdout.String()), len(two.stdout.String()))
	}
}

func TestAWorkerWhoseReaderLeavesGivesBackWhatThatHadTaken(t *testing.T) {
	s := newNetwork(t)
	alice := s.member("alice", "--subscribe", "quakes", "--publish", "quakes")
	alice("node").says("ready: ")
	events := numberedQuakes(0, 20)
	alice("pub", "quakes").send(asInput(events)).endInput().exits(exitDone)
	read, write, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	w := s.startWith(func(cmd *exec.Cmd) { cmd.Stdout = write }, "sub", "quakes", "--dir", "alice", "--group", "g", "--since", "all")
	write.Close()
	// Like a program with a buffer, the reader takes all, and dies before it has used them.
	if _, err := io.ReadFull(read, make([]byte, len(asInput(events)))); err != nil {
		t.Fatal(err)
	}
	s.waitUntil("the worker has parked them", func() bool { return s.durableNames("alice")[0].BehindSeconds == 0 })
	read.Close()
	w.exits(exitDone)
	alice("sub", "quakes", "--group", "g", "--until", "now").exits(exitDone).printed(events...)
}

func TestAWorkerThatPrintsGoesOnWhenAnotherReachesItsUntil(t *testing.T) {
	s := newNetwork(t)
	alice := s.member("alice", "--subscribe", "quakes", "--publish", "quakes")
	alice("node").says("ready: ")
	events := numberedQuakes(0, 3)
	alice("pub", "quakes", "-m", events[0]).exits(exitDone)
	brief := s.worker("--dir", "alice", "--group", "g", "--since", "all", "--until", "now",
		"--exec", `cat; until [ -e go ]; do sleep 0.01; done`).prints(events[0])
	lasting := alice("sub", "quakes", "--group", "g", "--count", "2").says("ready: ")
	s.write("go", "")
	brief.exits(exitDone)
	alice("pub", "quakes").send(asInput(events[1:])).endInput().exits(exitDone)
	lasting.exits(exitDone).printed(events[1:]...)
	if d := s.durableNames("alice")[0]; d.Unacknowledged+d.Dead > 0 {
		t.Errorf("the status is %+v", d)
	}
}

func TestAMissingCommandStopsItsWorkerButCannotBlockTheGroup(t *testing.T) {
	s := newNetwork(t)
	alice := s.member("alice", "--subscribe", "quakes", "--publish", "quakes")
	alice("node").says("ready: ")
	alice("pub", "quakes").send(asInput(numberedQuakes(0, 3))).endInput().exits(exitDone)
	args := []string{"--dir", "alice", "--group", "g", "--since", "all", "--until", "now", "--max-deliver", "1",
		"--exec", `read -r event; case $event in *'"n":0}') ./nope;; *) echo "$event" >>done;; esac`}
	s.worker(args...).exits(exitUsage).says("cannot find or execute")
	s.worker(args...).exits(exitDone)
	if done, dead := s.linesOf("done"), s.deadLetters("alice", "g"); len(done) != 2 || len(dead) != 1 {
		t.Errorf("%q are done, and %d are dead", done, len(dead))
	}
}

func TestACommandDoesNotOutliveItsWorker(t *testing.T) {
	s := newNetwork(t)
	alice := s.member("alice", "--subscribe", "quakes", "--publish", "quakes")
	alice("node").says("ready: ")
	alice("pub", "quakes", "-m", `{"mag":5}`).exits(exitDone)

	// The pipe ends only once every process that could write to it has.
	read, write, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer read.Close()
	w := s.startWith(func(cmd *exec.Cmd) {
		cmd.Stdout, cmd.Stderr, cmd.Env = write, nil, append(cmd.Env, "PATH="+os.Getenv("PATH"))
	},
		"sub", "quakes", "--dir", "alice", "--group", "g", "--since", "all", "--exec", `read -r event; echo "$HEDGEROW_EVENT_TRY"; sleep 100 & wait`)
	write.Close()
	_ = read.SetReadDeadline(time.Now().Add(patience / 2))
	try := make([]byte, 2)
	if _, err := io.ReadFull(read, try); err != nil || string(try) != "1\n" {
		t.Fatalf("the command was on try %q: %v", try, err)
	}
	w.kill()
	if _, err := io.ReadAll(read); err != nil {
		t.Errorf("the command still runs: %v", err)
	}
}

func TestWhatAWorkersFlagsRefuse(t *testing.T) {
	s := newSandbox(t)
	for flags, want := range map[string]string{
		"--exec cat":                         "need --group NAME or --durable NAME",
		"--max-deliver 3":                    "need --group NAME or --durable NAME",
		"--group=":                           "--group needs a name",
		"--latest=":                          "--latest needs an attribute",
		"--group g --exec=":                  "acknowledge every event",
		"--group g --max-deliver 0":          "above 0",
		"--group g --exec x --max-unacked 2": "start more workers",
	} {
		s.start(append([]string{"sub", "quakes"}, strings.Fields(flags)...)...).exits(exitUsage).says(want)
	}
}
