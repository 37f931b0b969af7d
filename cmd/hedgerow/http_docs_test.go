//go:build unix

package main

import (
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
)

func TestHTTPExamples(t *testing.T) {
	for _, program := range []string{"sh", "curl", "jq", "python3"} {
		if _, err := exec.LookPath(program); err != nil {
			t.Skipf("the examples need %s: %v", program, err)
		}
	}
	s := newNetwork(t)
	s.member("alice", "--publish", "quakes", "--subscribe", "quakes")("node").says("ready: ")
	run := func(program, script string) *process {
		return s.startWith(func(cmd *exec.Cmd) {
			cmd.Path, _ = exec.LookPath(program)
			cmd.Args, cmd.Env = []string{program, "-c", script}, append(os.Environ(), "no_proxy=127.0.0.1")
			// A shell's children must end with it.
			cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
			cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
		})
	}
	run("python3", blocksOf(t, "http.md", "python")[0]).prints("alice 6.2\n")

	shell := blocksOf(t, "http.md", "sh")
	if len(shell) != 3 {
		t.Fatalf("there are %d examples for the shell, and this test knows 3", len(shell))
	}
	stream := run("sh", shell[0]).prints(`{"accepted":1,`).prints(`"data":{"mag": 5.1, "net": "ak"}`)

	variables, _, _ := strings.Cut(shell[0], "\n\n")
	s.write("archive.jsonl", "")
	archive := run("sh", variables+"\ntail -f archive.jsonl &\n"+shell[2])
	for !strings.Contains(s.start("status", "--dir", "alice", "--json").exits(exitDone).stdout.String(), `"saved"`) {
		select {
		case <-archive.exited:
			archive.fail("ended before it had a cursor")
		default:
		}
	}
	s.write("shakemap.png", "\x89PNG\r\n")
	run("sh", variables+"\n"+shell[1]).exits(0).prints(`{"accepted":1,`)
	const picture = `"attrs":{"mag":7,"net":"us"},"data_base64":"iVBORw0K"`
	stream.prints(picture)
	archive.prints(picture)
}
