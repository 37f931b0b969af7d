package replication

import (
	"time"

	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/edit"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
)

// Promote makes the stopped replica in dir the primary. It returns when the replica last heard from the former one.
func Promote(dir string, now time.Time) (heard time.Time, err error) {
	folder, err := store.Open(dir)
	if err != nil {
		return heard, err
	}
	if folder.Replica == nil {
		return heard, fault.Invalidf("%s holds the primary already; promote a replica's folder", dir)
	}
	lock, err := store.Lock(dir)
	if err != nil {
		return heard, err
	}
	defer lock.Close()
	err = folder.Promote(func(db *store.DB) error {
		return edit.Apply(db, now, func(e *edit.Edit) (err error) {
			e.As(edit.Actor{Name: store.LocalActor()})
			heard, err = e.Promote(folder)
			if err != nil {
				return err
			}
			// Outages before that time are in the state that the replica has copied.
			return store.NoteAlive(dir, heard)
		})
	})
	return heard, err
}
