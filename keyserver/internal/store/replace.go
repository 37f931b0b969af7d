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

// Replace puts a copy of a database in a folder that the caller has locked, and sets aside any state that is there. It
// first has prepare work on the copy, under another name, and return its master keys. So the database takes its place
// only once it is safe to serve. If prepare fails, the folder is left as it was.
func Replace(dir string, database []byte, prepare func(*DB) (MasterKeys, error)) error {
	staged := newDB(filepath.Join(dir, DatabaseName+".new"))
	defer os.Remove(staged.Path())
	if err := statefile.Write(staged.Path(), database); err != nil {
		return err
	}
	keys, err := prepare(staged)
	if err != nil {
		return err
	}
	for _, name := range []string{FeedsName, DatabaseName, MasterName, ReplicaName} {
		path := filepath.Join(dir, name)
		if err := os.Rename(path, path+ReplacedSuffix); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if err := writeSeeds(dir, keys.Seeds()...); err != nil {
		return err
	}
	return statefile.Rename(staged.Path(), filepath.Join(dir, DatabaseName))
}
