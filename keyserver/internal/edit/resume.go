package edit

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
)

// Resumed says what Resume found and did.
type Resumed struct {
	// Taken is the time up to which the state is complete.
	Taken time.Time
	// HeadsUntil is the same for the directory's archive that goes with the state. It is zero if that may lack any head.
	HeadsUntil time.Time
	// Voided names the members whose invites were open.
	Voided []string
	// Generation is the one that is now in force.
	Generation uint32
}

// Resume makes a state from the past fit to serve, after a restore or a promotion. It voids open invites and tokens,
// which may have been used since. It rotates to a generation that the lost state cannot have reached, and that is at
// least leastGeneration, so that no keys are issued a second time.
func (e *Edit) Resume(leastGeneration uint32) (Resumed, error) {
	taken, err := e.completeUntil()
	if err != nil {
		return Resumed{}, err
	}
	e.audit("restore", nil, "to the state of "+taken.Format(time.RFC3339))
	voided, err := e.voidInvites("restore")
	if err != nil {
		return Resumed{}, err
	}

	generation := max(leastGeneration, e.settings.Authority().ClockGeneration(e.now), e.settings.Rotations.Generation()+1)
	e.rotateTo(generation)
	resumed := Resumed{Taken: taken, Voided: voided, Generation: generation}
	// A replica that lost its archive has the heads again once it has followed the primary for a while.
	lost, err := e.tx.ArchiveLost()
	if taken.After(lost.Add(headLag)) {
		resumed.HeadsUntil = taken
	}
	return resumed, err
}

// rotateTo makes a rotation that jumps ahead, and of which members hear when the primary next starts. It also serves
// any earlier step that asked for one.
func (e *Edit) rotateTo(generation uint32) {
	e.rotate = false
	firstRelease := e.settings.FEASE(e.settings.Rotations.Generation())
	e.settings.Rotate(e.now)
	e.settings.Rotations[len(e.settings.Rotations)-1] = cert.Rotation{Generation: generation, At: e.now}
	if firstRelease {
		e.settings.GrantLocksFrom = generation // For all that is known, so were the generations that have been lost.
	}
	e.settings.NoteUnannounced(generation)
	e.auditRotation()
}

// completeUntil returns the time up to which the state holds every change. A replica's state is only as new as its
// last answer from the primary, however recent its own audit log is.
func (e *Edit) completeUntil() (time.Time, error) {
	lastChange, err := e.tx.LastChangeTime()
	if err != nil {
		return time.Time{}, err
	}
	progress, err := e.tx.Progress()
	if err != nil {
		return time.Time{}, err
	}
	if !progress.Heard.IsZero() && progress.Version.Revision == e.settings.Revision {
		return progress.Heard.UTC(), nil
	}
	return lastChange, nil
}

// voidInvites ends the open invites and replica tokens, and returns the names of the members that had such invites.
func (e *Edit) voidInvites(action string) (voided []string, err error) {
	members, err := e.tx.Members()
	if err != nil {
		return nil, err
	}
	for _, m := range members {
		if m.Status(e.now) != policy.Invited {
			continue
		}
		m.InviteExpires = e.now
		if err := errors.Join(e.tx.DeleteInvite(m.InviteHash), e.putMember(m)); err != nil {
			return nil, err
		}
		e.audit(action, m, "its invite is void")
		voided = append(voided, m.Name)
	}
	for _, r := range e.settings.Replicas {
		if r.Status(e.now) == policy.Invited {
			r.TokenExpires = e.now
		}
	}
	return voided, nil
}

// KeepHistory takes over, from the state that a restore replaces, what it takes to find and read the events that came
// after the backup: the losses of its heads, and any later schema. It reports whether there was such a schema.
// A grant whose meaning that schema alters had been taken away since the backup, and so is taken away again.
func (e *Edit) KeepHistory(replaced ReplacedState) (laterSchema bool, err error) {
	old, s := replaced.settings, e.settings
	if old == nil {
		return false, nil
	}
	s.HeadLosses = s.HeadLosses.With(old.HeadLosses...)
	// An earlier restore may have let the two schemas grow apart.
	ours, theirs := s.SchemaHistory.GetGenerations(), old.SchemaHistory.GetGenerations()
	if len(theirs) <= len(ours) || !slices.Equal(theirs[:len(ours)], ours) {
		return false, nil
	}
	var change succession
	if change.old, err = e.tx.Schema(s); err != nil {
		return false, err
	}
	if change.next, err = e.tx.Schema(old); err != nil {
		return false, err
	}
	s.Schema, s.SchemaVersion, s.SchemaHistory = old.Schema, old.SchemaVersion, old.SchemaHistory
	e.audit("schema", nil, fmt.Sprintf("version %d, kept from the state that was replaced", s.SchemaVersion))
	return true, e.dropAltered(change)
}
