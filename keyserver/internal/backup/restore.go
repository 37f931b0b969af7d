package backup

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/statefile"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/edit"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/recoverykey"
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
	// KeptMasterKey is set if that state's master key is kept, because it has been rekeyed since the backup.
	KeptMasterKey bool
	// Recoverable is set if the restored network has a recovery key.
	Recoverable bool
}

// Restore puts the network of the backup at path in dir, in which no server may be running. It replaces a network that
// is there only if force is set. key is the recovery key, or nil.
func Restore(dir, path string, key *recoverykey.Key, force bool, now time.Time) (Result, error) {
	backup, err := read(path, key)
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

	r := restoration{dir: dir, path: path, backup: backup, recoveryKey: key, now: now}
	err = store.Replace(dir, backup.database, func(db *store.DB) (store.MasterKeys, error) {
		err := edit.Apply(db, now, r.resume)
		return r.keys, err
	})
	if err != nil {
		return Result{}, err
	}
	if r.merged.alive.IsZero() {
		r.merged.alive = r.Taken // The backup is a replica's, or of an earlier release. Its state has the outages.
	}
	// The heads come last. After a crash just before this, the server finds them missing and says so.
	if err := cmp.Or(r.writeContacts(), r.merged.write(dir)); err != nil {
		return Result{}, fmt.Errorf("%w; restore it again, with --force", err)
	}
	return r.Result, nil
}

// A restoration is the work on a backup's database before it takes its place in the folder.
type restoration struct {
	dir, path   string
	backup      contents
	recoveryKey *recoverykey.Key
	now         time.Time

	Result
	keys   store.MasterKeys
	merged headMerge
}

func (r *restoration) resume(e *edit.Edit) (err error) {
	e.As(edit.Actor{Name: store.LocalActor()})
	if r.keys, err = r.checkContents(e.Tx()); err != nil {
		return err
	}
	var replaced edit.ReplacedState
	var leastGeneration uint32
	if old, err := store.Open(r.dir); err == nil && old.Initial.Network == r.keys.Succession.Network() {
		leastGeneration = old.Initial.Rotations.Generation() + 1
		// Damage may be the reason for the restore. What could be read before the damage still counts.
		replaced, err = edit.ReadReplaced(old)
		r.Compared = err == nil
	}
	if r.Repeated, err = e.RepeatRevocations(replaced); err != nil {
		return err
	}
	if err := r.keepAuthority(e, replaced); err != nil {
		return err
	}
	if r.merged, err = mergeHeads(r.dir, r.backup, r.keys, r.now); err != nil {
		return err
	}
	if r.KeptSchema, err = e.KeepHistory(replaced); err != nil {
		return err
	}
	if r.Resumed, err = e.Resume(leastGeneration); err != nil {
		return err
	}
	r.merged.recordLoss(e, r.HeadsUntil)
	return e.KeepLocks(replaced)
}

// keepAuthority gives the state the latest master key and recovery key that are known, which members have pinned.
func (r *restoration) keepAuthority(e *edit.Edit, replaced edit.ReplacedState) (err error) {
	ofBackup := r.keys.Seed
	if r.keys, err = e.KeepAuthority(r.keys, replaced); err != nil {
		return err
	}
	// The key that opens an old backup may be one that the replaced state has since given up.
	if r.recoveryKey != nil && !r.recoveryKey.ReplacedIn(r.keys.Succession) {
		if r.keys.Succession, err = r.recoveryKey.Extend(r.keys); err != nil {
			return err
		}
		e.PinRecoveryKey(r.keys.Succession)
	}
	r.KeptMasterKey, r.Recoverable = r.keys.Seed != ofBackup, r.keys.Succession.RecoveryKey() != nil
	return nil
}

// checkContents returns the backup's master keys, if this release can serve its database with them.
func (r *restoration) checkContents(t store.Tx) (store.MasterKeys, error) {
	settings, err := t.Settings()
	if err != nil {
		return store.MasterKeys{}, err
	}
	keys, ok := store.MatchSeeds(settings, r.backup.seeds)
	switch {
	case settings.Version != store.FormatVersion:
		return keys, fault.WrongVersion(r.path, settings.Version, store.FormatVersion)
	case !ok:
		return keys, fmt.Errorf("%s holds the key of one network and the state of another; use another backup", r.path)
	}
	return keys, nil
}

// writeContacts leaves the folder's own address book in place, since that is no older than the backup's.
func (r *restoration) writeContacts() error {
	path := filepath.Join(r.dir, store.ContactsName)
	if _, err := os.Lstat(path); err == nil || len(r.backup.contacts) == 0 {
		return nil
	}
	return statefile.Write(path, r.backup.contacts)
}
