package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/spf13/cobra"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
)

var fullGrants = []string{"--publish", "quakes", "--subscribe", "quakes"}

func numberedEvents(n int) []string {
	events := make([]string, n)
	for i := range events {
		events[i] = fmt.Sprintf(`{"mag": %d.50, "net": "ak", "n": %d}`, i%10, i)
	}
	return events
}

func TestTheTailIsNotLostOnExit(t *testing.T) {
	s := newNetwork(t)
	alice, bob := s.member("alice", "--subscribe", "quakes"), s.member("bob", "--publish", "quakes")
	for _, n := range []int{10, 3 * maxChunkRecords} {
		events := numberedEvents(n)
		sub := alice("sub", "quakes", "--count", fmt.Sprint(n)).says("ready: ")
		bob("pub", "quakes").send(strings.Join(events, "\n")).endInput().exits(exitDone).printed()
		sub.exits(exitDone).printed(events...)
	}
}

func TestAForbiddenSubscriptionDoesNotLookAccepted(t *testing.T) {
	s := newNetwork(t)
	alice := s.member("alice", "--subscribe", "quakes: mag >= 4.5", "--publish", "quakes")
	for _, refused := range []*process{
		alice("sub", "quakes", "mag < 2").exits(exitDenied),
		alice("sub", "quakes", "magg > 1").exits(exitUsage).says(`did you mean "mag"`),
		alice("sub", "quake").exits(exitUsage).says(`did you mean "quakes"`),
	} {
		if strings.Contains("\n"+refused.stderr.String(), "\nready") {
			refused.fail("claimed to be ready")
		}
	}
	sub := alice("sub", "quakes", "mag >= 2", "--count", "1").says("narrowed to: mag >= 4.5").says("ready: ")
	alice("pub", "quakes", "-m", `{"mag":3}`, "-m", `{"mag":5}`).exits(exitDone)
	sub.exits(exitDone).printed(`{"mag":5}`)
}

func TestBadRecordsAreNamedAndTheRestGoOut(t *testing.T) {
	s := newNetwork(t)
	alice := s.member("alice", "--subscribe", "quakes", "--publish", `quakes: net = "ak"`)
	alice("node").says("ready: ")
	alice("pub", "quakes", "-m", `{"net":"ak"}`).exits(exitDone).says("warning: no subscriber")

	sub := alice("sub", "quakes", "--count", "3").says("ready: ")
	s.write("bad.csv", "mag,net\n1,ak\n\nbig,ak\n2,ak\n")
	alice("pub", "quakes", "bad.csv").exits(exitFailed).says(`line 4: field "mag"`).says("1 of 3 records")
	s.write("outside.csv", "magnitude,net\n\n\n1,ci\n3,ak\n")
	alice("pub", "quakes", "outside.csv").exits(exitDenied).says("line 4: ").says(`no record had a value for "mag"`)
	sub.exits(exitDone).printed(`{"mag":1,"net":"ak"}`, `{"mag":2,"net":"ak"}`, `{"magnitude":"3","net":"ak"}`)

	// The input stays open, so only an early check can end this one.
	s.member("bob", "--subscribe", "quakes")("pub", "quakes").exits(exitDenied)
}

func TestASharedNodeStaysForItsLastClient(t *testing.T) {
	s := newNetwork(t)
	alice := s.member("alice", fullGrants...)
	owner := alice("sub", "quakes", "--count", "1").says("ready: ")
	pub := alice("pub", "quakes").send(`{"mag":1}` + "\n")
	owner.prints(`{"mag":1}`).says("waiting for the other clients")

	// Until now only the idle publisher has been keeping the node.
	guest := alice("sub", "quakes", "--meta").says("ready: ")
	pub.send(`{"mag":2}` + "\n")
	guest.prints(`"publisher":"alice"`).prints(`"data":{"mag":2}`)
	pub.signal(syscall.SIGTERM).exits(exitDone).says("published 2 events")
	guest.signal(syscall.SIGTERM).exits(exitDone)
	owner.exits(exitDone).printed(`{"mag":1}`)
}

func TestASecondSignalCutsOtherClientsOff(t *testing.T) {
	s := newNetwork(t)
	alice := s.member("alice", fullGrants...)
	owner := alice("sub", "quakes").says("ready: ")
	guest := alice("sub", "quakes").says("ready: ")
	owner.signal(os.Interrupt).says("waiting for the other clients").signal(os.Interrupt).exits(exitDone)
	guest.exits(exitFailed)
}

func TestCommandsThatStartTogetherAgreeOnOneNode(t *testing.T) {
	s := newNetwork(t)
	alice, bob := s.member("alice", fullGrants...), s.member("bob", fullGrants...)
	events := numberedEvents(6)
	sub := alice("sub", "quakes", "--count", fmt.Sprint(len(events))).says("ready: ")
	var pubs []*process
	for _, event := range events {
		pubs = append(pubs, bob("pub", "quakes", "-m", event))
	}
	for _, pub := range pubs {
		pub.exits(exitDone)
	}
	sub.exits(exitDone).printed(events...)
}

func TestHowASubscriptionEnds(t *testing.T) {
	s := newNetwork(t)
	alice := s.member("alice", fullGrants...)
	n := alice("node").says("ready: ")
	alice("sub", "quakes", "--timeout", "100ms").exits(exitDone)
	alice("sub", "quakes", "--timeout", "100ms", "--count", "1").exits(exitFailed).says("0 of 1")

	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	piped := s.startWith(func(cmd *exec.Cmd) { cmd.Stdout = writer }, "sub", "quakes", "--dir", "alice").says("ready: ")
	if err := errors.Join(reader.Close(), writer.Close()); err != nil {
		t.Fatal(err)
	}
	alice("pub", "quakes", "-m", `{"mag":1}`).exits(exitDone)
	piped.exits(exitDone)

	orphan := alice("sub", "quakes").says("ready: ")
	n.signal(syscall.SIGKILL)
	orphan.exits(exitFailed).says("the node has stopped")
	s.start("status", "--dir", "alice").exits(exitFailed).says("nothing is running")
	alice("sub", "quakes").says("ready: ").signal(syscall.SIGTERM).exits(exitDone)
}

func TestLookingAtRunningProcesses(t *testing.T) {
	s := newNetwork(t)
	alice := s.member("alice", fullGrants...)
	n := alice("node").says("ready: ")
	alice("node").exits(exitFailed)
	alice("sub", "quakes", `net = "ak"`, "--degree", "2").says("ignoring --degree").says("ready: ")

	for command, want := range map[string]string{
		"status --dir alice":                 `quakes: net = "ak"`,
		"status --dir ks":                    "?token=",
		"status --dir ks --json":             `"members": 1`,
		"topology --dir alice":               `alice: net = "ak"`,
		"topology --dir alice --format json": `"parent": null`,
		"topology --dir alice --format dot":  "digraph",
		"schema show --dir alice":            testSchema,
		"schema show --dir ks --json":        `"step": 0.5`,
	} {
		s.start(strings.Fields(command)...).exits(exitDone).prints(want)
	}
	s.start("sub", "quakes", "--dir", "ks").exits(exitUsage).says("not a node")
	n.signal(syscall.SIGTERM).exits(exitDone).printed()
}

func TestBadUsage(t *testing.T) {
	s := newSandbox(t)
	for command, want := range map[string]string{
		"pubb":                         `did you mean "pub"`,
		"schema shwo":                  `did you mean "show"`,
		"sub":                          "name the event type",
		"sub quakes mag = 5":           "in quotes",
		"sub quakes --colour":          "unknown flag",
		"sub quakes --count -1":        "negative",
		"sub quakes":                   "invite",
		"pub quakes {}":                "-m",
		"pub quakes file -m {}":        "not both",
		"node --routing fastest":       "multicredential or flood",
		"node --retain-bytes lots":     "such as 10GiB",
		"node --gossip shout":          "pull, push, push-pull or off",
		"node --fan-in 9":              "from 1 to 8",
		"sub quakes --split 17":        "--split is from 1 to 16",
		"node --invite hedgerow1short": "invite",
		"topology --format svg":        "text, json or dot",
	} {
		s.start(strings.Fields(command)...).exits(exitUsage).says(want).printed()
	}
}

func TestAFilterTooLongForARequestNamesItsLimit(t *testing.T) {
	alice := newNetwork(t).member("alice", fullGrants...)
	alice("node").says("ready: ")
	long := `net in ("a"` + strings.Repeat(`, "a"`, 20_000) + ")"
	for _, args := range [][]string{
		{"sub", "quakes", long}, {"doctor", "quakes", long}, {"sub", "quakes", "--publishers", long}, {"pub", "quakes", "--readers", long},
	} {
		alice(args...).exits(exitUsage).says("the limit is 4096")
	}
	alice("sub", "quakes", "--durable", long).exits(exitUsage).says("64 KiB")
}

func TestPubRefusesAnEventThatSubCouldNotPrint(t *testing.T) {
	alice := newNetwork(t).member("alice", fullGrants...)
	sub := alice("sub", "quakes", "--durable", "d", "--count", "1").says("ready: ")
	for _, depth := range []int{9_999, 20_000} {
		deep := `{"mag":1,"x":` + strings.Repeat("[", depth) + strings.Repeat("]", depth) + "}"
		alice("pub", "quakes", "-m", deep).exits(exitFailed).says("the limit of 120 levels")
	}
	// After -m, even what looks like a wrapper is one event.
	const whole = `{"readings":[{"mag":1},{"mag":2}]}`
	alice("pub", "quakes", "-m", whole).exits(exitDone)
	sub.exits(exitDone).printed(whole)
}

func TestGapsSetTheExitStatus(t *testing.T) {
	var stderr strings.Builder
	s := subscriber{stderr: &stderr, log: newLogger(&stderr, 0)}
	s.note(api.Envelope{Kind: api.KindGap, Publisher: "\x1b[2J", Feed: "f", First: 3, Last: 9})
	if got := exitStatus(s.outcome(t.Context(), nil, false)); got != exitGaps {
		t.Errorf("exit status %d, want %d", got, exitGaps)
	}
	if got := stderr.String(); !strings.Contains(got, `\x1b[2J's feed f, numbers 3 to 9`) {
		t.Errorf("warned %q", got)
	}
}

func TestEveryCommandHasAnExample(t *testing.T) {
	eachCommand(newRootCommand(), func(cmd *cobra.Command) {
		if !strings.Contains(cmd.Example, cmd.CommandPath()) {
			t.Errorf("%s has no example", cmd.CommandPath())
		}
	})
}

func TestPubNumbersTheRecordsOfOneLine(t *testing.T) {
	sensor := newNetwork(t).member("sensor", "--publish", "quakes: mag >= 4")
	sensor("pub", "quakes").send(`[{"mag":5},{"mag":"x"},{"mag":1},` + "\n7]").endInput().exits(exitDenied).
		says(`line 1, record 2: field "mag"`).says("line 1, record 3: ").says("line 2: an event is")
}
