package store

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestOnlyDamageBringsTheAdviceToJoinAgain(t *testing.T) {
	for name, c := range map[string]struct {
		spoil   func(path string) error
		damaged bool
	}{
		"noise": {func(path string) error { return os.WriteFile(path, []byte(strings.Repeat("noise", 9999)), 0o600) }, true},
		// Unlike a lack of permission, this stops root too.
		"cannot be opened": {func(path string) error { return os.Mkdir(path, 0o700) }, false},
	} {
		dir := t.TempDir()
		check(t, c.spoil(filepath.Join(dir, fileName)))
		if _, err := Open(dir, Sealing{}); err == nil || strings.Contains(err.Error(), "join again") != c.damaged {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
