package cluster

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"
)

// An expiring context passes its deadline when it is told to.
type expiring struct{ context.Context }

func (e expiring) Err() error {
	if e.Context.Err() != nil {
		return context.DeadlineExceeded
	}
	return nil
}

// onWrite is a log's destination that acts on any record.
type onWrite func()

func (f onWrite) Write(record []byte) (int, error) {
	f()
	return len(record), nil
}

func TestAProcessThatIsNotReadyInTimeSaysWhatItWaitedFor(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("it takes a shell and SIGQUIT")
	}
	const script = `trap 'echo "goroutine 1 [select]:" >&2; exit 2' QUIT
echo '{"version":1,"waiting":"the key server"}' > "$0/starting.json"
echo 'warning: this may take long' >&2
for i in $(seq 500); do sleep 0.02; done`
	dir := t.TempDir()
	ctx, expire := context.WithTimeout(t.Context(), time.Minute)
	defer expire()
	log := slog.New(slog.NewTextHandler(onWrite(expire), nil))
	_, err := startProcess(expiring{ctx}, "sh", []string{"-c", script, dir}, dir, "", log)
	stacks := filepath.Join(dir, stacksFile)
	if !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), "waiting for the key server") ||
		!strings.Contains(err.Error(), stacks) {
		t.Errorf("got %v", err)
	}
	if text, err := os.ReadFile(stacks); string(text) != "goroutine 1 [select]:\n" {
		t.Errorf("the stacks are %q, with error %v", text, err)
	}
}
