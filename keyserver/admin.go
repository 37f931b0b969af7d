package keyserver

import (
	"time"

	"github.com/hedgerow-p2p/hedgerow/keyserver/client"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/edit"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
)

// ErrDenied is wrapped by the error for a command that an administrator may not run.
var ErrDenied = client.ErrDenied

// An Admin manages members and grants, either in the key server's folder or as an administrator from afar. A running
// server sees each change at the member's next request. An Admin is safe for concurrent use, and holds nothing open.
type Admin struct {
	// Exactly one of the two is set.
	*session
	link Link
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
	return &Admin{session: &session{folder: folder, now: time.Now, name: store.LocalActor()}}, nil
}

// A Link carries the commands of one administrator to the primary. Package node has the one to use, AdminLink.
type Link interface {
	// Call has a command run, whose arguments and result are JSON.
	Call(command string, arguments []byte) (result []byte, err error)
}

// RemoteAdmin returns an Admin whose commands run over the network, as the administrator at this end of a link. What
// that may not do gives ErrDenied. That includes all that concerns the master key: backups, replicas, the recovery key
// and Rekey.
func RemoteAdmin(link Link) *Admin { return &Admin{link: link} }

// Rotate voids all keys issued so far. Members fetch new ones when they hear of it.
func (a *Admin) Rotate() error { return rotateCommand.do(a, none{}) }

func (s *session) rotate(none) error {
	return s.apply(func(e *edit.Edit) error {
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
func (a *Admin) LastRotation() (Rotation, error) { return lastRotationCommand.call(a, none{}) }

func (s *session) lastRotation(none) (Rotation, error) {
	settings, err := s.folder.DB.Settings()
	if err != nil || len(settings.Rotations) == 0 {
		return Rotation{}, err
	}
	return Rotation(settings.Rotations[len(settings.Rotations)-1]), nil
}

// EpochStart returns when the epoch that holds a time began. The keys for that time open all from then on.
func (a *Admin) EpochStart(t time.Time) (time.Time, error) { return epochStartCommand.call(a, t) }

func (s *session) epochStart(t time.Time) (time.Time, error) {
	settings, err := s.folder.DB.Settings()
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
