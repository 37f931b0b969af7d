//go:build unix

package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// longTests is the environment variable that asks for the tests in this file, which take too long even for CI.
const longTests = "HEDGEROW_TEST_LONG"

// A history is a network of real processes with a relay, a publisher that runs now and then, and a durable subscriber to
// quakes that is away.
type history struct {
	sandbox
	alice, bob, hub func(args ...string) *process
	relay           *process
	sent            []string
}

func newHistory(t *testing.T, initFlags ...string) *history {
	if os.Getenv(longTests) == "" {
		t.Skipf("it runs real processes for minutes; set %s=1 to run it", longTests)
	}
	s := newSandbox(t)
	s.patience = 30 * time.Minute
	s.write("schema.toml", testSchema+"[types.ticks.attributes]\nv = { type = \"integer\", min = 0, max = 7 }\n")
	s.start(append([]string{"keyserver", "init", "--dir", "ks", "--schema", "schema.toml"}, initFlags...)...).exits(exitDone)
	h := &history{sandbox: s}
	h.startKeyServer("ks")
	h.alice, h.hub = s.member("alice", "--subscribe", "quakes"), s.member("hub", "--relay")
	h.bob = s.member("bob", "--publish", "quakes", "--publish", "ticks")
	h.startRelay()
	h.stop(h.alice("sub", "quakes", "--durable", "d").says("ready: "))
	return h
}

func (h *history) startKeyServer(dir string) {
	h.server = h.start("keyserver", "run", "--dir", dir).says("ready: ")
}

func (h *history) startRelay() { h.relay = h.hub("node").says("ready: ") }

func (h *history) stop(processes ...*process) {
	for _, p := range processes {
		p.signal(syscall.SIGTERM).exits(exitDone)
	}
}

// next returns the lines of some new events.
func (h *history) next(count int) string {
	for range count {
		h.sent = append(h.sent, fmt.Sprintf(`{"mag":5,"n":%d}`, len(h.sent)))
	}
	return strings.Join(h.sent[len(h.sent)-count:], "\n") + "\n"
}

// publish runs pub once, and returns the processor time that it took.
func (h *history) publish(count int) time.Duration {
	state := h.bob("pub", "quakes", "--require-stored").send(h.next(count)).endInput().exits(exitDone).cmd.ProcessState
	return state.UserTime() + state.SystemTime()
}

// resume starts the subscriber, which exits once it has printed its backlog.
func (h *history) resume() *process {
	return h.alice("sub", "quakes", "--durable", "d", "--until", "now", "--timeout", "2m")
}

// outwaitMemory lets the events leave the relay's memory, so that only its disk has them.
func outwaitMemory() { <-time.After(130 * time.Second) }

func TestLongRunsOfAnotherTypeDoNotHideAnEvent(t *testing.T) {
	h := newHistory(t)
	h.publish(1)
	for range 260 {
		h.bob("pub", "ticks", "--require-stored", "-m", `{"v":1}`).exits(exitDone)
	}
	outwaitMemory()
	h.resume().exits(exitDone).printed(h.sent...)
}

func TestLongWhatWasStoredDuringAnOutageOfTheKeyServerIsFound(t *testing.T) {
	h := newHistory(t)
	// This run saves the publisher's keys, and has it meet the relay.
	h.publish(1)
	h.stop(h.server)
	h.publish(10)
	<-h.relay.signal(os.Kill).exited
	h.startKeyServer("ks")
	h.startRelay()
	h.resume().exits(exitDone).printed(h.sent...)
}

func TestLongWhatWasStoredIsFoundAfterARestore(t *testing.T) {
	h := newHistory(t)
	h.publish(10)
	h.start("keyserver", "backup", "network.backup", "--dir", "ks").exits(exitDone)
	h.stop(h.relay, h.server)
	h.start("keyserver", "restore", "network.backup", "--dir", "restored").exits(exitDone)
	h.startKeyServer("restored")
	h.startRelay()
	h.resume().exits(exitDone).printed(h.sent...)
}

func TestLongEveryRunOfACronJobIsFoundAndCostsTheSame(t *testing.T) {
	h := newHistory(t)
	var costs []time.Duration
	for range 600 {
		costs = append(costs, h.publish(1))
	}
	median := func(some []time.Duration) time.Duration { return slices.Sorted(slices.Values(some))[len(some)/2] }
	first, last := median(costs[:100]), median(costs[500:])
	t.Logf("a run took %v of CPU among the first hundred, and %v among the last", first, last)
	// The margin is for a machine whose load changes meanwhile. BenchmarkHistoryOfRuns compares more exactly.
	if last > first*3/2 {
		t.Error("runs have become dearer")
	}
	outwaitMemory()
	began := time.Now()
	h.resume().exits(exitDone).printed(h.sent...)
	t.Logf("the subscriber caught up in %v", time.Since(began))
}

func TestLongARelayThatBootsSecondsLateIsWaitedFor(t *testing.T) {
	h := newHistory(t)
	h.publish(50)
	h.stop(h.relay, h.server)
	h.startKeyServer("ks")
	sub := h.resume()
	<-time.After(3 * time.Second)
	h.startRelay()
	sub.exits(exitDone).printed(h.sent...)
}

func TestLongAFreezeAcrossTheEndOfAnEpochIsNoGap(t *testing.T) {
	h := newHistory(t, "--epoch", "1m")
	sub := h.alice("sub", "quakes", "--durable", "d").says("ready: ")
	// The freeze may begin while pub still waits for the relay's word, and must not use up that wait.
	pub := h.bob("pub", "quakes", "--require-stored", "--timeout", "5m").send(h.next(10))
	sub.prints(h.sent[9])
	all := []*process{h.server, h.relay, sub, pub}
	for _, p := range all {
		p.signal(syscall.SIGSTOP)
	}
	<-time.After(2 * time.Minute)
	for _, p := range all {
		p.signal(syscall.SIGCONT)
	}
	pub.send(h.next(10))
	sub.prints(h.sent[19])
	// A gap may take this long to be reported.
	<-time.After(70 * time.Second)
	pub.endInput().exits(exitDone)
	h.stop(sub)
	sub.printed(h.sent...)
}
