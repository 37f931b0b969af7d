//go:build linux

package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// A channel returns the two ends of something that a process can write to.
type channel func() (reader, writer *os.File)

func pipe() (reader, writer *os.File) {
	reader, writer, err := os.Pipe()
	return reader, must(writer, err)
}

// socket is what Node.js gives a child in place of a pipe.
func socket() (reader, writer *os.File) {
	ends := must(unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0))
	return os.NewFile(uintptr(ends[0]), "reader"), os.NewFile(uintptr(ends[1]), "writer")
}

func pseudoTerminal() (screen, device *os.File) {
	screen = must(os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0))
	fd := int(screen.Fd())
	number := must(unix.IoctlGetInt(fd, unix.TIOCGPTN))
	must(0, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	return screen, must(os.OpenFile("/dev/pts/"+strconv.Itoa(number), os.O_RDWR|unix.O_NOCTTY, 0))
}

// into starts a command, and returns the other end of its standard output.
func (s sandbox) into(open channel, args ...string) (*process, *os.File) {
	s.t.Helper()
	reader, writer := open()
	defer writer.Close()
	s.t.Cleanup(func() { _ = reader.Close() })
	return s.startWith(func(cmd *exec.Cmd) { cmd.Stdout = writer }, args...), reader
}

// holds waits until a reader could take at least so many bytes.
func (p *process) holds(reader *os.File, size int) *process {
	p.t.Helper()
	for must(unix.IoctlGetInt(int(reader.Fd()), unix.TIOCINQ)) < size {
		select {
		case <-p.exited:
			if must(unix.IoctlGetInt(int(reader.Fd()), unix.TIOCINQ)) < size {
				p.fail("ended before it had written enough")
			}
		case <-time.After(5 * time.Millisecond):
		}
	}
	return p
}

// newPublishing is a network in which alice's node runs, with a function that publishes through it.
func newPublishing(t *testing.T) (s sandbox, publish func(events ...string)) {
	s = newNetwork(t)
	alice := s.member("alice", fullGrants...)
	alice("node").says("ready: ")
	return s, func(events ...string) { alice("pub", "quakes").send(lines(events)).endInput().exits(exitDone) }
}

func lines(events []string) string { return strings.Join(events, "\n") + "\n" }

func durableSub(name string, flags ...string) []string {
	return append([]string{"sub", "quakes", "--dir", "alice", "--durable", name, "--since", "10m"}, flags...)
}

func TestTheNextRunRepeatsWhatADeadReaderMayHaveLeft(t *testing.T) {
	s, publish := newPublishing(t)
	events := numberedEvents(20)
	publish(events...)
	for name, open := range map[string]channel{"pipe": pipe, "socket": socket, "terminal": pseudoTerminal} {
		// As head does, a reader may take everything and use only some of it.
		for _, taken := range []int{0, len(events[0]) + 1, 4096} {
			durable := fmt.Sprint(name, taken)
			sub, reader := s.into(open, durableSub(durable)...)
			sub.holds(reader, len(lines(events)))
			must(reader.Read(make([]byte, taken)))
			must(0, reader.Close())
			sub.exits(exitDone)
			s.start(durableSub(durable, "--count", "20", "--timeout", "20s")...).exits(exitDone).printed(events...)
		}
	}
}

func TestTheNextRunRepeatsWhatAReaderHadReadAhead(t *testing.T) {
	const used, ahead = 3000, 1500
	s, publish := newPublishing(t)
	events := numberedEvents(6000)
	publish(events...)
	sub, reader := s.into(pipe, durableSub("d")...)
	must(io.ReadFull(reader, make([]byte, len(lines(events[:used+ahead])))))
	must(0, reader.Close())
	sub.exits(exitDone)
	next := s.start(durableSub("d", "--count", "1")...).exits(exitDone)
	if first := slices.Index(events, strings.TrimSpace(next.stdout.String())); first <= 0 || first > used {
		t.Errorf("the next run starts with event %d, and the reader had used %d", first, used)
	}
}

func TestARunThatEndsByItselfWaitsForItsReader(t *testing.T) {
	s, publish := newPublishing(t)
	events := numberedEvents(12)
	publish(events...)

	// This reader is like the shell's read, which takes one line and leaves.
	sub, reader := s.into(pipe, durableSub("d", "--count", "1")...)
	if line := must(bufio.NewReader(reader).ReadString('\n')); line != lines(events[:1]) {
		t.Fatalf("got %q", line)
	}
	must(0, reader.Close())
	sub.exits(exitDone)

	// These are like head, with fewer lines than are printed and with as many.
	for _, wanted := range []int{2, 5} {
		sub, reader = s.into(pipe, durableSub("d", "--count", "5")...)
		sub.holds(reader, len(lines(events[1:5])))
		head := bufio.NewReader(reader)
		for _, event := range events[1 : 1+wanted] {
			if line := must(head.ReadString('\n')); line != event+"\n" {
				t.Fatalf("got %q, want %s", line, event)
			}
		}
		must(0, reader.Close())
		sub.exits(exitDone)
	}

	s.start(durableSub("d", "--count", "6", "--timeout", "20s")...).exits(exitDone).printed(events[6:]...)
}

func TestTinyEventsDoNotStallADurableRun(t *testing.T) {
	s, publish := newPublishing(t)
	// A pipe has room for more of these than a node sends without an acknowledgement.
	events := slices.Repeat([]string{"{}"}, 10000)
	publish(events...)
	sub, reader := s.into(pipe, durableSub("d", "--count", "10000")...)
	sub.holds(reader, 1000)
	var got output
	must(io.Copy(&got, struct{ io.Reader }{reader}))
	sub.exits(exitDone)
	if got.String() != lines(events) {
		t.Errorf("got %d bytes", len(got.String()))
	}
}

func TestAFullDiskLeavesNoHalfLine(t *testing.T) {
	s, publish := newPublishing(t)
	events := numberedEvents(20)
	run := func(flags ...string) *process {
		file := must(os.OpenFile(filepath.Join(s.dir, "out.jsonl"), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600))
		defer file.Close()
		return s.startWith(func(cmd *exec.Cmd) { cmd.Stdout = file }, durableSub("d", flags...)...).says("ready: ")
	}
	sub := run()
	room := uint64(len(lines(events[:5])) + 7)
	must(0, unix.Prlimit(sub.cmd.Process.Pid, unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: room, Max: room}, nil))
	publish(events...)
	sub.exits(exitFailed).says("too large")
	run("--count", "15", "--timeout", "20s").exits(exitDone)
	if got := string(must(os.ReadFile(filepath.Join(s.dir, "out.jsonl")))); got != lines(events) {
		t.Errorf("the file holds\n%s", got)
	}
}

// fullPipe has no room for another byte.
func fullPipe() (reader, writer *os.File) {
	reader, writer = pipe()
	must(writer.Write(make([]byte, must(unix.FcntlInt(writer.Fd(), unix.F_GETPIPE_SZ, 0)))))
	return reader, writer
}

func TestAFullPipeDoesNotKeepSubFromStopping(t *testing.T) {
	s, publish := newPublishing(t)
	events := numberedEvents(3000)
	publish(events...)
	plain := []string{"sub", "quakes", "--dir", "alice", "--since", "10m"}
	var subs []*process
	for _, args := range [][]string{plain, durableSub("signalled")} {
		sub, reader := s.into(pipe, args...)
		subs = append(subs, sub.holds(reader, 30_000).signal(syscall.SIGTERM))
	}
	for _, args := range [][]string{append(plain, "--timeout", "1s"), durableSub("timed", "--timeout", "1s")} {
		sub, _ := s.into(fullPipe, args...)
		subs = append(subs, sub)
	}
	// All four were stopped in their backlog. Only a signal to a durable run is no gap.
	for i, status := range []int{exitGaps, exitDone, exitGaps, exitGaps} {
		subs[i].exits(status).says("before it had caught up")
	}
	s.start(durableSub("signalled", "--count", "3000", "--timeout", "20s")...).exits(exitDone).printed(events...)
}

func TestAFullStandardErrorHoldsNothingUp(t *testing.T) {
	s, _ := newPublishing(t)
	reader, writer := fullPipe()
	defer reader.Close()
	defer writer.Close()
	unheard := func(args ...string) *process {
		return s.startWith(func(cmd *exec.Cmd) { cmd.Stderr = writer }, append(args, "--dir", "alice")...)
	}
	sub := unheard("sub", "quakes", "--since", "10m")
	pub := unheard("pub", "quakes").send(`{"mag":"big"}` + "\n" + `{"mag":1}` + "\n")
	sub.prints(`{"mag":1}`).signal(syscall.SIGTERM)
	pub.signal(syscall.SIGTERM).exits(exitFailed)
	sub.exits(exitDone)
	unheard("sub", "quakes", "--timeout", "100ms").exits(exitDone)
}

func TestAClosedPipeEndsEveryCommandQuietly(t *testing.T) {
	s, _ := newPublishing(t)
	sub, reader := s.into(pipe, "sub", "quakes", "--dir", "alice")
	sub.says("ready: ")
	must(0, reader.Close())
	sub.exits(exitDone)

	closed := func() (reader, writer *os.File) {
		reader, writer = pipe()
		return reader, must(writer, reader.Close())
	}
	s.write("quakes.csv", "mag,net\n1,ak\n")
	for _, command := range []string{
		"keyserver audit --json --dir ks", "keyserver audit --dir ks", "keyserver members --dir ks", "status --dir alice",
		"schema show --dir alice", "schema infer quakes quakes.csv", "topology --format json --dir alice", "completion bash", "help",
	} {
		p, _ := s.into(closed, strings.Fields(command)...)
		p.exits(exitDone)
		if p.stderr.String() != "" {
			p.fail("complained")
		}
	}
	// A verdict stands whether or not it is read.
	doctor, _ := s.into(closed, "doctor", "quakes", "magg > 1", "--dir", "alice")
	doctor.exits(exitUsage)
	// A command that prints nothing has no reason to stop.
	pub, _ := s.into(closed, "pub", "quakes", "--dir", "alice")
	pub.send(lines(numberedEvents(3))).endInput().exits(exitDone).says("published 3 events")
}

func TestAHangupStopsPubInGoodOrder(t *testing.T) {
	s := newNetwork(t)
	// If the tests themselves run under nohup, pub would inherit that. A signal that has a handler is not passed on as ignored.
	if signal.Ignored(syscall.SIGHUP) {
		signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP)
	}
	alice, bob := s.member("alice", "--subscribe", "quakes"), s.member("bob", "--publish", "quakes")
	events := numberedEvents(3)
	sub := alice("sub", "quakes", "--count", "3").says("ready: ")
	pub := bob("pub", "quakes").send(lines(events[:1]))
	sub.prints(events[0])
	pub.signal(syscall.SIGHUP).exits(exitDone).says("published 1 event")

	nohup, err := exec.LookPath("nohup")
	if errors.Is(err, exec.ErrNotFound) {
		t.Skip("there is no nohup on PATH")
	}
	pub = s.startWith(func(cmd *exec.Cmd) {
		cmd.Path, cmd.Args = nohup, append([]string{nohup}, cmd.Args...)
	}, "pub", "quakes", "--dir", "bob").send(lines(events[1:2]))
	sub.prints(events[1])
	pub.signal(syscall.SIGHUP)
	s.start("status", "--dir", "bob").exits(exitDone)
	pub.send(lines(events[2:])).endInput().exits(exitDone).says("published 2 events")
	sub.exits(exitDone).printed(events...)
}

func TestASignalDropsNothingThatPubWasSent(t *testing.T) {
	s, _ := newPublishing(t)
	sub := s.start("sub", "quakes", "--dir", "alice").says("ready: ")
	pub := s.start("pub", "quakes", "--dir", "alice").send(`{"mag":1}{"mag":2}`)
	// A record goes out when its last byte has come.
	sub.prints(`{"mag":2}`)

	// These are in the pipe when the signal comes. They fall in a cell that is warm,
	// since pub has only a few seconds for them.
	var events []string
	for n := range 300 {
		events = append(events, fmt.Sprintf(`{"mag":2,"n":%d}`, n))
	}
	pub.signal(syscall.SIGSTOP).send(lines(events)).signal(syscall.SIGTERM).signal(syscall.SIGCONT)
	pub.exits(exitDone).says("published 302 events")
	sub.prints(events[299]).signal(syscall.SIGTERM).exits(exitDone).printed(append(events, `{"mag":1}`, `{"mag":2}`)...)
}

func TestANamedPipeWithoutAWriterDoesNotKeepPubFromStopping(t *testing.T) {
	s := newSandbox(t)
	must(0, unix.Mkfifo(filepath.Join(s.dir, "events"), 0o600))
	// The warning about this file shows that the command is handling signals.
	must(0, os.WriteFile(filepath.Join(s.dir, "config.toml"), []byte(`invite = "x"`), 0o600))
	must(0, os.Chmod(filepath.Join(s.dir, "config.toml"), 0o644))
	s.start("pub", "quakes", "events", "--config", "config.toml").says("chmod").
		signal(syscall.SIGTERM).exits(exitDone).says("before anything was published")
}

func TestAnInterruptedPubSaysWhatItLeft(t *testing.T) {
	s, _ := newPublishing(t)
	sub := s.start("sub", "quakes", "--dir", "alice").says("ready: ")
	s.write("three.csv", "mag\n1\n2\n3\n")
	pub := s.start("pub", "quakes", "three.csv", "--rate", "0.01", "--dir", "alice")
	sub.prints(`{"mag":1}`)
	pub.signal(syscall.SIGTERM).exits(exitDone).says("nothing from line 3 on was published")

	pub = s.start("pub", "quakes", "--dir", "alice").send("mag,net\n4,ak\n5,a")
	sub.prints(`{"mag":4,`)
	pub.signal(syscall.SIGTERM).exits(exitDone).says("in the middle of a line").says("published 1 event")
}
