package store

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/hedgerow-p2p/hedgerow/internal/statefile"
)

// ReplacedSuffix ends the names of the files that Replace has set aside.
const ReplacedSuffix = ".replaced"

// Replace puts a master seed and a copy of a database in a folder that the caller has locked, and sets aside any
// state that is there. It first has prepare work on the copy, under another name, so that the database takes its place
// only once it is safe to serve. If prepare fails, the folder is left as it was.
func Replace(dir string, seed MasterSeed, database []byte, prepare func(*DB) error) error {
	staged := newDB(filepath.Join(dir, DatabaseName+".new"))
	defer os.Remove(staged.path)
	if err := statefile.Write(staged.path, database); err != nil {
		return err
	}
	if err := prepare(staged); err != nil {
		return err
	}
	for _, name := range []string{FeedsName, DatabaseName, MasterName, ReplicaName} {
		path := filepath.Join(dir, name)
		if err := os.Rename(path, path+ReplacedSuffix); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if err := seed.write(filepath.Join(dir, MasterName)); err != nil {
		return err
	}
	return statefile.Rename(staged.path, filepath.Join(dir, DatabaseName))
}
