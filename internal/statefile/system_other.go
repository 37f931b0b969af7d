//go:build !windows

package statefile

import (
	"errors"
	"os"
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

func rename(from, to string) error { return os.Rename(from, to) }

// SyncDir makes the names in a folder survive a crash.
func SyncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
