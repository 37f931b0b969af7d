package shell

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"syscall"
)

const program = "cmd.exe"

// IsMissing reports whether an error of Run says that the shell could not find the command.
func IsMissing(err error) bool {
	exit, exited := errors.AsType[*exec.ExitError](err)
	return exited && exit.ExitCode() == 9009
}

// There is no guard on Windows, where a command can outlive this process.
type guard struct{}

func startGuard(*os.File) (guard, error) { return guard{}, nil }
func (guard) releaseInput()              {}
func (guard) dismiss()                   {}

func (guard) command(ctx context.Context, text string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program)
	// cmd.exe does not undo the quoting that Go would give an argument.
	cmd.SysProcAttr = &syscall.SysProcAttr{CmdLine: program + ` /S /C "` + text + `"`, CreationFlags: syscall.CREATE_NEW_PROCESS_GROUP}
	return cmd
}
