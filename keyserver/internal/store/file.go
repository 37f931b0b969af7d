package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
	"go.etcd.io/bbolt"
	bbolterrors "go.etcd.io/bbolt/errors"

	"github.com/hedgerow-p2p/hedgerow/internal/boltfile"
	"github.com/hedgerow-p2p/hedgerow/internal/statefile"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
)

const (
	// openTimeout is how long a transaction waits for that of another process.
	openTimeout = 10 * time.Second
	// A server that keeps the file open looks for waiting processes at each waitPoll. If there is one, it opens the file
	// only during its transactions for the next yieldTime, in which a command can make all of its own.
	waitPoll  = 50 * time.Millisecond
	yieldTime = 250 * time.Millisecond
)

var errEmpty = errors.New("it is empty")

// A dbFile opens and closes the bbolt file. bbolt locks it while it is open, and admin commands run in processes of
// their own. So those open it for one transaction at a time, and meanwhile share a lock on a second file, by which a
// running server sees that it must let go. A dbFile is not safe for concurrent use.
type dbFile struct {
	path string
	// checked is set once the file's pages have been checked, which is too slow to do for each transaction.
	checked bool
	// keep is set in a running server. It leaves the file open between transactions, from keepFrom on.
	keep     bool
	keepFrom time.Time
	// kept is the file while it is left open, and keptAs what it was like after the last transaction.
	kept   *bbolt.DB
	keptAs fs.FileInfo
}

func waitLock(path string, flag int) *flock.Flock {
	return flock.New(filepath.Join(filepath.Dir(path), waitName), flock.SetFlag(flag), flock.SetPermissions(0o600))
}

// use calls fn with the open file.
func (f *dbFile) use(writable bool, fn func(*bbolt.DB) error) error {
	if !f.keep {
		// If there is no such file, no server has ever kept this one open.
		if waiting := waitLock(f.path, os.O_RDONLY); waiting.RLock() == nil {
			defer waiting.Close()
		}
	}
	keep := f.keep && !time.Now().Before(f.keepFrom)
	db, err := f.take(writable || keep)
	if err != nil {
		return f.explain(err)
	}
	defer func() {
		if f.kept == nil {
			_ = db.Close() // An error here loses nothing, because a commit has been synced by then.
		}
	}()
	err = fn(db)
	if info, statErr := os.Stat(f.path); keep && statErr == nil {
		f.kept, f.keptAs = db, info
	}
	return err
}

// take returns the file that was left open or, if something else has changed it since, opens it afresh.
func (f *dbFile) take(writable bool) (*bbolt.DB, error) {
	info, err := os.Stat(f.path)
	if f.kept != nil && err == nil && os.SameFile(info, f.keptAs) && info.Size() == f.keptAs.Size() && info.ModTime().Equal(f.keptAs.ModTime()) {
		db := f.kept
		f.kept = nil
		return db, nil
	}
	f.close()
	// Left to itself, bbolt would make a new database of a missing or empty file.
	if err == nil && info.Size() == 0 {
		return nil, errEmpty
	}
	if !f.checked {
		if err := boltfile.Check(f.path, openTimeout); err != nil {
			return nil, err
		}
		f.checked = true
	}
	return bbolt.Open(f.path, 0o600, &bbolt.Options{
		ReadOnly: !writable,
		Timeout:  openTimeout,
		OpenFile: func(path string, flag int, mode os.FileMode) (*os.File, error) {
			return statefile.OpenFile(path, flag&^os.O_CREATE, mode)
		},
	})
}

func (f *dbFile) close() {
	if f.kept != nil {
		_ = f.kept.Close() // Its commits have been synced.
		f.kept = nil
	}
}

// explain turns an error from take into one that tells the operator what to do.
func (f *dbFile) explain(err error) error {
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fault.Missing(f.path)
	case errors.Is(err, bbolterrors.ErrTimeout):
		return fmt.Errorf("another process has held %s for %s; stop it and try again", f.path, openTimeout)
	case errors.Is(err, errEmpty) || boltfile.IsDamage(err):
		return fault.Damaged(f.path, err)
	}
	return fmt.Errorf("open %s: %w", f.path, err)
}

// KeepOpen leaves the file open between transactions until ctx ends, except while another process waits for it. It is
// for the server that has locked the folder.
func (d *DB) KeepOpen(ctx context.Context) {
	waiting := waitLock(d.Path(), os.O_RDONLY|os.O_CREATE)
	betweenTransactions := func(change func(*dbFile)) {
		d.turn <- struct{}{}
		defer func() { <-d.turn }()
		change(&d.file)
	}
	defer betweenTransactions(func(f *dbFile) { f.close(); f.keep = false })
	// A command that began before the second file was made cannot show that it waits.
	if _, err := os.Stat(waiting.Path()); err != nil {
		betweenTransactions(func(f *dbFile) { f.keepFrom = time.Now().Add(yieldTime) })
	}
	ticker := time.NewTicker(waitPoll)
	defer ticker.Stop()
	for first := true; ; first = false {
		// An error counts as a waiting process, since none could be seen.
		if free, err := waiting.TryLock(); !free || errors.Join(err, waiting.Unlock()) != nil {
			betweenTransactions(func(f *dbFile) { f.close(); f.keep, f.keepFrom = true, time.Now().Add(yieldTime) })
		} else if first {
			betweenTransactions(func(f *dbFile) { f.keep = true })
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}
