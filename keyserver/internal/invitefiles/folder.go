package invitefiles

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"

	"github.com/hedgerow-p2p/hedgerow/internal/statefile"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
)

// lockName is hidden, so that it is not among DIR/* even if a run that was killed has left it.
const lockName = ".apply.lock"

// A Folder is one for invites, which no other run writes to until it is closed.
type Folder struct {
	dir  string
	lock *flock.Flock
}

// Open makes a folder if need be and locks it, or fails at once. It removes the files that a run which was killed had
// not finished.
func Open(dir string) (*Folder, error) {
	f := &Folder{dir: dir}
	// A folder that exists keeps its permissions.
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		if err := statefile.MakeDir(dir); err != nil {
			return nil, errUnusable(err)
		}
	}
	if err := f.takeLock(); err != nil {
		return nil, err
	}
	statefile.RemoveUnfinished(dir, func(name string) bool { return strings.HasSuffix(name, suffix) })
	return f, nil
}

func errUnusable(cause error) error {
	return fault.Invalidf("nothing was applied: %w; choose another folder for the invites", cause)
}

func (f *Folder) takeLock() error {
	for {
		f.lock = flock.New(filepath.Join(f.dir, lockName), flock.SetPermissions(0o600))
		locked, err := f.lock.TryLock()
		if err != nil {
			return errUnusable(err)
		}
		if !locked {
			return fmt.Errorf("nothing was applied, since another apply is writing invites to %s; try again when it has ended", f.dir)
		}
		// The last holder may have removed the file after we opened it, and a lock on that one keeps nobody out.
		held, heldErr := f.lock.Stat()
		named, err := os.Stat(f.lock.Path())
		if err = errors.Join(heldErr, err); err == nil && os.SameFile(held, named) {
			return nil
		}
		_ = f.lock.Close()
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return errUnusable(err)
		}
	}
}

// Close unlocks the folder, and leaves no lock file in it.
func (f *Folder) Close() {
	// The file goes while it is locked, or we might remove one that another run has just locked. Windows removes no
	// file that is open, so there it goes afterwards, and only if no other run has it.
	err := os.Remove(f.lock.Path())
	_ = f.lock.Close()
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		_ = os.Remove(f.lock.Path())
	}
}
