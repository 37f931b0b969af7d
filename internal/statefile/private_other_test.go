//go:build !windows

package statefile

import (
	"os"
	"testing"
)

// share lets everyone read a file or a folder.
func share(t *testing.T, path string) { check(t, os.Chmod(path, 0o755)) }

func isPrivate(t *testing.T, path string) bool {
	t.Helper()
	info, err := os.Stat(path)
	check(t, err)
	return info.Mode().Perm()&0o077 == 0
}
