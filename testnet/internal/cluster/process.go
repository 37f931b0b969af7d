package cluster

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
)

// stopTimeout is how long a process has to stop before it is killed.
const stopTimeout = 20 * time.Second

// A process is a node or a key server that runs apart from this program.
type process struct {
	cmd      *exec.Cmd
	stdin    io.Writer
	stopping atomic.Bool
	exited   chan struct{}
	// err is how it ended, once exited is closed.
	err error
}

// startProcess runs hedgerow and waits until it says that it is ready. The
// invite travels in the environment, where ps does not show it.
func startProcess(ctx context.Context, executable string, args []string, invite string, log *slog.Logger) (*process, error) {
	// The user's settings are for their own node.
	cmd := exec.Command(executable, append(args, "--no-config", "--log-level=warn")...)
	cmd.Env = append(os.Environ(), "HEDGEROW_INVITE="+invite)
	cmd.SysProcAttr = childAttributes()
	stderr, err := cmd.StderrPipe()
	if err != nil {
		return nil, err
	}
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &process{cmd: cmd, stdin: stdin, exited: make(chan struct{})}
	ready := make(chan struct{}, 1)
	go func() {
		defer close(p.exited)
		relay(stderr, ready, log)
		p.err = cmd.Wait()
		if !p.stopping.Load() {
			log.Warn("the process has ended", "state", cmd.ProcessState.String())
		}
	}()
	select {
	case <-ready:
		return p, nil
	case <-p.exited:
		return nil, fmt.Errorf("its process ended before it was ready (%s)", cmd.ProcessState)
	case <-ctx.Done():
		_ = p.Close()
		return nil, ctx.Err()
	}
}

// relay logs a process's warnings and errors until it ends.
func relay(stderr io.Reader, ready chan<- struct{}, log *slog.Logger) {
	for lines := bufio.NewScanner(stderr); lines.Scan(); {
		if !strings.HasPrefix(lines.Text(), "ready") {
			log.Warn(strings.TrimPrefix(lines.Text(), "warning: "))
			continue
		}
		select {
		case ready <- struct{}{}:
		default:
		}
	}
	// After an overlong line, the process must still not block on the pipe.
	_, _ = io.Copy(io.Discard, stderr)
}

// Close stops the process. One that has ended already, as when somebody kills
// it to see what happens, was logged then and is no error now.
func (p *process) Close() error {
	select {
	case <-p.exited:
		return nil
	default:
	}
	p.stopping.Store(true)
	if p.cmd.Process.Signal(syscall.SIGTERM) != nil {
		// Windows has no gentler way.
		_ = p.cmd.Process.Kill()
		<-p.exited
		return nil
	}
	timer := time.AfterFunc(stopTimeout, func() { _ = p.cmd.Process.Kill() })
	defer timer.Stop()
	<-p.exited
	return p.err
}
