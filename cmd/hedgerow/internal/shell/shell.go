// Package shell runs a user's command, one at a time. An interrupt at the terminal does not reach the command, so that it
// can finish. On Unix it does not outlive this process, however that ends.
package shell

import (
	"context"
	"os"
)

// A Shell must be closed.
type Shell struct{ guard guard }

// Open returns a shell that has run nothing yet.
func Open() (*Shell, error) {
	g, err := startGuard()
	return &Shell{g}, err
}

// Run runs text with some input and further variables, and with this process's own output. The end of ctx kills it, on
// Unix with all that it has started. Its error is that of exec.Cmd.Run.
func (s *Shell) Run(ctx context.Context, text string, input []byte, variables ...string) error {
	cmd := command(ctx, text)
	cmd.Stdout, cmd.Stderr, cmd.Env = os.Stdout, os.Stderr, append(os.Environ(), variables...)
	stdin, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return err
	}
	s.guard.watch(cmd.Process.Pid)
	defer s.guard.watch(0)
	go func() {
		_, _ = stdin.Write(input) // A command need not read its input. Wait closes the pipe, and so ends the write.
		_ = stdin.Close()
	}()
	return cmd.Wait()
}

// Close must not be called while a command runs.
func (s *Shell) Close() { s.guard.stop() }
