package journal

import (
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/dissemination"
)

func TestASegmentThatCannotGrowIsNotSetAside(t *testing.T) {
	const alone = "JOURNAL_TEST_ALONE"
	if os.Getenv(alone) == "" {
		// The limit holds for the whole process, and would spoil the log that go test keeps.
		t.Parallel()
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), alone+"=1")
		if output, err := child.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, output)
		}
		return
	}
	w := newWorld(t, t.TempDir(), 1<<30)
	s := w.source(lasting)
	s.fill(3)
	var usual syscall.Rlimit
	check(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &usual))
	check(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: uint64(w.Bytes()), Max: usual.Max}))
	large := s.batch(10, 100_000, false)
	err := w.Append([]dissemination.Store{large}, w.now)
	check(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &usual))
	if err == nil || !strings.Contains(err.Error(), "file too large") {
		t.Fatalf("got %v, want the cause", err)
	}
	w.append(large)
	w.beforeAndAfterRestart(func() { w.wantServed(s.Feed(), between(0, 40)) })
	if aside := w.files(damagedSuffix); len(aside) > 0 {
		t.Fatalf("set aside %v", aside)
	}
}
