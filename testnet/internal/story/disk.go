package story

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/hedgerow-p2p/hedgerow/internal/oserr"
)

// ErrNoSmallDisks says that a story with full disks cannot be played here. See [Isolate].
var ErrNoSmallDisks = errors.New("a full disk takes a file system of its own, which this process may not mount")

// smallDiskBytes is several times what any story writes on one machine.
const smallDiskBytes = 16 << 20

// A disk is the folder that holds all of one machine's files. A small one is a file
// system of its own, so filling it gives the product the system's own errors.
type disk struct {
	dir   string
	small bool
}

func newDisk(dir string, small bool) (disk, error) {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return disk{}, err
	}
	if small {
		if err := mountMemory(dir, smallDiskBytes); err != nil {
			return disk{}, fmt.Errorf("%w: %w", ErrNoSmallDisks, err)
		}
	}
	return disk{dir, small}, nil
}

func (d disk) stateDir() string { return filepath.Join(d.dir, "state") }
func (d disk) ballast() string  { return filepath.Join(d.dir, "ballast") }

// copyDir lies beside the disk, so that there is room for a copy while the disk is full.
func (d disk) copyDir() string { return d.dir + ".copy" }

func (d disk) copyState() error    { return replaceFolder(d.copyDir(), d.stateDir()) }
func (d disk) putBackState() error { return replaceFolder(d.stateDir(), d.copyDir()) }

// replaceFolder keeps the copy private, as the product demands. os.CopyFS alone would open it to all.
func replaceFolder(dir, source string) error {
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	if err := os.CopyFS(dir, os.DirFS(source)); err != nil {
		return err
	}
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir():
			return os.Chmod(path, 0o700)
		}
		return os.Chmod(path, 0o600)
	})
}

func (d disk) fill() error {
	err := os.WriteFile(d.ballast(), make([]byte, smallDiskBytes+1), 0o600)
	if !oserr.IsDiskFull(err) {
		return errors.Join(fmt.Errorf("%s does not fill up", d.dir), err)
	}
	return nil
}

func (d disk) free() error { return os.Remove(d.ballast()) }

func (d disk) close() error {
	if !d.small {
		return nil
	}
	return unmount(d.dir)
}
