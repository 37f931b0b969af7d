package cluster

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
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
	// While dumping is set, what it prints goes to stacks, which may be read once exited is closed.
	dumping atomic.Bool
	stacks  bytes.Buffer
	exited  chan struct{}
	// err is how it ended, once exited is closed.
	err error
}

// startProcess runs hedgerow and waits until it says that it is ready. The
// invite travels in the environment, where ps does not show it.
func startProcess(
	ctx context.Context, executable string, args []string, dir, invite string, log *slog.Logger,
) (*process, error) {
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
		p.relay(stderr, ready, log)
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
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			return nil, fmt.Errorf("%w: %s", ctx.Err(), p.explainDelay(dir))
		}
		_ = p.Close()
		return nil, ctx.Err()
	}
}

// explainDelay ends a process that has not become ready, and says what held it up. Its own note
// names only the waits that it expects, so the stacks of its goroutines are saved too.
func (p *process) explainDelay(dir string) string {
	var note struct {
		Waiting string `json:"waiting"`
	}
	explanation := "it did not say what it was waiting for"
	if text, err := os.ReadFile(filepath.Join(dir, startNoteFile)); err == nil && json.Unmarshal(text, &note) == nil {
		explanation = "it was waiting for " + note.Waiting
	}
	p.dumping.Store(true)
	_ = p.end(syscall.SIGQUIT) // A Go program prints its stacks, and exits with status 2.
	path := filepath.Join(dir, stacksFile)
	if p.stacks.Len() == 0 || os.WriteFile(path, p.stacks.Bytes(), 0o600) != nil {
		return explanation
	}
	return explanation + "; its goroutines are listed in " + path
}

// relay logs a process's warnings and errors until it ends.
func (p *process) relay(stderr io.Reader, ready chan<- struct{}, log *slog.Logger) {
	for lines := bufio.NewScanner(stderr); lines.Scan(); {
		switch line := lines.Text(); {
		case p.dumping.Load():
			p.stacks.WriteString(line + "\n")
		case strings.HasPrefix(line, "ready"):
			select {
			case ready <- struct{}{}:
			default:
			}
		default:
			log.Warn(strings.TrimPrefix(line, "warning: "))
		}
	}
	// After an overlong line, the process must still not block on the pipe.
	_, _ = io.Copy(io.Discard, stderr)
}

// Close stops the process. One that has ended already, as when somebody kills
// it to see what happens, was logged then and is no error now.
func (p *process) Close() error { return p.end(syscall.SIGTERM) }

func (p *process) end(signal os.Signal) error {
	select {
	case <-p.exited:
		return nil
	default:
	}
	p.stopping.Store(true)
	if p.cmd.Process.Signal(signal) != nil {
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
