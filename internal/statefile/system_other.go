//go:build !windows

package statefile

import (
	"errors"
	"os"
	"path/filepath"
)

func createDir(path string) error { return os.Mkdir(path, 0o700) }

// createFile makes an empty, private file, unless the name is taken.
func createFile(path string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	return file.Close()
}

// restrict takes other users' access away. What belongs to another user, or lies
// on a disk without permissions, stays as its owner has chosen to have it.
func restrict(path string) {
	const others = 0o077
	if info, err := os.Stat(path); err == nil && info.Mode()&others != 0 {
		_ = os.Chmod(path, info.Mode()&^others)
	}
}

// Rename moves a finished file into place, so that the move survives a crash.
func Rename(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return SyncDir(filepath.Dir(to))
}

// SyncDir makes the names in a folder survive a crash.
func SyncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
