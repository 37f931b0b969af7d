//go:build unix

package main

import (
	"context"
	"os/exec"
	"syscall"
)

// shellCommand runs text in a process group of its own. An interrupt at the terminal then lets it finish, and the end of
// ctx kills all that it has started.
func shellCommand(ctx context.Context, text string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", text)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	return cmd
}
