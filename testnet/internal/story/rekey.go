package story

import (
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/testnet/internal/story/verdict"
)

// A masterKey is one that a rekey has made.
type masterKey struct {
	made time.Time
	// generation is its first.
	generation uint32
}

func (o *operator) makeRecoveryKey() error {
	admin, err := o.admin()
	if err != nil {
		return err
	}
	o.recoveryFile = o.backupPath + ".key"
	return admin.NewRecoveryKey(o.recoveryFile, "")
}

// rekey leaves the primary running or stopped, as it finds it. The judge is not told, so a rekey excuses nothing.
func (o *operator) rekey() error {
	if o.recoveryFile == "" {
		if err := o.makeRecoveryKey(); err != nil {
			return err
		}
	}
	admin, err := o.admin()
	if err != nil {
		return err
	}
	rekeyed, err := admin.Rekey(o.recoveryFile)
	if err != nil {
		return err
	}
	o.recorder.say("", "the new master key begins with generation %d", rekeyed.Generation)
	o.masterKeys = append(o.masterKeys, masterKey{time.Now(), rekeyed.Generation})
	return nil
}

// generation returns the primary's. It is zero before the first rekey, since until then members follow any restore.
func (o *operator) generation() (uint32, error) {
	if len(o.masterKeys) == 0 {
		return 0, nil
	}
	admin, err := o.admin()
	if err != nil {
		return 0, err
	}
	last, err := admin.LastRotation()
	return last.Generation, err
}

// overtake is for a primary that has taken the place of one which had reached a generation. If it lacks a rekey,
// members refuse it until it has been rekeyed past that generation, and the master keys that it lacks are lost.
func (o *operator) overtake(reached uint32) error {
	generation, err := o.generation()
	first := slices.IndexFunc(o.masterKeys, func(k masterKey) bool { return k.generation > generation })
	if err != nil || first < 0 {
		return err
	}
	lost := &verdict.Span{From: o.masterKeys[first].made, Until: time.Now()}
	o.recorder.edit(func(h *verdict.History) { h.LostKeys = append(h.LostKeys, lost) })
	o.masterKeys = o.masterKeys[:first]
	for generation <= reached {
		if err := o.rekey(); err != nil {
			return err
		}
		generation = o.masterKeys[len(o.masterKeys)-1].generation
	}
	return nil
}
