package keyserver

import (
	"fmt"

	"github.com/hedgerow-p2p/hedgerow/internal/statefile"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/edit"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/recoverykey"
)

// NewRecoveryKey makes the network's recovery key, and writes it to a new file of mode 0600, to be kept off the server.
// Members pin its public half, backups are encrypted to it from now on, and only it can vouch for a [Admin.Rekey].
//
// If the network has one already, replaces must name that one's file. The new file then opens earlier backups too.
func (a *Admin) NewRecoveryKey(path, replaces string) error {
	if err := a.needsFolder("making a recovery key"); err != nil {
		return err
	}
	if statefile.Within(a.folder.Dir, path) {
		return fault.Invalidf("%s lies in the key server's folder, and would be stolen with it; write the key elsewhere", path)
	}
	old, err := readRecoveryKey(replaces)
	if err != nil {
		return err
	}
	key, err := recoverykey.New(path, a.folder.Initial.Network, old)
	if err != nil {
		return err
	}
	written := false
	err = a.apply(func(e *edit.Edit) error {
		keys, err := e.MasterKeys()
		switch {
		case err != nil:
			return err
		case old == nil && keys.Succession.RecoveryKey() != nil:
			return fault.Invalidf("the network has a recovery key, which only its holder can replace; give its file with --recovery-file")
		case old != nil:
			// This is done for its errors, which name the right file.
			if _, err := old.Extend(keys); err != nil {
				return err
			}
		}
		succession, err := key.Extend(keys)
		if err != nil {
			return err
		}
		e.PinRecoveryKey(succession)
		// The key is on disk before anybody can pin it.
		err = key.Write()
		written = err == nil
		return err
	})
	if err != nil && written {
		return fmt.Errorf("%w; %s was written, but is in force only if `hedgerow keyserver audit` lists it", err, path)
	}
	return err
}

// readRecoveryKey returns nil if path is empty.
func readRecoveryKey(path string) (*recoverykey.Key, error) {
	if path == "" {
		return nil, nil
	}
	return recoverykey.Read(path)
}

// HasRecoveryKey reports whether the network has one.
func (a *Admin) HasRecoveryKey() (bool, error) {
	if err := a.needsFolder("the recovery key"); err != nil {
		return false, err
	}
	settings, err := a.folder.DB.Settings()
	return err == nil && settings.RecoveryKey() != nil, err
}

// Rekeyed says what a rekey has done.
type Rekeyed struct {
	// Generation is the first of the new master key.
	Generation uint32
	// Voided names the members whose invites were open.
	Voided []string
	// Replicas will be given the new master key. RemovedReplicas could not be told from a thief, since they have not
	// followed the primary under this release, or never joined.
	Replicas, RemovedReplicas []string
}

// Rekey makes a new master seed and signing key, for which the recovery key in a file vouches. Members, replicas and
// partners follow, and from then on refuse whoever has the old ones. The network's id, members and grants stay, retained
// events stay readable, and open invites are voided. A running server takes up the new key by itself.
//
// Every replica is given the new key, so first remove any that may have been stolen.
func (a *Admin) Rekey(recoveryFile string) (rekeyed Rekeyed, err error) {
	if err := a.needsFolder("a rekey"); err != nil {
		return rekeyed, err
	}
	if recoveryFile == "" {
		return rekeyed, fault.Invalidf("a rekey needs the file that `hedgerow keyserver recovery new` wrote; give it with --recovery-file")
	}
	key, err := recoverykey.Read(recoveryFile)
	if err != nil {
		return rekeyed, err
	}
	err = a.apply(func(e *edit.Edit) error {
		keys, err := e.MasterKeys()
		if err != nil {
			return err
		}
		succession, err := key.Extend(keys)
		if err != nil {
			return err
		}
		e.PinRecoveryKey(succession)
		done, err := e.Rekey(key.Signer(succession.Network()))
		rekeyed = Rekeyed(done)
		return err
	})
	if err != nil {
		return Rekeyed{}, err
	}
	return rekeyed, nil
}
