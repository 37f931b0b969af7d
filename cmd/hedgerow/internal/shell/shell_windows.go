package shell

import (
	"context"
	"errors"
	"os/exec"
	"syscall"
)

func command(ctx context.Context, text string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "cmd.exe")
	// cmd.exe does not undo the quoting that Go would give an argument.
	cmd.SysProcAttr = &syscall.SysProcAttr{CmdLine: `cmd.exe /S /C "` + text + `"`, CreationFlags: syscall.CREATE_NEW_PROCESS_GROUP}
	return cmd
}

// IsMissing reports whether an error of Run says that the shell could not find the command.
func IsMissing(err error) bool {
	exit, exited := errors.AsType[*exec.ExitError](err)
	return exited && exit.ExitCode() == 9009
}

// There is no guard on Windows, where a command can outlive this process.
type guard struct{}

func startGuard() (guard, error) { return guard{}, nil }
func (guard) watch(int)          {}
func (guard) stop()              {}
