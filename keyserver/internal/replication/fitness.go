package replication

import (
	"fmt"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// record returns what the settings say of this replica, or nil if they do not have it.
func (f *Follower) record() *policy.Replica {
	return f.config.Cache.Policy().ReplicaWith(f.config.Host.ID())
}

func (f *Follower) staleAfter() time.Duration {
	if self := f.record(); self != nil {
		return self.StaleAfter
	}
	return 0
}

func (f *Follower) issuesUntil() time.Time { return f.progress.Load().Heard.Add(f.staleAfter()) }

// CheckFit returns why the replica may not issue keys, or nil if it may. One that is out of touch must stop in the
// end, because it does not hear of revocations. It also stops if its clock has been set back, which would hide that.
func (f *Follower) CheckFit() error {
	progress, now := f.progress.Load(), f.config.Clock.Now()
	_, revoked := f.config.Cache.Bulletin().Revoked[f.config.Host.ID()]
	switch {
	case progress.Removed || revoked:
		return errRemoved
	case f.config.Cache.CheckAuthority() != nil:
		return f.config.Cache.CheckAuthority()
	case progress.Heard.IsZero():
		return ErrNoState
	case now.After(f.issuesUntil()) || now.Before(progress.Heard.Add(-credentials.Skew)):
		return fmt.Errorf("this replica has stopped issuing: it last heard from the primary at %s, "+
			"and may go %s without; start the primary, or promote a replica",
			progress.Heard.UTC().Format(time.RFC3339), f.staleAfter())
	}
	return nil
}

// Status describes the replica.
func (f *Follower) Status() *report.ReplicaStatus {
	status := &report.ReplicaStatus{
		Primary:     f.config.Cache.Policy().PrimaryAddr(),
		Heard:       f.progress.Load().Heard,
		IssuesUntil: f.issuesUntil(),
	}
	if self := f.record(); self != nil {
		status.Name = self.Name
	}
	if lastError := f.lastError.Load(); lastError != nil {
		status.Trouble = *lastError
	}
	if err := f.CheckFit(); err != nil {
		status.Stopped = err.Error()
	}
	return status
}
