package keyserver

import (
	"time"

	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/backup"
)

// Backup writes the whole network, with the publishers' heads, to one file of mode 0600, whether or not the server is
// running. The file holds the master key, from which every other key derives. It is encrypted to the network's recovery
// key, and is in the clear if there is none. It replaces an earlier backup, but no other file.
func (a *Admin) Backup(path string) error {
	if err := a.needsFolder("a backup"); err != nil {
		return err
	}
	return backup.Write(a.folder, path, a.now())
}

// RestoreOptions say what Restore may do.
type RestoreOptions struct {
	// Force replaces a network that is in the folder, whole or damaged. Its
	// files are kept, with ".replaced" after their names. If it is the same
	// network and can be read, the members, partners and replicas that it has shut out stay out.
	Force bool
	// RecoveryFile has the recovery key, which opens an encrypted backup. A backup from before that key was made is given it.
	RecoveryFile string
}

// Restored says what a restore has done.
type Restored struct {
	// Taken is when the backup was made or, if it is a replica's, when that last heard from the primary. All that
	// came later is undone, except what is named below.
	Taken time.Time
	// Revoked, Distrusted and RemovedReplicas name the members, partners and replicas that the backup does not shut
	// out, and that stay out because the state that was replaced did.
	Revoked, Distrusted, RemovedReplicas []string
	// Compared is set if there was such a state, and it could be read.
	Compared bool
	// KeptSchema is set if that state's schema had grown since the backup. It is kept, because stored events need it.
	KeptSchema bool
	// KeptMasterKey is set if that state had been rekeyed since the backup. Its key is kept, because members refuse the old.
	KeptMasterKey bool
	// HasRecoveryKey is set if the restored network has one.
	HasRecoveryKey bool
	// Voided names the members whose invites were open.
	Voided []string
	// Generation is the generation of keys that is now in force.
	Generation uint32
}

// Restore puts the network of a backup in dir, in which no server may be
// running. It voids open invites, which may have been used since, and rotates to
// a generation that the lost state has not reached. Running members follow.
func Restore(dir, path string, options RestoreOptions) (Restored, error) {
	key, err := readRecoveryKey(options.RecoveryFile)
	if err != nil {
		return Restored{}, err
	}
	result, err := backup.Restore(dir, path, key, options.Force, time.Now())
	return Restored{
		Taken:           result.Taken,
		Revoked:         result.Repeated.Members,
		Distrusted:      result.Repeated.Partners,
		RemovedReplicas: result.Repeated.Replicas,
		Compared:        result.Compared,
		KeptSchema:      result.KeptSchema,
		KeptMasterKey:   result.KeptMasterKey,
		HasRecoveryKey:  result.Recoverable,
		Voided:          result.Voided,
		Generation:      result.Generation,
	}, err
}
