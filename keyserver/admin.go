package keyserver

import (
	"time"

	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/edit"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
)

// An Admin manages members and grants. A running server sees each change at the member's next request. An Admin is
// safe for concurrent use, and holds nothing open.
type Admin struct {
	folder *store.Folder
	now    func() time.Time
}

// OpenAdmin returns an Admin for the network that Init created in dir.
func OpenAdmin(dir string) (*Admin, error) {
	folder, err := store.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := folder.GuardUpgrade(); err != nil {
		return nil, err
	}
	return &Admin{folder: folder, now: time.Now}, nil
}

// apply makes one change, in a transaction of its own.
func (a *Admin) apply(change func(*edit.Edit) error) error {
	return edit.Apply(a.folder.DB, a.now(), change)
}

// Rotate voids all keys issued so far. Members fetch new ones when they hear of it.
func (a *Admin) Rotate() error {
	return a.apply(func(e *edit.Edit) error {
		e.Rotate()
		return nil
	})
}

// A Rotation is the start of a generation of keys.
type Rotation struct {
	Generation uint32
	At         time.Time
}

// LastRotation returns the generation of keys in force, and when it began. It is
// zero until the first rotation.
func (a *Admin) LastRotation() (Rotation, error) {
	settings, err := a.folder.DB.Settings()
	if err != nil || len(settings.Rotations) == 0 {
		return Rotation{}, err
	}
	return Rotation(settings.Rotations[len(settings.Rotations)-1]), nil
}

// EpochStart returns when the epoch that holds a time began. The keys for that time open all from then on.
func (a *Admin) EpochStart(t time.Time) (time.Time, error) {
	settings, err := a.folder.DB.Settings()
	if err != nil {
		return time.Time{}, err
	}
	return settings.Timeline().EpochStart(t), nil
}

// convertAll converts each of some stored records to the form in which programs see it. It returns nil only for nil,
// because JSON tells that from an empty list.
func convertAll[Stored, Public any](records []Stored, convert func(Stored) Public) []Public {
	if records == nil {
		return nil
	}
	return appendConverted(make([]Public, 0, len(records)), records, convert)
}

func appendConverted[Stored, Public any](list []Public, records []Stored, convert func(Stored) Public) []Public {
	for _, record := range records {
		list = append(list, convert(record))
	}
	return list
}
