// Package statefile writes the files that a process keeps between runs, and keeps
// them from other users: by modes on Unix, and by access lists on Windows.
package statefile

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
)

// Read returns a file's content. Like OpenFile, it takes other users' access away.
func Read(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if err == nil {
		restrict(path)
	}
	return data, err
}

// Write replaces the file at path, creating its folder if need be. Only the
// owner can read either. After a crash the file is the old one or the new one.
func Write(path string, data []byte) error { return write(path, data, Rename) }

// WriteOneOfMany is like Write, but the new file is sure to survive a crash only
// after SyncDir, which the caller can then do once for all.
func WriteOneOfMany(path string, data []byte) error { return write(path, data, rename) }

func write(path string, data []byte, move func(from, to string) error) error {
	if err := replace(path, data, move); err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	return nil
}

func replace(path string, data []byte, move func(from, to string) error) error {
	dir := filepath.Dir(path)
	if err := makeMissing(dir); err != nil {
		return err
	}
	temp, err := OpenFile(filepath.Join(dir, "."+filepath.Base(path)+"."+rand.Text()), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0)
	if err != nil {
		return err
	}
	_, err = temp.Write(data)
	if err = errors.Join(err, temp.Sync(), temp.Close()); err == nil {
		err = move(temp.Name(), path)
	}
	if err != nil {
		_ = os.Remove(temp.Name())
	}
	return err
}

// unfinished matches the temporary names that replace gives, and finds the file's own.
var unfinished = regexp.MustCompile(`^\.(.+)\.[A-Z2-7]{26,}$`)

// RemoveUnfinished removes what a process that was killed has left in a folder of its
// writes to certain files. No other process may be writing those.
func RemoveUnfinished(dir string, of func(name string) bool) {
	entries, _ := os.ReadDir(dir) // What stays does no harm.
	for _, entry := range entries {
		if parts := unfinished.FindStringSubmatch(entry.Name()); parts != nil && of(parts[1]) {
			_ = os.Remove(filepath.Join(dir, entry.Name()))
		}
	}
}

// Rename moves a finished file into place, so that the move survives a crash.
// This process must have closed both files.
func Rename(from, to string) error {
	if err := rename(from, to); err != nil {
		return err
	}
	return SyncDir(filepath.Dir(to))
}

// Within reports whether a file, which need not exist, lies in a folder or below it.
func Within(dir, path string) bool {
	folder, err := os.Stat(dir)
	if err != nil {
		return false
	}
	path, _ = filepath.Abs(path) // Without a working folder, only the path's own parts are tried.
	for parent := filepath.Dir(path); parent != path; path, parent = parent, filepath.Dir(parent) {
		if info, err := os.Stat(parent); err == nil && os.SameFile(info, folder) {
			return true
		}
	}
	return false
}
