package keyserver

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/credentials/issuer"
	"github.com/hedgerow-p2p/hedgerow/internal/clock"
	"github.com/hedgerow-p2p/hedgerow/internal/statefile"
)

// A backup is backupHeader, the master seed, the database, and the SHA-256 of those.
const (
	backupMagic  = "hedgerow key server backup "
	backupHeader = backupMagic + "1\n"
	// maxBackup is far above a full audit log and any number of members.
	maxBackup = 1 << 30
	// replacedSuffix marks the files that a forced restore has set aside.
	replacedSuffix = ".replaced"
)

// generationZero is when a count of generations by the clock would have begun.
var generationZero = time.Date(2020, time.January, 1, 0, 0, 0, 0, time.UTC)

// Backup writes the whole network to one file of mode 0600, while the server
// runs or not. The file holds the master key in the clear, from which every other
// key derives. It replaces an earlier backup, but no other file.
func (a *Admin) Backup(path string) error {
	if _, err := os.Lstat(path); err == nil && !isBackup(path) {
		return invalidf("%s exists and is not a backup; choose another name", path)
	}
	// Audited first, so that the backup says when it was taken.
	err := a.state.store.updateLocal(func(t transaction) error {
		// A damaged state must not take the place of the last good backup.
		if err := t.verify(); err != nil {
			return err
		}
		return t.audit(a.now(), AuditEntry{Action: "backup", Detail: "begun, to " + path})
	})
	if err != nil {
		return err
	}
	backup := bytes.NewBufferString(backupHeader)
	backup.Write(a.state.seed[:])
	err = a.state.store.view(func(t transaction) error {
		_, err := t.tx.WriteTo(backup)
		return err
	})
	if err != nil {
		return err
	}
	sum := sha256.Sum256(backup.Bytes())
	return statefile.Write(path, append(backup.Bytes(), sum[:]...))
}

func isBackup(path string) bool {
	_, err := readBackupBytes(path, len(backupMagic))
	return err == nil
}

// readBackupBytes looks at the start first, so a wrong file is not read whole.
func readBackupBytes(path string, limit int) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	magic := make([]byte, len(backupMagic))
	if _, err := io.ReadFull(file, magic); err != nil || string(magic) != backupMagic {
		return nil, fmt.Errorf("%s is not a backup; give a file that `hedgerow keyserver backup` wrote", path)
	}
	return io.ReadAll(io.LimitReader(io.MultiReader(bytes.NewReader(magic), file), int64(limit)))
}

func readBackup(path string) (seed masterSeed, database []byte, err error) {
	if info, err := os.Stat(path); err == nil && info.Size() > maxBackup {
		return seed, nil, fmt.Errorf("%s is over 1 GiB, which no backup is; give a file that `hedgerow keyserver backup` wrote", path)
	}
	data, err := readBackupBytes(path, maxBackup)
	if err != nil {
		return seed, nil, err
	}
	end := len(data) - sha256.Size
	if end < len(backupHeader)+len(seed) || sha256.Sum256(data[:end]) != [sha256.Size]byte(data[end:]) {
		return seed, nil, fmt.Errorf("%s is damaged or cut short (its checksum fails); use another backup", path)
	}
	body, known := bytes.CutPrefix(data[:end], []byte(backupHeader))
	if !known {
		return seed, nil, fmt.Errorf("%s is a backup of another version; use the hedgerow that wrote it", path)
	}
	return masterSeed(body), body[len(seed):], nil
}

// RestoreOptions say what Restore may do.
type RestoreOptions struct {
	// Force replaces a network that is in the folder, whole or damaged. Its two
	// files are kept, with ".replaced" after their names. If it is the same
	// network and can be read, the members, partners and replicas that it has shut out stay out.
	Force bool
}

// Restored says what a restore has done.
type Restored struct {
	// Taken is when the backup was, or when the replica that it is of last heard
	// from the primary. All that came later is undone, except the revocations and removals named below.
	Taken time.Time
	// Revoked, Distrusted and RemovedReplicas name the members, partners and replicas that the backup does not shut
	// out, and that stay out because the state that was replaced did.
	Revoked, Distrusted, RemovedReplicas []string
	// Compared is set if there was such a state, and it could be read.
	Compared bool
	// Voided names the members whose invites were open.
	Voided     []string
	Generation uint32
}

// Restore puts the network of a backup in dir, in which no server may be
// running. It voids open invites, which may have been used since, and rotates to
// a generation that the lost state has not reached. Running members follow.
func Restore(dir, path string, options RestoreOptions) (Restored, error) {
	return restore(dir, path, options, clock.System().Now())
}

func restore(dir, path string, options RestoreOptions, now time.Time) (Restored, error) {
	seed, database, err := readBackup(path)
	if err != nil {
		return Restored{}, err
	}
	if err := statefile.MakeDir(dir); err != nil {
		return Restored{}, err
	}
	lock, err := lockFolder(dir)
	if err != nil {
		return Restored{}, err
	}
	defer lock.Close()
	if found := findStateFile(dir); found != "" && !options.Force {
		return Restored{}, fmt.Errorf("%s already exists; choose another folder, or give --force to replace that network", found)
	}

	restored := Restored{Generation: generationAt(now)}
	var replaced replacedState
	if old, err := loadState(dir); err == nil && old.seed == seed {
		restored.Generation = max(restored.Generation, old.settings.Rotations.Generation()+1)
		// Damage may be the reason for the restore. What could be read before it still counts.
		replaced, err = readReplaced(old)
		restored.Compared = err == nil
	}
	// The database takes its name only once it is safe to serve.
	staged := &state{seed: seed, store: newStore(filepath.Join(dir, storeName+".new"))}
	defer os.Remove(staged.store.path)
	if err := statefile.Write(staged.store.path, database); err != nil {
		return Restored{}, err
	}
	err = staged.edit(now, func(e *edit) error {
		if e.settings.Version != storeVersion {
			return wrongVersion(path, e.settings.Version, storeVersion)
		}
		if issuer.New(seed).Authority().Network() != e.settings.Network {
			return fmt.Errorf("%s holds the key of one network and the state of another; use another backup", path)
		}
		if err := e.repeatRevocations(replaced, &restored); err != nil {
			return err
		}
		return e.resume(&restored)
	})
	if err != nil {
		return Restored{}, err
	}
	return restored, staged.install(dir)
}

// generationAt returns one that no lost state has reached: one generation a
// second is more than any network uses.
func generationAt(now time.Time) uint32 { return uint32(max(0, now.Sub(generationZero)/time.Second)) }

// resume makes a state from the past fit to serve.
func (e *edit) resume(restored *Restored) error {
	members, err := e.members()
	if err != nil {
		return err
	}
	if restored.Taken, err = e.lastAudited(); err != nil {
		return err
	}
	followed, err := e.progress()
	if err != nil {
		return err
	}
	// A replica's state is as old as the primary's last word, however new its backup.
	if !followed.Heard.IsZero() && followed.Version.Revision == e.settings.Revision {
		restored.Taken = followed.Heard.UTC()
	}
	e.note("restore", nil, "to the state of "+restored.Taken.Format(time.RFC3339))
	for _, listed := range members {
		if listed.Status(e.now) != Invited {
			continue
		}
		m, err := e.member(listed.Name)
		if err != nil {
			return err
		}
		m.InviteExpires = e.now
		if err := errors.Join(e.deleteInvite(m.InviteHash), e.putMember(m)); err != nil {
			return err
		}
		e.note("restore", m, "its invite is void")
		restored.Voided = append(restored.Voided, m.Name)
	}
	for _, r := range e.settings.Replicas {
		if r.Status(e.now) == Invited {
			r.TokenExpires = e.now
		}
	}
	// The rotation is made here, because it must jump to a given generation. If an earlier step has asked for one,
	// the edit need not add a second.
	e.rotate = false
	e.settings.rotate(e.now)
	rotations := e.settings.Rotations
	restored.Generation = max(restored.Generation, rotations.Generation())
	rotations[len(rotations)-1] = cert.Rotation{Generation: restored.Generation, At: e.now}
	e.notes = append(e.notes, rotationEntry(e.settings))
	return nil
}

// install moves a staged state into its folder.
func (s *state) install(dir string) error {
	for _, name := range []string{storeName, masterName, replicaName} {
		path := filepath.Join(dir, name)
		if err := os.Rename(path, path+replacedSuffix); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if err := s.seed.write(filepath.Join(dir, masterName)); err != nil {
		return err
	}
	return statefile.Rename(s.store.path, filepath.Join(dir, storeName))
}
