package backup

import (
	"fmt"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/statefile"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/edit"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
)

// A Result says what a restore has done.
type Result struct {
	edit.Resumed
	// Repeated names those who stay out because the state that was replaced had shut them out.
	Repeated edit.Repeated
	// Compared is set if there was such a state, and all of it could be read.
	Compared bool
	// KeptSchema is set if that state's schema is kept, because it is later than the backup's.
	KeptSchema bool
}

// Restore puts the network of the backup at path in dir, in which no server may be running. It replaces a network that
// is there only if force is set.
func Restore(dir, path string, force bool, now time.Time) (Result, error) {
	backup, err := read(path)
	if err != nil {
		return Result{}, err
	}
	if err := statefile.MakeDir(dir); err != nil {
		return Result{}, err
	}
	lock, err := store.Lock(dir)
	if err != nil {
		return Result{}, err
	}
	defer lock.Close()
	if found := store.FindStateFile(dir); found != "" && !force {
		return Result{},
			fmt.Errorf("%s already exists; choose another folder, or give --force to replace that network", found)
	}

	var result Result
	var replaced edit.ReplacedState
	var leastGeneration uint32
	if old, err := store.Open(dir); err == nil && old.Seed == backup.seed {
		leastGeneration = old.Initial.Rotations.Generation() + 1
		// Damage may be the reason for the restore. What could be read before the damage still counts.
		replaced, err = edit.ReadReplaced(old)
		result.Compared = err == nil
	}
	merged, err := mergeHeads(dir, backup, now)
	if err != nil {
		return Result{}, err
	}
	err = store.Replace(dir, backup.seed, backup.database, func(db *store.DB) error {
		return edit.Apply(db, now, func(e *edit.Edit) (err error) {
			if err := checkContents(e.Tx(), backup.seed, path); err != nil {
				return err
			}
			result.Repeated, err = e.RepeatRevocations(replaced)
			if err != nil {
				return err
			}
			result.KeptSchema, err = e.KeepHistory(replaced)
			if err != nil {
				return err
			}
			result.Resumed, err = e.Resume(leastGeneration)
			if err != nil {
				return err
			}
			merged.recordLoss(e, result.HeadsUntil)
			return e.KeepLocks(replaced)
		})
	})
	if err != nil {
		return Result{}, err
	}
	if merged.alive.IsZero() {
		merged.alive = result.Taken // The backup is a replica's, or of an earlier release. Its state has the outages.
	}
	// The heads come last. After a crash just before this, the server finds them missing and says so.
	if err := merged.write(dir); err != nil {
		return Result{}, fmt.Errorf("%w; restore it again, with --force", err)
	}
	return result, nil
}

// checkContents returns an error unless this release can serve the database of the backup at path with its seed.
func checkContents(t store.Tx, seed store.MasterSeed, path string) error {
	switch settings, err := t.Settings(); {
	case err != nil:
		return err
	case settings.Version != store.FormatVersion:
		return fault.WrongVersion(path, settings.Version, store.FormatVersion)
	case settings.Network != seed.Network():
		return fmt.Errorf("%s holds the key of one network and the state of another; use another backup", path)
	}
	return nil
}
