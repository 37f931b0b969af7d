package bulletins

import (
	"context"
	"time"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/clock"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/admission"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/current"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/edit"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
)

const (
	// aliveInterval is how often the primary notes that it is running.
	aliveInterval = 2 * time.Second
	// After a pause of maxPause, as when the machine has slept, members may have turned to stand-ins.
	maxPause = 10 * time.Second
)

// A LossRecorder keeps the bulletin's head losses up to date. Its fields must not change once it is in use, and it is
// for one goroutine at a time.
type LossRecorder struct {
	Folder  *store.Folder
	Cache   *current.Cache
	Roster  *admission.Roster
	Monitor *fault.Monitor
	Clock   clock.Clock

	// alive is the time that was last noted in the folder.
	alive time.Time
}

// ArchiveLost records that the directory's archive was found missing or damaged.
func (r *LossRecorder) ArchiveLost() error {
	switch now := r.Clock.Now(); {
	case r.Roster.Size() == 0:
		return nil // Nobody can have put a head yet.
	case r.Folder.Replica != nil:
		// A replica gets the heads back from the primary, so this matters only if it takes over before that.
		return r.Folder.DB.UpdateLocal(func(t store.Tx) error { return t.PutArchiveLost(now) })
	}
	return r.apply(func(e *edit.Edit) { e.LoseHeads(time.Time{}, false) })
}

// Start records the time for which the primary was not running. It must return before any bulletin is given out.
func (r *LossRecorder) Start() error {
	r.alive = store.LastAlive(r.Folder.Dir)
	if err := r.endOutage(); err != nil {
		return err
	}
	// Run tries again, and says why if it cannot. Until then an earlier time stands, which is safe.
	_ = r.noteAlive(r.Clock.Now())
	return nil
}

// Run notes that the primary is running, until ctx ends.
func (r *LossRecorder) Run(ctx context.Context) {
	failing := false
	for r.Clock.Sleep(ctx, aliveInterval) {
		err := r.check()
		if err != nil && !failing {
			r.Monitor.Warn("cannot record that the key server is running", err)
		}
		failing = err != nil
	}
	// The exact time of a stop keeps the last rotations from being taken for unannounced. After a pause that is not on
	// record yet, the earlier time must stand.
	if now := r.Clock.Now(); !r.paused(now) {
		_ = r.noteAlive(now)
	}
}

// check records a pause as an outage, and forgets the losses from which no event is retained any more.
func (r *LossRecorder) check() error {
	now := r.Clock.Now()
	losses := r.Cache.Policy().HeadLosses
	var err error
	switch {
	case r.paused(now) && r.Roster.Size() > 0:
		err = r.endOutage()
	case len(losses.After(r.oldestRetained())) < len(losses):
		err = r.apply(func(*edit.Edit) {})
	}
	if err != nil {
		return err
	}
	return r.noteAlive(now)
}

// paused goes by the wall clock, because the monotonic one stops while the machine sleeps.
func (r *LossRecorder) paused(now time.Time) bool { return now.Round(0).Sub(r.alive) > maxPause }

func (r *LossRecorder) noteAlive(now time.Time) error {
	r.alive = now
	return store.NoteAlive(r.Folder.Dir, now)
}

func (r *LossRecorder) endOutage() error {
	return r.apply(func(e *edit.Edit) {
		if r.Roster.Size() > 0 {
			e.RecordOutage(r.alive)
		}
		e.Start()
	})
}

// apply makes a change, drops the losses that no longer matter, and has the bulletin say so.
func (r *LossRecorder) apply(change func(*edit.Edit)) error {
	err := edit.Apply(r.Folder.DB, r.Clock.Now(), func(e *edit.Edit) error {
		e.ForgetHeadLosses(r.oldestRetained())
		change(e)
		return nil
	})
	if err == nil {
		_, err = r.Cache.Refresh()
	}
	return err
}

// oldestRetained returns a time before which no event of any type is retained.
func (r *LossRecorder) oldestRetained() time.Time {
	return r.Clock.Now().Add(-r.Cache.Policy().Types.LongestRetain() - feed.RecordMargin)
}
