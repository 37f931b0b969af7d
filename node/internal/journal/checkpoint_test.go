package journal

import (
	"bytes"
	"os"
	"strings"
	"testing"
	"time"
)

func (w *world) wantCheckpoint(typ, want string) {
	w.t.Helper()
	if got := w.Checkpoint(typ); string(got) != want {
		w.t.Fatalf("the checkpoint of %s is %q, want %q", typ, got, want)
	}
}

func TestACheckpointIsKeptUntilItIsDamaged(t *testing.T) {
	t.Parallel()
	w := newWorld(t, t.TempDir(), MinLimit)
	w.wantCheckpoint(lasting, "")
	check(t, w.SaveCheckpoint(lasting, []byte("one")))
	check(t, w.SaveCheckpoint(lasting, []byte("two")))
	w.beforeAndAfterRestart(func() { w.wantCheckpoint(lasting, "two") })

	// Eviction is no loss that a relay should make up for.
	w.source(lasting).fill(1)
	w.now = w.now.Add(74 * time.Hour)
	w.Trim(w.now)
	w.beforeAndAfterRestart(func() { w.wantCheckpoint(lasting, "two") })

	data, err := os.ReadFile(w.checkpoints.path(lasting))
	check(t, err)
	check(t, os.WriteFile(w.checkpoints.path(lasting), bytes.ReplaceAll(data, []byte("two"), []byte("too")), 0o600))
	w.wantCheckpoint(lasting, "")
}

func TestACheckpointGoesWithASegmentOfItsType(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(path string) error{
		"deleted": os.Remove,
		"damaged": func(path string) error { return os.Truncate(path, 5000) },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, t.TempDir(), MinLimit)
			w.source(lasting).fill(1)
			w.source(brief).fill(1)
			check(t, w.SaveCheckpoint(lasting, []byte("lasting")))
			check(t, w.SaveCheckpoint(brief, []byte("brief")))
			w.Close()
			check(t, lose(w.segments[0].path))
			w.reopen()
			check(t, w.SaveCheckpoint(lasting, []byte("ignored")))
			w.beforeAndAfterRestart(func() {
				w.wantCheckpoint(lasting, "")
				w.wantCheckpoint(brief, "brief")
			})
			check(t, w.SaveCheckpoint(lasting, []byte("again")))
			w.beforeAndAfterRestart(func() { w.wantCheckpoint(lasting, "again") })
			if strings.Count(w.warnings.String(), "\n") != 1 {
				t.Fatalf("warned: %s", &w.warnings)
			}
		})
	}
}
