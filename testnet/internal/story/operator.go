package story

import (
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/keyserver"
	"github.com/hedgerow-p2p/hedgerow/testnet/internal/story/verdict"
)

// An operator looks after the key servers as their manual says. So it makes room on a
// full disk before it changes anything there.
type operator struct {
	recorder   *recorder
	primary    *machine
	backupPath string
	revoked    []string
	types      []Type
	layout     Layout
	// recoveryFile is empty until there is a recovery key.
	recoveryFile string
	// masterKeys are those of the primary's rekeys, oldest first.
	masterKeys []masterKey
}

func (o *operator) admin() (*keyserver.Admin, error) {
	if err := o.primary.setFull(false); err != nil {
		return nil, err
	}
	return keyserver.OpenAdmin(o.primary.disk.stateDir())
}

func (o *operator) revoke(name string) error {
	o.revoked = append(o.revoked, name)
	o.recorder.edit(func(h *verdict.History) { h.Revoked[name] = time.Now() })
	return o.applyRevocations()
}

// applyRevocations also repeats those that a restore or a promotion has undone.
func (o *operator) applyRevocations() error {
	admin, err := o.admin()
	if err != nil {
		return err
	}
	members, err := admin.Members()
	if err != nil {
		return err
	}
	for _, m := range members {
		if m.Revoked.IsZero() && slices.Contains(o.revoked, m.Name) {
			if err := admin.Revoke(m.Name); err != nil {
				return err
			}
		}
	}
	return nil
}

func (o *operator) rotate() error {
	admin, err := o.admin()
	if err != nil {
		return err
	}
	return admin.Rotate()
}

func (o *operator) backUp() error {
	admin, err := o.admin()
	if err != nil {
		return err
	}
	return admin.Backup(o.backupPath)
}

func (o *operator) restore(intoEmptyFolder bool) error {
	dir := o.primary.disk.stateDir()
	o.primary.kill()
	if err := o.primary.setFull(false); err != nil {
		return err
	}
	reached, err := o.generation()
	if err != nil {
		return err
	}
	if intoEmptyFolder {
		if err := os.RemoveAll(dir); err != nil {
			return err
		}
	}
	options := keyserver.RestoreOptions{Force: !intoEmptyFolder, RecoveryFile: o.recoveryFile}
	if _, err := keyserver.Restore(dir, o.backupPath, options); err != nil {
		return err
	}
	// A restore in the folder must keep any later master key by itself.
	if intoEmptyFolder {
		if err := o.overtake(reached); err != nil {
			return err
		}
	}
	return o.resume()
}

func (o *operator) promote(replica *machine) error {
	o.primary.kill()
	reached, err := o.generation()
	if err != nil {
		return err
	}
	o.primary.lost = true
	o.primary.outage.rename(o.primary.Name)
	replica.stop()
	replica.outage.rename(verdict.KeyServer)
	o.primary = replica
	if err := replica.setFull(false); err != nil {
		return err
	}
	if _, err := keyserver.Promote(replica.disk.stateDir()); err != nil {
		return err
	}
	if err := o.overtake(reached); err != nil {
		return err
	}
	// An older backup would bring back the old primary, which must never run again.
	if err := o.backUp(); err != nil {
		return err
	}
	return o.resume()
}

func (o *operator) loseHeads() error {
	o.primary.kill()
	if err := os.RemoveAll(filepath.Join(o.primary.disk.stateDir(), "feeds.log")); err != nil {
		return err
	}
	return o.resume()
}

// resume starts a primary that may have lost heads.
func (o *operator) resume() error {
	o.recorder.edit(func(h *verdict.History) { h.HeadLosses = append(h.HeadLosses, time.Now()) })
	if err := o.applyRevocations(); err != nil {
		return err
	}
	o.primary.start()
	return nil
}
