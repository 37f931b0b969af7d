package edit

import (
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
)

// headLag is how far a copy of the directory may be behind the moment at which it was made. It allows for heads that
// were on their way to the disk or to a replica, and for the difference between clocks.
const headLag = 30 * time.Second

// LoseHeads records that the directory may lack heads from a little before a time until the primary next starts. A zero
// time means that it may lack any. cert.HeadLoss explains outage.
func (e *Edit) LoseHeads(completeUntil time.Time, outage bool) {
	loss := cert.HeadLoss{From: earlierBy(headLag, completeUntil), Until: policy.NextStart, Outage: outage}
	e.settings.HeadLosses = e.settings.HeadLosses.With(loss)
}

// RecordOutage records that the primary has not been running since a time, which is zero if it is not known.
func (e *Edit) RecordOutage(lastAlive time.Time) {
	loss := cert.HeadLoss{From: earlierBy(credentials.Skew, lastAlive), Until: policy.NextStart, Outage: true}
	e.settings.HeadLosses = e.settings.HeadLosses.With(loss)
}

func earlierBy(margin time.Duration, t time.Time) time.Time {
	if t.IsZero() {
		return policy.Beginning
	}
	return t.Add(-margin).UTC()
}

// Start records that the primary is running. What was to last until its next start ends now.
func (e *Edit) Start() {
	e.settings.HeadLosses = e.settings.HeadLosses.StartedAt(e.now)
}

// ForgetHeadLosses drops the losses that ended before a time.
func (e *Edit) ForgetHeadLosses(before time.Time) {
	e.settings.HeadLosses = e.settings.HeadLosses.After(before)
}

// KeepHeadLosses takes over the losses of the state that a restore replaces, whose archive is kept too.
func (e *Edit) KeepHeadLosses(replaced ReplacedState) {
	e.settings.HeadLosses = e.settings.HeadLosses.With(replaced.losses...)
}
