//go:build unix

package shell

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
)

const program = "/bin/sh"

// IsMissing reports whether an error of Run says that the shell could not find the command, or could not execute it.
func IsMissing(err error) bool {
	exit, exited := errors.AsType[*exec.ExitError](err)
	return exited && (exit.ExitCode() == 126 || exit.ExitCode() == 127)
}

// guardScript reads the id of a command's process group, and the words "written" and "done". Its input ends once this
// process has, even after kill -9, and it then kills the group. Until it reads "written" it holds the command's input open,
// as descriptor 3, so that the command cannot take this process's death for the end of that input.
const guardScript = `group=
while read -r word; do
	case $word in
	written) exec 3>&- ;;
	done) exit ;;
	*) group=$word ;;
	esac
done
[ -z "$group" ] || kill -s KILL -- "-$group"`

// startScript tells the guard of its group, on descriptor 3, and then becomes the command. It has that descriptor from the
// moment that it is forked, so the guard's input cannot end while there is a command that the guard does not know of.
const startScript = `echo $$ >&3 && exec "$0" -c "$1" 3>&-`

// A guard is the process that runs guardScript for one command.
type guard struct {
	cmd   *exec.Cmd
	words *os.File
}

// startGuard takes the writing end of the command's input.
func startGuard(input *os.File) (guard, error) {
	read, write, err := os.Pipe()
	if err != nil {
		return guard{}, err
	}
	defer read.Close()
	g := guard{inOwnGroup(context.Background(), guardScript), write}
	g.cmd.Stdin, g.cmd.ExtraFiles = read, []*os.File{input}
	if err := g.cmd.Start(); err != nil {
		_ = write.Close()
		return guard{}, err
	}
	// Handing a file to a process makes it block, and closing it would then not end a write.
	_ = syscall.SetNonblock(int(input.Fd()), true)
	return g, nil
}

func (g guard) command(ctx context.Context, text string) *exec.Cmd {
	cmd := inOwnGroup(ctx, startScript, program, text)
	cmd.ExtraFiles = []*os.File{g.words}
	return cmd
}

func (g guard) releaseInput() { g.tell("written") }

func (g guard) dismiss() {
	g.tell("done")
	_ = g.words.Close()
	_ = g.cmd.Wait()
}

// tell carries on without the guard if that has ended.
func (g guard) tell(word string) { _, _ = fmt.Fprintln(g.words, word) }

func inOwnGroup(ctx context.Context, script string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, append([]string{"-c", script}, args...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	return cmd
}
