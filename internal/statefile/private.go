package statefile

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// MakeDir makes a state folder that only its owner can enter. One that exists is
// made so if it is empty. Any other is left as it is, since it may be a folder that
// others use too, such as a home folder; the files here are private by themselves.
func MakeDir(dir string) error {
	if err := makeMissing(dir); err != nil {
		return err
	}
	if isEmpty(dir) {
		restrict(dir)
	}
	return nil
}

// makeMissing is like os.MkdirAll, and all the folders that it makes are private.
func makeMissing(dir string) error {
	if info, err := os.Stat(dir); err == nil && info.IsDir() {
		return nil
	}
	dir = filepath.Clean(dir)
	if parent := filepath.Dir(dir); parent != dir {
		if err := makeMissing(parent); err != nil {
			return err
		}
	}
	err := createDir(dir)
	if info, statErr := os.Stat(dir); statErr == nil && info.IsDir() {
		return nil // Another process may have been first.
	}
	return err
}

func isEmpty(dir string) bool {
	folder, err := os.Open(dir)
	if err != nil {
		return false
	}
	defer folder.Close()
	_, err = folder.Readdirnames(1)
	return errors.Is(err, io.EOF)
}

// OpenFile is like os.OpenFile, for a file that only its owner may read. It takes
// other users' access away from one that exists, such as a copy. It ignores the
// mode, which it has so that it can be bbolt's Options.OpenFile.
func OpenFile(path string, flag int, _ os.FileMode) (*os.File, error) {
	if flag&os.O_CREATE != 0 {
		err := createFile(path)
		if err != nil && (flag&os.O_EXCL != 0 || !errors.Is(err, fs.ErrExist)) {
			return nil, err
		}
	}
	file, err := os.OpenFile(path, flag&^os.O_EXCL, 0o600)
	if err == nil {
		restrict(path)
	}
	return file, err
}
