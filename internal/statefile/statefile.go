// Package statefile writes the files that a process keeps between runs, and keeps
// them from other users: by modes on Unix, and by access lists on Windows.
package statefile

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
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
func Write(path string, data []byte) error {
	if err := replace(path, data); err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	return nil
}

func replace(path string, data []byte) error {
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
		err = Rename(temp.Name(), path)
	}
	if err != nil {
		_ = os.Remove(temp.Name())
	}
	return err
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
