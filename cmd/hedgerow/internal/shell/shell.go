// Package shell runs a user's command. An interrupt at the terminal does not reach the command, so that it can finish. On
// Unix it does not outlive this process, however that ends, and it never sees the end of an input that was cut short.
package shell

import (
	"context"
	"os"
	"os/exec"
)

// Find returns an error if there is no shell to run commands with.
func Find() error {
	_, err := exec.LookPath(program)
	return err
}

// Run runs text with some input and further variables, and with this process's own output. The end of ctx kills it, on
// Unix with all that it has started. Its error is that of exec.Cmd.Run.
func Run(ctx context.Context, text string, input []byte, variables ...string) error {
	read, write, err := os.Pipe()
	if err != nil {
		return err
	}
	defer read.Close()
	defer write.Close() // This ends the write below, since a command need not read its input.
	g, err := startGuard(write)
	if err != nil {
		return err
	}
	defer g.dismiss()

	cmd := g.command(ctx, text)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.Env = read, os.Stdout, os.Stderr, append(os.Environ(), variables...)
	if err := cmd.Start(); err != nil {
		return err
	}
	_ = read.Close()
	go func() {
		_, _ = write.Write(input)
		_ = write.Close()
		g.releaseInput()
	}()
	return cmd.Wait()
}
