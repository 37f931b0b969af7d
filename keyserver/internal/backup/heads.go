package backup

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/directory/service"
	"github.com/hedgerow-p2p/hedgerow/internal/statefile"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/edit"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
)

// A running server may be in the middle of a line of its archive, which is then read again after a pause.
const (
	maxArchiveReads = 10
	archivePause    = 20 * time.Millisecond
)

// heads are what a folder or a backup has of the directory.
type heads struct {
	// archive is the content of the directory's file. It is empty if there was none.
	archive []byte
	// alive is when the primary was last known to be running. It is zero if that is not known.
	alive time.Time
}

// readHeads reads them from a folder, in which a server may be running.
func readHeads(dir string) (heads, error) {
	// The time is read first, so that the archive has all that was acknowledged by then.
	h := heads{alive: store.LastAlive(dir)}
	for range maxArchiveReads {
		archive, err := os.ReadFile(filepath.Join(dir, store.FeedsName))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return heads{}, err
		}
		h.archive = archive
		if len(archive) == 0 || bytes.HasSuffix(archive, []byte("\n")) {
			break
		}
		time.Sleep(archivePause)
	}
	return h, nil
}

// A headMerge is the heads of a backup, together with those of the folder that it is restored to.
type headMerge struct {
	heads
	// backupWhole is set if the backup has all the heads of its time, and folderWhole if the folder has all that the
	// primary has acknowledged since.
	backupWhole, folderWhole bool
}

// mergeHeads adds to a backup's heads those that dir has of the same network. keys are those of the restored state.
func mergeHeads(dir string, backup contents, keys store.MasterKeys, now time.Time) (headMerge, error) {
	own, err := readHeads(dir)
	if err != nil {
		return headMerge{}, err
	}
	// Each record is signed, so none of another network gets through.
	archive, whole := service.MergeArchives(keys.Succession.Authority(), now, backup.archive, own.archive)
	seeds, err := store.ReadSeeds(filepath.Join(dir, store.MasterName))
	sameNetwork := err == nil && slices.Contains(seeds, keys.Seed)
	// A replica's archive may be behind the primary's, and so may that of a folder which has not run since the backup's.
	_, err = os.Lstat(filepath.Join(dir, store.ReplicaName))
	upToDate := errors.Is(err, fs.ErrNotExist) && !own.alive.Before(backup.alive)
	return headMerge{
		heads:       heads{archive: archive, alive: backup.alive},
		backupWhole: whole[0],
		folderWhole: whole[1] && sameNetwork && upToDate,
	}, nil
}

// recordLoss has the restored state say which heads may be missing, if the backup is complete until taken.
func (m headMerge) recordLoss(e *edit.Edit, taken time.Time) {
	if !m.backupWhole {
		taken = time.Time{}
	}
	e.LoseHeads(taken, m.folderWhole)
}

// write puts heads in a folder.
func (h heads) write(dir string) error {
	if err := statefile.Write(filepath.Join(dir, store.FeedsName), h.archive); err != nil {
		return err
	}
	return store.NoteAlive(dir, h.alive)
}
