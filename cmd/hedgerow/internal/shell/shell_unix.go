//go:build unix

package shell

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"syscall"
)

func command(ctx context.Context, text string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", text)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	return cmd
}

// IsMissing reports whether an error of Run says that the shell could not find the command, or could not execute it.
func IsMissing(err error) bool {
	exit, exited := errors.AsType[*exec.ExitError](err)
	return exited && (exit.ExitCode() == 126 || exit.ExitCode() == 127)
}

// guardScript reads the id of each command's process group, and a 0 after it. Its input ends with this process, even
// after kill -9, and it then kills the group that is still running.
const guardScript = `group=0; while read -r next; do group=$next; done; [ "$group" = 0 ] || kill -s KILL -- "-$group"`

// A guard is the process that runs guardScript.
type guard struct {
	cmd   *exec.Cmd
	input io.WriteCloser
}

func startGuard() (g guard, err error) {
	g.cmd = command(context.Background(), guardScript)
	if g.input, err = g.cmd.StdinPipe(); err != nil {
		return g, err
	}
	return g, g.cmd.Start()
}

// watch carries on without the guard if somebody has killed that.
func (g guard) watch(group int) { _, _ = fmt.Fprintln(g.input, group) }

func (g guard) stop() {
	_ = g.input.Close()
	_ = g.cmd.Wait()
}
